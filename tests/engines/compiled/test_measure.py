"""Kernels read every dtype as it is stored."""

import pytest
import torch

from torchknn._core.metric import Metric
from torchknn._engines.compiled.scan.engine import ScanEngine
from torchknn._engines.interface import Request


def every_value(dtype):
    bits = torch.int16 if dtype.itemsize == 2 else torch.int8
    values = torch.arange(1 << 8 * dtype.itemsize).to(bits).view(dtype)
    return values[values.double().isfinite()]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int8, torch.uint8], ids=str)
def test_every_value_is_read_exactly(dtype):
    values, one = every_value(dtype), torch.ones(1, 1, dtype=dtype)
    found = ScanEngine(one, Metric.named("dot", 2)).search(values[:, None], Request(1)).lists
    assert torch.equal(found.distances[:, 0], -values.double())

"""Kernels read every dtype as it is stored."""

import platform

import oracle
import pytest
import torch

from torchknn._core.metric import Metric
from torchknn._engines.compiled.scan.engine import ScanEngine
from torchknn._engines.compiled.tree.engine import TreeEngine
from torchknn._engines.interface import Request


def every_value(dtype):
    bits = torch.int16 if dtype.itemsize == 2 else torch.int8
    values = torch.arange(1 << 8 * dtype.itemsize).to(bits).view(dtype)
    return values[values.isfinite()] if dtype.is_floating_point else values


NARROW = [torch.float16, torch.bfloat16, torch.int8, torch.uint8, torch.int16, torch.uint16]


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_every_value_is_read_exactly(dtype):
    values, one = every_value(dtype), torch.ones(1, 1, dtype=dtype)
    found = ScanEngine(one, Metric.named("dot", 2)).search(values[:, None], Request(1)).lists
    assert torch.equal(found.distances[:, 0], -values.double())


@pytest.mark.parametrize("dtype", NARROW, ids=str)
@pytest.mark.parametrize("kind", [ScanEngine, TreeEngine])
def test_narrow_rows_give_the_bits_of_wide_ones(kind, dtype):
    points = (torch.rand(600, 37, generator=torch.Generator().manual_seed(0)) * 120).to(dtype)
    for metric in Metric.named("minkowski", 2), Metric.named("cosine", 2):
        for queries in points[:1], points[:20]:
            narrow, wide = (
                kind(cast(points), metric).search(cast(queries), Request(5)).lists
                for cast in (torch.clone, torch.Tensor.double)
            )
            assert all(map(torch.equal, narrow, wide))


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 CPU")
def test_without_f16c_or_wide_registers():
    program = f"""
import runpy, torch
tests = runpy.run_path({__file__!r})
for dtype in tests["NARROW"]:
    tests["test_every_value_is_read_exactly"](dtype)
    tests["test_narrow_rows_give_the_bits_of_wide_ones"](tests["ScanEngine"], dtype)
print("checked")
"""
    assert oracle.run_python(program, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES="+sse2") == "checked\n"

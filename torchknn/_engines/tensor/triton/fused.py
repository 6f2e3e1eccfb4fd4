"""The Triton engine: the torch screen with its first step, bound and reduction, fused into one kernel."""

import math
import os
from contextlib import nullcontext
from importlib.util import find_spec
from typing import NamedTuple

import torch
from torch import Tensor

from torchknn._core.metric import Metric, Points
from torchknn._engines.tensor.bounds.coding import Coded, CodedScreen
from torchknn._engines.tensor.bounds.differences import Differences
from torchknn._engines.tensor.bounds.products import HalfProducts
from torchknn._engines.tensor.selection import Bounds, Screen, TensorEngine
from torchknn._util.errors import Argument, InputError

_DIRECT_COLUMNS = 8


class Launch(NamedTuple):
    """The kernel's compile-time settings."""

    total: str
    queries: int
    groups: int
    columns: int
    warps: int


def launch_settings(total: str, columns: int) -> Launch:
    """Each thread holds 32 pairs at most: their totals and three running values fit in its registers."""
    if total == "DOT":
        return Launch(total, 128, 64, min(64, max(16, 1 << (columns - 1).bit_length())), 8)
    return Launch(total, 64, 64, 1, 8)


class Fused(CodedScreen):
    """A screen whose totals are taken and reduced by the kernel, under the same bound."""

    total: str

    def bytes_per_pair(self, group: int) -> float:
        return 24 / group

    def reduced(self, queries: Coded, rows: slice, group: int) -> Bounds:
        from . import kernels

        codes = self.rows.codes[rows]
        count, groups, columns = len(queries.codes), len(codes) // group, codes.shape[1]
        least, rest = (torch.empty(count, groups, dtype=torch.float32, device=codes.device) for _ in range(2))
        leader = torch.empty_like(least, dtype=torch.uint8)
        launch = launch_settings(self.total, columns)
        grid = (math.ceil(count / launch.queries) * math.ceil(groups / launch.groups),)
        long_axis = 0 if self.total == "DOT" else 1
        with torch.cuda.device(codes.device) if codes.is_cuda else nullcontext():
            kernels.least_two[grid](
                *(queries.codes, codes, self.rows.norms[rows], least, leader, rest),
                *(count, groups, group, columns, queries.codes.stride(long_axis), codes.stride(long_axis)),
                min(self.metric.p, 8.0),
                TOTAL=getattr(kernels, launch.total).value,
                QUERIES=launch.queries,
                GROUPS=launch.groups,
                COLUMNS=launch.columns,
                num_warps=launch.warps,
                enable_fp_fusion=True,
            )
        return Bounds(least, leader, rest)


class FusedProducts(Fused, HalfProducts):
    """Float16 products on tensor cores."""

    total = "DOT"


class FusedDifferences(Fused, Differences):
    """For few columns, and for any p."""


class TritonEngine(TensorEngine):
    """Any metric, on a CUDA card of compute capability 8.0 or more."""

    def __init__(self, rows: Tensor, metric: Metric) -> None:
        if find_spec("triton") is None:
            raise InputError(
                Argument("engine"), " 'triton' needs the triton package, which is not installed; use 'screen'"
            )
        if rows.is_cpu and os.environ.get("TRITON_INTERPRET") != "1":
            raise InputError(
                Argument("engine"), " 'triton' needs a CUDA device, and the device is cpu; use 'screen'"
            )
        if rows.is_cuda and (capability := torch.cuda.get_device_capability(rows.device)) < (8, 0):
            raise InputError(
                Argument("engine"),
                f" 'triton' needs compute capability (8, 0), not {capability}; use 'screen'",
            )
        super().__init__(rows, metric)

    def screen(self, points: Points) -> Screen:
        wide = self.metric.p == 2 and points.rows.shape[1] > _DIRECT_COLUMNS
        return (FusedProducts if wide else FusedDifferences)(points, self.metric)

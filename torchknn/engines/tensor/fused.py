"""The Triton engine: the torch screen with its first step, bound and reduction, fused into one kernel."""

import os
from contextlib import nullcontext
from importlib.util import find_spec
from typing import NamedTuple

import torch
from torch import Tensor

from ...metric import Kind, Metric, Points
from ..sampling import CLAMP, Frame
from .screen import Coded, HalfProducts, rounded_up
from .selection import Bounds, Screen, TensorEngine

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


class FusedProducts(HalfProducts):
    """Float16 products on tensor cores, under the bound of `HalfProducts`."""

    total = "DOT"

    def bytes_per_pair(self, group: int) -> float:
        return 24 / group

    def reduced(self, queries: Coded, rows: slice, group: int) -> Bounds:
        from . import kernels

        codes = self.rows.codes[rows]
        count, groups, columns = len(queries.codes), len(codes) // group, codes.shape[1]
        least, rest = (torch.empty(count, groups, dtype=torch.float32, device=codes.device) for _ in range(2))
        leader = torch.empty_like(least, dtype=torch.uint8)
        launch = launch_settings(self.total, columns)
        grid = (-(-count // launch.queries) * -(-groups // launch.groups),)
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


class FusedDifferences(FusedProducts):
    """Float32 differences, for few columns and for any p.

    The triangle inequality holds in the p-norm itself, or below p=1 in its p-th power. A point's error
    is taken in the 1-norm, which exceeds those above it. Beyond p=8, the largest difference is the bound.
    """

    dtype = torch.float32

    def __init__(self, points: Points, metric: Metric) -> None:
        self.total = {1.0: "SUM", 2.0: "SQUARES"}.get(metric.p, "MAX" if metric.p > 8 else "POWERS")
        self.clamp = 2.0**12 if self.total == "POWERS" else CLAMP  # so that the totals stay finite
        self.power = min(metric.p, 1.0)
        super().__init__(points, metric)

    def frame(self, points: Points) -> Frame:
        # Differences of float32 values lose nothing to a large offset, and would lose something to centring.
        centred = (
            points.rows.dtype == torch.float64 or self.metric.kind == Kind.COSINE or self.total == "POWERS"
        )
        return Frame.of(points.rows, self.metric, centred=centred)

    def empty_codes(self, count: int) -> Tensor:
        return torch.empty(self.columns, count, dtype=self.dtype, device=self.centre.device).T

    def terms(self, framed: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        errors = framed.sub_(codes).abs_().add_(codes.abs_(), alpha=2.0**-50).pow_(self.power).sum(1)
        return torch.zeros_like(errors), errors

    def radius(self, reach: Tensor) -> Tensor:
        return rounded_up((reach * self.gain + 1e-300) ** self.power)

    def root(self, totals: Tensor, queries: Coded) -> Tensor:
        # The GPU's quick exp2 and log2 are good to about 2^-13 over this range; powers may round up from 0.
        error = self.epsilon + (2.0**-10 if self.total == "POWERS" else 0)
        totals.mul_(max(0.0, 1 - error)).sub_(self.columns * 2.0**-120).clamp_(min=0)
        return totals.pow_(1 / self.metric.p) if 1 < self.metric.p <= 8 else totals


class TritonEngine(TensorEngine):
    """Any metric, on a CUDA card of compute capability 8.0 or more."""

    def __init__(self, rows: Tensor, metric: Metric) -> None:
        if find_spec("triton") is None:
            raise ValueError("engine 'triton' needs the triton package, which is not installed; use 'screen'")
        if rows.is_cpu and os.environ.get("TRITON_INTERPRET") != "1":
            raise ValueError("engine 'triton' needs a CUDA device, and the device is cpu; use 'screen'")
        if rows.is_cuda and (capability := torch.cuda.get_device_capability(rows.device)) < (8, 0):
            raise ValueError(
                f"engine 'triton' needs compute capability (8, 0), not {capability}; use 'screen'"
            )
        super().__init__(rows, metric)

    def screen(self, points: Points) -> Screen:
        wide = self.metric.p == 2 and points.rows.shape[1] > _DIRECT_COLUMNS
        return (FusedProducts if wide else FusedDifferences)(points, self.metric)

"""Bounds for any p from float32 differences."""

import torch
from torch import Tensor

from torchknn._core.metric import Metric, Points
from torchknn._engines.sampling import CLAMP, Frame

from .coding import Coded, CodedScreen, rounded_up


class Differences(CodedScreen):
    """The triangle inequality holds in the p-norm itself, or below p=1 in its p-th power.

    A point's error is taken in the 1-norm, which exceeds those above it. Beyond p=8, the largest
    difference is the bound.
    """

    dtype = torch.float32

    def __init__(self, points: Points, metric: Metric) -> None:
        self.total = {1.0: "SUM", 2.0: "SQUARES"}.get(metric.p, "MAX" if metric.p > 8 else "POWERS")
        self.clamp = 2.0**12 if self.total == "POWERS" else CLAMP  # so that the totals stay finite
        self.power = min(metric.p, 1.0)
        # Differences of float32 values lose nothing to a large offset, and would lose something to centring.
        centred = points.rows.dtype == torch.float64 or metric.unit_length or self.total == "POWERS"
        super().__init__(points, metric, Frame.of(points.rows, metric, centred=centred))

    def bytes_per_pair(self, group: int) -> float:
        return 8 + 32 / group

    def empty_codes(self, count: int) -> Tensor:
        return torch.empty(self.columns, count, dtype=self.dtype, device=self.centre.device).T

    def terms(self, framed: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        errors = framed.sub_(codes).abs_().add_(codes.abs_(), alpha=2.0**-50).pow_(self.power).sum(1)
        return torch.zeros_like(errors), errors

    def radius(self, reach: Tensor) -> Tensor:
        return rounded_up((reach * self.gain + 1e-300) ** self.power)

    def totals(self, queries: Coded, rows: slice) -> Tensor:
        """A column at a time: `torch.cdist` on CUDA spends 256 threads on each pair, however narrow."""
        codes = self.rows.codes[rows]
        totals = codes.new_zeros(len(queries.codes), len(codes))
        sizes = torch.empty_like(totals)
        for left, right in zip(queries.codes.T, codes.T, strict=True):
            torch.sub(left[:, None], right, out=sizes).abs_()
            if self.total == "MAX":
                torch.maximum(totals, sizes, out=totals)
            else:  # A p that float32 rounds to 0 would give a difference of 0 the power 1.
                totals.add_(sizes if self.total == "SUM" else sizes.pow_(max(self.metric.p, 2.0**-100)))
        return totals

    def root(self, totals: Tensor, queries: Coded) -> Tensor:
        # The GPU's quick exp2 and log2 are good to about 2^-13 over this range; powers may round up from 0.
        error = self.epsilon + (2.0**-10 if self.total == "POWERS" else 0)
        totals.mul_(max(0.0, 1 - error)).sub_(self.columns * 2.0**-120).clamp_(min=0)
        return totals.pow_(1 / self.metric.p) if 1 < self.metric.p <= 8 else totals

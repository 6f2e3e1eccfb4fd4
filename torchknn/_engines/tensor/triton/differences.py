"""The screens for any p, and for spans: float32 differences."""

import math

import torch
from torch import Tensor

from torchknn._core.metric import Kind, Metric, Points
from torchknn._engines.tensor.bounds import coding
from torchknn._engines.tensor.bounds.differences import holds_in_float32
from torchknn._engines.tensor.candidates import Ask

from . import trust
from .screen import Coded, FusedScreen, Scale
from .tiling import Tiling, differences_tiling


class FusedDifferences(FusedScreen):
    """Float32 differences of the values themselves or, where float32 cannot hold them, of rounded ones.

    Rounding moves a point by at most 2^-24 of its norm, and a row's norm is at most the query's plus their
    distance. So the allowance is the query's alone. Beyond p=8, the largest difference is the bound.
    """

    dtype = torch.float32

    def __init__(self, points: Points, metric: Metric) -> None:
        super().__init__(points, metric)
        self.power = 0 if metric.p > 8 else int(metric.p) if metric.p % 1 == 0 else -1
        self.settings = {"centre": None, "exponent": 0, "clamp": 2.0**100, "length": 0.0, "error": 0.0}
        self.settings["SIGNED"] = False
        self.build()

    def build(self) -> None:
        if not (exact := holds_in_float32(self.points)) or self.metric.kind == Kind.GENERAL:
            centre, gain = coding.frame_of(self.points.rows, self.metric, centred=not exact)
            self.settings["centre"] = torch.from_numpy(centre).to(self.device, non_blocking=True)
            self.settings["exponent"] = int(math.log2(gain))
        self.rows = self.encode(self.points, self.tiling(1).tile, strided=True, query=False)

    def tiling(self, queries: int, depth: int = 0) -> Tiling:
        return differences_tiling(self.columns, queries)

    def scale(self, queries: Points) -> Scale:
        power, exact = min(self.metric.p, 1.0), holds_in_float32(self.points) and holds_in_float32(queries)
        rounding = 0.0 if exact else 2.0 ** (-23.9 * power)
        # A card's quick exp2 and log2, and a root whose exponent is a float32, are good to 2^-13.
        error = (self.columns + 64) * 2.0**-23 + (2.0**-12 if self.power not in (0, 1, 2) else 0)
        kept = max(0.0, 1 - error) / (1 + rounding) ** max(self.metric.p if self.power else 1, 1)
        share = 2.02 * (1 + error) * rounding * self.columns ** (1 - power)
        return Scale(kept, self.columns * 2.0**-120, share, self.columns * 2.0 ** (-120 * power))

    def least(self, queries: Coded, terms: Tensor, out: Tensor, ask: Ask, tiling: Tiling) -> None:
        (count, tiles, depth), spans, rows = out.shape, ask.request.spans, self.codes(ask)
        trust.launch(
            "bound_kernels.least_differences",
            math.ceil(count / tiling.queries) * tiles,
            self.device,
            queries=queries.codes,
            rows=rows,
            row_terms=terms,
            first=None if spans is None else spans.first.contiguous(),
            stop=None if spans is None else spans.stop.contiguous(),
            out=out,
            count=count,
            tiles=tiles,
            depth=depth,
            columns=len(rows),
            query_stride=queries.codes.stride(0),
            row_stride=rows.stride(0),
            p=float(min(self.metric.p, 8)),
            QUERIES=tiling.queries,
            TILE=tiling.tile,
            POWER=self.power,
            UNROLL=tiling.step,
            NATIVE=not trust.interpreted(),
            num_warps=tiling.warps,
            num_stages=tiling.stages,
            enable_fp_fusion=True,
        )

    def codes(self, ask: Ask) -> Tensor:
        return self.rows.codes


class FusedSpans(FusedDifferences):
    """Differences for spans, with no sample. The rows' codes are in their own order, or that of the spans."""

    def build(self) -> None:
        self.rows = self.encode(self.points, 16, query=False)

    def row_terms(self, ask: Ask) -> Tensor:
        allowed, order = ask.request.allowed, self._order(ask)
        if allowed is None:
            return self.rows.terms
        return self.rows.terms[: self.count].where(allowed if order is None else allowed[order], math.inf)

    def codes(self, ask: Ask) -> Tensor:
        order = self._order(ask)
        if order is None:
            return self.rows.codes
        return self.rows.codes.index_select(1, torch.nn.functional.pad(order, (0, -len(order) % 16)))

    @staticmethod
    def _order(ask: Ask) -> Tensor | None:
        return None if ask.request.spans is None else ask.request.spans.order

"""The screens in Triton's kernels: float16 products for p=2, and float32 differences for any p and for spans.

A kernel keeps the few least totals of each tile of rows, and `topk` picks the candidates among those.
The tiles of all the rows are strided, so that neighbours in sorted data seldom share one.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchknn._core.metric import Kind, Metric, Points
from torchknn._core.ranking import EMPTY_SLOT
from torchknn._engines.sampling import Frame
from torchknn._engines.tensor.bounds import coding
from torchknn._engines.tensor.bounds.differences import holds_in_float32
from torchknn._engines.tensor.candidates import Ask, Candidates, in_blocks

from . import trust
from .fixture import shape_of
from .proof import screens_right
from .tiling import Tiling, depth_for, differences_tiling, products_tiling


class Coded(NamedTuple):
    codes: Tensor
    terms: Tensor


class Scale(NamedTuple):
    """In the frame, a bound is root(total * kept - vanished) - share * (the query's 1-norm) - floor.

    Below p=1 the triangle inequality holds for the p-th powers, so the root is taken last.
    """

    kept: float
    vanished: float = 0.0
    share: float = 0.0
    floor: float = 0.0


class FusedScreen:
    efforts = (1, 8)
    dtype: torch.dtype
    power: int  # a `bound_kernels` POWER
    settings: dict[str, Any]  # for `bound_kernels.encode`
    rows: Coded

    def __init__(self, points: Points, metric: Metric) -> None:
        self.points, self.metric, self.device = points, metric, points.rows.device
        self.count, self.columns = points.rows.shape

    def tiling(self, queries: int, depth: int = 0) -> Tiling:
        raise NotImplementedError

    def least(self, queries: Coded, terms: Tensor, out: Tensor, ask: Ask, tiling: Tiling) -> None:
        """Fill `out`, (queries, tiles, depth), with each tile's least totals."""
        raise NotImplementedError

    def scale(self, queries: Points) -> Scale:
        raise NotImplementedError

    def candidates(self, queries: Points, ask: Ask) -> Candidates:
        count, tile = queries.rows.shape[0], self.tiling(1).tile
        tiles = math.ceil(ask.seen(self.points) / tile)
        depth = depth_for(ask, tiles, tile)
        tiling = self.tiling(count, depth)
        settings = type(self), shape_of(self.points.rows, queries.rows, self.metric), tiling
        trust.TRITON.prove(
            self.device,
            settings,
            lambda: screens_right(self, queries, tiling, ask.request.spans is not None),
            "bound",
        )
        step = ask.budget // (4 * tiles * depth + 4 * self.columns)
        return in_blocks(lambda *block: self.tiled(*block, tiling, depth), queries, ask, step)

    def tiled(self, queries: Points, ask: Ask, tiling: Tiling, depth: int) -> Candidates:
        """The candidates among the `depth` least totals of each tile."""
        count, spans = queries.rows.shape[0], ask.request.spans
        tiles, coded = math.ceil(ask.seen(self.points) / tiling.tile), self.encode(queries, tiling.queries)
        stored = torch.empty(count, tiles, depth, dtype=torch.int32, device=self.device)
        self.least(coded, self.row_terms(ask), stored, ask, tiling)
        packed, places = stored.flatten(1).topk(min(ask.width, tiles * depth), largest=False, sorted=False)
        rows, bounds = torch.empty_like(places), torch.empty_like(places, dtype=torch.float64)
        rest, block = bounds.new_empty(count, 1), 64 if trust.interpreted() else 4
        trust.launch(
            "bound_kernels.unpack",
            math.ceil(count / block),
            self.device,
            packed=packed,
            places=places,
            query_terms=coded.terms if self.dtype == torch.float32 else None,
            first=None if spans is None else spans.first.contiguous(),
            rows=rows,
            bounds=bounds,
            rest=rest,
            count=count,
            width=places.shape[1],
            tiles=tiles,
            depth=depth,
            exponent=self.settings["exponent"],
            whole=int(places.shape[1] == tiles * depth),
            **self.scale(queries)._asdict(),
            p=float(min(self.metric.p, 8)),
            TILE=tiling.tile,
            POWER=self.power,
            SIGNED=self.settings["SIGNED"],
            QUERIES=block,
            STEP=64,
            num_warps=4,
            enable_fp_fusion=True,
        )
        if spans is not None and spans.order is not None:
            rows = spans.order[rows.clamp(max=len(spans.order) - 1)].masked_fill_(
                rows == EMPTY_SLOT, EMPTY_SLOT
            )
        return Candidates(rows, bounds, rest)

    def row_terms(self, ask: Ask) -> Tensor:
        """The rows' terms, infinite for those that are not allowed."""
        allowed, terms = ask.request.allowed, self.rows.terms
        if allowed is None:
            return terms
        padded = torch.nn.functional.pad(allowed, (0, len(terms) - self.count))
        return terms.where(padded.view(self.tiling(1).tile, -1).T.flatten(), math.inf)

    def encode(self, points: Points, multiple: int, *, strided: bool = False, query: bool = True) -> Coded:
        """The codes of points, padded to a `multiple` of them. With `strided`, that is a tile."""
        count, half = points.rows.shape[0], self.dtype == torch.float16
        multiple = max(16, multiple)  # so that a stride has the same alignment in every launch
        padded, step = math.ceil(count / multiple) * multiple, self.tiling(1).step
        columns = math.ceil(self.columns / step) * step
        codes = torch.empty(
            (padded, columns) if half else (columns, padded), dtype=self.dtype, device=self.device
        )
        terms = torch.empty(padded, dtype=torch.float32, device=self.device)
        width = min(128 if half else 32, 1 << (columns - 1).bit_length())
        block = min(256, 1024 // width) * (16 if trust.interpreted() else 1)
        trust.launch(
            "bound_kernels.encode",
            math.ceil(padded / block),
            self.device,
            points=points.rows.contiguous(),
            scales=points.scales,
            codes=codes,
            terms=terms,
            count=count,
            columns=self.columns,
            padded_count=padded,
            padded_columns=columns,
            tiles=padded // multiple if strided else 1,
            tile=multiple if strided else padded,
            is_query=int(query),
            **self.settings,
            POINTS=block,
            STEP=width,
            num_warps=4,
            maxnreg=128,
            enable_fp_fusion=False,  # a fused x * scale - centre would not be the measure's coordinate
        )
        return Coded(codes, terms)


class FusedProducts(FusedScreen):
    """The bound of `bounds.coding`."""

    dtype, power = torch.float16, 2

    def __init__(self, points: Points, metric: Metric) -> None:
        super().__init__(points, metric)
        centre, gain, length, error, signed, _ = coding.Coding.of(points, metric)
        self.settings = {"centre": centre, "exponent": int(math.log2(gain)), "clamp": coding.CLAMP}
        self.settings |= {"length": length, "error": error, "SIGNED": signed}
        self.rows = self.encode(points, self.tiling(1).tile, strided=True, query=False)

    def tiling(self, queries: int, depth: int = 0) -> Tiling:
        return products_tiling(self.device, self.columns, queries, depth)

    def scale(self, queries: Points) -> Scale:
        return Scale((1 - 2.0**-20) / (1 + coding.SPLIT))

    def least(self, queries: Coded, terms: Tensor, out: Tensor, ask: Ask, tiling: Tiling) -> None:
        (count, tiles, depth), columns = out.shape, queries.codes.shape[1]
        blocks = math.ceil(count / tiling.queries)
        run = max(1, min(32 if columns == tiling.step else 1, blocks * tiles // 2048))
        trust.launch(
            "bound_kernels.least_products",
            blocks * math.ceil(tiles / run),
            self.device,
            queries=queries.codes,
            query_terms=queries.terms,
            rows=self.rows.codes,
            row_terms=terms,
            out=out,
            count=count,
            tiles=tiles,
            run=run,
            depth=depth,
            columns=columns,
            QUERIES=tiling.queries,
            TILE=tiling.tile,
            STEP=tiling.step,
            RESIDENT=columns == tiling.step,
            DEPTH=tiling.depth,
            SIGNED=self.settings["SIGNED"],
            num_warps=tiling.warps,
            num_stages=tiling.stages,
            enable_fp_fusion=True,
        )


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
            centre, gain = Frame.of(self.points.rows, self.metric, centred=not exact)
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


def fused_screen(metric: Metric, ask: Ask, columns: int) -> type[FusedScreen] | None:
    """The screen for this search, if there is one."""
    if metric.p < 1 / 16 or (ask.request.spans is not None and not metric.follows_norm):
        return None
    if ask.request.spans is not None:
        return FusedSpans
    return FusedProducts if metric.p == 2 and (columns > 8 or not metric.follows_norm) else FusedDifferences

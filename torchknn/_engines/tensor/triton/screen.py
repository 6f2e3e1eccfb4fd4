"""What the screens in Triton's kernels share: coding points, and making candidates of stored totals.

A kernel keeps the few least totals of each tile of rows, and `topk` picks the candidates among those.
The tiles of all the rows are strided, so that neighbours in sorted data seldom share one.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchknn._core.metric import Metric, Points
from torchknn._core.ranking import EMPTY_SLOT
from torchknn._engines.tensor.candidates import Ask, Candidates, in_blocks

from . import trust
from .fixture import shape_of
from .proof import screens_right
from .tiling import Tiling, depth_for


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
    efforts: tuple[int, ...] = (1, 8)
    dtype: torch.dtype
    power: int  # a `bound_kernels` POWER
    settings: dict[str, Any]  # for `coding_kernels.encode`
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
        settings = type(self).__name__, shape_of(self.points.rows, queries.rows, self.metric), tiling
        trust.TRITON.prove(
            self.device,
            settings,
            lambda: screens_right(self, queries, tiling, ask.request.spans is not None),
            "bound",
        )
        step = ask.budget // (4 * tiles * depth + 4 * self.columns)
        return in_blocks(partial(self.tiled, tiling=tiling, depth=depth), queries, ask, step)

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
            "coding_kernels.unpack",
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
            "coding_kernels.encode",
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

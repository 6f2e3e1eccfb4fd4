"""The finish in Triton's kernels, each of which first matches the finish in torch, bit for bit."""

import math

import numpy as np
import torch
from torch import Tensor

from torchknn._core.arithmetic import LANES
from torchknn._core.metric import Kind, Metric, Points
from torchknn._core.ranking import EMPTY_SLOT, NeighborLists
from torchknn._engines.interface import Request
from torchknn._engines.tensor.candidates import Ask, Candidates, reach
from torchknn._engines.tensor.finish import Finish, Finished, tie_width

from . import trust
from .fixture import QUERIES, ROWS, fixture, shape_of

_MOST_RANKED = 256  # ranking by counting is quadratic


class FusedFinish(Finish):
    @staticmethod
    def measures(metric: Metric) -> bool:
        return metric.kind != Kind.HAVERSINE and metric.p >= 2.0**-20

    def of_candidates(self, queries: Points, candidates: Candidates, ask: Ask) -> Finished:
        width = candidates.rows.shape[1]
        if not ask.request.k <= width <= _MOST_RANKED:
            return super().of_candidates(queries, candidates, ask)
        measured = self.measure(queries, candidates.rows.contiguous())
        settings = self.metric, _padded(width)
        trust.TRITON.prove(
            measured.keys.device, settings, lambda: self._ranks_right(queries, width), "ranking"
        )
        return _rank(measured, candidates, ask, self.metric, self.columns)

    def measure(self, queries: Points, rows: Tensor) -> NeighborLists:
        settings = shape_of(self.points.rows, queries.rows, self.metric)
        trust.TRITON.prove(rows.device, settings, lambda: self._measures_right(queries), "measure")
        return _measure(queries, self.points, rows, self.metric)

    def measure_all(self, queries: Points) -> tuple[Tensor, Tensor]:
        rows = torch.arange(self.count, device=queries.rows.device)
        return self.measure(queries, rows.expand(queries.rows.shape[0], -1))[:2]

    def _trial(self, queries: Points, width: int) -> tuple[Finish, Points, Tensor]:
        """The finish in torch on the fixture, its queries, and rows for them to measure."""
        points, asked = (
            Points.of(side, self.metric) for side in fixture(self.points.rows, queries.rows, self.metric)
        )
        random = np.random.default_rng(0)
        rows = np.stack([random.permutation(max(width, 48))[:width] for _ in range(QUERIES)])
        rows[1, 2:] = rows[2, ::3] = EMPTY_SLOT
        return Finish(points, self.metric), asked, torch.from_numpy(rows).to(points.rows.device)

    def _measures_right(self, queries: Points) -> bool:
        plain, asked, rows = self._trial(queries, ROWS // 7)
        return _same(_measure(asked, plain.points, rows, self.metric), plain.measure(asked, rows))

    def _ranks_right(self, queries: Points, width: int) -> bool:
        plain, asked, rows = self._trial(queries, width)
        measured = plain.measure(asked, rows)
        bounds = reach(self.metric, measured.distances, plain.columns).clamp(max=1e300)
        bounds = bounds - bounds.abs() / 64
        rest = bounds.sort(1).values[:, width // 2, None].contiguous()
        rest[::2], bounds[3, 0] = bounds.amin(1, keepdim=True)[::2], math.inf
        candidates, ask = (
            Candidates(rows, bounds, rest),
            Ask(Request(max(1, width // 3), tie_room=4), width, 1, 0),
        )
        found = _rank(measured, candidates, ask, self.metric, plain.columns)
        return _same(_settled(found), _settled(plain.of_candidates(asked, candidates, ask)))


def fused_points(rows: Tensor, metric: Metric) -> Points:
    """`Points.of`, with each length measured as the distance from the origin."""
    if not metric.unit_length:
        return Points(rows, None)
    origin = Points(rows.new_zeros(1, rows.shape[1]), None)
    lengths = FusedFinish(Points(rows, None), Metric.named("euclidean", 2)).measure_all(origin)[1][0]
    return Points(rows, lengths.reciprocal().masked_fill_(lengths == 0, 0.0))


def _measure(queries: Points, points: Points, rows: Tensor, metric: Metric) -> NeighborLists:
    keys = torch.empty(rows.shape, dtype=torch.int64, device=rows.device)
    distances, columns = torch.empty_like(keys, dtype=torch.float64), points.rows.shape[1]
    rows = rows if rows.stride(1) == 1 else rows.contiguous()
    powers = metric.powers if metric.kind == Kind.GENERAL else (0.0,) * 4
    lanes = min(LANES, 1 << (columns - 1).bit_length())
    pairs = min(256, (256 if metric.kind == Kind.GENERAL else 512) // lanes) * (
        16 if trust.interpreted() else 1
    )
    trust.launch(
        "finish_kernels.measure",
        math.ceil(keys.numel() / pairs),
        rows.device,
        queries=queries.rows.contiguous(),
        query_scales=queries.scales,
        points=points.rows.contiguous(),
        point_scales=points.scales,
        rows=rows,
        keys=keys,
        distances=distances,
        pairs=keys.numel(),
        width=rows.shape[1],
        row_stride=rows.stride(0),
        columns=columns,
        KIND=metric.kind.value,
        **dict(zip(("P", "ROOT", "STEPS", "ROOT_STEPS"), powers, strict=True)),
        LANES=lanes,
        PAIRS=pairs,
        num_warps=4,
        maxnreg=128,  # left to itself, the assembler spills a few to stay at 64
        enable_fp_fusion=False,
    )
    return NeighborLists(keys, distances, rows)


def _rank(
    measured: NeighborLists, candidates: Candidates, ask: Ask, metric: Metric, columns: int
) -> Finished:
    (count, width), k, new = measured.keys.shape, ask.request.k, measured.keys.new_empty
    lists = new(count, k), measured.distances.new_empty(count, k), new(count, k)
    ties, status = (new(count), new(count, max(1, tie_width(ask)))), new(count, dtype=torch.int8)
    limit = ask.request.max_distance  # scalars reach a kernel as float32, so these two are rounded up
    limit = math.inf if limit > 1e38 else max(limit + abs(limit) * 2.0**-22 + 1e-37, -1e38)
    trust.launch(
        "finish_kernels.rank",
        count,
        status.device,
        **measured._asdict(),
        bounds=candidates.bounds,
        rest=candidates.rest,
        **dict(zip(("best_keys", "best_distances", "best_rows"), lists, strict=True)),
        tie_counts=ties[0],
        tie_rows=ties[1],
        status=status,
        bound_stride=candidates.bounds.stride(0),
        rest_stride=candidates.rest.stride(0),
        width=width,
        k=k,
        tie_width=tie_width(ask),
        slack=(metric.slack(columns) - 1) * 1.001,
        limit=limit,
        KIND=metric.kind.value,
        WIDTH=_padded(width),
        num_warps=max(1, _padded(width) // 64),
        enable_fp_fusion=False,
    )
    return Finished(*lists, *ties, status) if ask.request.tie_room else Finished(*lists, status=status)


def _padded(width: int) -> int:
    return max(32, 1 << (width - 1).bit_length())


def _settled(found: Finished) -> Finished:
    """With zeros in the places of `tie_rows` that mean nothing."""
    assert found.tie_counts is not None and found.tie_rows is not None
    unused = torch.arange(found.tie_rows.shape[1], device=found.keys.device) >= found.tie_counts[:, None]
    return found._replace(tie_rows=found.tie_rows.masked_fill(unused, 0))


def _same(first: tuple[Tensor | None, ...], second: tuple[Tensor | None, ...]) -> bool:
    return all(
        left is not None
        and right is not None
        and torch.equal(*(side.contiguous().view(torch.uint8) for side in (left, right)))
        for left, right in zip(first, second, strict=True)
    )

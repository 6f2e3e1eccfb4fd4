"""The one finish: measure each query's candidates exactly, sort them, and see whether that proves its list.

A list is proved if the bound on the rows left out is beyond the reach of its k-th distance. No step waits
for the host. `triton.finish` does the same steps in two kernels.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from torchknn._core.metric import Metric, Points
from torchknn._core.ranking import EMPTY_SLOT, NeighborLists, merge
from torchknn._engines.interface import Result, Ties
from torchknn._util.devices import batch_elements

from .candidates import Ask, Candidates, reach


class Status(IntEnum):
    PROVED = 0
    UNPROVED = 1
    BROKEN = 2  # a bound exceeded the distance that was measured, so the screen cannot be trusted


class Finished(NamedTuple):
    """`NeighborLists`, `Ties` if asked for, and each query's int8 `Status` unless all are proved."""

    keys: Tensor
    distances: Tensor
    rows: Tensor
    tie_counts: Tensor | None = None
    tie_rows: Tensor | None = None
    status: Tensor | None = None

    @property
    def result(self) -> Result:
        ties = (
            None if self.tie_counts is None or self.tie_rows is None else Ties(self.tie_counts, self.tie_rows)
        )
        return Result(NeighborLists(*self[:3]), ties)


class Finish:
    """The finish in torch operations."""

    def __init__(self, points: Points, metric: Metric) -> None:
        self.points, self.metric = points, metric
        self.count, self.columns = points.rows.shape

    def of_candidates(self, queries: Points, candidates: Candidates, ask: Ask) -> Finished:
        measured = self.measure(queries, candidates.rows)
        k, limit = ask.request.k, ask.request.max_distance
        lists = merge([measured], candidates.rows.shape[1] if ask.request.tie_room else k)
        finished = cut(lists, ask)
        last = (
            finished.distances[:, -1:] if limit == math.inf else finished.distances[:, -1:].clamp(max=limit)
        )
        farthest = reach(self.metric, last, self.columns).clamp_(max=1e308)
        unproved = (candidates.rest > farthest).logical_not_()[:, 0].view(torch.int8)
        sound = (candidates.bounds <= reach(self.metric, measured.distances, self.columns)).all(1)
        return finished._replace(status=unproved.where(sound, Status.BROKEN.value))

    def of_all(self, queries: Points, ask: Ask) -> Finished:
        """Measure every row, which needs no proof."""
        if ask.request.spans is None and ask.request.allowed is None:
            rows, (keys, distances) = None, self.measure_all(queries)
        else:
            places = torch.arange(ask.seen(self.points), device=queries.rows.device)
            keys, distances, rows = self.measure(queries, ask.rows_at(places).expand(len(queries.rows), -1))
        keys, order = keys.sort(dim=1, stable=True)
        if not ask.request.tie_room:
            keys, order = (part[:, : ask.request.k].contiguous() for part in (keys, order))
        distances = distances.gather(1, order.gather(1, torch.searchsorted(keys, keys)))
        return cut(NeighborLists(keys, distances, order if rows is None else rows.gather(1, order)), ask)

    def measure(self, queries: Points, rows: Tensor) -> NeighborLists:
        """Measure each query's (queries, width) `rows`, some of which may be EMPTY_SLOT."""
        empty = rows == EMPTY_SLOT
        keys, distances = self._in_batches(queries, rows.masked_fill(empty, 0))
        return NeighborLists(
            keys.masked_fill_(empty, EMPTY_SLOT), distances.masked_fill_(empty, math.inf), rows
        )

    def measure_all(self, queries: Points) -> tuple[Tensor, Tensor]:
        """The (queries, rows) keys and distances."""
        return self._in_batches(queries, None)

    def _in_batches(self, queries: Points, rows: Tensor | None) -> tuple[Tensor, Tensor]:
        count, width = queries.rows.shape[0], self.count if rows is None else rows.shape[1]
        device = queries.rows.device
        pairs = max(1, batch_elements(device) // self.columns)
        if count * width <= pairs:
            return self._pairs(queries, self.points if rows is None else gathered(self.points, rows))
        keys = torch.empty(count, width, dtype=torch.int64, device=device)
        distances, step = torch.empty_like(keys, dtype=torch.float64), max(1, pairs // width)
        for some in (slice(start, start + step) for start in range(0, count, step)):
            for places in (slice(start, start + pairs) for start in range(0, width, pairs)):
                others = (
                    self.points.take(places) if rows is None else gathered(self.points, rows[some, places])
                )
                keys[some, places], distances[some, places] = self._pairs(queries.take(some), others)
        return keys, distances

    def _pairs(self, queries: Points, rows: Points) -> tuple[Tensor, Tensor]:
        scales = None if queries.scales is None else queries.scales.unsqueeze(1)
        return self.metric.measure(Points(queries.rows.unsqueeze(1), scales), rows)


def gathered(points: Points, rows: Tensor) -> Points:
    """The points at `rows`, which has any shape."""
    values, scales = points.take(rows.flatten())
    return Points(values.view(*rows.shape, -1), None if scales is None else scales.view(rows.shape))


def tie_width(ask: Ask) -> int:
    """The width of `Ties.rows`, which is the same in every attempt."""
    k, room = ask.request.k, ask.request.tie_room
    return room and k + max(room, min(k, 32) + 16)


def cut(lists: NeighborLists, ask: Ask) -> Finished:
    """The first k places of sorted lists, and the ties at the last of them."""
    k, width = ask.request.k, lists.keys.shape[1]
    best = lists.first(k)
    if not ask.request.tie_room:
        return Finished(*best)
    last = best.keys[:, -1:].contiguous()
    first, stop = (torch.searchsorted(lists.keys, last, right=right) for right in (False, True))
    counts = (stop - first).masked_fill_((stop == k) | (last == EMPTY_SLOT), 0)
    places = (first + torch.arange(tie_width(ask), device=last.device)).clamp_(max=width - 1)
    return Finished(*best, counts[:, 0], lists.rows.gather(1, places))

"""Screens that fill a (queries, rows) table a tile at a time, and pick its least values with `topk`."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from torchknn._core.metric import Kind, Metric, Points
from torchknn._core.ranking import EMPTY_SLOT
from torchknn._engines.tensor.candidates import Ask, Candidates, in_blocks
from torchknn._engines.tensor.finish import gathered

_GROUP = 32


class TableScreen:
    """A `Screen` made of `table`, whose values rank each query's rows, and `bounds`, which converts them."""

    efforts: tuple[int, ...] = (1,)
    pair_bytes = 8
    value_bytes = 8
    """The size of the largest temporary, for each pair and for each value of a tile's rows."""
    terms_per_call = 1 << 27
    """On the CPU, Ctrl-C waits for the operation in hand. These pairs x columns take a tenth of a second."""

    def __init__(self, points: Points, metric: Metric) -> None:
        self.points, self.metric, self.columns = points, metric, points.rows.shape[1]

    def prepare(self, queries: Points) -> Any:
        """The queries as `table` and `bounds` take them."""
        raise NotImplementedError

    def table(self, prepared: Any, places: slice, ask: Ask) -> Tensor:
        """Values below infinity, (queries, places), for these places among the rows that each query sees."""
        raise NotImplementedError

    def bounds(self, values: Tensor, prepared: Any) -> Tensor:
        """The `Candidates.bounds` of values from a table. They keep their order."""
        raise NotImplementedError

    def candidates(self, queries: Points, ask: Ask) -> Candidates:
        return in_blocks(self._candidates, queries, ask, self.block(queries.rows.shape[0], ask))

    def block(self, count: int, ask: Ask) -> int:
        """How many of `count` queries to take at a time."""
        tile = min(ask.seen(self.points), max(self._pairs(ask) // min(count, 256), 8 * ask.width))
        return max(1, min(self._pairs(ask) // tile, ask.budget // (16 * self.columns)))

    def tables(self, prepared: Any, count: int, ask: Ask) -> Iterator[tuple[int, Tensor]]:
        """Each tile's first place and its table, which is infinite for rows that may not be found."""
        seen, request = ask.seen(self.points), ask.request
        tile = max(1, min(self._pairs(ask) // count, ask.budget // (self.value_bytes * self.columns)))
        tile = tile - tile % _GROUP or tile
        for start in range(0, seen, tile):
            places = slice(start, min(start + tile, seen))
            table = self.table(prepared, places, ask)
            if request.spans is None and request.allowed is not None:
                table.masked_fill_(~request.allowed[places], math.inf)
            elif request.spans is not None and (request.spans.even is None or request.allowed is not None):
                rows = ask.rows_at(torch.arange(start, places.stop, device=table.device))
                table.masked_fill_(rows == EMPTY_SLOT, math.inf)
            yield start, table

    def batches(self, places: slice, count: int, ask: Ask) -> Points:
        """The rows at `places`, (batches, places, columns). Each batch is for an equal run of the queries."""
        spans = ask.request.spans
        if spans is not None and spans.even is None:
            rows = ask.rows_at(torch.arange(places.start, places.stop, device=spans.first.device))
            return gathered(self.points, rows.clamp_(max=self.points.rows.shape[0] - 1))
        row, each = (0, count) if spans is None or spans.even is None else spans.even
        shape = count // each, ask.seen(self.points)
        values, scales = self.points.take(slice(row, row + shape[0] * shape[1]))
        return Points(
            values.unflatten(0, shape)[:, places], None if scales is None else scales.view(shape)[:, places]
        )

    def _pairs(self, ask: Ask) -> int:
        """How many pairs a table may have."""
        spans, size = ask.request.spans, self.pair_bytes
        if spans is not None:  # each query, or each few, has rows of its own
            size = max(size, self.value_bytes * self.columns // (spans.even[1] if spans.even else 1))
        if not self.points.rows.is_cpu:
            return max(1, ask.budget // size)
        terms = self.columns * (16 if self.metric.kind == Kind.GENERAL else 1)
        return max(1, min(ask.budget // size, self.terms_per_call // terms))

    def _candidates(self, queries: Points, ask: Ask) -> Candidates:
        prepared, found = self.prepare(queries), []
        for start, table in self.tables(prepared, queries.rows.shape[0], ask):
            values, places = least(table, ask.width)
            found.append((values, places.add_(start) if start else places))
            if len(found) == 8:
                found = [_least_of(found, ask.width)]
        values, places = _least_of(found, ask.width)
        bounds = self.bounds(values, prepared)
        if ask.request.spans is not None or ask.request.allowed is not None:
            bounds.masked_fill_(values == math.inf, math.inf)
        return Candidates(ask.rows_at(places), bounds, bounds.amax(1, keepdim=True))


def least(table: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Each row's `width` least values and their columns, in any order.

    `topk` reads its input several times, so a long row is first cut to the groups with the least minima.
    """
    count, length = table.shape
    if length < 8 * _GROUP * width:
        return table.topk(min(width, length), largest=False, sorted=False)
    groups = length // _GROUP  # member m of group g is in column m * groups + g
    minima = table[:, : groups * _GROUP].unflatten(1, (_GROUP, groups)).amin(1)
    winners = minima.topk(width, largest=False, sorted=False).indices
    members = torch.arange(0, groups * _GROUP, groups, device=table.device)
    columns = (winners[:, None] + members[:, None]).flatten(1)
    if length % _GROUP:
        spare = torch.arange(groups * _GROUP, length, device=table.device)
        columns = torch.cat([columns, spare.expand(count, -1)], 1)
    values, chosen = table.gather(1, columns).topk(width, largest=False, sorted=False)
    return values, columns.gather(1, chosen)


def _least_of(found: list[tuple[Tensor, Tensor]], width: int) -> tuple[Tensor, Tensor]:
    if len(found) == 1:
        return found[0]
    values, places = (torch.cat(parts, 1) for parts in zip(*found, strict=True))
    values, chosen = least(values, width)
    return values, places.gather(1, chosen)

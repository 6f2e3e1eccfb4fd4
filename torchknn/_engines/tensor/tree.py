"""A k-d tree in torch operations, for few columns and any p. No row is nearer than the box that holds it.

All the leaves are equally deep and equally full, so that a level is built by one batched sort. A search
goes down several levels at a step, and keeps a fixed number of the nearest boxes for each query; the nearest
box that it drops bounds every row inside the dropped ones. No step waits for the host.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from torchknn._core.metric import Metric, Points
from torchknn._core.ranking import EMPTY_SLOT

from .bounds import differences
from .candidates import Ask, Candidates, Screen, in_blocks
from .declarations import LEAF_ROWS, leaves_to_open
from .direct import Distances
from .engine import Index, TensorEngine

_BRANCHES = 8
_TOP_BOXES = 64
_MOST_COLUMNS = 12  # with more, boxes rule out nothing


class Tree:
    efforts: tuple[int, ...] = (1, 4, 16, 64)

    def __init__(self, points: Points, metric: Metric) -> None:
        values, self.metric, self.p = differences.coordinates(points, metric), metric, metric.p
        count, self.columns = values.shape
        depth = max(0, math.ceil(math.log2(count / LEAF_ROWS)))
        self.leaf = math.ceil(count / 2**depth)
        # Some rows are repeated to fill the leaves. They shape the boxes, and are then put out of reach.
        spare = (self.leaf << depth) - count
        values = torch.cat([values, values[:: count // max(spare, 1)][:spare]])
        rows = torch.arange(len(values), device=values.device)
        values = values.T.contiguous()
        for level in range(depth):
            nodes = values.view(self.columns, 1 << level, -1)
            low, high = nodes.aminmax(dim=2)
            widest = (high - low).argmax(0)[None, :, None]
            order = _lower_half_first(nodes.gather(0, widest.expand(1, *nodes.shape[1:])))
            values, rows = nodes.gather(2, order.expand_as(nodes)), rows.view(order.shape).gather(2, order)
        values, rows = values.view(self.columns, -1, self.leaf), rows.view(-1, self.leaf)
        low, high = values.aminmax(dim=2)
        self.levels: list[Tensor] = []
        """From the top down, each parent's children: (parents, low and high, columns, children)."""
        while low.shape[1] > 1:
            shape = self.columns, -1, low.shape[1] if low.shape[1] <= _TOP_BOXES else _BRANCHES
            low, high = low.view(shape), high.view(shape)
            self.levels.insert(0, torch.stack([low, high]).permute(2, 0, 1, 3).contiguous())
            low, high = low.amin(2), high.amax(2)
        repeated = rows >= count
        self.rows = rows.masked_fill_(repeated, EMPTY_SLOT)
        self.leaves = values.masked_fill(repeated, math.inf).transpose(0, 1).contiguous()

    def candidates(self, queries: Points, ask: Ask) -> Candidates:
        size = self._opened(ask) * self.leaf * self.columns * 8
        budget = ask.budget // 8 if queries.rows.is_cpu else ask.budget  # on the CPU, what the cache holds
        return in_blocks(self._candidates, queries, ask, budget // size)

    def _opened(self, ask: Ask) -> int:
        """How many leaves each query opens."""
        wanted = leaves_to_open(ask.request.k + ask.request.tie_room // 2, self.leaf, self.columns)
        return min(len(self.rows), max(wanted * ask.effort, ask.width // self.leaf + 2))

    def _candidates(self, queries: Points, ask: Ask) -> Candidates:
        given = differences.coordinates(queries, self.metric)
        dtype = torch.promote_types(given.dtype, self.leaves.dtype)
        points, count = given.to(dtype)[:, None, :, None], len(given)
        nodes, dropped = torch.zeros(count, 1, dtype=torch.int64, device=points.device), []
        for height, level in zip(range(len(self.levels))[::-1], self.levels, strict=True):
            boxes = level[None] if len(level) == 1 else _at(level, nodes)
            gaps = points.clamp(boxes[:, :, 0], boxes[:, :, 1]).sub_(points)
            distances, children = differences.norms(gaps, self.p, 2).flatten(1), level.shape[3]
            nodes = torch.add(torch.arange(children, device=points.device), nodes[:, :, None], alpha=children)
            nodes, kept = (
                nodes.flatten(1),
                max(4 * ask.effort, math.ceil(self._opened(ask) / (1 + height / 2))),
            )
            kept = max(kept, self._opened(ask) // _BRANCHES**height + 1)
            if kept < nodes.shape[1]:
                nearest, places = distances.topk(kept + 1, largest=False)
                nodes = nodes.gather(1, places[:, :-1])
                dropped.append(nearest[:, -1:])
        distances = differences.norms(_at(self.leaves, nodes).to(dtype).sub_(points), self.p, 2).flatten(1)
        nearest, places = distances.topk(min(ask.width, distances.shape[1]), largest=False, sorted=False)
        rows = self.rows[nodes.gather(1, places // self.leaf), places % self.leaf]
        rest = torch.cat([*dropped, nearest.amax(1, keepdim=True)], 1).amin(1, keepdim=True)
        bounds = differences.finite(torch.cat([nearest, rest], 1), self.p)
        bounds = differences.lowered(bounds, self.p, self.columns)
        return Candidates(rows, bounds[:, :-1], bounds[:, -1:])


def _lower_half_first(values: Tensor) -> Tensor:
    if values.is_cpu:
        return torch.from_numpy(values.numpy().argpartition(values.shape[2] // 2))
    return values.argsort()


def _at(table: Tensor, nodes: Tensor) -> Tensor:
    return table.index_select(0, nodes.flatten()).unflatten(0, nodes.shape)


class TorchTreeEngine(TensorEngine):
    """Any device and any metric but `dot`; quick up to about six columns."""

    def screens(self, index: Index, ask: Ask, kernels: bool) -> Iterator[Screen]:
        if self.metric.dimensions(self.rows.shape[1]) <= _MOST_COLUMNS:
            yield index.screen(Tree)
        yield Distances(index.points, self.metric)

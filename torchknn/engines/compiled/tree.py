"""The tree engine, for few columns on the CPU.

The bound: no row in a box is nearer than the box, in any norm. Boxes and leaves are bounded in
float64 by the 1-, 2- or infinity-norm, which bound every other p through `Metric.stretch`;
`Metric.slack` covers the rounding. The k least bounds so far also limit the k-th distance from above,
so the walk measures nothing: it notes rows, and those within the final limit are measured at its end.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from ...metric import COSINE_FLOOR, Kind, Metric
from ...ranking import NOBODY, Found
from ...threads import even_step, spread
from . import shortlist
from .best import Results, clear, list_size, nth_distance, offer, prefetch_results, write_out
from .copies import Searched, searched_rows
from .jit import NO_ROWS, aligned, inline, kernel
from .measure import Rows, coordinate, prefetch, reach
from .morton import Grid
from .simd import Value, Variable, choose, constant, first_lanes, loop
from .tree_build import FAN, LEAF, SIZE_BITS, Tree, build

_SORTED_FROM = 256
_STEPS_BETWEEN_PAUSES = 1 << 23


class _Norm(NamedTuple):
    """The norm that prunes."""

    kind: int
    stretch: float  # the most by which it can exceed the metric's norm
    leeway: float  # the most by which it can differ, as a factor, between rows with the same key
    floor: float  # and as a term


class _Scratch(NamedTuple):
    """What one thread keeps about its current query. Bounds are the bits of float64s, which order alike."""

    point: np.ndarray
    frames: np.ndarray  # for each level: the bounds of a node's children, then their links
    leaf: np.ndarray  # the bounds of a leaf's rows
    shortlist: np.ndarray
    bounds: np.ndarray  # of the rows noted, to be measured if they are within the final limit
    rows: np.ndarray
    best: np.ndarray

    @staticmethod
    def of(tree: Tree, columns: int, k: int) -> "_Scratch":
        frames, leaf, room = 2 * FAN * tree.depth, LEAF, 256 + 8 * k
        best = list_size(k)
        whole = aligned(best + frames + leaf + 2 * room + columns, np.int64)
        edges = list(accumulate((0, best, frames, leaf, room, room, columns)))
        parts = [whole[first:end] for first, end in pairwise(edges)]
        return _Scratch(parts[5].view(np.float64), *parts[1:3], shortlist.empty(k), *parts[3:5], parts[0])


class TreeEngine:
    """Any metric, on the CPU."""

    def __init__(self, rows: Tensor, metric: Metric) -> None:
        self.metric, columns = metric, rows.shape[1]
        self.searched, firsts, copies = searched_rows(rows, metric)
        self.grid = Grid.of(rows, metric)
        self.tree = build(self.searched.rows, firsts, self.grid)
        self.weights = _weights(self.searched.rows, len(rows), firsts, copies, self.tree.order)
        pruning = Metric.named("minkowski", 1.0 if metric.p <= 1.4 else 2.0 if metric.p <= 4 else torch.inf)
        leeway = (
            metric.stretch(pruning.p, columns) * pruning.stretch(metric.p, columns) * metric.slack(columns)
        )
        floor = 4 * COSINE_FLOOR if metric.kind == Kind.COSINE else 1e-300
        squared = pruning.kind == Kind.EUCLIDEAN
        self.norm = _Norm(
            int(pruning.kind),
            metric.stretch(pruning.p, columns),
            leeway * leeway if squared else leeway,
            floor,
        )
        self._spare: list[tuple[int, _Scratch]] = []

    def search(self, queries: Tensor, k: int) -> Found:
        return self.search_counting(queries, k)[0]

    def search_counting(self, queries: Tensor, k: int) -> tuple[Found, int]:
        """The answer, and the steps it took: one for each column of each node, leaf and measured row."""
        points, (total, columns) = Rows.of(queries, self.metric), queries.shape
        # In the tree's own order, a query finds the nodes that it needs still in the cache.
        order = self.grid.sort(points, np.arange(total))[0] if total >= _SORTED_FROM else NO_ROWS
        results, steps = Results.empty(total, k), []
        fixed = self.tree, self.norm, self.searched, self.weights, points, order

        def task(start: int, stop: int) -> Iterator[None]:
            scratch = self._scratch(columns, k)
            while start < stop:
                start, taken = _search(*fixed, start, stop, scratch, results)
                steps.append(taken)
                yield
            self._spare.append((k, scratch))

        spread(task, total, total if total <= 64 else even_step(total, 64, 2048))
        return results.found(), sum(steps)

    def _scratch(self, columns: int, k: int) -> _Scratch:
        """A used one if it fits: making one takes longer than answering a query."""
        with suppress(IndexError):
            made_for, scratch = self._spare.pop()
            if made_for == k:
                return scratch
        return _Scratch.of(self.tree, columns, k)


def _weights(
    rows: Rows, count: int, firsts: np.ndarray, copies: np.ndarray | None, order: np.ndarray
) -> np.ndarray:
    """How many places of the shortlist each position fills; empty if each fills one.

    Under cosine a zero row fills none, as it is farther than its bound says.
    """
    zeros = rows.cosine and not rows.scales.all()
    if copies is None and not zeros:
        return np.empty(0, np.uint8)
    weights = np.zeros(count, np.uint8)
    weights[firsts] = 1 if copies is None else np.minimum(copies, shortlist.MOST_COPIES)
    if zeros:
        weights[rows.scales == 0] = 0
    return weights.take(order)


def _norms(norm: Any, columns: Value, lanes: int, gaps: Callable[[Value], Value]) -> Value:
    """The pruning norm of `gaps(column)`, squared if it is the 2-norm, as the bits of float64s."""

    def over_columns(step: Callable[[Value, Value], Value]) -> Callable[[], Value]:
        def emit() -> Value:
            total = Variable(constant(0, torch.float64, lanes))
            with loop(0, columns) as column:
                total.value = step(total.value, gaps(column))
            return total.value

        return emit

    return choose(
        (norm.kind == Kind.EUCLIDEAN, over_columns(lambda total, gap: total.addcmul(gap, gap))),
        (norm.kind == Kind.MANHATTAN, over_columns(lambda total, gap: total + gap.abs())),
        (None, over_columns(lambda total, gap: total.maximum(gap.abs()))),
    ).view(torch.int64)


@inline(types.int64)
def _limit(norm: Any, radius: Value) -> Value:
    """What `_norms` gives at most for a row within `radius`. Bits order as the numbers do."""
    size = radius * norm.stretch
    return (size * size + 1e-300).where(norm.kind == Kind.EUCLIDEAN, size).view(torch.int64) | (FAN - 1)


@inline(types.int64)
def _limit_from_bound(norm: Any, bound: Value) -> Value:
    """What `_norms` gives at most for a row that could rank with one for which it gave `bound`."""
    return ((bound.view(torch.float64) + norm.floor) * norm.leeway).view(torch.int64) | (FAN - 1)


@inline()
def _open(tree: Any, norm: Any, node: Value, columns: Value, scratch: Any, frame: Value) -> None:
    """Write a frame: the bound of each of a node's children, with its number in the low bits, and its link."""

    def gaps(column: Value) -> Value:
        box, value = tree.boxes + (node * columns + column) * (2 * FAN), scratch.point[column]
        return (box.load(0, FAN) - value).maximum(value - box.load(FAN, FAN)).maximum(0)

    links = tree.links.load(node * FAN, FAN)
    bounds = _norms(norm, columns, FAN, gaps) & -FAN | constant(list(range(FAN)), torch.int64, FAN)
    scratch.frames[frame], scratch.frames[frame + FAN] = bounds.where(links != 0, NOBODY), links


@inline(types.int64)
def _take_nearest(scratch: Any, frame: Value, limit: Value) -> Value:
    """Remove a frame's nearest child and return its link, or 0 if that is beyond the limit."""
    bounds = scratch.frames.load(frame, FAN)
    nearest = bounds.fold(Value.minimum)
    scratch.frames[frame] = bounds | (((bounds - nearest - 1) >> 63) & NOBODY)
    return scratch.frames[frame + FAN + (nearest & (FAN - 1))].where(nearest <= limit, 0)


@inline(types.int64)
def _leaf_rows(tree: Any, norm: Any, link: Value, columns: Value, scratch: Any, limit: Value) -> Value:
    """Write the bounds of a leaf's rows; return a bit for each that is within the limit."""

    def gaps(column: Value) -> Value:
        return tree.points.load(column * tree.stride + (link >> SIZE_BITS), LEAF) - scratch.point[column]

    norms = _norms(norm, columns, LEAF, gaps)
    scratch.leaf[0] = norms
    return ((norms <= limit) & first_lanes(link & ((1 << SIZE_BITS) - 1), LEAF)).bitmask()


@kernel
def _search(
    tree: Tree,
    norm: _Norm,
    searched: Searched,
    weights: np.ndarray,
    queries: Rows,
    order: np.ndarray,
    start: int,
    stop: int,
    scratch: _Scratch,
    results: Results,
) -> tuple[int, int]:
    """Answer queries, nearest child first, until it is time to pause. Returns the next one and the steps."""
    k, columns, steps = results.k, queries.columns, 0
    while start < stop and steps < _STEPS_BETWEEN_PAUSES:
        query = order[start] if len(order) else start
        if len(order):
            prefetch(queries, order[min(start + 2, stop - 1)])
            prefetch_results(results, query)
        for column in range(columns):
            scratch.point[column] = coordinate(queries, query, column)
        clear(scratch.best, 0, k)
        shortlist.clear(scratch.shortlist, k)
        limit, frame, noted = _limit(norm, np.inf), 0, 0
        _open(tree, norm, 0, columns, scratch, frame)
        while frame >= 0:
            link = _take_nearest(scratch, frame, limit)
            steps += columns
            if link == 0:
                frame -= 2 * FAN
            elif link & ((1 << SIZE_BITS) - 1) == 0:
                frame += 2 * FAN
                _open(tree, norm, link >> SIZE_BITS, columns, scratch, frame)
            else:
                near = _leaf_rows(tree, norm, link, columns, scratch, limit)
                while near:
                    position, bound = (
                        (link >> SIZE_BITS) + trailing_zeros(near),
                        scratch.leaf[trailing_zeros(near)],
                    )
                    near &= near - 1
                    shortlist.insert(scratch.shortlist, k, bound, weights[position] if len(weights) else 1)
                    scratch.bounds[noted], scratch.rows[noted] = bound, tree.order[position]
                    prefetch(searched.rows, tree.order[position])
                    noted += 1
                limit = min(limit, _limit_from_bound(norm, shortlist.kth(scratch.shortlist, k)))
            if frame < 0 or noted > len(scratch.rows) - LEAF:
                kept = 0
                for place in range(noted):
                    scratch.bounds[kept], scratch.rows[kept] = scratch.bounds[place], scratch.rows[place]
                    kept += scratch.bounds[kept] <= limit
                for place in range(kept):
                    offer(searched, scratch.rows[place], queries, query, scratch.best, 0, k)
                limit = min(limit, _limit(norm, reach(searched.space, nth_distance(scratch.best, 0, k))))
                steps, noted = steps + kept * columns, 0
        write_out(scratch.best, 0, results, query)
        start += 1
    return start, steps

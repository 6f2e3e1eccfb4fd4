"""The tree engine, for few columns on the CPU.

The bound: no row in a box is nearer than the box, in any norm. Boxes and leaves are bounded in
float64 by the 1-, 2- or infinity-norm, which bound every other p through `Metric.stretch`;
`Metric.slack` covers the rounding.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from ...metric import Kind, Metric
from ...ranking import NOBODY, Found
from ...threads import even_step, spread
from .best import Results, clear, list_size, nth_distance, offer, write_out
from .copies import Searched, searched_rows
from .jit import NO_ROWS, aligned, inline, kernel
from .measure import Rows, coordinate, reach
from .morton import Grid
from .simd import Memory, Value, Variable, choose, constant, first_lanes, loop
from .tree_build import FAN, LEAF, SIZE_BITS, Tree, build

_SORTED_FROM = 256
_STEPS_BETWEEN_PAUSES = 1 << 23


class _Norm(NamedTuple):
    """The norm that prunes, and the most by which it can exceed the metric's."""

    kind: int
    stretch: float


class TreeEngine:
    """Any metric, on the CPU."""

    def __init__(self, rows: Tensor, metric: Metric) -> None:
        self.metric = metric
        self.searched, firsts = searched_rows(rows, metric)
        self.grid = Grid.of(rows, metric)
        self.tree = build(self.searched.rows, firsts, self.grid)
        p = 1.0 if metric.p <= 1.4 else 2.0 if metric.p <= 4 else torch.inf
        self.norm = _Norm(int(Metric.named("minkowski", p).kind), metric.stretch(p, rows.shape[1]))

    def search(self, queries: Tensor, k: int) -> Found:
        return self.search_counting(queries, k)[0]

    def search_counting(self, queries: Tensor, k: int) -> tuple[Found, int]:
        """The answer, and the steps it took: one for each column of each node and leaf visited."""
        points, (total, columns) = Rows.of(queries, self.metric), queries.shape
        # In the tree's own order, a query finds the nodes that it needs still in the cache.
        order = self.grid.sort(points, np.arange(total))[0] if total >= _SORTED_FROM else NO_ROWS
        results, steps = Results.empty(total, k), []

        def task(start: int, stop: int) -> Iterator[None]:
            scratch = aligned(list_size(k) + 2 * FAN * self.tree.depth + LEAF + columns, np.int64)
            while start < stop:
                start, taken = _search(
                    self.tree, self.norm, self.searched, points, order, start, stop, scratch, results
                )
                steps.append(taken)
                yield

        spread(task, total, even_step(total, 64, 4096))
        return results.found(), sum(steps)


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


@inline()
def _open(
    tree: Any, norm: Any, node: Value, columns: Value, scratch: Memory, point: Value, frame: Value
) -> None:
    """Write a frame: the bound of each of a node's children, with its number in the low bits, and its link."""

    def gaps(column: Value) -> Value:
        box, value = (
            tree.boxes + (node * columns + column) * (2 * FAN),
            scratch.view(torch.float64)[point + column],
        )
        return (box.load(0, FAN) - value).maximum(value - box.load(FAN, FAN)).maximum(0)

    links = tree.links.load(node * FAN, FAN)
    bounds = _norms(norm, columns, FAN, gaps) & -FAN | constant(list(range(FAN)), torch.int64, FAN)
    scratch[frame], scratch[frame + FAN] = bounds.where(links != 0, NOBODY), links


@inline(types.int64)
def _take_nearest(scratch: Memory, frame: Value, limit: Value) -> Value:
    """Remove a frame's nearest child and return its link, or 0 if that is beyond the limit."""
    bounds = scratch.load(frame, FAN)
    nearest = bounds.fold(Value.minimum)
    scratch[frame] = bounds.where(bounds != nearest, NOBODY)
    return scratch[frame + FAN + (nearest & (FAN - 1))].where(nearest <= limit, 0)


@inline(types.int64)
def _leaf_rows(
    tree: Any,
    norm: Any,
    link: Value,
    columns: Value,
    scratch: Memory,
    point: Value,
    bounds: Value,
    limit: Value,
) -> Value:
    """Write the bounds of a leaf's rows; return a bit for each that is within the limit."""

    def gaps(column: Value) -> Value:
        values = tree.points.load(column * tree.stride + (link >> SIZE_BITS), LEAF)
        return values - scratch.view(torch.float64)[point + column]

    norms = _norms(norm, columns, LEAF, gaps)
    scratch[bounds] = norms
    return ((norms <= limit) & first_lanes(link & ((1 << SIZE_BITS) - 1), LEAF)).bitmask()


@inline()
def _set_real(scratch: Memory, offset: Value, value: Value) -> None:
    scratch.view(torch.float64)[offset] = value


@kernel
def _search(
    tree: Tree,
    norm: _Norm,
    searched: Searched,
    queries: Rows,
    order: np.ndarray,
    start: int,
    stop: int,
    scratch: np.ndarray,
    results: Results,
) -> tuple[int, int]:
    """Answer queries, nearest child first, until it is time to pause. Returns the next one and the steps.

    `scratch` holds the list of best rows, a frame for each level, a leaf's bounds, and the query.
    """
    k, columns, steps = results.k, queries.columns, 0
    point = len(scratch) - columns
    bounds = point - LEAF
    root = bounds - 2 * FAN * tree.depth
    while start < stop and steps < _STEPS_BETWEEN_PAUSES:
        query = order[start] if len(order) else start
        for column in range(columns):
            _set_real(scratch, point + column, coordinate(queries, query, column))
        clear(scratch, 0, k)
        limit, frame = _limit(norm, np.inf), root
        _open(tree, norm, 0, columns, scratch, point, frame)
        while frame >= root:
            link = _take_nearest(scratch, frame, limit)
            if link == 0:
                frame -= 2 * FAN
                continue
            steps += columns
            if link & ((1 << SIZE_BITS) - 1) == 0:
                frame += 2 * FAN
                _open(tree, norm, link >> SIZE_BITS, columns, scratch, point, frame)
                continue
            near = _leaf_rows(tree, norm, link, columns, scratch, point, bounds, limit)
            while near:
                offer(
                    searched,
                    tree.order[(link >> SIZE_BITS) + trailing_zeros(near)],
                    queries,
                    query,
                    scratch,
                    0,
                    k,
                )
                near &= near - 1
                steps += columns
            limit = _limit(norm, reach(searched.space, nth_distance(scratch, 0, k)))
        write_out(scratch, 0, results, query)
        start += 1
    return start, steps

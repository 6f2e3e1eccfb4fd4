"""A query's walk of the tree.

The bound: no row in a box is nearer than the box, in any norm. Boxes and leaves are bounded in
float64 by the 1-, 2- or infinity-norm, which bound every other p through `Metric.stretch`;
`Metric.slack` covers the rounding. The k least bounds so far also limit the k-th distance from above,
so the walk measures nothing: it notes rows, and those within the final limit are measured at its end.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types

from torchknn._core.metric import Kind, Metric
from torchknn._core.ranking import EMPTY_SLOT
from torchknn._engines.compiled.best import (
    Results,
    clear,
    list_size,
    nth_distance,
    offer,
    prefetch_results,
    write_out,
)
from torchknn._engines.compiled.codegen.jit import aligned, inline, kernel, lowest_bit, part
from torchknn._engines.compiled.codegen.simd import Value, Variable, choose, constant, first_lanes, loop
from torchknn._engines.compiled.copies import Searched
from torchknn._engines.compiled.costs import BETWEEN_PAUSES, TREE_STEP, measure_nanoseconds
from torchknn._engines.compiled.measure import Rows, coordinate, prefetch, reach

from . import shortlist
from .build import FAN, LEAF, SIZE_BITS, Tree

_PRESORTED_FROM = 48


class Norm(NamedTuple):
    """The norm that prunes."""

    kind: int
    stretch: float  # the most by which it can exceed the metric's norm
    leeway: float  # the most by which it can differ, as a factor, between rows with the same key
    floor: float  # and as a term
    measuring: float  # the cost of measuring a row

    @staticmethod
    def of(metric: Metric, columns: int) -> "Norm":
        pruning = Metric.named("minkowski", 1.0 if metric.p <= 1.4 else 2.0 if metric.p <= 4 else torch.inf)
        leeway = (
            metric.stretch(pruning.p, columns) * pruning.stretch(metric.p, columns) * metric.slack(columns)
        )
        floor = metric.squared_noise
        squared = pruning.kind == Kind.EUCLIDEAN
        return Norm(
            int(pruning.kind),
            metric.stretch(pruning.p, columns),
            leeway * leeway if squared else leeway,
            floor,
            measure_nanoseconds(metric, columns),
        )


class Scratch(NamedTuple):
    """What one thread keeps about its current query. Bounds are the bits of float64s, which order alike."""

    point: np.ndarray
    frames: np.ndarray  # for each level: the bounds of a node's children, then their links
    leaf: np.ndarray  # the bounds of a leaf's rows
    shortlist: np.ndarray
    bounds: np.ndarray  # of the rows noted, to be measured if they are within the final limit
    rows: np.ndarray
    starts: np.ndarray
    sorted_rows: np.ndarray
    best: np.ndarray

    @staticmethod
    def of(tree: Tree, columns: int, k: int) -> "Scratch":
        room = 256 + 8 * k
        frames, leaf, best = (aligned(size, np.int64) for size in (2 * FAN * tree.depth, LEAF, list_size(k)))
        bounds, rows, starts, sorted_rows = np.empty((4, room + 1), np.int64)
        return Scratch(
            np.empty(columns),
            frames,
            leaf,
            shortlist.empty(k),
            bounds,
            rows[:room],
            starts,
            sorted_rows,
            best,
        )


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
    """Write a frame: each child's bound, with the child's number in the low bits, and its link."""

    def gaps(column: Value) -> Value:
        box, value = tree.boxes + (node * columns + column) * (2 * FAN), scratch.point[column]
        return (box.load(0, FAN) - value).maximum(value - box.load(FAN, FAN)).maximum(0)

    links = tree.links.load(node * FAN, FAN)
    bounds = _norms(norm, columns, FAN, gaps) & -FAN | constant(list(range(FAN)), torch.int64, FAN)
    scratch.frames[frame], scratch.frames[frame + FAN] = bounds.where(links != 0, EMPTY_SLOT), links


@inline(types.int64)
def _take_nearest(scratch: Any, frame: Value, limit: Value) -> Value:
    """Remove a frame's nearest child and return its link, or 0 if that is beyond the limit."""
    bounds = scratch.frames.load(frame, FAN)
    nearest = bounds.fold(Value.minimum)
    scratch.frames[frame] = bounds | (((bounds - nearest - 1) >> 63) & EMPTY_SLOT)
    return scratch.frames[frame + FAN + (nearest & (FAN - 1))].where(nearest <= limit, 0)


@inline(types.int64)
def _leaf_rows(tree: Any, norm: Any, link: Value, columns: Value, scratch: Any, limit: Value) -> Value:
    """Write the bounds of a leaf's rows; return a bit for each that is within the limit."""

    def gaps(column: Value) -> Value:
        return tree.points.load(column * tree.stride + (link >> SIZE_BITS), LEAF) - scratch.point[column]

    norms = _norms(norm, columns, LEAF, gaps)
    scratch.leaf[0] = norms
    return ((norms <= limit) & first_lanes(link & ((1 << SIZE_BITS) - 1), LEAF)).bitmask()


@part
def _sort_roughly(scratch: Scratch, count: int) -> None:
    """Counting-sort the noted rows by bound, spoiling the bounds, so each lands near the list's end."""
    bounds, starts, largest = scratch.bounds, scratch.starts, 0
    for place in range(count):
        largest, starts[place + 1] = max(largest, bounds[place]), 0
    for place in range(count):  # the bits are a logarithm: the buckets cover a factor of 16
        bounds[place] = count - 1 - min((largest - bounds[place]) >> 24, (1 << 30) - 1) * count // (1 << 30)
        starts[bounds[place] + 1] += 1
    starts[0] = 0
    for bucket in range(count):
        starts[bucket + 1] += starts[bucket]
    for place in range(count):
        scratch.sorted_rows[starts[bounds[place]]] = scratch.rows[place]
        starts[bounds[place]] += 1
    for place in range(count):
        scratch.rows[place] = scratch.sorted_rows[place]


@kernel
def walk(
    tree: Tree,
    norm: Norm,
    searched: Searched,
    weights: np.ndarray,
    queries: Rows,
    order: np.ndarray,
    start: int,
    stop: int,
    scratch: Scratch,
    results: Results,
) -> tuple[int, float]:
    """Answer queries, nearest child first, until it is time to pause. Returns the next one and the cost."""
    k, columns, spent = results.k, queries.columns, 0.0
    while start < stop and spent < BETWEEN_PAUSES:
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
            spent += columns * TREE_STEP
            if link == 0:
                frame -= 2 * FAN
            elif link & ((1 << SIZE_BITS) - 1) == 0:
                frame += 2 * FAN
                _open(tree, norm, link >> SIZE_BITS, columns, scratch, frame)
            else:
                near = _leaf_rows(tree, norm, link, columns, scratch, limit)
                while near:
                    position, bound = (
                        (link >> SIZE_BITS) + lowest_bit(near),
                        scratch.leaf[lowest_bit(near)],
                    )
                    near &= near - 1
                    shortlist.insert(scratch.shortlist, k, bound, weights[position] if len(weights) else 1)
                    scratch.bounds[noted], scratch.rows[noted] = bound, tree.order[position]
                    prefetch(searched.rows, tree.order[position])
                    noted += 1
                limit = min(limit, _limit_from_bound(norm, shortlist.kth(scratch.shortlist, k)))
            # Where the norm is a loose bound, measuring early gives a much tighter limit.
            if frame < 0 or noted > (k if norm.leeway > 2 else len(scratch.rows) - LEAF):
                kept = 0
                for place in range(noted):
                    scratch.bounds[kept], scratch.rows[kept] = scratch.bounds[place], scratch.rows[place]
                    kept += scratch.bounds[kept] <= limit
                if k >= _PRESORTED_FROM:
                    _sort_roughly(scratch, kept)
                for place in range(kept):
                    offer(searched, scratch.rows[place], queries, query, scratch.best, 0, k)
                limit = min(limit, _limit(norm, reach(searched.space, nth_distance(scratch.best, 0, k))))
                spent, noted = spent + kept * (norm.measuring + 40), 0
        write_out(scratch.best, 0, results, query)
        start += 1
    return start, spent

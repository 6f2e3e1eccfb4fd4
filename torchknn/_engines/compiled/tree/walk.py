"""A query's walk of the tree.

The bound: no row in a box is nearer than the box, in any norm. Boxes and leaves are bounded in
float64 by the 1-, 2- or infinity-norm, which bound every other p through `Metric.stretch`;
`Metric.slack` covers the rounding. The k least bounds so far also limit the k-th distance from above,
so the walk measures nothing: it notes rows, and those within the final limit are measured at its end.
Where `Norm.leeway` is large that limit is of little use, and rows are measured as they come.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types

from torchknn._core.metric import Kind
from torchknn._core.ranking import EMPTY_SLOT
from torchknn._engines.compiled.codegen.jit import aligned, bit_count, inline, kernel, lowest_bit, pinned
from torchknn._engines.compiled.codegen.simd import Value, Variable, choose, constant, first_lanes, loop
from torchknn._engines.compiled.copies import Searched, prefetch_copies
from torchknn._engines.compiled.costs import BETWEEN_PAUSES, TREE_STEP
from torchknn._engines.compiled.lists import (
    Lists,
    Results,
    clear,
    nth_distance,
    offer_all,
    prefetch_results,
    room,
    settle,
    write_out,
)
from torchknn._engines.compiled.measure import Rows, coordinate, prefetch, reach
from torchknn._engines.compiled.norm import Norm

from . import shortlist
from .build import FAN, LEAF, SIZE_BITS, Tree

_MOST_NOTED = 1 << 18


class Scratch(NamedTuple):
    """What one thread keeps about its current query. Bounds are the bits of float64s, which order alike."""

    point: np.ndarray
    frames: np.ndarray  # for each level: the bounds of a node's children, then their links
    leaf: np.ndarray  # the bounds of a leaf's rows
    shortlist: np.ndarray
    bounds: np.ndarray  # of the rows noted, to be measured if they are within the final limit
    rows: np.ndarray

    @staticmethod
    def of(depth: int, columns: int, k: int) -> "Scratch":
        noted = min(256 + (8 if k <= shortlist.LONGEST else 3) * k, _MOST_NOTED)
        frames, leaf = aligned(2 * FAN * depth, np.int64), aligned(LEAF, np.int64)
        bounds, rows = np.empty((2, noted + FAN), np.int64)
        return Scratch(np.empty(columns), frames, leaf, shortlist.empty(), bounds, rows[:noted])


def _norms(norm: Any, lanes: int, gaps: Callable[[Value], Value]) -> Value:
    """The pruning norm of `gaps(column)`, squared if it is the 2-norm, as the bits of float64s."""

    def over_columns(step: Callable[[Value, Value], Value]) -> Callable[[], Value]:
        def emit() -> Value:
            total = Variable(constant(0, torch.float64, lanes))
            with loop(0, norm.columns) as column:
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
def _open(tree: Any, norm: Any, node: Value, scratch: Any, frame: Value) -> None:
    """Write a frame: each child's bound, with the child's number in the low bits, and its link."""

    def gaps(column: Value) -> Value:
        box, value = tree.boxes + (node * norm.columns + column) * (2 * FAN), scratch.point[column]
        return (box.load(0, FAN) - value).maximum(value - box.load(FAN, FAN)).maximum(0)

    links = tree.links.load(node * FAN, FAN)
    bounds = _norms(norm, FAN, gaps) & -FAN | constant(list(range(FAN)), torch.int64, FAN)
    scratch.frames[frame], scratch.frames[frame + FAN] = bounds.where(links != 0, EMPTY_SLOT), links


@inline(types.int64)
def _take_nearest(scratch: Any, frame: Value, limit: Value) -> Value:
    """Remove a frame's nearest child and return its link, or 0 if that is beyond the limit."""
    bounds = scratch.frames.load(frame, FAN)
    nearest = bounds.fold(Value.minimum)
    scratch.frames[frame] = bounds | (((bounds - nearest - 1) >> 63) & EMPTY_SLOT)
    return scratch.frames[frame + FAN + (nearest & (FAN - 1))].where(nearest <= limit, 0)


@inline(types.int64)
def _leaf_rows(tree: Any, norm: Any, link: Value, scratch: Any, limit: Value) -> Value:
    """Write the bounds of a leaf's rows; return a bit for each that is within the limit."""

    def gaps(column: Value) -> Value:
        return tree.points.load(column * tree.stride + (link >> SIZE_BITS), LEAF) - scratch.point[column]

    norms = _norms(norm, LEAF, gaps)
    scratch.leaf[0] = norms
    for place in range(0, LEAF, 8):
        tree.order.prefetch((link >> SIZE_BITS) + place)
    return ((norms <= limit) & first_lanes(link & ((1 << SIZE_BITS) - 1), LEAF)).bitmask()


@inline(types.int64)
def _within(scratch: Any, limit: Value) -> Value:
    """A bit for each bound of the last leaf that is within the limit."""
    return (scratch.leaf.load(0, LEAF) <= limit).bitmask()


@pinned
@kernel
def walk(
    tree: Tree,
    norm: Norm,
    searched: Searched,
    queries: Rows,
    order: np.ndarray,
    start: int,
    stop: int,
    frame: int,
    scratch: Scratch,
    lists: Lists,
    results: Results,
) -> tuple[int, int, float]:
    """Answer queries, nearest child first, until it is time to pause. A `frame` of -1 starts a query afresh.

    Returns the `start` and `frame` to go on from, and the cost.
    """
    k, most, spent = lists.k, len(scratch.rows) - LEAF, 0.0
    # Where the norm is a loose bound, measuring early gives a much tighter limit.
    loose, masked = norm.leeway > 2, len(searched.allowed) > 0
    shortlisted = k if k <= shortlist.LONGEST else 0
    usual = most if k == 0 or (shortlisted and not loose) else min(k, most)
    while start < stop:
        query = order[start] if len(order) else start
        if frame < 0:
            if len(order):
                prefetch(queries, order[min(start + 2, stop - 1)])
                prefetch_results(lists, results, query)
            for column in range(norm.columns):
                scratch.point[column] = coordinate(queries, query, tree.columns[column])
            clear(lists, 0)
            shortlist.clear(scratch.shortlist, shortlisted)
            frame = 0
            _open(tree, norm, 0, scratch, frame)
        limit, noted, due = _limit(norm, reach(searched.space, nth_distance(lists, 0, k))), 0, usual
        while frame >= 0:
            if noted == 0 and (spent > BETWEEN_PAUSES or room(lists) < len(scratch.rows)):
                return start, frame, spent
            link = _take_nearest(scratch, frame, limit)
            spent += (norm.columns + 8) * TREE_STEP
            if link == 0:
                frame -= 2 * FAN
            elif link & ((1 << SIZE_BITS) - 1) == 0:
                frame += 2 * FAN
                _open(tree, norm, link >> SIZE_BITS, scratch, frame)
            else:
                near = _leaf_rows(tree, norm, link, scratch, limit)
                if shortlisted and not masked and bit_count(near) > k + 4:
                    limit = min(limit, _limit_from_bound(norm, shortlist.kth_in_leaf(scratch.leaf, near, k)))
                    near &= _within(scratch, limit)
                while near:
                    position, bound = (link >> SIZE_BITS) + lowest_bit(near), scratch.leaf[lowest_bit(near)]
                    near &= near - 1
                    scratch.bounds[noted], scratch.rows[noted] = bound, position
                    if len(searched.weights):
                        copies = searched.weights[tree.order[position]]
                        shortlist.insert_copies(scratch.shortlist, shortlisted, bound, copies)
                        noted += copies != 0
                    else:
                        shortlist.insert(scratch.shortlist, shortlisted, bound)
                        noted += 1
                if shortlisted:
                    limit = min(limit, _limit_from_bound(norm, shortlist.kth(scratch.shortlist, k)))
            if frame < 0 or noted > due:
                if shortlist.LONGEST < k < noted:
                    limit = min(limit, _limit_from_bound(norm, shortlist.kth_of(scratch.bounds, noted, k)))
                kept = 0
                for place in range(noted):
                    scratch.bounds[kept], scratch.rows[kept] = scratch.bounds[place], scratch.rows[place]
                    kept += scratch.bounds[kept] <= limit
                noted, due = kept, kept + k // 2
                if frame < 0 or loose or k <= shortlist.LONGEST or due > most:
                    for place in range(kept):
                        scratch.rows[place] = tree.order[scratch.rows[place]]
                        prefetch(searched.rows, scratch.rows[place])
                        prefetch_copies(searched, scratch.rows[place])
                    offer_all(searched, scratch.rows, kept, queries, query, lists, 0)
                    settle(lists, 0)
                    limit = min(limit, _limit(norm, reach(searched.space, nth_distance(lists, 0, k))))
                    spent, noted, due = spent + kept * (norm.measuring + 40), 0, usual
        write_out(lists, 0, results, query)
        start += 1
    return start, -1, spent

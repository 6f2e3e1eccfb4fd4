"""The scan's pass over the rows: bound a chunk, and measure the rows whose bounds are within a query's limit.

Where many are, those with about the k least bounds go first, which leaves few of the others within it.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types

from torchknn._engines.compiled.codegen.jit import inline, is_cached, kernel, pinned
from torchknn._engines.compiled.codegen.simd import (
    Memory,
    Value,
    Variable,
    constant,
    loop,
    trailing_zeros,
    while_,
)
from torchknn._engines.compiled.copies import Searched, is_allowed
from torchknn._engines.compiled.costs import BETWEEN_PAUSES, SCAN_STEP
from torchknn._engines.compiled.lists import (
    Lists,
    Results,
    clear,
    nth_distance,
    offer_all,
    room,
    settle,
    waiting,
    write_out,
)
from torchknn._engines.compiled.measure import Rows, reach
from torchknn._engines.compiled.norm import Norm

from .bounds import Scratch, bound_chunk, limit_of, take_queries

_LANES = 16
_MOST_GUESSED = 256


class Seen(NamedTuple):
    """Query i sees the positions `first[i]:stop[i]` or, if those are empty, `every_first:every_stop`."""

    first: np.ndarray
    stop: np.ndarray
    every_first: int
    every_stop: int
    order: np.ndarray  # the row at each position; empty if it is the position


@pinned
@kernel
def sweep(
    norm: Norm,
    searched: Searched,
    seen: Seen,
    queries: Rows,
    start: int,
    stop: int,
    position: int,
    scratch: Scratch,
    lists: Lists,
    results: Results,
) -> tuple[int, int]:
    """Answer blocks of queries until it is time to pause. A `position` of -1 starts a block afresh.

    Returns the `start` and `position` to go on from.
    """
    k, spent, chosen = lists.k, 0.0, scratch.rows[scratch.chunk :]
    while start < stop:
        members, first, end = min(scratch.block, stop - start), seen.every_first, seen.every_stop
        if len(seen.first):
            most, members, first, end = members, 1, seen.first[start], seen.stop[start]
            while (
                members < most and seen.first[start + members] == first and seen.stop[start + members] == end
            ):
                members += 1
        if position < 0:
            position = first
            take_queries(norm, searched.rows, queries, start, members, scratch)
            for member in range(members):
                clear(lists, member)
        while position < end:
            if spent > BETWEEN_PAUSES or room(lists) < members * min(scratch.chunk, end - position):
                return start, position
            count = 0
            while position < end and count < scratch.chunk:
                scratch.rows[count] = seen.order[position] if len(seen.order) else position
                count += is_allowed(searched, scratch.rows[count])
                position += 1
            bound_chunk(norm, searched.rows, queries, count, members, scratch)
            spent += count * (members + 8) * (norm.columns + 8) * SCAN_STEP
            for member in range(members):
                done = np.float32(np.nan)
                if 2 * waiting(lists, member) > k:  # the limit has grown stale
                    settle(lists, member)
                while True:
                    distance = nth_distance(lists, member, k)
                    limit = wanted = limit_of(
                        norm, scratch, member, distance, reach(searched.space, distance)
                    )
                    within = _count_between(scratch, member, count, done, limit)
                    if within == 0:
                        break
                    if np.isnan(done) and 0 < k <= _MOST_GUESSED and within > k + k // 4 + 1:
                        wanted = min(limit, _about_kth(scratch, member, count, k))
                    within = _choose_between(scratch, member, count, done, wanted)
                    offer_all(searched, chosen, within, queries, start + member, lists, member)
                    spent += within * (norm.measuring + 40)
                    if wanted == limit:
                        break
                    settle(lists, member)
                    done = wanted
        for member in range(members):
            write_out(lists, member, results, start + member)
        start, position, spent = start + members, -1, spent + members * (k + norm.columns)
    return start, -1


def is_compiled() -> bool:
    """Whether `sweep` need only be loaded."""
    return is_cached(sweep)


def _between(bounds: Value, low: Value, high: Value) -> Value:
    """A `low` of NaN excludes nothing."""
    return (bounds <= high) & ~(bounds <= low)


@inline(types.int64)
def _count_between(scratch: Any, member: Value, count: Value, low: Value, high: Value) -> Value:
    bounds, total = scratch.bounds + member * scratch.stride, Variable(constant(0, torch.int64))
    with loop(0, count, 64) as place:
        total.value = total.value + _between(bounds.load(place, 64), low, high).count()
    return total.value


@inline(types.int64)
def _choose_between(scratch: Any, member: Value, count: Value, low: Value, high: Value) -> Value:
    """Write the rows whose bounds are above `low`, up to `high`, after the chunk's own; count them."""
    bounds, total = scratch.bounds + member * scratch.stride, Variable(constant(0, torch.int64))
    with loop(0, count, 64) as place:
        mask = Variable(_between(bounds.load(place, 64), low, high).bitmask())
        with while_(lambda: mask.value != 0):
            scratch.rows[scratch.chunk + total.value] = scratch.rows[place + trailing_zeros(mask.value)]
            mask.value, total.value = mask.value & (mask.value - 1), total.value + 1
    return total.value


@inline(types.float32)
def _about_kth(scratch: Any, member: Value, count: Value, k: Value) -> Value:
    """A value that a few more than k bounds do not exceed: the k-th of the least bounds of 3k groups."""
    bounds: Memory = scratch.bounds + member * scratch.stride
    minima, groups = (
        scratch.bounds + scratch.block * scratch.stride,
        ((k * 3).minimum(count) + _LANES - 1) & -_LANES,
    )
    infinite = constant(torch.inf, torch.float32, _LANES)
    with loop(0, groups, _LANES) as group:
        least, place = Variable(infinite), Variable(group)
        with while_(lambda: place.value < count):
            least.value, place.value = (
                bounds.load(place.value, _LANES).minimum(least.value),
                place.value + groups,
            )
        minima[group] = least.value
    kth = Variable(infinite)
    with loop(0, groups, _LANES) as group:
        own, ranks = (
            minima.load(group, _LANES),
            [Variable(constant(0, torch.int32, _LANES)) for _ in range(4)],
        )
        with loop(0, groups, len(ranks)) as other:
            for offset, rank in enumerate(ranks):
                rank.value = (rank.value + 1).where(minima[other + offset] <= own, rank.value)
        total = (ranks[0].value + ranks[1].value) + (ranks[2].value + ranks[3].value)
        kth.value = kth.value.minimum(own.where(total >= k.to(torch.int32), torch.inf))
    return kth.value.fold(Value.minimum)

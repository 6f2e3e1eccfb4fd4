"""What becomes of the rows that a compiled engine cannot rule out. Every engine hands them to `offer`.

It measures a row, and applies the request: the mask, the greatest distance, and the row's copies. A list
keeps a query's k best, sorted by key and row. A short one takes each entry in its place at once. A long one
lets entries wait at its end, and `settle` sorts and merges them in, so the cost grows as k and not as k^2.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types

from torchknn._core.arithmetic import signed_key
from torchknn._core.metric import Kind
from torchknn._core.ranking import EMPTY_SLOT

from . import ties
from .codegen.jit import aligned, inline, outlined
from .codegen.simd import Memory, Value, Variable, choose, constant, loop, when, while_
from .copies import each_copy, is_allowed
from .measure import PLACES, measure, measure_places
from .sorting import BLOCK, Entries, behind, insert, merge, sort, spare_size

FOUND_WORDS = 3
"""A radius search keeps no list. It appends to `found`: a key, a distance, and `query << 32 | row`."""
NOTHING = np.empty(0, np.int64)

_FILLED, _USED, _BAR_KEY, _BAR_ROW, _LEFT_OUT = range(5)
"""A list's header: its sorted entries; those and the waiting ones; what a newcomer must outrank; and the
least key that has lost or been refused a place."""


class Lists(NamedTuple):
    """One thread's lists, `size` apart. Each is a header, its `Entries`, and a log of `ties`."""

    data: np.ndarray
    size: int
    k: int  # 0 in a radius search
    last_key: int
    max_distance: float
    batch: int  # the fewest entries that wait to be settled; 0 if none do
    stride: int
    tie_room: int
    spare: np.ndarray
    found: np.ndarray  # starts with the length of its used part
    counts: np.ndarray  # of the rows that each query has found

    @staticmethod
    def of(count: int, k: int, last_key: int, max_distance: float, batch: int, tie_room: int) -> "Lists":
        most, stride, size = _sizes(k, batch, tie_room)
        data, spare = aligned(count * size, np.int64), np.empty(spare_size(most), np.int64)
        return Lists(data, size, k, last_key, max_distance, batch, stride, tie_room, spare, NOTHING, NOTHING)


class Results(NamedTuple):
    """The arrays of `NeighborLists` and `Ties`, for kernels to fill."""

    keys: np.ndarray
    distances: np.ndarray
    rows: np.ndarray
    tie_counts: np.ndarray
    tied: np.ndarray


def list_bytes(k: int, batch: int, tie_room: int) -> int:
    return 8 * _sizes(k, batch, tie_room)[2]


def _sizes(k: int, batch: int, tie_room: int) -> tuple[int, int, int]:
    """The most entries that wait, and `Lists.stride` and `size`."""
    most = max(batch, k // 4) if batch else 0
    stride = BLOCK * (1 + math.ceil((k + most) / BLOCK))
    log = ties.log_size(stride, tie_room) if tie_room else 0
    return most, stride, BLOCK + 3 * stride + BLOCK * math.ceil(log / BLOCK)


def _parts(lists: Any, slot: Value) -> tuple[Memory, Entries, Memory]:
    """A list's header, its entries, which follow a block that outranks everything, and its log."""
    header = lists.data + slot * lists.size
    return header, Entries.within(header + 2 * BLOCK, lists.stride), header + (lists.stride * 3 + BLOCK)


@inline()
def clear(lists: Any, slot: Value) -> None:
    """Empty a list."""
    header, entries, log = _parts(lists, slot)
    header[0] = constant([0, 0, 0, EMPTY_SLOT, EMPTY_SLOT, 0, 0, 0], torch.int64, BLOCK)
    header[_BAR_KEY], entries.keys[-BLOCK] = lists.last_key, constant(-EMPTY_SLOT, torch.int64, BLOCK)
    with loop(0, lists.k.where(lists.batch == 0, 0), BLOCK) as block:
        entries.put(block, _empty(BLOCK))
    with when(lists.tie_room > 0):
        ties.clear(log)


@inline(types.float64)
def nth_distance(lists: Any, slot: Value, n: Value) -> Value:
    """No row is wanted beyond this, if just n are: the n-th settled distance, or else the greatest one."""
    header, entries, _ = _parts(lists, slot)
    known = (n > 0) & (n <= header[_FILLED])
    return entries.distances.view(torch.float64)[(n - 1).where(known, 0)].where(known, lists.max_distance)


@inline()
def trim(lists: Any, slot: Value, distance: Value) -> None:
    """Drop the blocks that lie wholly beyond `distance`, so that insertions need not move them."""
    header, entries, _ = _parts(lists, slot)

    def last_block() -> Value:
        return (header[_FILLED] - 1).maximum(0) & -BLOCK

    def is_beyond() -> Value:
        beyond = entries.distances.view(torch.float64)[last_block()] > distance
        return beyond & (header[_FILLED] > BLOCK) & (header[_USED] == header[_FILLED])

    with while_(is_beyond):
        block = last_block()
        header[_BAR_KEY], header[_BAR_ROW], _ = entries.get(block)
        header[_FILLED] = header[_USED] = block
        entries.put(block, _empty(BLOCK))


@inline(types.int64)
def room(lists: Any) -> Value:
    """How many more rows may be offered before `answers.with_room` is called again."""
    return choose(
        (lists.k == 0, lambda: (lists.found.size - lists.found[0]) >> 2),  # a little less than a third
        (None, lambda: constant(EMPTY_SLOT, torch.int64)),
    )


@inline(types.float64)
def offer(searched: Any, row: Value, queries: Any, query: Value, lists: Any, slot: Value) -> Value:
    """Measure a row, and keep it and its copies as far as they are wanted. Returns the distance."""
    key, distance = measure(searched.space, queries, query, searched.rows, row)
    with when(is_allowed.emit(searched, row)):
        _admit(searched, row, key, distance, query, lists, slot)
    return distance


@inline()
def enter(searched: Any, row: Value, distance: Value, query: Value, lists: Any, slot: Value) -> None:
    """`offer` a row whose measure is known to the last bit. The metric's key must be `signed_key`."""
    with when(is_allowed.emit(searched, row)):
        _admit(searched, row, signed_key(distance), distance, query, lists, slot)


@inline()
def offer_all(
    searched: Any, rows: Memory, count: Value, queries: Any, query: Value, lists: Any, slot: Value
) -> None:
    """`offer` the first `count` of these rows, which `is_allowed` has passed."""
    on_sphere = searched.space.kind == Kind.HAVERSINE
    keys, angles = (Variable(constant(0, dtype, PLACES)).memory for dtype in (torch.int64, torch.float64))
    with loop(0, count) as place:
        lane, row = place & (PLACES - 1), rows[place]

        def from_group() -> tuple[Value, Value]:
            with when(lane == 0):  # the formula is long, and several places take no longer than one
                measure_places(queries, query, searched.rows, rows + place, count - place, keys, angles)
            return keys[lane], angles[lane]

        key, distance = choose(
            (on_sphere, from_group),
            (None, lambda: measure(searched.space, queries, query, searched.rows, row)),
        )
        _admit(searched, row, key, distance, query, lists, slot)


@inline()
def settle(lists: Any, slot: Value) -> None:
    """Sort the waiting entries in."""
    header, entries, _ = _parts(lists, slot)
    with when(header[_USED] > header[_FILLED]):
        _settle(header, *entries, lists.k, lists.spare)


@inline(types.int64)
def waiting(lists: Any, slot: Value) -> Value:
    """How many entries wait to be settled."""
    header = _parts(lists, slot)[0]
    return header[_USED] - header[_FILLED]


@inline()
def prefetch_results(lists: Any, results: Any, query: Value) -> None:
    """Start to bring in the first places that `write_out` will fill."""
    for part in (results.keys, results.distances, results.rows):
        for place in (0, 8, 16):
            part.prefetch(query * lists.k + lists.k.minimum(place + 1) - 1)


@inline()
def write_out(lists: Any, slot: Value, results: Any, query: Value) -> None:
    """Copy a finished list and its ties to the results, giving tied rows the distance of the first."""
    settle.emit(lists, slot)
    header, entries, log = _parts(lists, slot)
    written = Entries(results.keys, results.rows, results.distances.view(torch.int64)).after(query * lists.k)
    last, shared = Variable(constant(EMPTY_SLOT, torch.int64)), Variable(constant(0, torch.int64))
    with loop(0, header[_FILLED]) as place:
        key, row, distance = entries.get(place)
        last.value, shared.value = key, shared.value.where(key == last.value, distance)
        written.put(place, (key, row, shared.value))
    with loop(header[_FILLED], lists.k) as place:
        written.put(place, _empty(0))
    with when(lists.tie_room > 0):
        results.tie_counts[query] = choose(
            (
                (header[_FILLED] == lists.k) & (header[_LEFT_OUT] == last.value),
                lambda: ties.write_out(
                    log, last.value, results.tied + query * lists.tie_room, lists.tie_room
                ),
            ),
            (None, lambda: constant(0, torch.int64)),
        )


def _empty(lanes: int) -> tuple[Value, ...]:
    nobody = constant(EMPTY_SLOT, torch.int64, lanes)
    return nobody, nobody, constant(torch.inf, torch.float64, lanes).view(torch.int64)


def _admit(
    searched: Any, row: Value, key: Value, distance: Value, query: Value, lists: Any, slot: Value
) -> None:
    header, entries, log = _parts(lists, slot)
    bits = distance.view(torch.int64)

    def append() -> None:
        end = lists.found[0]
        lists.found[end], lists.found[end + 1], lists.found[end + 2] = key, bits, query << 32 | row
        lists.found[0] = end + FOUND_WORDS
        with each_copy(searched, row):
            lists.counts[query] = lists.counts[query] + 1

    def keep() -> None:
        with when(lists.tie_room > 0):
            ties.note(log, key, row, header[_BAR_KEY], lists.stride, lists.tie_room)
        taken = Variable(constant(0, torch.int64))

        def is_wanted(copy: Value) -> Value:
            wanted = behind((header[_BAR_KEY], header[_BAR_ROW]), (key, copy)) & (taken.value < lists.k)
            header[_LEFT_OUT] = header[_LEFT_OUT].minimum(key.where(~wanted & (copy >= 0), EMPTY_SLOT))
            return wanted

        with each_copy(searched, row, is_wanted) as copy:
            taken.value = taken.value + 1
            choose(
                (lists.batch == 0, lambda: _insert(header, entries, lists.k, (key, copy, bits))),
                (None, lambda: _add_waiting(lists, slot, (key, copy, bits))),
            )

    with when(key <= header[_BAR_KEY]):
        choose((lists.k == 0, append), (None, keep))


def _insert(header: Memory, entries: Entries, k: Value, entry: tuple[Value, ...]) -> None:
    header[_LEFT_OUT] = header[_LEFT_OUT].minimum(entries.keys[k - 1])
    header[_FILLED] = header[_USED] = filled = (header[_FILLED] + 1).minimum(k)
    insert(entries, filled, k, entry)
    with when(filled == k):
        header[_BAR_KEY], header[_BAR_ROW], _ = entries.get(k - 1)


def _add_waiting(lists: Any, slot: Value, entry: tuple[Value, ...]) -> None:
    header, entries, _ = _parts(lists, slot)
    used, filled = header[_USED], header[_FILLED]
    header[_USED] = used + 1
    entries.put(used, entry)
    with when(used + 1 - filled >= lists.batch.maximum(filled >> 2), likely=False):
        _settle(header, *entries, lists.k, lists.spare)


@outlined
def _settle(
    header: Memory, keys: Memory, rows: Memory, distances: Memory, k: Value, spare: Memory
) -> tuple[Value, ...]:
    entries, filled, used = Entries(keys, rows, distances), header[_FILLED], header[_USED]
    sort(entries.after(filled), used - filled, spare)
    with when(filled > 0):
        merge(entries, filled, used, spare)
    header[_FILLED] = header[_USED] = used.minimum(k)
    with when(used >= k):
        header[_BAR_KEY], header[_BAR_ROW], _ = entries.get(k - 1)
    with when(used > k):
        header[_LEFT_OUT] = header[_LEFT_OUT].minimum(keys[k])
    return ()

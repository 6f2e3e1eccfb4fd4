"""Keeping neighbours in order of key and row. The sort is linear: by radix from the top, then by rank."""

from typing import NamedTuple

import torch

from .codegen.jit import outlined
from .codegen.simd import (
    REGISTER_BYTES,
    Memory,
    Value,
    Variable,
    choose,
    constant,
    leading_zeros,
    loop,
    while_,
)

BLOCK = 8
_ALWAYS_SHIFTED = 3 * BLOCK
"""Passing over so few entries is quicker than a mispredicted branch that would stop early."""
_RUN = REGISTER_BYTES // 4
"""Neighbouring buckets are ranked together, up to this many entries: two registers of keys."""
_RANKED = 4 * _RUN
"""Up to this many entries, comparing every pair is quickest, as no branch depends on the keys."""
_RADIX_BITS = 11
_BUCKETS = (1 << _RADIX_BITS) + 8


class Entries(NamedTuple):
    """Neighbours in three int64 arrays. Distances are their bits."""

    keys: Memory
    rows: Memory
    distances: Memory

    @staticmethod
    def within(memory: Memory, stride: Value) -> "Entries":
        return Entries(memory, memory + stride, memory + stride * 2)

    def after(self, places: Value | int) -> "Entries":
        return Entries(*(part + places for part in self))

    def get(self, place: Value | int, lanes: int = 0) -> tuple[Value, ...]:
        return tuple(part.load(place, lanes) for part in self)

    def put(self, place: Value | int, entry: tuple[Value, ...]) -> None:
        for part, value in zip(self, entry, strict=True):
            part[place] = value


def behind(entry: tuple[Value, ...], other: tuple[Value, ...]) -> Value:
    """The tie rule: whether an entry, which starts with its key and row, ranks behind the other."""
    return (entry[0] > other[0]) | ((entry[0] == other[0]) & (entry[1] > other[1]))


def spare_size(count: int) -> int:
    """The length of the int64 array that sorting or merging so many entries works in."""
    return 3 * (count + _RUN) + (2 * _BUCKETS + count // _RANKED if count > _RANKED else 0)


def sort(entries: Entries, count: Value, spare: Memory) -> None:
    """Sort entries whose rows differ."""
    _sort(*entries, count, spare)


def insert(entries: Entries, filled: Value, places: Value, entry: tuple[Value, ...]) -> None:
    """Move each entry that ranks behind the new one up a place, a block at a time from the end.

    `filled` counts the new one. The other `places` are empty, and entry -1 must outrank all.
    """
    block = Variable((filled.maximum(places.minimum(_ALWAYS_SHIFTED)) - 1) & -BLOCK)
    going = Variable(constant(1, torch.bool))
    with while_(lambda: going.value):
        current = entries.get(block.value, BLOCK)
        earlier = tuple(
            before.pick(range(BLOCK - 1, 2 * BLOCK - 1), own)
            for before, own in zip(entries.get(block.value - BLOCK, BLOCK), current, strict=True)
        )
        moves, follows = behind(current, entry), behind(earlier, entry)
        # Nested the other way, LLVM makes masked stores, which stall the next load.
        shifted = (earlier[part].where(follows, entry[part].where(moves, current[part])) for part in range(3))
        entries.put(block.value, tuple(shifted))
        more = (block.value < _ALWAYS_SHIFTED) | ((follows.bitmask() & 1) != 0)
        block.value = block.value - BLOCK
        going.value = more & (block.value >= 0)


def merge(entries: Entries, first: Value, count: Value, spare: Memory) -> None:
    """Merge the sorted entries from `first` to `count` into those before. Entry -1 must outrank all."""
    later = Entries.within(spare, count - first)
    _copy(entries.after(first), later, count - first)
    old, new = Variable(first - 1), Variable(count - first - 1)
    with while_(lambda: new.value >= 0):
        pair = entries.get(old.value), later.get(new.value)
        moves = behind(*pair)
        entries.put(old.value + new.value + 1, tuple(a.where(moves, b) for a, b in zip(*pair, strict=True)))
        old.value, new.value = old.value - moves.to(torch.int64), new.value - 1 + moves.to(torch.int64)


@outlined
def _sort(keys: Memory, rows: Memory, distances: Memory, count: Value, spare: Memory) -> tuple[Value, ...]:
    entries, moved = Entries(keys, rows, distances), Entries.within(spare, count + _RUN)
    starts = spare + (count + _RUN) * 3
    edges, stack = starts + _BUCKETS, starts + 2 * _BUCKETS

    def short() -> None:
        _copy(entries, moved, count)
        _rank(moved, entries, count)

    def long() -> None:
        depth = Variable(constant(1, torch.int64))
        stack[0] = count
        with while_(lambda: depth.value > 0):
            depth.value = depth.value - 1
            start, size = stack[depth.value] >> 32, stack[depth.value] & 0xFFFFFFFF
            with loop(0, _distribute(entries.after(start), moved, size, starts, edges)) as run:
                first, length = start + edges[run], edges[run + 1] - edges[run]
                source, target = moved.after(edges[run]), entries.after(first)

                def put_off() -> None:
                    _copy(source, target, length)
                    stack[depth.value], depth.value = first << 32 | length, depth.value + 1

                choose((length > _RANKED, put_off), (None, lambda: _rank(source, target, length)))

    choose((count > _RANKED, long), (None, short))
    return ()


def _copy(source: Entries, target: Entries, count: Value) -> None:
    with loop(0, count) as place:
        target.put(place, source.get(place))


def _rank(source: Entries, target: Entries, count: Value) -> None:
    """Put each entry in the place after those that it ranks behind."""
    with loop(0, count, _RUN) as first:
        own, ranks = source.get(first, _RUN), Variable(constant(0, torch.int64, _RUN))
        with loop(0, count) as other:
            ranks.value = (ranks.value + 1).where(behind(own, source.get(other)), ranks.value)
        final = Variable(ranks.value).memory
        with loop(0, (count - first).minimum(_RUN)) as lane:
            target.put(final[lane], source.get(first + lane))


def _distribute(source: Entries, target: Entries, count: Value, starts: Memory, edges: Memory) -> Value:
    """Move the entries into buckets by key or, if all tie, by row. Returns how many runs `edges` bounds.

    A run is short or a single bucket. The least value has a bucket to itself: it is often a distance of 0,
    which would crowd all the others into one.
    """
    digits = source.keys.where(_greatest(source.keys, count) > _least(source.keys, count), source.rows)
    high = _greatest(digits, count)
    low = _least(digits, count, above=_least(digits, count))
    bits = (-leading_zeros(count) + 63).minimum(_RADIX_BITS)
    shift = (-leading_zeros((high >> 1) - (low >> 1)) + 65 - bits).maximum(0)

    def bucket(value: Value) -> Value:
        return ((value >> shift) - (low >> shift) + 1).where(value >= low, 0)

    zero, buckets = constant(0, torch.int64), bucket(high) + 1
    with loop(0, buckets, 4) as number:
        starts[number] = zero.spread(4)
    with loop(0, count) as place:
        number = bucket(digits[place])
        starts[number] = starts[number] + 1
    total, runs, edge = Variable(zero), Variable(zero), Variable(zero)
    edges[0] = zero
    with loop(0, buckets) as number:
        before = total.value
        total.value, starts[number], edges[runs.value + 1] = before + starts[number], before, before
        cut = total.value - edge.value > _RUN
        runs.value, edge.value = runs.value + cut.to(torch.int64), before.where(cut, edge.value)
    edges[runs.value + 1] = count
    with loop(0, count) as place:
        number = bucket(digits[place])
        destination = starts[number]
        starts[number] = destination + 1
        target.put(destination, source.get(place))
    return runs.value + 1


def _least(values: Memory, count: Value, above: Value | None = None) -> Value:
    least = Variable(constant(2**63 - 1, torch.int64, 8))
    with loop(0, count, 8) as place:
        some = values.load(place.minimum(count - 8), 8)
        least.value = least.value.minimum(some if above is None else some.where(some > above, least.value))
    return least.value.fold(Value.minimum)


def _greatest(values: Memory, count: Value) -> Value:
    greatest = Variable(values.load(0, 8))
    with loop(0, count, 8) as place:
        greatest.value = greatest.value.maximum(values.load(place.minimum(count - 8), 8))
    return greatest.value.fold(Value.maximum)

"""The selection that every compiled engine uses: a query's k best rows so far, sorted by key and row.

A list is an int64 array of blocks: 8 keys, their 8 rows, and the bits of their 8 distances. A first
block that outranks everything ends each insertion, and in place of distances it counts the entries.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types

from torchknn._core.ranking import EMPTY_SLOT, NeighborLists
from torchknn._engines.compiled.codegen.jit import inline
from torchknn._engines.compiled.codegen.simd import Memory, Value, Variable, choose, constant, loop, while_

from .measure import measure

_WIDTH = 8
_BLOCK = 3 * _WIDTH
_FILLED = 2 * _WIDTH
_ALWAYS_SHIFTED = 3 * _BLOCK
"""Passing over so few blocks is quicker than a mispredicted branch that would stop early."""


class Results(NamedTuple):
    """`NeighborLists` as flat arrays, for kernels to fill."""

    k: int
    keys: np.ndarray
    distances: np.ndarray
    rows: np.ndarray

    @staticmethod
    def empty(queries: int, k: int) -> "Results":
        size = queries * k
        return Results(k, np.empty(size, np.int64), np.empty(size), np.empty(size, np.int64))

    def found(self) -> NeighborLists:
        return NeighborLists(*[torch.from_numpy(part.reshape(-1, self.k)) for part in self[1:]])


def list_size(k: int) -> int:
    """The length of the array for one query's list."""
    return _BLOCK * (1 + math.ceil(k / _WIDTH))


def _block_of(place: Value) -> Value:
    return ((place >> 3) + 1) * _BLOCK


def _entry(best: Memory, place: Value) -> Memory:
    return best + (_block_of(place) + (place & (_WIDTH - 1)))


@inline()
def clear(lists: Memory, start: Value, k: Value) -> None:
    """Empty the list at `start`."""
    best = lists + start
    best[0] = constant(-EMPTY_SLOT, torch.int64, 2 * _WIDTH)
    best[_FILLED] = constant(0, torch.int64, _WIDTH)
    with loop(_BLOCK, _block_of(k - 1) + 1, _BLOCK) as block:
        _empty(best + block)


@inline()
def trim(lists: Memory, start: Value, distance: Value) -> None:
    """Drop the blocks that lie wholly beyond `distance`, so that insertions need not move them."""
    best = lists + start

    def last_is_beyond() -> Value:
        return (best[_FILLED] > _WIDTH) & (
            (best + _block_of(best[_FILLED] - 1)).view(torch.float64)[2 * _WIDTH] > distance
        )

    with while_(last_is_beyond):
        _empty(best + _block_of(best[_FILLED] - 1))
        best[_FILLED] = ((best[_FILLED] - 1) & -_WIDTH).spread(_WIDTH)


def _empty(block: Memory) -> None:
    block[0] = constant(EMPTY_SLOT, torch.int64, 2 * _WIDTH)
    block.view(torch.float64)[2 * _WIDTH] = constant(torch.inf, torch.float64, _WIDTH)


@inline(types.float64)
def nth_distance(lists: Memory, start: Value, n: Value) -> Value:
    """The distance of the n-th best row, counted from 1; infinite if there are fewer."""
    return _entry(lists + start, n - 1).view(torch.float64)[2 * _WIDTH]


@inline(types.float64)
def offer(
    searched: Any, row: Value, queries: Any, query: Value, lists: Memory, start: Value, k: Value
) -> Value:
    """Measure a row, and put it and its copies in the list as far as they rank. Returns the distance."""
    key, distance = measure(searched.space, queries, query, searched.rows, row)
    best, copies = lists + start, searched.next_copy
    last, copy = _entry(best, k - 1), Variable(row)
    with while_(lambda: (copy.value >= 0) & _behind(last[0], last[_WIDTH], key, copy.value)):
        _insert(best, k, (key, copy.value, distance.view(torch.int64)))
        copy.value = choose(
            (copies.size > 0, lambda: copies[copy.value].to(torch.int64)),
            (None, lambda: constant(-1, torch.int64)),
        )
    return distance


@inline()
def prefetch_results(results: Any, query: Value) -> None:
    """Start to bring in the first places that `write_out` will fill."""
    for part in (results.keys, results.distances, results.rows):
        for place in (0, 8, 16):
            part.prefetch(query * results.k + results.k.minimum(place + 1) - 1)


@inline()
def write_out(lists: Memory, start: Value, results: Any, query: Value) -> None:
    """Copy a finished list to the results, giving tied rows the distance of the first."""
    key, distance = Variable(constant(EMPTY_SLOT, torch.int64)), Variable(constant(0, torch.float64))
    with loop(0, results.k) as place:
        entry, cell = _entry(lists + start, place), query * results.k + place
        distance.value = distance.value.where(entry[0] == key.value, entry.view(torch.float64)[2 * _WIDTH])
        key.value = entry[0]
        results.keys[cell], results.distances[cell], results.rows[cell] = (
            key.value,
            distance.value,
            entry[_WIDTH],
        )


def _behind(keys: Value, rows: Value, key: Value, row: Value) -> Value:
    """The tie rule: whether these entries rank behind the new one."""
    return (keys > key) | ((keys == key) & (rows > row))


def _insert(best: Memory, k: Value, entry: tuple[Value, Value, Value]) -> None:
    """Move each entry that ranks behind the new one up a place, a block at a time from the end."""
    filled = (best[_FILLED] + 1).minimum(k)
    best[_FILLED] = filled.spread(_WIDTH)  # a whole vector, as the insertion loads one from there
    block, going = (
        Variable(_block_of(filled.maximum(k.minimum(3 * _WIDTH)) - 1)),
        Variable(constant(1, torch.bool)),
    )
    with while_(lambda: going.value):
        here = best + block.value
        current = [here.load(part * _WIDTH, _WIDTH) for part in range(3)]
        earlier = [
            here.load(part * _WIDTH - _BLOCK, _WIDTH).pick(range(_WIDTH - 1, 2 * _WIDTH - 1), current[part])
            for part in range(3)
        ]
        moves, follows = (_behind(keys, rows, *entry[:2]) for keys, rows, _ in (current, earlier))
        for part in range(3):  # nested the other way, LLVM makes masked stores, which stall the next load
            here[part * _WIDTH] = earlier[part].where(follows, entry[part].where(moves, current[part]))
        more = (block.value <= _ALWAYS_SHIFTED) | ((follows.bitmask() & 1) != 0)
        block.value = block.value - _BLOCK
        going.value = more & (block.value > 0)

"""Finding equal rows, so that each is measured once, and equal queries, so that each is answered once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types
from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._engines.compiled.codegen.jit import inline, kernel
from torchknn._engines.compiled.codegen.simd import (
    Memory,
    Value,
    Variable,
    choose,
    constant,
    loop,
    when,
    while_,
)
from torchknn._engines.interface import Copies
from torchknn._engines.sampling import has_many_copies
from torchknn._util.one_thread import to_numpy

from .measure import Rows, Space

MOST_COPIES = 64
_NONE = np.empty(0, np.int32)
_ALL = np.empty(0, np.uint8)
_UNUSED = 2**31 - 1
_MIX = 0x2545F4914F6CDD1D


class Searched(NamedTuple):
    """The rows of an engine. It looks only at the first copy of each; `lists.offer` adds the others."""

    space: Space
    rows: Rows
    starts: np.ndarray = _NONE  # where each first copy's `members` start; empty if copies are rare
    members: np.ndarray = _NONE  # the allowed rows of each group of equal ones, ascending, and then -1
    allowed: np.ndarray = _ALL  # 1 or 0 for each row; empty if all are
    weights: np.ndarray = _ALL  # the allowed rows that each stands for, up to MOST_COPIES; empty if all are 1


class Indexed:
    """An engine's rows, as kernels take them under any mask. Without `merging`, copies are not sought."""

    def __init__(self, rows: Tensor, metric: Metric, *, merging: bool = True) -> None:
        self.metric, (self.count, columns) = metric, rows.shape
        self.searched = Searched(Space.of(metric, columns), Rows.of(rows, metric))
        self.copies: Copies | None = None
        self._firsts: np.ndarray | None = None
        self._masked: tuple[Tensor | None, Searched] = None, self.searched
        if merging and self.count < 2**30 and has_many_copies(rows):
            self._firsts, places = _groups(rows)
            self.copies = Copies(torch.from_numpy(places), len(self._firsts))
            self.searched = self._with_members(np.ones(self.count, np.uint8))

    @property
    def firsts(self) -> np.ndarray:
        """The numbers of the rows to look at."""
        return np.arange(self.count) if self._firsts is None else self._firsts

    def under(self, allowed: Tensor | None) -> Searched:
        """The rows with just these allowed. A first copy that is not still stands for those that are."""
        if allowed is None:
            return self.searched
        mask, searched = self._masked
        if mask is not allowed:
            flags = allowed.numpy().ravel().view(np.uint8)
            searched = (
                self.searched._replace(weights=flags) if self.copies is None else self._with_members(flags)
            )
            searched = searched._replace(allowed=flags)
            self._masked = allowed, searched
        return searched

    def _with_members(self, allowed: np.ndarray) -> Searched:
        assert self.copies is not None
        count, groups = self.count, self.copies.count
        starts, members = np.empty(count, np.int32), np.empty(count + groups, np.int32)
        weights, ends = np.zeros(count, np.uint8), np.zeros(groups, np.int32)
        _list_members(self.copies.group.numpy(), self.firsts, allowed, ends, starts, members, weights)
        return self.searched._replace(starts=starts, members=members, weights=weights)


@inline(types.boolean)
def is_allowed(searched: Any, row: Value) -> Value:
    """Whether a row, or a copy that it stands for, is allowed."""
    return choose(
        (searched.allowed.size > 0, lambda: searched.weights[row] != 0),
        (None, lambda: constant(1, torch.bool)),
    )


@contextmanager
def each_copy(
    searched: Any, row: Value, is_wanted: Callable[[Value], Value] | None = None
) -> Iterator[Value]:
    """Loop over the allowed rows behind one that `is_allowed`, in order, until one is not wanted."""
    merged = searched.starts.size > 0
    place = Variable(
        choose(
            (merged, lambda: searched.starts[row].to(torch.int64)), (None, lambda: constant(0, torch.int64))
        )
    )

    def member(otherwise: Value) -> Value:
        return choose(
            (merged, lambda: searched.members[place.value].to(torch.int64)), (None, lambda: otherwise)
        )

    copy = Variable(member(row))
    with while_(
        lambda: (copy.value >= 0) if is_wanted is None else (copy.value >= 0) & is_wanted(copy.value)
    ):
        yield copy.value
        place.value = place.value + 1
        copy.value = member(constant(-1, torch.int64))


@inline()
def prefetch_copies(searched: Any, row: Value) -> None:
    """Start to bring in the rows that `each_copy` will give."""
    with when(searched.starts.size > 0):
        searched.members.prefetch(searched.starts[row])


def distinct_queries(queries: Tensor) -> tuple[Tensor, Tensor | None]:
    """The distinct queries and the place of each query among them; the queries and None if few repeat."""
    if not has_many_copies(queries):
        return queries, None
    firsts, places = _groups(queries)
    return torch.from_numpy(to_numpy(queries).take(firsts, 0)).view(queries.dtype), torch.from_numpy(places)


def _groups(rows: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Each group's first row, and each row's group."""
    count, data = len(rows), to_numpy(rows).ravel().view(np.uint8)
    table = np.full(1 << (count + count // 4).bit_length(), _UNUSED, np.int32)
    firsts, places = np.empty(count, np.int64), np.empty(count, np.int32)
    return firsts[: _group_rows(data, len(data) // count, table, firsts, places)], places


@kernel
def _list_members(
    groups: np.ndarray,
    firsts: np.ndarray,
    allowed: np.ndarray,
    ends: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    weights: np.ndarray,
) -> None:
    """A counting sort of the allowed rows by group. `ends` are zeros to work in."""
    for row in range(len(groups)):
        ends[groups[row]] += allowed[row] != 0
    start = 0
    for group in range(len(firsts)):
        size, ends[group], starts[firsts[group]] = ends[group], start, start
        weights[firsts[group]] = min(size, MOST_COPIES)
        start += size + 1
    for row in range(len(groups)):
        end = ends[groups[row]]
        members[end], ends[groups[row]] = row, end + (allowed[row] != 0)
    for end in ends:
        members[end] = -1


def _over_words(data: Memory, size: Value, rows: list[Value], step: Any) -> Value:
    """Fold `step(state, words...)` over the rows' bytes, 16 at a time."""
    state = Variable(constant(0, torch.int64, 2))
    with loop(0, size, 16) as offset:
        count = (size - offset).minimum(16)
        state.value = step(
            state.value, *(data.load(row * size + offset, 16, count).view(torch.int64) for row in rows)
        )
    return state.value


@inline(types.int64)
def _hash(data: Memory, size: Value, row: Value) -> Value:
    def mix(state: Value, words: Value) -> Value:
        return (state + (state >> 29)) * 9 + words + (words >> 32)

    return _over_words(data, size, [row], mix).fold(lambda a, b: a * _MIX + b) * _MIX


@inline(types.boolean)
def _equal(data: Memory, size: Value, row: Value, other: Value) -> Value:
    return (
        _over_words(data, size, [row, other], lambda state, a, b: state | (a - b)).fold(lambda a, b: a | b)
        == 0
    )


@inline()
def _look_ahead(data: Memory, size: Value, table: Memory, slots: Memory, row: Value) -> None:
    """Start to bring in what later rows will be compared with."""
    assert slots.size is not None
    soon, later = (slots[(row + ahead).minimum(slots.size - 1)] for ahead in (12, 24))
    table.prefetch(later)
    first = table[soon].to(torch.int64).minimum(row)
    data.prefetch(first * size)
    slots.prefetch(first)


@kernel
def _group_rows(
    data: np.ndarray, size: int, table: np.ndarray, firsts: np.ndarray, places: np.ndarray
) -> int:
    """Group rows of `size` bytes, and return the number of groups. No branch asks whether a row is new."""
    count, mask, groups = len(places), len(table) - 1, 0
    for row in range(count):
        mixed = _hash(data, size, row)
        places[row] = ((mixed ^ (mixed >> 32)) * _MIX >> 32) & mask
    for row in range(count):  # the open-addressed table holds each value's first row
        slot = places[row]
        _look_ahead(data, size, table, places, row)
        while not _equal(data, size, row, min(table[slot], row)):
            slot = (slot + 1) & mask
        first = table[slot] = min(table[slot], row)
        places[row], firsts[groups] = groups, row
        places[row] = places[first]
        groups += first == row
    return groups

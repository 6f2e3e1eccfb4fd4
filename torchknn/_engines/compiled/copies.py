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
from torchknn._engines.compiled.codegen.simd import Memory, Value, Variable, choose, constant, loop, while_
from torchknn._engines.interface import Copies
from torchknn._engines.sampling import has_many_copies

from .measure import Rows, Space, as_array

NO_COPIES = np.empty(0, np.int32)
MOST_COPIES = 64
_ALL = np.empty(0, np.uint8)
_MIX = 0x2545F4914F6CDD1D


class Searched(NamedTuple):
    """The rows of an engine. It looks only at the first copy of each; `lists.offer` adds the others."""

    space: Space
    rows: Rows
    next_copy: np.ndarray  # the next equal row that is allowed, or -1; empty if copies are rare
    allowed: np.ndarray = _ALL  # 1 or 0 for each row; empty if all are
    weights: np.ndarray = _ALL  # the allowed rows that each stands for, up to MOST_COPIES; empty if all are 1


class Indexed:
    """An engine's rows, as kernels take them under any mask. Without `merging`, copies are not sought."""

    def __init__(self, rows: Tensor, metric: Metric, *, merging: bool = True) -> None:
        self.metric, (self.count, columns) = metric, rows.shape
        self.searched = Searched(Space.of(metric, columns), Rows.of(rows, metric), NO_COPIES)
        self.copies: Copies | None = None
        self._firsts: np.ndarray | None = None
        self._masked: tuple[Tensor | None, Searched] = None, self.searched
        if merging and has_many_copies(rows):
            self._firsts, places, next_copy = _groups(rows)
            self.copies = Copies(torch.from_numpy(places), len(self._firsts))
            next_copy, weights = _chains(next_copy, np.ones(self.count, np.uint8))
            self.searched = self.searched._replace(next_copy=next_copy, weights=weights)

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
            flags, next_copy = allowed.numpy().ravel().view(np.uint8), self.searched.next_copy
            next_copy, weights = (next_copy, flags) if self.copies is None else _chains(next_copy, flags)
            searched = self.searched._replace(next_copy=next_copy, allowed=flags, weights=weights)
            self._masked = allowed, searched
        return searched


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
    """Loop over the allowed rows that a first copy stands for, in order, until one is not wanted."""

    def after(copy: Value) -> Value:
        return _or_default(searched.next_copy, copy, -1)

    copy = Variable(
        choose((_or_default(searched.allowed, row, 1) != 0, lambda: row), (None, lambda: after(row)))
    )
    with while_(
        lambda: (copy.value >= 0) if is_wanted is None else (copy.value >= 0) & is_wanted(copy.value)
    ):
        yield copy.value
        copy.value = after(copy.value)


def _or_default(values: Memory, row: Value, default: int) -> Value:
    assert values.size is not None
    return choose(
        (values.size > 0, lambda: values[row].to(torch.int64)), (None, lambda: constant(default, torch.int64))
    )


def distinct_queries(queries: Tensor) -> tuple[Tensor, Tensor | None]:
    """The distinct queries and the place of each query among them; the queries and None if few repeat."""
    if not has_many_copies(queries):
        return queries, None
    firsts, places, _ = _groups(queries)
    return torch.from_numpy(as_array(queries).take(firsts, 0)).view(queries.dtype), torch.from_numpy(places)


def _groups(rows: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's first row, each row's group, and each row's next copy."""
    count = len(rows)
    data = as_array(rows).ravel().view(np.uint8)
    table = np.full(1 << (count + count // 4).bit_length(), -1, np.int32)
    firsts, places, next_copy = (
        np.empty(count, np.int64),
        np.full(count + 1, -1, np.int32),
        np.empty(count, np.int32),
    )
    groups = _group_rows(data, len(data) // count, table, firsts, places, next_copy)
    return firsts[:groups], places[:count], next_copy


def _chains(next_copy: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`Searched.next_copy` and `weights` for these allowed rows."""
    count = len(allowed)
    links, firsts, weights = (
        np.empty(count, np.int32),
        np.empty(count + 1, np.int32),
        np.empty(count + 1, np.uint8),
    )
    _link_allowed(next_copy, allowed, links, firsts, weights)
    return links, weights


@kernel
def _link_allowed(
    next_copy: np.ndarray, allowed: np.ndarray, links: np.ndarray, firsts: np.ndarray, weights: np.ndarray
) -> None:
    """`firsts` gets the first allowed copy from each row on. The spare place at -1 ends every chain."""
    firsts[-1], weights[-1] = -1, 0
    for row in range(len(allowed) - 1, -1, -1):
        following, counts = next_copy[row], allowed[row] != 0
        links[row] = firsts[following]
        firsts[row] = row if counts else links[row]
        weights[row] = min(weights[following] + np.int64(counts), MOST_COPIES)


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


@kernel
def _group_rows(
    data: np.ndarray,
    size: int,
    table: np.ndarray,
    firsts: np.ndarray,
    places: np.ndarray,
    next_copy: np.ndarray,
) -> int:
    """Group rows of `size` bytes, and return the number of groups. No branch asks whether a row is new."""
    count, mask, groups = len(next_copy), len(table) - 1, 0
    for row in range(count):
        mixed = _hash(data, size, row)
        next_copy[row] = ((mixed ^ (mixed >> 32)) * _MIX >> 32) & mask
    for row in range(count - 1, -1, -1):  # the open-addressed table holds each value's lowest row so far
        slot = next_copy[row]
        while not _equal(data, size, row, max(table[slot], row)):
            slot = (slot + 1) & mask
        next_copy[row], table[slot] = table[slot], row
    for row in range(count):
        new = places[row] < 0
        places[row] += new * (groups + 1)
        places[next_copy[row]] = places[row]  # -1 is the spare place at the end
        firsts[groups] = row
        groups += new
    return groups

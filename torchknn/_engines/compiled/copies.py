"""Finding equal rows, so that each is measured once, and equal queries, so that each is answered once."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types
from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._engines.compiled.codegen.jit import inline, kernel
from torchknn._engines.compiled.codegen.simd import Memory, Value, Variable, constant, loop
from torchknn._engines.sampling import has_many_copies

from .measure import Rows, Space, as_array

NO_COPIES = np.empty(0, np.int32)
_MIX = 0x2545F4914F6CDD1D


class Searched(NamedTuple):
    """The rows of an engine. It looks only at the first copy of each; `best.offer` adds the others."""

    space: Space
    rows: Rows
    next_copy: np.ndarray  # the next equal row, or -1; empty if copies are rare


def searched_rows(rows: Tensor, metric: Metric) -> tuple[Searched, np.ndarray, np.ndarray | None]:
    """The rows for kernels, the numbers of those to look at, and how often each occurs if not just once."""
    if has_many_copies(rows):
        firsts, places, next_copy = _groups(rows)
        copies = np.bincount(places)
    else:
        firsts, next_copy, copies = np.arange(len(rows)), NO_COPIES, None
    return Searched(Space.of(metric, rows.shape[1]), Rows.of(rows, metric), next_copy), firsts, copies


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

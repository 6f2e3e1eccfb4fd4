"""The scan's bounds: float32 norms of differences, for a block of queries and a chunk of rows.

Rows are turned into panels, column by column, as they are met, so that each lane holds one pair. For a
query or two that would not pay, and the lanes hold the columns of one pair.

Where float32 cannot hold the coordinates, they are shifted by the block's first query, and rounding them then
moves a difference by under 2^-23 of the query's coordinate, besides a share of its own size. That is the
query's `error`; `epsilon` covers the share, and the sums. For `dot`, each product is lowered by `epsilon`
of its own size. A bound that overflows is still one, as its limit would have to overflow too.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types

from torchknn._core.metric import Kind
from torchknn._engines.compiled.codegen.jit import aligned, inline, outlined
from torchknn._engines.compiled.codegen.simd import (
    REGISTER_BYTES,
    Memory,
    Value,
    Variable,
    choose,
    constant,
    loop,
    when,
)
from torchknn._engines.compiled.measure import reader, scale_of

TILE = REGISTER_BYTES // 4
PANEL = 64 if TILE == 16 else 2 * TILE
BAND = 4
_SLAB = 64
"""Columns are taken so many at a time, so that a panel stays in the nearest cache."""
_STEP = 32
_AHEAD = 2048
_TINY = 2.0**-50

Read = Callable[[Value, int, Value | None], Value]


class Scratch(NamedTuple):
    """One thread's arrays, for `block` queries and `chunk` rows at a time."""

    block: int
    chunk: int
    width: int  # the columns, padded
    stride: int
    epsilon: float
    rows: np.ndarray  # the numbers of the chunk's rows, then room for as many more
    centre: np.ndarray  # followed by each query's error
    points: np.ndarray  # the block's queries
    panel: np.ndarray  # followed by the rows that are on their way into it
    bounds: np.ndarray  # for each query, `stride` apart; then room for one more

    @staticmethod
    def of(block: int, chunk: int, columns: int) -> "Scratch":
        width, stride, padded = columns + -columns % _STEP, chunk + 80, block + -block % BAND
        return Scratch(
            block,
            chunk,
            width,
            stride,
            (min(columns, _SLAB) + columns // _STEP + 16) * 2.0**-23,
            np.empty(2 * chunk + 1, np.int64),
            np.zeros(width + block),
            aligned(padded * width, np.float32, zeroed=True),
            aligned(_SLAB * (PANEL + TILE), np.float32, zeroed=True),
            aligned((padded + 1) * stride, np.float32, zeroed=True),
        )


def _is_shifted(norm: Any, rows: Any, queries: Any) -> Value:
    return (((rows.itemsize | queries.itemsize) >= 8) | rows.cosine) & (norm.kind != Kind.DOT)


@inline()
def take_queries(norm: Any, rows: Any, queries: Any, first: Value, count: Value, scratch: Any) -> None:
    """Make `count` queries the block."""
    shifted = _is_shifted(norm, rows, queries)
    with loop(0, count) as member:
        point, size = scratch.points + member * scratch.width, Variable(constant(0, torch.float64, TILE))
        read, scale = reader(queries, first + member), scale_of(queries, first + member)
        with loop(0, norm.columns, TILE) as column:
            values = read(column, TILE, (norm.columns - column).minimum(TILE)) * scale
            with when(member == 0):
                scratch.centre[column] = values.where(shifted, 0)
            values = values - scratch.centre.load(column, TILE)
            size.value = size.value + values.abs()
            point[column] = values.clamp(-(2.0**127), 2.0**127).where(shifted, values).to(torch.float32)
        total = size.value.fold()
        error = (total * 2.0**-22).where(total < 2.0**100, torch.inf)
        scratch.centre[scratch.width + member] = error.where(shifted, 0)


@inline(types.float32)
def limit_of(norm: Any, scratch: Any, member: Value, distance: Value, radius: Value) -> Value:
    """The greatest bound of a row that ranks with one at `distance`, whose `reach` is `radius`."""
    floor = norm.columns.to(torch.float64) * 2.0**-120
    size = (radius * norm.stretch + scratch.centre[scratch.width + member] + floor) * (scratch.epsilon + 1.0)
    size = (size * size).where(norm.kind == Kind.EUCLIDEAN, size)
    product = distance * constant(1 + 2.0**-22, torch.float64).where(distance > 0.0, 1 - 2.0**-22)
    return (product.where(norm.kind == Kind.DOT, size) + floor).to(torch.float32)


@inline()
@outlined
def bound_chunk(
    norm: Any, rows: Any, queries: Any, count: Value, members: Value, scratch: Any
) -> tuple[Value, ...]:
    """Write the bounds of the chunk's `count` rows for each of the block's `members`, then 64 NaNs."""
    plain = (rows.itemsize == 4) & ~_is_shifted(norm, rows, queries)

    def as_stored(row: Value) -> Read:
        return (rows.data.view(torch.float32) + row * rows.columns).load

    def converted(row: Value) -> Read:
        read, scale = reader(rows, row), scale_of(rows, row)
        return lambda column, lanes, count: (
            read(column, lanes, count) * scale - scratch.centre.load(column, lanes)
        ).to(torch.float32)

    def by_reader(emit: Callable[[Callable[[Value], Read]], None]) -> None:
        choose((plain, lambda: emit(as_stored)), (None, lambda: emit(converted)))

    def by_kind(emit: Callable[[Kind], None]) -> None:
        *others, last = Kind.EUCLIDEAN, Kind.MANHATTAN, Kind.CHEBYSHEV, Kind.DOT
        choose(*((norm.kind == kind, partial(emit, kind)) for kind in others), (None, partial(emit, last)))

    def across_rows() -> None:
        with loop(0, count, PANEL) as first, loop(0, norm.columns, _SLAB) as column:
            columns = (norm.columns - column).minimum(_SLAB)
            with loop(first, count.minimum(first + PANEL), TILE) as tile:
                by_reader(partial(_stage, rows, scratch.rows + tile, count - tile, column, columns, scratch))
                _turn(scratch.panel + _SLAB * PANEL, scratch.panel + (tile - first), columns)
            by_kind(partial(_sweep, first, column, columns, members, scratch))

    def along_rows() -> None:
        def of_kind(kind: Kind) -> None:
            pairs = partial(_each_pair, kind, rows, count, norm.columns, members, scratch)
            choose((plain, lambda: pairs(as_stored, 4)), (None, lambda: pairs(converted, 1)))

        by_kind(of_kind)

    # A panel takes about as long to make as six queries take without one, besides adding up their lanes.
    choose((members * (norm.columns + 64) <= norm.columns * 6 + 32, along_rows), (None, across_rows))
    with loop(0, members) as member:
        scratch.bounds[member * scratch.stride + count] = constant(torch.nan, torch.float32, 64)
    return ()


def _each_pair(
    kind: Kind,
    rows: Any,
    count: Value,
    columns: Value,
    members: Value,
    scratch: Any,
    row_reader: Callable[[Value], Read],
    together: int,
) -> None:
    """Bound a query and so many rows `together` at a time, with a column in each lane."""
    epsilon = scratch.epsilon.to(torch.float32)
    whole, size = columns & -_STEP, rows.columns * rows.itemsize
    with loop(0, count, together) as place, loop(0, members) as member:
        numbers = [scratch.rows[(place + offset).minimum(count - 1)] for offset in range(together)]
        readers, point = [row_reader(row) for row in numbers], scratch.points + member * scratch.width
        totals = [Variable(constant(0, torch.float32, _STEP)) for _ in numbers]

        def add(column: Value, lanes: Value | None) -> None:
            ahead = (numbers[-1] * size + _AHEAD) + column * rows.itemsize * together
            for line in range(2 * together):
                rows.data.prefetch(ahead + 64 * line)
            for read, total in zip(readers, totals, strict=True):
                values = read(column, _STEP, lanes)
                total.value = _step(kind, total.value, values, point.load(column, _STEP), epsilon)

        with loop(0, whole, _STEP) as column:
            add(column, None)
        with when(whole < columns):
            add(whole, columns - whole)
        folded = _fold_each([total.value for total in totals], _joining(kind))
        scratch.bounds[member * scratch.stride + place] = _finished(kind, folded)


def _fold_each(vectors: list[Value], combine: Callable[[Value, Value], Value]) -> Value:
    """A lane for each vector, with its `fold`. They share the shuffles."""
    width = vectors[0].lanes

    def halved(first: Value, second: Value | None = None) -> Value:
        lanes = first.lanes * (1 if second is None else 2)
        low = [lane for lane in range(lanes) if lane % width < width // 2]
        return combine(first.pick(low, second), first.pick([lane + width // 2 for lane in low], second))

    while width > 1:
        if len(vectors) > 1 and vectors[0].lanes <= TILE:
            vectors = [halved(*pair) for pair in zip(vectors[::2], vectors[1::2], strict=True)]
        else:
            vectors = [halved(vector) for vector in vectors]
        width //= 2
    return vectors[0]


def _stage(
    rows: Any,
    numbers: Memory,
    count: Value,
    first: Value,
    columns: Value,
    scratch: Any,
    row_reader: Callable[[Value], Read],
) -> None:
    """Write some columns of a tile of rows as float32, row after row."""
    staged = scratch.panel + _SLAB * PANEL
    # What this row's place will need next: its next slab, or else the row of the next panel.
    further = constant(_SLAB, torch.int64).where(first + _SLAB < rows.columns, -first)
    ahead = constant(0, torch.int64).where(further > 0, PANEL)
    with loop(0, count.minimum(TILE)) as place:
        read = row_reader(numbers[place])
        with loop(0, columns, TILE) as column:
            rows.data.prefetch(
                ((numbers[place] + ahead) * rows.columns + first + column + further) * rows.itemsize
            )
            staged[place * _SLAB + column] = read(first + column, TILE, (columns - column).minimum(TILE))


def _turn(staged: Memory, panel: Memory, columns: Value) -> None:
    """Transpose the staged rows into the panel: interleaving halves log2(TILE) times does it."""
    low, high = ([lane // 2 + start + lane % 2 * TILE for lane in range(TILE)] for start in (0, TILE // 2))
    with loop(0, columns, TILE) as column:
        vectors = [staged.load(column + row * _SLAB, TILE) for row in range(TILE)]
        for _ in range(TILE.bit_length() - 1):
            pairs = zip(vectors[: TILE // 2], vectors[TILE // 2 :], strict=True)
            vectors = [a.pick(half, b) for a, b in pairs for half in (low, high)]
        for offset, vector in enumerate(vectors):
            panel[(column + offset) * PANEL] = vector


def _sweep(first: Value, start: Value, columns: Value, members: Value, scratch: Any, kind: Kind) -> None:
    """Add the panel's columns, which begin at `start`, to the bounds of its rows."""
    epsilon = scratch.epsilon.to(torch.float32)
    with loop(0, members, BAND) as band:
        totals = [Variable(constant(0, torch.float32, PANEL)) for _ in range(BAND)]
        with loop(0, columns) as column:
            values = scratch.panel.load(column * PANEL, PANEL)
            for member, total in enumerate(totals):
                own = scratch.points[(band + member) * scratch.width + start + column]
                total.value = _step(kind, total.value, values, own, epsilon)
        for member, total in enumerate(totals):
            bounds = scratch.bounds + ((band + member) * scratch.stride + first)
            with when(start > 0):
                total.value = _joining(kind)(total.value, bounds.load(0, PANEL))
            bounds[0] = _finished(kind, total.value)


def _joining(kind: Kind) -> Callable[[Value, Value], Value]:
    return Value.maximum if kind == Kind.CHEBYSHEV else Value.__add__


def _finished(kind: Kind, total: Value) -> Value:
    """A sum of products that overflowed bounds nothing."""
    return total.where(total < torch.inf, -torch.inf) if kind == Kind.DOT else total


def _step(kind: Kind, total: Value, values: Value, own: Value, epsilon: Value) -> Value:
    if kind == Kind.DOT:  # `_TINY` covers what underflows
        return total.addcmul(values, -own).addcmul(values.abs() + _TINY, (own.abs() + _TINY) * -epsilon)
    gaps = values - own
    if kind == Kind.EUCLIDEAN:
        return total.addcmul(gaps, gaps)
    return total + gaps.abs() if kind == Kind.MANHATTAN else total.maximum(gaps.abs())

"""The exact measure of `metric.measure`, as vector code: the same operations in the same order."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types
from torch import Tensor

from torchknn._core import formulas
from torchknn._core.arithmetic import LANES, log2, rounded_key, signed_key
from torchknn._core.formulas import Powers
from torchknn._core.metric import Kind, Metric
from torchknn._engines.compiled.codegen.jit import inline, kernel, outlined, pinned
from torchknn._engines.compiled.codegen.simd import (
    Memory,
    Value,
    Variable,
    choose,
    constant,
    from_float16,
    loop,
    when,
)
from torchknn._util.one_thread import to_numpy
from torchknn._util.threads import parallel_for

_NO_SCALES = np.empty(0)
_BYTE = np.dtype(np.uint8)
_BFLOAT16 = 1
_FORMS = {torch.float64: 0, torch.float32: 0, torch.float16: 0, torch.bfloat16: _BFLOAT16}
_FORMS |= {torch.uint8: 0xFF, torch.int8: -1, torch.uint16: 0xFFFF, torch.int16: -1}
"""What tells dtypes of one size apart. For whole numbers, it is the bits to keep once they are widened."""
_FEW = 4
PLACES = 16
"""How many places `measure_places` takes at a time."""


class Rows(NamedTuple):
    """`metric.Points` for kernels. The dtype is a run-time matter, so that one compile serves all."""

    data: np.ndarray  # the rows' bytes
    columns: int
    itemsize: int
    form: int  # see `_FORMS`
    cosine: bool
    scales: np.ndarray

    @staticmethod
    def of(rows: Tensor, metric: Metric) -> "Rows":
        return Rows.of_array(to_numpy(rows), metric.unit_length, _FORMS[rows.dtype])

    @staticmethod
    def of_array(array: np.ndarray, cosine: bool, form: int = 0) -> "Rows":
        scales = np.empty(len(array)) if cosine else _NO_SCALES
        rows = Rows(array.ravel().view(_BYTE), array.shape[1], array.itemsize, form, cosine, scales)
        if cosine:
            rows.measure_scales(0, len(array))
        return rows

    def measure_scales(self, first: int, stop: int) -> None:
        """Fill in the `scales` of these rows."""
        step = 1 + (1 << 20) // self.columns
        if stop - first <= step:
            return _scale_rows(self, first, stop)
        parallel_for(lambda start, end: _scale_rows(self, first + start, first + end), stop - first, step)


class Space(NamedTuple):
    """A `Metric` for kernels."""

    kind: int
    slack: float
    powers: Powers

    @staticmethod
    @lru_cache(maxsize=64)
    def of(metric: Metric, columns: int) -> "Space":
        return Space(int(metric.kind), metric.slack(columns), metric.powers)


def reader(rows: Any, row: Value) -> Callable[[Any, int, Value | None], Value]:
    """A function of (column, lanes, count) that loads a row's stored values as float64."""
    start = rows.data + row * rows.columns * rows.itemsize

    def read(column: Any, lanes: int, count: Value | None) -> Value:
        def stored(dtype: torch.dtype) -> Value:
            return start.view(dtype).load(column, lanes, count)

        def whole(dtype: torch.dtype) -> Callable[[], Value]:
            return lambda: (stored(dtype).to(torch.int32) & rows.form.to(torch.int32)).to(torch.float64)

        def from_halves() -> Value:
            bits = stored(torch.int16)
            brain = (bits.to(torch.int32) << 16).view(torch.float32)
            return brain.where(rows.form == _BFLOAT16, from_float16(bits)).to(torch.float64)

        return choose(
            (rows.itemsize == 4, lambda: stored(torch.float32).to(torch.float64)),
            (rows.itemsize == 8, lambda: stored(torch.float64)),
            (rows.itemsize == 1, whole(torch.int8)),
            ((rows.form & -2) == 0, from_halves),
            (None, whole(torch.int16)),
        )

    return read


def scale_of(rows: Any, row: Value) -> Value:
    """What a row's values are multiplied by to give its coordinates."""
    return choose((rows.cosine, lambda: rows.scales[row]), (None, lambda: constant(1, torch.float64)))


@inline(types.float64)
def coordinate(rows: Any, row: Value, column: Value) -> Value:
    """One coordinate of a row."""
    return reader(rows, row)(column, 0, None) * scale_of(rows, row)


@inline()
def prefetch(rows: Any, row: Value) -> None:
    """Start to bring a row, or its first 4 KB, into the cache."""
    size = rows.columns * rows.itemsize
    rows.data.prefetch(row * size + size.minimum(4096) - 1)
    with loop(0, size.minimum(4096) - 16, 64) as offset:
        rows.data.prefetch(row * size + offset)


@inline(types.float64)
def reach(space: Any, distance: Value) -> Value:
    """`Metric.reach`."""
    return choose(
        (space.kind == Kind.COSINE, lambda: formulas.cosine_reach(distance, space.slack)),
        (space.kind == Kind.HAVERSINE, lambda: formulas.haversine_reach(distance, space.slack)),
        (None, lambda: formulas.minkowski_reach(distance, space.slack)),
    )


def measure(space: Any, queries: Any, query: Value, rows: Any, row: Value) -> tuple[Value, Value]:
    """The key and distance of a pair. Only the commonest case is emitted in place."""
    differences = _differences(queries, query, rows, row)

    def few_columns() -> tuple[Value, Value]:
        sizes = differences(0, _FEW, rows.columns).abs()
        squares = (sizes * sizes).fold()
        # Stored in under 8 bytes, a difference is 0 or has a safe square.
        safe = (squares.clamp(*formulas.SAFE_SQUARES) == squares) | ((rows.itemsize | queries.itemsize) < 8)
        return choose(
            ((space.kind == Kind.EUCLIDEAN) & safe, lambda: _keyed(squares.sqrt())),
            (space.kind == Kind.MANHATTAN, lambda: _keyed(sizes.fold())),
            (None, any_pair),
        )

    def any_pair() -> tuple[Value, ...]:
        return _measure(space, queries, query, rows, row)

    return choose((rows.columns <= _FEW, few_columns), (None, any_pair))


@outlined
def _measure(space: Any, queries: Any, query: Value, rows: Any, row: Value) -> tuple[Value, ...]:
    differences, columns = _differences(queries, query, rows, row), rows.columns

    def sizes(*block: Any) -> Value:
        return differences(*block).abs()

    def cosine() -> Value:
        first, second = queries.scales[query], rows.scales[row]
        u, v = reader(queries, query), reader(rows, row)
        squares = _ordered(lambda *block: _square(u(*block) * first - v(*block) * second), columns)
        return formulas.cosine_from(squares, (first == 0) | (second == 0))

    def dot() -> tuple[Value, Value]:
        u, v = reader(queries, query), reader(rows, row)
        distance = -_ordered(lambda *block: u(*block) * v(*block), columns)
        return signed_key(distance), distance

    def haversine() -> Value:
        places = (
            (read(3, 0, None), read(4, 0, None)) for read in (reader(queries, query), reader(rows, row))
        )
        return formulas.haversine_from(*places)

    def by_largest() -> tuple[Value, ...]:
        largest = _ordered(sizes, columns, Value.maximum)
        return choose(
            (space.kind == Kind.CHEBYSHEV, lambda: _keyed(largest)),
            (None, lambda: _general(space, queries, query, rows, row, largest)),
        )

    return choose(
        (space.kind == Kind.EUCLIDEAN, lambda: _keyed(_euclidean(differences, columns))),
        (space.kind == Kind.MANHATTAN, lambda: _keyed(_ordered(sizes, columns))),
        (space.kind == Kind.COSINE, lambda: _keyed(cosine())),
        (space.kind == Kind.DOT, dot),
        (space.kind == Kind.HAVERSINE, lambda: _keyed(haversine())),
        (None, by_largest),
    )


@outlined
def measure_places(
    queries: Any, query: Value, rows: Any, which: Memory, count: Value, keys: Memory, angles: Memory
) -> tuple[Value, ...]:
    """Write the haversine `measure` of the first `count` of the rows `which`, or of `PLACES` of them."""
    own, others = queries.data.view(torch.float64) + query * queries.columns, rows.data.view(torch.float64)
    starts = [which[(count - 1).minimum(lane)] * rows.columns for lane in range(PLACES)]
    pairs = [others.load(start + 3, 2) for start in starts]
    while len(pairs) > 1:
        pairs = [a.pick(range(2 * a.lanes), b) for a, b in zip(pairs[::2], pairs[1::2], strict=True)]
    north, east = (pairs[0].pick(range(angle, 2 * PLACES, 2)) for angle in (0, 1))
    keys[0], angles[0] = _keyed(formulas.haversine_from((own[3], own[4]), (north, east)))
    return ()


@outlined
def _general(
    space: Any, queries: Any, query: Value, rows: Any, row: Value, largest: Value
) -> tuple[Value, ...]:
    differences, log_largest = _differences(queries, query, rows, row), log2(largest)
    totals = Variable(constant(0, torch.float64, LANES))
    with loop(0, rows.columns, 8) as column:  # eight lanes at a time: the terms are long formulas
        sizes = differences(column, 8, (rows.columns - column).minimum(8)).abs()
        lane = column & (LANES - 1)
        totals.memory[lane] = totals.memory.load(lane, 8) + formulas.power_terms(
            sizes, log_largest, space.powers
        )
    return formulas.general_from(totals.value.fold(), largest, log_largest, space.powers)


def _differences(queries: Any, query: Value, rows: Any, row: Value) -> Callable[..., Value]:
    first, second = reader(queries, query), reader(rows, row)
    return lambda *block: first(*block) - second(*block)


def _ordered(terms: Callable[..., Value], columns: Value, combine: Any = Value.__add__) -> Value:
    """`arithmetic.ordered_sum` of `terms(column, lanes, count)`; absent lanes add exact zeros."""
    totals, whole = Variable(constant(0, torch.float64, LANES)), columns & -LANES
    with loop(0, whole, LANES) as column:
        totals.value = combine(totals.value, terms(column, LANES, None))
    with when(whole < columns):
        totals.value = combine(totals.value, terms(whole, LANES, columns - whole))
    return totals.value.fold(combine)


def _euclidean(differences: Callable[..., Value], columns: Value) -> Value:
    squares = _ordered(lambda *block: _square(differences(*block)), columns)

    def rescaled() -> Value:
        gain = formulas.rescaling(squares)
        return _ordered(lambda *block: _square(differences(*block) * gain), columns).sqrt() / gain

    return choose((squares.clamp(*formulas.SAFE_SQUARES) == squares, squares.sqrt), (None, rescaled))


def _square(value: Value) -> Value:
    return value * value


def _keyed(distance: Value) -> tuple[Value, Value]:
    return rounded_key(distance), distance


@inline(types.float64)
def _length(rows: Any, row: Value) -> Value:
    return _euclidean(reader(rows, row), rows.columns)


@pinned
@kernel
def _scale_rows(rows: Rows, start: int, stop: int) -> None:
    for row in range(start, stop):
        length = _length(rows, row)
        rows.scales[row] = 1.0 / length if length > 0 else 0.0

"""Coding rows and queries for a screen, and accounting for everything that the coding loses."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from torchknn._engines.compiled.codegen.jit import aligned, inline, kernel, outlined
from torchknn._engines.compiled.codegen.simd import Memory, Value, Variable, choose, constant, loop, when
from torchknn._engines.compiled.measure import Rows, prefetch, reader, scale_of

from .products import BAND, PANEL, Product, totals

SCALE, NORM, ERROR, OFFSET = range(4)
TERMS = 4
"""Each coded point has four float32 terms.

For the dot products: the size of a code's unit, the coded point's squared length (too small, by its
rounding error), its distance from the framed point (too large), and what BYTE_DOT's total starts
from. For the other products only ERROR is used; for those in float32 it is the largest coordinate.
"""
_STEP = 16


class Coding(NamedTuple):
    """How points become codes: framed (`sampling.Frame`), perhaps projected on `axes`, then rounded."""

    product: int
    centre: np.ndarray  # padded with zeros to `width`
    gain: float
    clamp: float
    axes: np.ndarray  # float32 panels of orthonormal axes, the last one zero; or empty
    width: int  # the columns, padded
    coded: int  # the coordinates of a code, padded
    words: int
    epsilon: float  # covers the relative error of a float32 sum over the columns
    axes_epsilon: float  # the same for the length of a projection

    @staticmethod
    def of(
        product: Product, centre: np.ndarray, gain: float, clamp: float, axes: np.ndarray | None = None
    ) -> "Coding":
        """`axes` is (columns, m), where m + 1 is a multiple of PANEL."""
        columns = len(centre)
        width = math.ceil(columns / _STEP) * _STEP
        padded = np.zeros(width)
        padded[:columns] = centre
        size = columns if axes is None else axes.shape[1] + 1
        packed = aligned(0 if axes is None else size * columns, np.float32)
        if axes is not None:
            panels = np.pad(axes, ((0, 0), (0, 1))).reshape(columns, -1, PANEL)
            packed[:] = panels.transpose(1, 0, 2).ravel()
        per_word = 4 if product in (Product.BYTE_DOT, Product.BYTE_SUM, Product.BYTE_MAX) else 1
        words = math.ceil(size / 8) * 2 if product == Product.BYTE_SUM else math.ceil(size / per_word)
        epsilon = (columns + 64) * 2.0**-23
        coded = width if axes is None else size
        return Coding(
            int(product), padded, gain, clamp, packed, width, coded, words, epsilon, epsilon * size**0.5 / 2
        )


class Codes(NamedTuple):
    """Coded points, in groups of `lanes` stored word by word and term by term: panels, or single queries."""

    words: np.ndarray
    terms: np.ndarray
    lanes: int

    @staticmethod
    def empty(coding: Coding, count: int, lanes: int) -> "Codes":
        """Room for `count` points, and zeros up to the end of their last panel or band."""
        multiple = BAND if lanes == 1 else lanes
        padded = math.ceil(count / multiple) * multiple
        words = aligned(padded * coding.words, np.int32)
        words[(padded - multiple) * coding.words :] = 0
        return Codes(words, aligned(padded * TERMS, np.float32, zeroed=True), lanes)


def encode(coding: Coding, rows: Rows, which: np.ndarray, codes: Codes, start: int, stop: int) -> None:
    """Code the rows `which[start:stop]` at those positions."""
    scratch = aligned(BAND * (coding.width + coding.coded) + coding.coded, np.float32, zeroed=True)
    _encode(coding, rows, which, codes, start, stop, scratch)


@kernel
def _encode(
    coding: Coding, rows: Rows, which: np.ndarray, codes: Codes, start: int, stop: int, scratch: np.ndarray
) -> None:
    """`scratch` holds a band of framed points, their projections, and one code."""
    for first in range(start, stop, BAND):
        count = min(BAND, stop - first)
        for member in range(count):
            prefetch(rows, which[min(first + member + 2, stop - 1)])
            _frame(coding, rows, which[first + member], scratch, member)
        if len(coding.axes):
            _project(coding, rows.columns, scratch)
        for member in range(count):
            _store(coding, scratch, member, codes, first + member)


@inline()
def _frame(coding: Any, rows: Any, row: Value, scratch: Memory, member: Value) -> None:
    read, scale, framed = reader(rows, row), scale_of(rows, row), scratch + member * coding.width

    def block(column: Value, count: Value | None) -> None:
        shifted = (read(column, _STEP, count) * scale - coding.centre.load(column, _STEP)) * coding.gain
        framed[column] = shifted.clamp(-coding.clamp, coding.clamp).to(torch.float32)

    whole = rows.columns & -_STEP
    with loop(0, whole, _STEP) as column:
        block(column, None)
    with when(whole < rows.columns):
        block(whole, rows.columns - whole)


@inline()
@outlined
def _project(coding: Any, columns: Value, scratch: Memory) -> tuple[Value, ...]:
    band = [scratch + coding.width * member for member in range(BAND)]
    with loop(0, coding.coded, PANEL) as axis:
        products = totals(Product.FLOAT_DOT, coding.axes + axis * columns, band, columns)
        for member, values in enumerate(products):
            scratch[coding.width * BAND + coding.coded * member + axis] = values
    return ()


@inline()
def _store(coding: Any, scratch: Memory, member: Value, codes: Any, position: Value) -> None:
    """Round one framed point of the band, and write its words and terms."""
    projected = coding.axes.size > 0
    framed, projection = member * coding.width, coding.width * BAND + coding.coded * member
    start = projection.where(projected, framed)
    point, code = scratch + start, scratch + (coding.width + coding.coded) * BAND
    lost = choose(
        (projected, lambda: _append_residual(coding, scratch + framed, point)),
        (None, lambda: constant(0, torch.float64)),
    )
    is_query, product = codes.lanes == 1, coding.product
    terms = choose(
        (
            product == Product.BYTE_DOT,
            lambda: _dot_terms(coding, lost, *_scaled_bytes(coding, point, code, is_query)),
        ),
        (product == Product.FLOAT_DOT, lambda: _dot_terms(coding, lost, *_floats(coding, point))),
        (product >= Product.BYTE_SUM, lambda: _only_error(_grid_bytes(coding, point, code))),
        (None, lambda: _only_error(_largest(point, coding.coded))),
    )
    lane = position & (codes.lanes - 1)
    for place, term in enumerate(terms):
        codes.terms[(position - lane) * TERMS + codes.lanes * place + lane] = term
    in_bytes = (product == Product.BYTE_DOT) | (product >= Product.BYTE_SUM)
    source = scratch + ((coding.width + coding.coded) * BAND).where(in_bytes, start)
    target = codes.words + (position - lane) * coding.words

    def copy(dtype: torch.dtype, count: Value) -> None:
        with loop(0, count) as word:
            target.view(dtype)[word * codes.lanes + lane] = source.view(dtype)[word]

    choose(
        (product == Product.BYTE_SUM, lambda: copy(torch.int64, coding.words >> 1)),
        (None, lambda: copy(torch.int32, coding.words)),
    )


def _append_residual(coding: Any, framed: Memory, projection: Memory) -> Value:
    """End a projection with the length of what it leaves out; return how far off the whole may be.

    Two residuals differ by at least the difference of their lengths, so distances only shrink.
    """
    whole, kept = _squares(framed, coding.width), _squares(projection, coding.coded)
    doubt = whole * (coding.axes_epsilon * 3.0 + coding.epsilon)
    least, most = (whole - kept - doubt).maximum(0).sqrt(), (whole - kept + doubt).maximum(0).sqrt()
    projection[coding.coded - 1] = ((least + most) * 0.5).to(torch.float32)
    return (most - least) * 0.5 + whole.sqrt() * coding.axes_epsilon


def _scaled_bytes(coding: Any, point: Memory, code: Memory, is_query: Value) -> tuple[Value, ...]:
    """Bytes in the point's own scale: signed for a query, and 128 higher for a row."""
    scale = _largest(point, coding.coded).maximum(2.0**-60) * (1 / 127)
    inverse, bias = constant(1, torch.float32) / scale, constant(0, torch.int32).where(is_query, 128)
    squares, errors, total = (Variable(constant(0, torch.float32, _STEP)) for _ in range(3))
    with loop(0, coding.coded, _STEP) as column:
        values = point.load(column, _STEP)
        rounded = (values * inverse).round()
        error = values.addcmul(rounded, -scale)
        squares.value, errors.value = (
            squares.value.addcmul(rounded, rounded),
            errors.value.addcmul(error, error),
        )
        total.value = total.value + rounded
        code.view(torch.uint8)[column] = (rounded.to(torch.int32) + bias).to(torch.uint8)
    wide = scale.to(torch.float64)
    norm, error = (part.value.fold().to(torch.float64) for part in (squares, errors))
    return scale, norm * wide * wide, error.sqrt(), total.value.fold() * -128.0


def _floats(coding: Any, point: Memory) -> tuple[Value, ...]:
    one, zero = constant(1, torch.float32), constant(0, torch.float32)
    return one, _squares(point, coding.coded), zero.to(torch.float64), zero


def _dot_terms(
    coding: Any, lost: Value, scale: Value, norm: Value, error: Value, offset: Value
) -> tuple[Value, ...]:
    """The terms, widened for the rounding of the frame to float32 and of `sweep`'s arithmetic."""
    error = (error + lost + norm.sqrt() * 2.0**-21) * (coding.epsilon + 1.0) + 2.0**-50
    norm = norm - norm * coding.epsilon - error * error * (coding.epsilon + 1.0)
    return scale, norm.to(torch.float32), error.to(torch.float32), offset


def _grid_bytes(coding: Any, point: Memory, code: Memory) -> Value:
    """Bytes on the grid that all points share; returns the norm of the rounding."""
    summed = coding.product == Product.BYTE_SUM
    total, largest = (Variable(constant(0, torch.float32, _STEP)) for _ in range(2))
    with loop(0, coding.coded, _STEP) as column:
        values = point.load(column, _STEP) + 127.5
        rounded = values.round()
        error = (values - rounded).abs() + 2.0**-15
        total.value, largest.value = total.value + error, largest.value.maximum(error)
        code.view(torch.uint8)[column] = rounded.to(torch.int32).to(torch.uint8)
    return total.value.fold().where(summed, largest.value.fold(Value.maximum))


def _only_error(error: Value) -> tuple[Value, ...]:
    zero = constant(0, torch.float32)
    return zero, zero, error, zero


def _largest(point: Memory, size: Value) -> Value:
    largest = Variable(constant(0, torch.float32, _STEP))
    with loop(0, size, _STEP) as column:
        largest.value = largest.value.maximum(point.load(column, _STEP).abs())
    return largest.value.fold(Value.maximum)


def _squares(point: Memory, size: Value) -> Value:
    total = Variable(constant(0, torch.float32, _STEP))
    with loop(0, size, _STEP) as column:
        values = point.load(column, _STEP)
        total.value = total.value.addcmul(values, values)
    return total.value.fold().to(torch.float64)

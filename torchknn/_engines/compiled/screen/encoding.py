"""Coding rows and queries for a screen, and accounting for everything that the coding loses."""

import math
from typing import Any

import numpy as np
import torch
from numba import types

from torchknn._engines.compiled.codegen.jit import aligned, inline, kernel, outlined
from torchknn._engines.compiled.codegen.simd import Memory, Value, Variable, choose, constant, loop, when
from torchknn._engines.compiled.measure import Rows, prefetch, reader, scale_of
from torchknn._util.threads import even_step, parallel_for

from .byte_products import QUERY_LIMIT, ROW_BIAS, ROW_LIMIT, STEP, SUM_WORD, least_scale, write_starts
from .codes import TERMS, Codes, Coding
from .panels import BAND, PANEL
from .products import Product, totals


def encode_rows(coding: Coding, rows: Rows, which: np.ndarray) -> Codes:
    """The rows `which` in panels, on all threads."""
    return _encode_all(coding, rows, which, Codes.for_rows(coding, len(which)))


def encode_queries(coding: Coding, queries: Rows, which: np.ndarray, *, shared: bool = False) -> Codes:
    """The queries `which`, on this thread unless the work is to be `shared`."""
    codes = Codes.for_queries(coding, len(which))
    if shared:
        return _encode_all(coding, queries, which, codes)
    _encode_some(coding, queries, which, codes, 0, len(which))
    return codes


def _encode_all(coding: Coding, points: Rows, which: np.ndarray, codes: Codes) -> Codes:
    least, most = (1 + values // (PANEL * coding.width) for values in (1 << 17, 1 << 21))
    step = PANEL * even_step(math.ceil(len(which) / PANEL), least, most)
    parallel_for(
        lambda start, stop: _encode_some(coding, points, which, codes, start, stop), len(which), step
    )
    return codes


def _encode_some(
    coding: Coding, points: Rows, which: np.ndarray, codes: Codes, start: int, stop: int
) -> None:
    encode(coding, points, which, codes, start, stop, encoding_scratch(coding))


def encoding_scratch(coding: Coding) -> np.ndarray:
    return aligned(BAND * (coding.width + coding.coded + 1) + coding.coded, np.float32, zeroed=True)


@kernel
def encode(
    coding: Coding, rows: Rows, which: np.ndarray, codes: Codes, start: int, stop: int, scratch: np.ndarray
) -> None:
    """`scratch` holds a band of framed points, their projections, one code, and the band's units."""
    units = len(scratch) - BAND
    for first in range(start, stop, BAND):
        count = min(BAND, stop - first)
        for member in range(count):
            prefetch(rows, which[min(first + member + 4, stop - 1)])
            scratch[units + member] = _frame(coding, rows, which[first + member], scratch, member)
        if len(coding.axes):
            _project(coding, rows.columns, scratch)
        for member in range(count):
            _store(coding, scratch, member, scratch[units + member], codes, first + member)


@inline(types.float32)
def _frame(coding: Any, rows: Any, row: Value, scratch: Memory, member: Value) -> Value:
    """Frame a point. If bytes can hold its stored values exactly, return the size of their unit; else 0.

    A coding that seeks whole numbers has a whole centre and a gain of 1, and no centre if rows are scaled.
    """
    read, scale, framed = reader(rows, row), scale_of(rows, row), scratch + member * coding.width
    misfit = Variable(constant(0, torch.float64, STEP))

    def block(column: Value, count: Value | None) -> None:
        values, centre = read(column, STEP, count), coding.centre.load(column, STEP)
        shifted = (values * scale - centre) * coding.gain
        framed[column] = shifted.clamp(-coding.clamp - 1.0, coding.clamp).to(torch.float32)
        with when(coding.whole > 0.0):
            held = (values - centre).round().clamp(-coding.whole - 1.0, coding.whole) + centre
            misfit.value = misfit.value.maximum((values - held).abs())

    full = rows.columns & -STEP
    with loop(0, full, STEP) as column:
        block(column, None)
    with when(full < rows.columns):
        block(full, rows.columns - full)
    fits = (coding.whole > 0.0) & (misfit.value.fold(Value.maximum) == 0.0)
    return scale.maximum(2.0**-60).to(torch.float32).where(fits, 0.0)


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
def _store(coding: Any, scratch: Memory, member: Value, unit: Value, codes: Any, position: Value) -> None:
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

    def dot_terms() -> tuple[Value, ...]:
        scale, norm, error, whole = choose(
            (product == Product.BYTE_DOT, lambda: _scaled_bytes(coding, point, code, unit, is_query)),
            (None, lambda: _floats(coding, point)),
        )
        return scale, *_widened(coding, norm, error + lost, is_query), whole

    zero, not_whole = constant(0, torch.float32), constant(-1, torch.float32)
    terms = choose(
        (product <= Product.FLOAT_DOT, dot_terms),
        (
            product >= Product.BYTE_SUM,
            lambda: (zero, zero, _grid_bytes(coding, point, code), zero.where(unit > 0.0, not_whole)),
        ),
        (None, lambda: (zero, zero, _largest(point, coding.coded), not_whole)),
    )
    lane = position & (codes.lanes - 1)
    for place, term in enumerate(terms):
        codes.terms[(position - lane) * TERMS + codes.lanes * place + lane] = term
    in_bytes = (product == Product.BYTE_DOT) | (product >= Product.BYTE_SUM)
    source = scratch + ((coding.width + coding.coded) * BAND).where(in_bytes, start)
    target = codes.words + (position - lane) * coding.query_words.where(is_query, coding.words)

    def copy(dtype: torch.dtype, count: Value) -> None:
        with loop(0, count) as word:
            target.view(dtype)[word * codes.lanes + lane] = source.view(dtype)[word]

    choose(
        ((product == Product.BYTE_SUM) & (SUM_WORD == 8), lambda: copy(torch.int64, coding.words >> 1)),
        (None, lambda: copy(torch.int32, coding.words)),
    )
    with when(is_query & (product == Product.BYTE_DOT)):
        write_starts(target, source, coding.words)


def _append_residual(coding: Any, framed: Memory, projection: Memory) -> Value:
    """End a projection with the length of what it leaves out; return how far off the whole may be.

    Two residuals differ by at least the difference of their lengths, so distances only shrink.
    """
    whole, kept = _squares(framed, coding.width), _squares(projection, coding.coded)
    doubt = whole * (coding.axes_epsilon * 3.0 + coding.epsilon)
    least, most = (whole - kept - doubt).maximum(0).sqrt(), (whole - kept + doubt).maximum(0).sqrt()
    projection[coding.coded - 1] = ((least + most) * 0.5).to(torch.float32)
    return (most - least) * 0.5 + whole.sqrt() * coding.axes_epsilon


def _scaled_bytes(
    coding: Any, point: Memory, code: Memory, unit: Value, is_query: Value
) -> tuple[Value, ...]:
    """Bytes in the point's own scale. Returns that, their squared length and error, and their WHOLE term."""
    least = least_scale(point, coding.coded, is_query).maximum(2.0**-60)
    limit = constant(QUERY_LIMIT, torch.float32).where(is_query, ROW_LIMIT)
    scale = unit.where(unit >= least, least.maximum(_largest(point, coding.coded) / limit))
    inverse, bias = constant(1, torch.float32) / scale, constant(0, torch.int32).where(is_query, ROW_BIAS)
    squares, errors = (Variable(constant(0, torch.float32, STEP)) for _ in range(2))
    with loop(0, coding.coded, STEP) as column:
        values = point.load(column, STEP)
        rounded = (values * inverse).round()
        error = values.addcmul(rounded, -scale)
        squares.value = squares.value.addcmul(rounded, rounded)
        errors.value = errors.value.addcmul(error, error)
        code.view(torch.uint8)[column] = (rounded.to(torch.int32) + bias).to(torch.uint8)
    total, wide = squares.value.fold(), scale.to(torch.float64)
    whole = total.where((unit >= least) & (total < 2.0**24), -1.0)
    return scale, total.to(torch.float64) * wide * wide, errors.value.fold().to(torch.float64).sqrt(), whole


def _floats(coding: Any, point: Memory) -> tuple[Value, ...]:
    one = constant(1, torch.float32)
    return one, _squares(point, coding.coded), constant(0, torch.float64), -one


def _widened(coding: Any, norm: Value, error: Value, is_query: Value) -> tuple[Value, Value]:
    """NORM and ERROR, widened for the rounding of the frame to float32 and of the sweep's arithmetic."""
    widen, length = coding.epsilon + 1.0, norm.sqrt()
    error = (error + length * 2.0**-21) * widen + 2.0**-50

    def for_inner_products() -> tuple[Value, Value]:
        unless_clamped = (length * widen).where(length < coding.clamp * 0.5, torch.inf)
        return (error * -2.0).masked_fill(is_query, 0.0), error.where(is_query, unless_clamped)

    terms = choose(
        (coding.inner, for_inner_products),
        (None, lambda: (norm - norm * coding.epsilon - error * error * widen, error)),
    )
    return terms[0].to(torch.float32), terms[1].to(torch.float32)


def _grid_bytes(coding: Any, point: Memory, code: Memory) -> Value:
    """Bytes on the grid that all points share; returns the norm of the rounding."""
    summed = coding.product == Product.BYTE_SUM
    total, largest = (Variable(constant(0, torch.float32, STEP)) for _ in range(2))
    with loop(0, coding.coded, STEP) as column:
        values = point.load(column, STEP)
        rounded = values.round()
        error = (values - rounded).abs() + 2.0**-15
        total.value, largest.value = total.value + error, largest.value.maximum(error)
        code.view(torch.uint8)[column] = (rounded.to(torch.int32) + 128).to(torch.uint8)
    return total.value.fold().where(summed, largest.value.fold(Value.maximum))


def _largest(point: Memory, size: Value) -> Value:
    largest = Variable(constant(0, torch.float32, STEP))
    with loop(0, size, STEP) as column:
        largest.value = largest.value.maximum(point.load(column, STEP).abs())
    return largest.value.fold(Value.maximum)


def _squares(point: Memory, size: Value) -> Value:
    total = Variable(constant(0, torch.float32, STEP))
    with loop(0, size, STEP) as column:
        values = point.load(column, STEP)
        total.value = total.value.addcmul(values, values)
    return total.value.fold().to(torch.float64)

"""`_core.arithmetic` for Triton, which cannot call it. The steps and their order are the same."""

# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from torchknn._core import arithmetic, ranking

EMPTY_SLOT = tl.constexpr(ranking.EMPTY_SLOT)
INFINITY = tl.constexpr(float("inf"))
_LOG_SERIES = tl.constexpr(tuple(arithmetic._LOG_SERIES))
_EXP_SERIES = tl.constexpr(tuple(arithmetic._EXP_SERIES))
_LOG_TERMS, _EXP_TERMS = (tl.constexpr(len(series.value)) for series in (_LOG_SERIES, _EXP_SERIES))
_ROOT_HALF_BITS = tl.constexpr(arithmetic._ROOT_HALF_BITS)


@triton.jit
def double(value: tl.constexpr):
    """A float64 constant. A bare one may be rounded to float32."""
    return tl.full((), value, tl.float64)


@triton.jit
def widened(values):
    return values.to(tl.float32).to(tl.float64) if values.dtype == tl.bfloat16 else values.to(tl.float64)


@triton.jit
def power_of_two(exponent):
    return ((exponent.to(tl.int64) + 1023) << 52).to(tl.float64, bitcast=True)


@triton.jit
def _polynomial(x, COEFFICIENTS: tl.constexpr, TERMS: tl.constexpr):
    total = x * double(COEFFICIENTS[TERMS - 1])
    for step in tl.static_range(2, TERMS):
        total = (total + double(COEFFICIENTS[TERMS - step])) * x
    return total + double(COEFFICIENTS[0])


@triton.jit
def log2(x):
    tiny = x < double(2.0**-1000)
    bits = tl.where(tiny, x * double(2.0**64), x).to(tl.int64, bitcast=True)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = (bits - (exponent << 52)).to(tl.float64, bitcast=True)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    whole = tl.where(tiny, exponent - 64, exponent).to(tl.float64)
    return whole + ratio * _polynomial(ratio * ratio, _LOG_SERIES, _LOG_TERMS)


@triton.jit
def exp2(x):
    x = tl.minimum(tl.maximum(x, -1100.0), 1100.0)
    whole = tl.floor(x + 0.5)
    exponent = whole.to(tl.int64)
    half = exponent >> 1
    return (
        _polynomial(x - whole, _EXP_SERIES, _EXP_TERMS) * power_of_two(half) * power_of_two(exponent - half)
    )

"""Float64 arithmetic that gives the same bits on every device and engine.

Library sums, powers and logarithms differ in their last bit between CPU, CUDA and numba. These are
built from operations that IEEE 754 fixes, in one order. The elementwise ones also run on
`codegen.simd.Value`, which is how the compiled kernels get the very same formulas.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

LANES = 32
"""A sum keeps this many running totals, term j going to total j mod LANES, and then folds them in halves."""

_FRACTION_BITS = 52
_DROPPED_BITS = 21
_LOG_SERIES = [2 / math.log(2) / (2 * n + 1) for n in range(11)]
_EXP_SERIES = [math.log(2) ** n / math.factorial(n) for n in range(14)]
_SINE_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(12)]
_ARCTANGENT_SERIES = [(-1) ** n / (2 * n + 1) for n in range(12)]
_PI_REMAINDER = 1.2246467991473532e-16  # pi - math.pi
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


def ordered_sum(terms: Tensor) -> Tensor:
    """Sum over the last dimension in the order that `LANES` describes. Overwrites `terms`."""
    count = terms.shape[-1]
    added = LANES
    if (
        count > 8 * LANES
        and terms.is_cpu
        and terms.numel()
        and terms.stride(-1) == 1
        and not terms.requires_grad
    ):
        added, values = count - count % LANES, terms.numpy()  # the same additions, in one call
        values[..., :LANES] = np.add.reduce(values[..., :added].reshape(*terms.shape[:-1], -1, LANES), -2)
    for start in range(added, count, LANES):
        width = min(LANES, count - start)
        terms.narrow(-1, 0, width).add_(terms.narrow(-1, start, width))
    count = min(count, LANES)
    while count > 1:
        half = 1 << (count - 1).bit_length() - 1
        terms.narrow(-1, 0, count - half).add_(terms.narrow(-1, half, count - half))
        count = half
    return terms.select(-1, 0).contiguous()


def sqrt(x: Any) -> Any:
    """The correctly rounded root. Torch's CPU build takes it from MKL, which misses about 1 in 70."""
    return torch.from_numpy(np.sqrt(x.numpy())) if isinstance(x, Tensor) and x.is_cpu else x.sqrt()


def rounded_key(distance: Any) -> Any:
    """An int64 that orders distances as their leading 32 bits do. Subnormal ones keep all their bits."""
    bits = distance.view(torch.int64)
    dropped = (bits >= 1 << _FRACTION_BITS).to(torch.int64) << _DROPPED_BITS
    return (bits + (dropped >> 1)) & -dropped.clamp(min=1)


def signed_key(distance: Any) -> Any:
    """`rounded_key` for a distance that may be negative."""
    key = rounded_key(distance.abs())
    return (-key).where(distance < 0.0, key)


def log2(x: Any) -> Any:
    """Logarithm of x > 0, exact at powers of two. Finite, and meaningless, at 0."""
    tiny = x < 2.0**-1000
    bits = (x * 2.0**64).where(tiny, x).view(torch.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> _FRACTION_BITS
    mantissa = (bits - (exponent << _FRACTION_BITS)).view(torch.float64)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    whole = (exponent - 64).where(tiny, exponent).to(torch.float64)
    return whole + ratio * _polynomial(ratio * ratio, _LOG_SERIES)


def exp2(x: Any) -> Any:
    """2 to the power x, exact at whole numbers; 0 and infinity beyond float64's range."""
    x = x.clamp(min=-1100.0, max=1100.0)
    whole = (x + 0.5).floor()
    exponent = whole.to(torch.int64)
    half = exponent >> 1
    return _polynomial(x - whole, _EXP_SERIES) * _power_of_two(half) * _power_of_two(exponent - half)


def absolute_sine(x: Any) -> Any:
    """|sin x|, for x within a few turns of 0."""
    turns = (x * (1 / math.pi) + 0.5).floor()
    reduced = (x - turns * math.pi) - turns * _PI_REMAINDER
    return (reduced * _polynomial(reduced * reduced, _SINE_SERIES)).abs()


def cosine(x: Any) -> Any:
    """cos x, for x from about -pi/2 to pi/2."""
    rest = (-x.abs() + math.pi / 2) + _PI_REMAINDER / 2
    return rest * _polynomial(rest * rest, _SINE_SERIES)


def arcsine_of_root(square: Any) -> Any:
    """asin(sqrt(square)), for 0 to 1: the angle is halved three times, and a short series does the rest."""
    tangent = sqrt(square) / (sqrt(-square + 1.0) + 1.0)
    for _ in range(2):
        tangent = tangent / (sqrt(tangent * tangent + 1.0) + 1.0)
    return tangent * _polynomial(tangent * tangent, _ARCTANGENT_SERIES) * 8.0


def _power_of_two(exponent: Any) -> Any:
    return ((exponent + 1023) << _FRACTION_BITS).view(torch.float64)


def _polynomial(x: Any, coefficients: list[float]) -> Any:
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]

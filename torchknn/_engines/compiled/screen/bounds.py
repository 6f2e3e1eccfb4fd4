"""Why a screen may rule a row out.

**Norms.** Let q and x be framed points, Q and X their codes, and eq and ex the distances from each to its
code. By the triangle inequality |q - x| >= |Q - X| - eq - ex, so a row within the radius r has

    |Q - X| <= R + ex,  where R = r + eq.

For the dot products, squaring gives  (|X|^2 - ex^2) - 2 Q.X - 2 R ex <= R^2 - |Q|^2:  the row's NORM,
the product, and the row's ERROR times the query's WEIGHT, against the query's LIMIT. The other products
give |Q - X| or its power directly, and their `Bound.error` stands in for every ex.

**The `dot` metric.** A query is scaled to a length of at most 1, and not centred; centring the rows moves
all its distances by one `shift`. As q.x = Q.X + q.(x - X) + (q - Q).X, Cauchy-Schwarz gives

    -q.x >= -Q.X - ex - eq |X|.

Twice this is the same test, with -2 ex as the row's NORM, |X| as its ERROR, -2 eq as the WEIGHT and 2 r as
the LIMIT. Each row has a scale of its own, so their lengths may vary widely. Clamping can change an inner
product by any amount, so a row that is long enough for that has an infinite ERROR.

Each side of a test is widened by the coding's `epsilon`, for the rounding of float32.
"""

from typing import Any, NamedTuple

import torch

from torchknn._engines.compiled.codegen.simd import Memory, Value, call, choose, constant
from torchknn._engines.compiled.measure import reach

from .codes import ERROR, NORM, SCALE, TERMS
from .panels import PANEL
from .products import POWER_EXCESS, Product

FLOAT_ERROR = 2.0**-22
"""Rounding q and x to float32 moves a difference by less than this share of q's largest coordinate, besides
a share of its own size, which epsilon covers."""

LIMIT, WEIGHT = range(2)


class Bound(NamedTuple):
    """What turns a metric's distances into a screen's totals, and back."""

    p: float  # of FLOAT_POWERS; else 2 or 1, as the totals are squares or not
    error: float  # what every query's error includes: the rows' own, or for `dot` the rounding of float64
    error_share: float  # what a query's ERROR term is multiplied by


def row_terms(screen: Any, position: Value) -> Memory:
    """A row's terms, which are PANEL apart."""
    return screen.codes.terms + ((position & -PANEL) * TERMS + (position & (PANEL - 1)))


def query_error(screen: Any, terms: Memory) -> Value:
    """eq, together with ex unless the product is a dot. For p below 1, both are p-th powers."""
    coding, bound = screen.coding, screen.bound
    error = choose(
        (  # the sweep has taken the error off each difference
            coding.product == Product.FLOAT_POWERS,
            lambda: _wide(coding.width) * _power(bound.error, bound.p.minimum(1.0)),
        ),
        (coding.inner, lambda: _wide(terms[ERROR]) + coding.epsilon * 2.0),
        (None, lambda: _wide(terms[ERROR]) * bound.error_share + bound.error),
    )
    return error * (coding.epsilon + 1.0)


def framed(screen: Any, space: Any, scale: Value, shift: Value, distance: Value) -> Value:
    """The radius, in the units of `lower_bound`, beyond which a row ranks behind one at `distance`.

    For p below 1 it is a p-th power, which obeys the triangle inequality.
    """
    coding, bound = screen.coding, screen.bound

    def for_dot() -> Value:  # ties are within 2^-29, and products that underflow lose less than 1e-300
        radius = (distance + distance.abs() * 2.0**-29 + 1e-300 - shift) * scale * coding.gain + bound.error
        return radius * (coding.epsilon.where(radius > 0.0, -coding.epsilon) + 1.0)

    def for_norm() -> Value:
        radius = reach.emit(space, distance) * coding.gain
        radius = choose((bound.p >= 1.0, lambda: radius), (None, lambda: _power(radius, bound.p)))
        return radius * (coding.epsilon + 1.0)

    return choose((coding.inner, for_dot), (None, for_norm))


def limits_for(screen: Any, terms: Memory, radius: Value, error: Value) -> tuple[Value, Value]:
    """The LIMIT and WEIGHT that pass only the rows which may be within a query's `framed` radius."""
    coding, p = screen.coding, screen.bound.p

    def for_norm() -> tuple[Value, Value]:
        far = ((radius + error) * (coding.epsilon + 1.0)).minimum(2.0**62)
        limit = choose(
            (
                coding.product == Product.FLOAT_POWERS,
                lambda: _power(far, p.maximum(1.0)) * POWER_EXCESS + _wide(coding.width) * 2.0**-120,
            ),
            (None, lambda: far * far.where(p == 2.0, 1.0)),
        )
        return limit * (coding.epsilon + 1.0) - _wide(terms[NORM]), far * -2.0

    return choose((coding.inner, lambda: (radius * 2.0, error * -2.0)), (None, for_norm))


def lower_bound(screen: Any, row: Memory, query: Memory, error: Value, total: Value) -> Value:
    """How near, at best, a pair with these terms and this total is. `error` is the `query_error`."""
    coding, p, total = screen.coding, screen.bound.p, _wide(total)

    def from_product() -> Value:
        product = total * _wide(row[SCALE * PANEL]) * _wide(query[SCALE])
        value, row_error = _wide(row[NORM * PANEL]) - product * 2.0, _wide(row[ERROR * PANEL])
        return choose(
            (coding.inner, lambda: value * 0.5 - error * row_error),
            (None, lambda: (value + _wide(query[NORM])).maximum(0.0).sqrt() - row_error - error),
        )

    def from_powers() -> Value:
        least = (total * (-coding.epsilon + 1.0) - _wide(coding.width) * 2.0**-120).maximum(0.0)
        return _power(least / POWER_EXCESS, constant(1, torch.float64) / p.maximum(1.0)) - error

    return choose(
        (coding.product <= Product.FLOAT_DOT, from_product),
        (coding.product == Product.FLOAT_POWERS, from_powers),
        (p == 2.0, lambda: (total * (-coding.epsilon + 1.0)).sqrt() - error),
        (None, lambda: total * (-coding.epsilon + 1.0) - error),
    )


def _wide(number: Value) -> Value:
    return number.to(torch.float64)


def _power(base: Value, exponent: Value) -> Value:
    return call("llvm.pow.f64", torch.float64, 0, base, exponent)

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

from typing import NamedTuple

import numpy as np

from torchknn._engines.compiled.codegen.jit import part
from torchknn._engines.compiled.measure import Space, reach

from .codes import ERROR, NORM, SCALE, TERMS, Codes, Coding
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


@part
def query_error(coding: Coding, bound: Bound, queries: Codes, slot: int) -> float:
    """eq, together with ex unless the product is a dot. For p below 1, both are p-th powers."""
    if coding.product == Product.FLOAT_POWERS:  # the sweep has taken the error off each difference
        error = coding.width * bound.error ** min(bound.p, 1.0)
    else:
        error = queries.terms[slot * TERMS + ERROR] * bound.error_share
        error += 2 * coding.epsilon if coding.inner else bound.error
    return error * (1 + coding.epsilon)


@part
def framed(coding: Coding, bound: Bound, space: Space, scale: float, shift: float, distance: float) -> float:
    """The radius, in the units of `lower_bound`, beyond which a row ranks behind one at `distance`.

    For p below 1 it is a p-th power, which obeys the triangle inequality.
    """
    if coding.inner:  # ties are within 2^-29, and products that underflow lose less than 1e-300
        radius = (distance + abs(distance) * 2.0**-29 + 1e-300 - shift) * scale * coding.gain + bound.error
    else:
        radius = reach(space, distance) * coding.gain
        radius = radius if bound.p >= 1 else radius**bound.p
    return radius * (1 + coding.epsilon if radius > 0 else 1 - coding.epsilon)


@part
def set_limit(
    coding: Coding, bound: Bound, queries: Codes, slot: int, radius: float, error: float, limits: np.ndarray
) -> None:
    """Let a query's sweeps pass only rows that may lie within a `framed` radius."""
    if coding.inner:
        limits[2 * slot + LIMIT], limits[2 * slot + WEIGHT] = 2 * radius, -2 * error
        return
    widen = 1 + coding.epsilon
    radius = min((radius + error) * widen, 2.0**62)
    if coding.product == Product.FLOAT_POWERS:
        limit = (radius**bound.p if bound.p > 1 else radius) * POWER_EXCESS + coding.width * 2.0**-120
    else:
        limit = radius * radius if bound.p == 2 else radius
    limits[2 * slot + LIMIT] = limit * widen - queries.terms[slot * TERMS + NORM]
    limits[2 * slot + WEIGHT] = -2 * radius


@part
def lower_bound(
    coding: Coding,
    bound: Bound,
    rows: Codes,
    position: int,
    queries: Codes,
    slot: int,
    error: float,
    total: float,
) -> float:
    """How near, at best, a pair with this total is. `error` is the `query_error`."""
    if coding.product <= Product.FLOAT_DOT:
        lane = position % PANEL
        row, query = (position - lane) * TERMS + lane, slot * TERMS
        product = np.float64(total) * rows.terms[row + SCALE * PANEL] * queries.terms[query + SCALE]
        value, row_error = rows.terms[row + NORM * PANEL] - 2 * product, rows.terms[row + ERROR * PANEL]
        if coding.inner:
            return value / 2 - error * row_error
        return np.sqrt(max(value + queries.terms[query + NORM], 0.0)) - row_error - error
    least = total * (1 - coding.epsilon)
    if coding.product == Product.FLOAT_POWERS:
        least = max(least - coding.width * 2.0**-120, 0.0) / POWER_EXCESS
        return (least ** (1 / bound.p) if bound.p > 1 else least) - error
    return (np.sqrt(least) if bound.p == 2 else least) - error

"""A screen's bound, and the sweep that tests it for a block of queries against one panel of rows.

Let q and x be framed points, Q and X their codes, and eq and ex the distances from each to its code.
By the triangle inequality |q - x| >= |Q - X| - eq - ex, so a row within the radius r has

    |Q - X| <= R + ex,  where R = r + eq.

For the dot products, squaring gives  (|X|^2 - ex^2) - 2 Q.X - 2 R ex <= R^2 - |Q|^2:  the row's NORM,
the product, and the row's ERROR, against the query's LIMIT. The other products give |Q - X| or its
power directly, and their `Bound.error` stands in for every ex. Each side is widened by `epsilon`.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types

from torchknn._engines.compiled.codegen.jit import aligned, inline, outlined, part
from torchknn._engines.compiled.codegen.simd import Memory, Value, Variable, choose, constant, loop, when

from .codes import ERROR, NORM, OFFSET, SCALE, TERMS, Codes, Coding
from .products import BAND, PANEL, POWER_EXCESS, Product, available, totals

FLOAT_ERROR = 2.0**-22
"""Rounding q and x to float32 moves a difference by less than this share of q's largest coordinate, besides
a share of its own size, which epsilon covers."""

_LIMIT, _RADIUS = range(2)


class Bound(NamedTuple):
    """What turns a metric's distances into a screen's totals, and back."""

    p: float  # of FLOAT_POWERS; else 2 or 1, as the totals are squares or not
    gain: float  # from a distance to the frame
    error: float  # of any row's code, if the product is not a dot
    error_share: float  # what a query's ERROR term is multiplied by


class Hits(NamedTuple):
    """A sweep's inputs for each query, and its output: the queries that some row may be near enough to."""

    limits: np.ndarray  # float32 LIMIT and RADIUS (-2R)
    queries: np.ndarray
    masks: np.ndarray  # a bit for each such row of the panel
    values: np.ndarray  # PANEL float32 totals, for `lower_bound`

    @staticmethod
    def empty(queries: int) -> "Hits":
        size = queries + BAND
        limits = np.full(2 * size, np.nan, np.float32)  # the padding of the last band passes no test
        return Hits(
            limits, np.empty(size, np.int64), np.empty(size, np.int64), aligned(size * PANEL, np.float32)
        )


@part
def query_error(coding: Coding, bound: Bound, queries: Codes, query: int) -> float:
    """eq, together with ex unless the product is a dot. For p below 1, both are p-th powers."""
    if coding.product == Product.FLOAT_POWERS:  # the sweep has taken the error off each difference
        return coding.width * bound.error ** min(bound.p, 1.0)
    return queries.terms[query * TERMS + ERROR] * bound.error_share + bound.error


@part
def framed(bound: Bound, radius: float) -> float:
    """A radius in the units of `lower_bound`: for p below 1 its p-th power, which obeys the inequality."""
    return radius * bound.gain if bound.p >= 1 else (radius * bound.gain) ** bound.p


@part
def set_limit(coding: Coding, bound: Bound, queries: Codes, query: int, radius: float, hits: Hits) -> None:
    """Let a query's sweeps pass only rows that may lie within `radius`: a `framed` one plus `query_error`."""
    widen = 1 + coding.epsilon
    radius = min(radius * widen, 2.0**62)
    if coding.product == Product.FLOAT_POWERS:
        limit = (radius**bound.p if bound.p > 1 else radius) * POWER_EXCESS + coding.width * 2.0**-120
    else:
        limit = radius * radius if bound.p == 2 else radius
    hits.limits[2 * query + _LIMIT] = limit * widen - queries.terms[query * TERMS + NORM]
    hits.limits[2 * query + _RADIUS] = -2 * radius


@part
def lower_bound(
    coding: Coding, bound: Bound, codes: Codes, position: int, norm: float, value: float
) -> float:
    """|Q - X|, less ex for a dot product, from a hit's value and the query's NORM."""
    total = max((value + norm) * (1 - coding.epsilon), 0.0)
    if coding.product == Product.FLOAT_POWERS:
        total = max(total - coding.width * 2.0**-120, 0.0) / POWER_EXCESS
        return total ** (1 / bound.p) if bound.p > 1 else total
    if bound.p != 2:
        return total
    lane = position % PANEL
    error = (
        codes.terms[(position - lane) * TERMS + ERROR * PANEL + lane]
        if coding.product <= Product.FLOAT_DOT
        else 0.0
    )
    return np.sqrt(total) - error


@inline(types.int64)
def sweep(coding: Any, bound: Any, codes: Any, first: Value, queries: Any, count: Value, hits: Any) -> Value:
    """Test `count` queries against the panel that starts at position `first`. Returns the number of hits."""
    operands = (
        codes.words + first * coding.words,
        codes.terms + first * TERMS,
        coding.words,
        bound.p,
        queries,
        count,
        hits,
    )
    *others, last = filter(available, Product)
    cases = [
        (coding.product == product, lambda product=product: _sweep(product, *operands)) for product in others
    ]
    return choose(*cases, (None, lambda: _sweep(last, *operands)))[0]


@outlined
def _sweep(
    product: Product,
    panel: Memory,
    terms: Memory,
    words: Value,
    p: Value,
    queries: Any,
    count: Value,
    hits: Any,
) -> tuple[Value, ...]:
    found = Variable(constant(0, torch.int64))
    with loop(0, count, BAND) as first:
        members = [first + member for member in range(BAND)]
        band = [queries.words + query * words for query in members]
        own = [queries.terms + query * TERMS for query in members]
        offsets = None
        if product == Product.BYTE_DOT:
            offsets = [term[OFFSET].to(torch.int32) for term in own]
        elif product == Product.FLOAT_POWERS:
            offsets = [term[ERROR] * FLOAT_ERROR for term in own]
        products = totals(product, panel, band, words, p.to(torch.float32), offsets)
        for query, term, values in zip(members, own, products, strict=True):
            limits, tested = hits.limits + query * 2, values
            if product <= Product.FLOAT_DOT:
                if product == Product.BYTE_DOT:
                    values = values * terms.load(SCALE * PANEL, PANEL)
                values = terms.load(NORM * PANEL, PANEL).addcmul(values, term[SCALE] * -2.0)
                tested = values.addcmul(terms.load(ERROR * PANEL, PANEL), limits[_RADIUS])
            mask = (tested <= limits[_LIMIT]).bitmask()
            with when(mask != 0, likely=False):
                slot = found.value
                hits.queries[slot], hits.masks[slot], hits.values[slot * PANEL] = query, mask, values
                found.value = slot + 1
    return (found.value,)

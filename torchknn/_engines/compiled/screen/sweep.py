"""The sweep, which makes the test of bounds.py for some queries against one panel of rows."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types

from torchknn._engines.compiled.codegen.jit import inline, outlined
from torchknn._engines.compiled.codegen.simd import Memory, Value, Variable, choose, constant, loop, when

from .bounds import FLOAT_ERROR, LIMIT, WEIGHT
from .codes import ERROR, NORM, SCALE, TERMS
from .panels import BAND, PANEL
from .products import Product, available, totals


class Hits(NamedTuple):
    """What a sweep finds: the queries that some row of the panel may be near enough to."""

    slots: np.ndarray
    masks: np.ndarray  # two each: a bit for each such row, and for each row that the query may be near to
    totals: np.ndarray  # PANEL each


def band_of(slots: Memory, first: Value, count: Value) -> list[Value]:
    """BAND of the `count` slots, from `first` on. The last slot fills any places that are left."""
    return [slots[(first + member).minimum(count - 1)].to(torch.int64) for member in range(BAND)]


def relative_squares(totals: Value, rows: Memory, query: Memory, in_bytes: bool = True) -> Value:
    """NORM - 2 Q.X for a panel, given its totals, its terms and the query's."""
    products = totals * rows.load(SCALE * PANEL, PANEL) if in_bytes else totals
    return rows.load(NORM * PANEL, PANEL).addcmul(products, query[SCALE] * -2.0)


@inline(types.int64)
def sweep(
    screen: Any,
    first: Value,
    queries: Any,
    limits: Memory,
    radii: Memory,
    mirrored: Value,
    slots: Memory,
    count: Value,
    hits: Any,
) -> Value:
    """Test `count` of the `slots` against the panel at position `first`. Returns the number of hits.

    If `mirrored`, the rows are queries too, with the `radii` at their positions, and are tested in turn.
    """
    coding, codes = screen.coding, screen.codes
    panel = codes.words + first * coding.words, codes.terms + first * TERMS, radii + first
    present = screen.present[first >> (PANEL.bit_length() - 1)]
    operands = (*panel, present, mirrored, coding, screen.bound.p, queries, limits, slots, count, hits)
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
    radii: Memory,
    present: Value,
    mirrored: Value,
    coding: Any,
    p: Value,
    queries: Any,
    limits: Memory,
    slots: Memory,
    count: Value,
    hits: Any,
) -> tuple[Value, ...]:
    found, none = Variable(constant(0, torch.int64)), constant(0, torch.int64)
    with loop(0, count, BAND) as first:
        members = band_of(slots, first, count)
        band = [queries.words + slot * coding.query_words for slot in members]
        own = [queries.terms + slot * TERMS for slot in members]
        allowances = [term[ERROR] * FLOAT_ERROR for term in own] if product == Product.FLOAT_POWERS else None
        for member, values in enumerate(
            totals(product, panel, band, coding.words, p.to(torch.float32), allowances)
        ):
            slot, term, tested, back = members[member], own[member], values, none
            if product <= Product.FLOAT_DOT:
                squares = relative_squares(values, terms, term, product == Product.BYTE_DOT)
                tested = squares.addcmul(terms.load(ERROR * PANEL, PANEL), limits[slot * 2 + WEIGHT])
            mask = (tested <= limits[slot * 2 + LIMIT]).bitmask()
            if product == Product.BYTE_DOT:
                back = choose((mirrored, partial(_mirror, squares, terms, term, radii)), (None, lambda: none))
            with when((mask | back) & present != 0, likely=False), when(first + member < count):
                hit = found.value
                hits.slots[hit], hits.totals[hit * PANEL] = slot.to(torch.int32), values
                hits.masks[hit * 2], hits.masks[hit * 2 + 1] = mask & present, back & present
                found.value = hit + 1
    return (found.value,)


def _mirror(squares: Value, rows: Memory, query: Memory, radii: Memory) -> Value:
    """The rows whose own radius may hold the query: |Q - X| <= r + ex + eq, with the NORMs too small."""
    reaches = radii.load(0, PANEL) + rows.load(ERROR * PANEL, PANEL) + query[ERROR]
    return (squares + query[NORM] <= reaches * reaches).bitmask()

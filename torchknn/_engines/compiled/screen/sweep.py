"""The sweep, which makes the test of bounds.py for some queries against one panel of rows."""

from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types

from torchknn._engines.compiled.codegen.jit import inline, outlined
from torchknn._engines.compiled.codegen.simd import Memory, Value, Variable, choose, constant, loop, when

from .bounds import FLOAT_ERROR, LIMIT, WEIGHT
from .codes import ERROR, NORM, SCALE, TERMS
from .panels import BAND, LANES, PANEL
from .products import Product, available, totals


class Hits(NamedTuple):
    """What a sweep finds: the queries that some row of the panel may be near enough to."""

    slots: np.ndarray
    masks: np.ndarray  # two each: a bit for each such row, and for each row that the query may be near to
    totals: np.ndarray  # PANEL each


def relative_squares(totals: Value, rows: Memory, query: Memory, in_bytes: bool = True) -> Value:
    """NORM - 2 Q.X for a panel, given its totals, its terms and the query's."""
    products = totals * rows.load(SCALE * PANEL, PANEL) if in_bytes else totals
    return rows.load(NORM * PANEL, PANEL).addcmul(products, query[SCALE] * -2.0)


@inline(types.int64)
def sweep(screen: Any, first: Value, block: Any, mirrored: Value, scratch: Any, count: Value) -> Value:
    """Test the `count` active slots against the panel at position `first`. Returns the number of hits.

    If `mirrored`, the rows are queries too, in the slots of their positions, and are tested in turn.
    """
    coding, codes = screen.coding, screen.codes
    panel = SimpleNamespace(
        words=codes.words + first * coding.words,
        terms=codes.terms + first * TERMS,
        radii=block.radii + first,
        present=screen.present[first >> (PANEL.bit_length() - 1)],
    )
    operands = panel, coding, screen.bound.p, block.codes, block.limits, scratch.active, count, scratch.hits
    *others, last = filter(available, Product)
    cases = [(mirrored, partial(_sweep, Product.BYTE_DOT, True, *operands))] * available(Product.BYTE_DOT)
    cases += [(coding.product == product, partial(_sweep, product, False, *operands)) for product in others]
    return choose(*cases, (None, partial(_sweep, last, False, *operands)))[0]


@outlined
def _sweep(
    product: Product,
    mirrored: bool,
    panel: Any,
    coding: Any,
    p: Value,
    queries: Any,
    limits: Memory,
    slots: Memory,
    count: Value,
    hits: Any,
) -> tuple[Value, ...]:
    found = Variable(constant(0, torch.int64))
    with loop(0, count, BAND) as first:
        # The last slot fills any places of a band that are left.
        members = [slots[(first + member).minimum(count - 1)].to(torch.int64) for member in range(BAND)]
        band = [queries.words + slot * coding.query_words for slot in members]
        own = [queries.terms + slot * TERMS for slot in members]
        allowances = [term[ERROR] * FLOAT_ERROR for term in own] if product == Product.FLOAT_POWERS else None
        products = totals(product, panel.words, band, coding.words, p.to(torch.float32), allowances)
        for member, (slot, terms, values) in enumerate(zip(members, own, products, strict=True)):
            tested, limit, back = values, limits[slot * 2 + LIMIT], constant(0, torch.int64)
            if product <= Product.FLOAT_DOT:
                squares = relative_squares(values, panel.terms, terms, product == Product.BYTE_DOT)
                tested = squares.addcmul(panel.terms.load(ERROR * PANEL, PANEL), limits[slot * 2 + WEIGHT])
            if mirrored:
                back = _mirror(squares, panel.terms, terms, panel.radii)
            with when((_least_by_lane(tested) <= limit).bitmask() | back != 0, likely=False):
                hit, mask, back = (
                    found.value,
                    (tested <= limit).bitmask() & panel.present,
                    back & panel.present,
                )
                hits.slots[hit], hits.totals[hit * PANEL] = slot.to(torch.int32), values
                hits.masks[hit * 2], hits.masks[hit * 2 + 1] = mask, back
                found.value = hit + ((first + member < count) & (mask | back != 0)).to(torch.int64)
    return (found.value,)


def _least_by_lane(values: Value) -> Value:
    """Fold a panel's values into one register."""
    while values.lanes > LANES:
        half = values.lanes // 2
        values = values.pick(range(half)).minimum(values.pick(range(half, 2 * half)))
    return values


def _mirror(squares: Value, rows: Memory, query: Memory, radii: Memory) -> Value:
    """The rows whose own radius may hold the query: |Q - X| <= r + ex + eq, with the NORMs too small."""
    reaches = radii.load(0, PANEL) + rows.load(ERROR * PANEL, PANEL) + query[ERROR]
    return (squares + query[NORM] <= reaches * reaches).bitmask()

"""What a screen can total over the columns of a pair."""

from enum import IntEnum
from typing import Any

import torch

from torchknn._engines.compiled.codegen.simd import Memory, Value, constant

from .byte_products import HAS_BYTE_DOT, HAS_BYTE_SUM, byte_dots, byte_maxima, byte_sums
from .panels import LANES, joined, steps, totals_from

POWER_EXCESS = 1.063
"""`_rough_power` is at most this many times the true power."""


class Product(IntEnum):
    """The two dot products come first, and the two on a shared grid of bytes last."""

    BYTE_DOT = 0
    FLOAT_DOT = 1
    FLOAT_SQUARES = 2
    FLOAT_SUM = 3
    FLOAT_MAX = 4
    FLOAT_POWERS = 5
    BYTE_SUM = 6
    BYTE_MAX = 7


IN_BYTES = {Product.BYTE_DOT: byte_dots, Product.BYTE_SUM: byte_sums, Product.BYTE_MAX: byte_maxima}


def available(product: Product) -> bool:
    """Whether this CPU has the instruction that `product` needs."""
    return {Product.BYTE_DOT: HAS_BYTE_DOT, Product.BYTE_SUM: HAS_BYTE_SUM}.get(product, True)


def totals(
    product: Product,
    panel: Memory,
    band: list[Memory],
    words: Value,
    p: Any = None,
    allowances: list[Value] | None = None,
) -> list[Value]:
    """A float32 vector of PANEL totals for each query of the `band`.

    FLOAT_POWERS takes the query's allowance off each difference, and raises the rest to the power `p`.
    """
    if product in IN_BYTES:
        return [total.to(torch.float32) for total in IN_BYTES[product](panel, band, words)]
    sums = [totals_from(constant(0, torch.float32, LANES)) for _ in band]
    allowance = {total: value for own, value in zip(sums, allowances or [], strict=False) for total in own}
    for total, row, query in steps(panel.view(torch.float32), band, sums, 0, words):
        total.value = _step(product, total.value, row, query, p, allowance.get(total))
    return joined(sums)


def _step(product: Product, total: Value, row: Value, query: Value, p: Value, allowance: Any) -> Value:
    if product == Product.FLOAT_DOT:
        return total.addcmul(row, query)
    difference = row - query
    if product == Product.FLOAT_SQUARES:
        return total.addcmul(difference, difference)
    if product == Product.FLOAT_MAX:
        return total.maximum(difference.abs())
    if product == Product.FLOAT_SUM:
        return total + difference.abs()
    return total + _rough_power(difference.abs() - allowance, p)


def _rough_power(size: Value, p: Value) -> Value:
    """size ** p from the bits of a float32, which are its logarithm drawn with straight lines.

    The lines lie under the logarithm, and at most 6.15% over the exponential. Results start at 2^-126,
    and a size below 2^-126, or below 0, counts as that at most.
    """
    one = 127.0 * 2**23
    bits = ((-p + 1.0) * one).spread(size.lanes).addcmul(size.view(torch.int32).to(torch.float32), p)
    return bits.maximum(2.0**23).to(torch.int32).view(torch.float32)

"""The screens' innermost loop: a few queries against a panel of rows, with every total in a register.

Rows are coded as 32-bit words, of one float32 or four bytes. A panel stores word 0 of all its rows,
then word 1, and so on, so that a vector holds one word of many rows and no sum crosses lanes.
"""

from enum import IntEnum
from typing import Any

import torch

from torchknn._engines.compiled.codegen.simd import (
    FEATURES,
    REGISTER_BYTES,
    Memory,
    Value,
    Variable,
    call,
    constant,
    loop,
)

PANEL = 64 if REGISTER_BYTES == 64 else 16
BAND = 6
"""Queries at a time. BAND x PANEL totals fill three quarters of the vector registers."""

HAS_BYTE_DOT = "avx512vnni" in FEATURES or "avxvnni" in FEATURES
HAS_BYTE_DIFFERENCE = "sse2" in FEATURES
POWER_EXCESS = 1.063
"""`_rough_power` is at most this many times the true power."""

_LANES = REGISTER_BYTES // 4


class Product(IntEnum):
    """What is totalled over the columns of a pair."""

    BYTE_DOT = 0
    FLOAT_DOT = 1
    FLOAT_SQUARES = 2
    FLOAT_SUM = 3
    FLOAT_MAX = 4
    FLOAT_POWERS = 5
    BYTE_SUM = 6
    BYTE_MAX = 7


def available(product: Product) -> bool:
    """Whether this CPU has the instruction that `product` needs."""
    return {Product.BYTE_DOT: HAS_BYTE_DOT, Product.BYTE_SUM: HAS_BYTE_DIFFERENCE}.get(product, True)


def totals(
    product: Product,
    panel: Memory,
    band: list[Memory],
    words: Value,
    p: Any = None,
    offsets: list[Value] | None = None,
) -> list[Value]:
    """A float32 vector of PANEL totals for each query of the `band`.

    A query's offset is what its BYTE_DOT totals start from, or what FLOAT_POWERS takes off each difference.
    """
    if product == Product.BYTE_SUM:
        return _byte_sums(panel, band, words)
    dtype = torch.int32 if product in (Product.BYTE_DOT, Product.BYTE_MAX) else torch.float32
    offsets = offsets or [constant(0, dtype)] * len(band)
    starts = offsets if product == Product.BYTE_DOT else [constant(0, dtype)] * len(band)
    sums = [[Variable(start.spread(_LANES)) for _ in range(PANEL // _LANES)] for start in starts]
    with loop(0, words) as word:
        rows = [panel.view(dtype).load(word * PANEL + lane, _LANES) for lane in range(0, PANEL, _LANES)]
        for query, offset, row_sums in zip(band, offsets, sums, strict=True):
            value = query.view(dtype)[word].spread(_LANES)
            for row, total in zip(rows, row_sums, strict=True):
                total.value = _step(product, total.value, row, value, p, offset)
    results = [_joined([total.value for total in row_sums]) for row_sums in sums]
    if product == Product.BYTE_MAX:
        halves = [_bytes(result).maximum(_bytes(result >> 16)).view(torch.int32) for result in results]
        results = [(half & 255).maximum((half >> 8) & 255) for half in halves]
    return [result.to(torch.float32) for result in results]


def _step(product: Product, total: Value, row: Value, query: Value, p: Value, offset: Value) -> Value:
    if product == Product.BYTE_DOT:  # unsigned rows by signed queries; this instruction does not saturate
        return call(f"llvm.x86.avx512.vpdpbusd.{REGISTER_BYTES * 8}", torch.int32, _LANES, total, row, query)
    if product == Product.BYTE_MAX:
        a, b = _bytes(row), _bytes(query)
        return _bytes(total).maximum(a.maximum(b) - a.minimum(b)).view(torch.int32)
    if product == Product.FLOAT_DOT:
        return total.addcmul(row, query)
    difference = row - query
    if product == Product.FLOAT_SQUARES:
        return total.addcmul(difference, difference)
    if product == Product.FLOAT_MAX:
        return total.maximum(difference.abs())
    return total + (
        difference.abs() if product == Product.FLOAT_SUM else _rough_power(difference.abs() - offset, p)
    )


def _rough_power(size: Value, p: Value) -> Value:
    """size ** p from the bits of a float32, which are its logarithm drawn with straight lines.

    The lines lie under the logarithm, and at most 6.15% over the exponential. Results start at 2^-126,
    and a size below 2^-126, or below 0, counts as that at most.
    """
    one = 127.0 * 2**23
    bits = ((-p + 1.0) * one).spread(size.lanes).addcmul(size.view(torch.int32).to(torch.float32), p)
    return bits.maximum(2.0**23).to(torch.int32).view(torch.float32)


def _byte_sums(panel: Memory, band: list[Memory], words: Value) -> list[Value]:
    """Sums of absolute differences. The instruction takes 8 bytes of a row, so a panel takes two passes."""
    name = {64: "avx512.psad.bw.512", 32: "avx2.psad.bw", 16: "sse2.psad.bw"}[REGISTER_BYTES]
    lanes, half, halves = _LANES // 2, PANEL // 2, []
    for first in (0, half):
        sums = [[Variable(constant(0, torch.int64, lanes)) for _ in range(half // lanes)] for _ in band]
        with loop(0, words >> 1) as word:
            wide = panel.view(torch.int64) + (word * PANEL + first)
            rows = [_bytes(wide.load(lane, lanes)) for lane in range(0, half, lanes)]
            for query, row_sums in zip(band, sums, strict=True):
                value = _bytes(query.view(torch.int64)[word].spread(lanes))
                for row, total in zip(rows, row_sums, strict=True):
                    total.value = total.value + call(f"llvm.x86.{name}", torch.int64, lanes, row, value)
        halves.append([_joined([total.value for total in row_sums]).to(torch.int32) for row_sums in sums])
    return [_joined(list(pair)).to(torch.float32) for pair in zip(*halves, strict=True)]


def _bytes(value: Value) -> Value:
    return value.view(torch.uint8)


def _joined(vectors: list[Value]) -> Value:
    while len(vectors) > 1:
        vectors = [a.pick(range(2 * a.lanes), b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0]

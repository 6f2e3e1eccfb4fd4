"""The byte instructions of each kind of CPU, and what they ask of the codes. All totals are exact.

* VNNI multiplies unsigned by signed bytes into 32 bits. Rows are stored 128 higher.
* Arm's `sdot` does the same with two signed bytes.
* SSSE3, AVX2 and plain AVX-512 multiply unsigned by signed bytes and add *pairs* of products into 16 bits.
  Rows have 7 bits and are stored 64 higher, so that a pair cannot saturate. A `RUN` of pairs is added up
  before it is widened. That sum wraps around, which does no harm if its true value fits in 16 bits; by
  Cauchy-Schwarz it does, as `least_scale` limits the lengths of the two factors to 128 and 255.

A query's code ends in `start_words`: what its totals start from, so that the rows' bias drops out.
"""

import math
from itertools import chain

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

from .panels import LANES, PANEL, joined, steps, totals_from

VNNI = bool(FEATURES & {"avx512vnni", "avxvnni"})
ARM = "dotprod" in FEATURES
PAIRS = not VNNI and bool(FEATURES & {"ssse3", "avx2"})
HAS_BYTE_DOT = VNNI or ARM or PAIRS
HAS_BYTE_SUM = ARM or "sse2" in FEATURES

ROW_BIAS = 128 if VNNI else 64 if PAIRS else 0
ROW_LIMIT, QUERY_LIMIT = 63 if PAIRS else 127, 127
"""A coordinate of a code is from -limit - 1 to limit."""
SUM_WORD = 4 if ARM else 8
"""The bytes of a row that a sum of absolute differences takes at once."""
RUN = 8
STEP = 4 * RUN if PAIRS else 16
"""The columns that are coded at once."""

_X86 = {
    64: ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512", "avx512.psad.bw.512"),
    32: ("avx2.pmadd.ub.sw", "avx2.pmadd.wd", "avx2.psad.bw"),
    16: ("ssse3.pmadd.ub.sw.128", "sse2.pmadd.wd", "sse2.psad.bw"),
}
_MULTIPLY_PAIRS, _ADD_PAIRS, _SUM_DIFFERENCES = (f"llvm.x86.{name}" for name in _X86[REGISTER_BYTES])


def start_words(words: int) -> int:
    """How many words follow the `words` of a query's code."""
    return math.ceil(words / RUN) if PAIRS else 1


def write_starts(query: Memory, code: Memory, words: Value) -> None:
    """Append the `start_words` to a query, given a copy of its code that is padded with zeros."""
    total = Variable(constant(0, torch.int32))
    with loop(0, words * 4, STEP) as column:
        values = code.view(torch.int8).load(column, STEP)
        if PAIRS:
            starts = _by_half_word(values.to(torch.int16)) * -ROW_BIAS
            (query + words).view(torch.int16)[(column >> 5) * 2] = starts
        else:
            total.value = total.value + values.to(torch.int32).fold()
    if not PAIRS:
        query[words] = total.value * -ROW_BIAS


def least_scale(point: Memory, size: Value, is_query: Value) -> Value:
    """The smallest unit in which no 16-bit sum of this float32 point's code can overflow."""
    if not PAIRS:
        return constant(0, torch.float32)
    longest = Variable(constant(0, torch.float32, 2))
    with loop(0, size, STEP) as column:
        values = point.load(column, STEP)
        longest.value = longest.value.maximum(_by_half_word(values * values))
    # Rounding 16 coordinates adds at most 2 to their length.
    return longest.value.fold(Value.maximum).sqrt() / constant(252.9, torch.float32).where(is_query, 125.9)


def byte_dots(panel: Memory, band: list[Memory], words: Value) -> list[Value]:
    """For each query of the `band`, its int32 inner products with the rows of a panel."""
    if PAIRS:
        return _paired_dots(panel, band, words)
    totals = [totals_from(query[words].spread(LANES)) for query in band]
    for total, row, query in steps(panel, band, totals, 0, words):
        total.value = _add_products("sdot", total.value, _bytes(row), _bytes(query))
    return joined(totals)


def byte_sums(panel: Memory, band: list[Memory], words: Value) -> list[Value]:
    """The same for sums of absolute differences."""
    if ARM:
        totals = [totals_from(constant(0, torch.int32, LANES)) for _ in band]
        ones = constant(1, torch.uint8, REGISTER_BYTES)
        for total, row, query in steps(panel, band, totals, 0, words):
            total.value = _add_products("udot", total.value, _differences(row, query), ones)
        return joined(totals)
    lanes, halves = LANES // 2, []
    for first in (0, PANEL // 2):  # x86 takes 8 bytes of a row at once, so a panel takes two passes
        totals = [totals_from(constant(0, torch.int64, lanes)) for _ in band]
        for total, row, query in steps(panel.view(torch.int64) + first, band, totals, 0, words >> 1):
            total.value = total.value + call(_SUM_DIFFERENCES, torch.int64, lanes, _bytes(row), _bytes(query))
        halves.append([half.to(torch.int32) for half in joined(totals)])
    return [low.pick(range(PANEL), high) for low, high in zip(*halves, strict=True)]


def byte_maxima(panel: Memory, band: list[Memory], words: Value) -> list[Value]:
    """The same for largest absolute differences."""
    totals = [totals_from(constant(0, torch.int32, LANES)) for _ in band]
    for total, row, query in steps(panel, band, totals, 0, words):
        total.value = _bytes(total.value).maximum(_differences(row, query)).view(torch.int32)
    halves = [_bytes(four).maximum(_bytes(four >> 16)).view(torch.int32) for four in joined(totals)]
    return [(two & 255).maximum((two >> 8) & 255) for two in halves]


def _paired_dots(panel: Memory, band: list[Memory], words: Value) -> list[Value]:
    wide = [totals_from(constant(0, torch.int32, LANES)) for _ in band]
    ones = constant(1, torch.int16, 2 * LANES)
    with loop(0, words, RUN) as first:
        starts = [query[words + (first >> 3)].spread(LANES) for query in band]
        narrow = [totals_from(start.view(torch.int16)) for start in starts]
        for total, row, query in steps(panel, band, narrow, first, (first + RUN).minimum(words)):
            pairs = call(_MULTIPLY_PAIRS, torch.int16, 2 * LANES, _bytes(row), _bytes(query))
            total.value = total.value + pairs
        for total, run in zip(chain(*wide), chain(*narrow), strict=True):
            total.value = total.value + call(_ADD_PAIRS, torch.int32, LANES, run.value, ones)
    return joined(wide)


def _add_products(arm_name: str, total: Value, first: Value, second: Value) -> Value:
    """Add four products of bytes to each int32. On x86 the first bytes are unsigned, the second signed."""
    if ARM:
        return call(f"llvm.aarch64.neon.{arm_name}.v4i32.v16i8", torch.int32, LANES, total, first, second)
    name = f"llvm.x86.avx512.vpdpbusd.{REGISTER_BYTES * 8}"
    return call(name, torch.int32, LANES, total, first.view(torch.int32), second.view(torch.int32))


def _differences(row: Value, query: Value) -> Value:
    a, b = _bytes(row), _bytes(query)
    return a.maximum(b) - a.minimum(b)


def _by_half_word(run: Value) -> Value:
    """The two sums of a run's columns, as the two 16-bit totals take them."""
    while run.lanes > 4:
        run = run.pick(range(run.lanes // 2)) + run.pick(range(run.lanes // 2, run.lanes))
    return run.pick([0, 2]) + run.pick([1, 3])


def _bytes(value: Value) -> Value:
    return value.view(torch.uint8)

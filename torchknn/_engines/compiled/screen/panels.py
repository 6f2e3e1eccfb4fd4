"""The shape of the screens' innermost loop: a band of queries against a panel of rows, all in registers.

Rows are coded as 32-bit words, of one float32 or four bytes. A panel stores word 0 of all its rows,
then word 1, and so on, so that a vector holds one word of many rows and no sum crosses lanes.
"""

from collections.abc import Iterator

from torchknn._engines.compiled.codegen.simd import REGISTER_BYTES, Memory, Value, Variable, loop

LANES = REGISTER_BYTES // 4
PANEL = 64 if REGISTER_BYTES == 64 else 16
"""Rows at a time."""
BAND = 6
"""Queries at a time. BAND x PANEL totals fill three quarters of the vector registers."""

Totals = list[Variable]
"""One query's running totals for a panel, a register each."""


def totals_from(start: Value) -> Totals:
    return [Variable(start) for _ in range(PANEL // LANES)]


def steps(
    panel: Memory, band: list[Memory], totals: list[Totals], first: Value | int, stop: Value
) -> Iterator[tuple[Variable, Value, Value]]:
    """Emit a loop over words; yields each total, with the rows' and the query's word that it is to take."""
    lanes = REGISTER_BYTES // panel.dtype.itemsize
    with loop(first, stop) as word:
        rows = [panel.load(word * PANEL + register * lanes, lanes) for register in range(PANEL // LANES)]
        for query, own in zip(band, totals, strict=True):
            value = query.view(panel.dtype)[word].spread(lanes)
            for total, row in zip(own, rows, strict=True):
                yield total, row, value


def joined(totals: list[Totals]) -> list[Value]:
    """Each query's totals as one long vector."""
    return [_joined([total.value for total in own]) for own in totals]


def _joined(vectors: list[Value]) -> Value:
    while len(vectors) > 1:
        vectors = [a.pick(range(2 * a.lanes), b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0]

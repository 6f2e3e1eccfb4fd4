"""The rows of sums and means that spreadsheets often end with."""

import re
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from torchknn._tables.io.cells import MISSING, spelt
from torchknn._tables.io.table import Block, Table

_TOTALS = r"(grand )?total[se]?( (result|général|general))?|totaal|summe|somme|gesamt(ergebnis|summe)?"
_ANYWHERE = re.compile(f"({_TOTALS}):?", re.I)
# Further along a row, `average` is as likely to be a class.
_LEADING = re.compile(f"({_TOTALS}|sum|mean|average|mittelwert|moyenne|ergebnis):?", re.I)
_MOST_ROWS = 10  # of totals and footnotes
_WINDOW = 1000  # A word that recurs within this many rows of the end is a value.


def mark_totals(
    table: Table, blocks: Iterable[Block], values: Collection[str] = ()
) -> Iterator[tuple[Block, int]]:
    """Each block, and how many of its rows lie above the totals. None of the `values` names a total.

    The totals, with any footnotes below them, are added to `table.left_out`.
    """
    if table.sparse:
        yield from ((block, len(block.lines)) for block in blocks if len(block.lines))
        return
    held = None
    for block in blocks:
        if held and len(block.lines) < _WINDOW:  # If it is the last, it must have the whole window.
            block = held.followed_by(block)
            held, block = block.take(slice(-_WINDOW)), block.take(slice(-_WINDOW, None))
        if held and len(held.lines):
            yield held, len(held.lines)
        held = block
    if held and len(held.lines):
        count = _count_totals(held.take(slice(-_WINDOW, None)), values)
        if count:
            table.leave_out(f"totals from {table.unit} {held.lines[-count]} on")
        yield held, len(held.lines) - count


def _count_totals(end: Block, values: Collection[str]) -> int:
    count = 0
    for back in range(1, min(_MOST_ROWS + 1, len(end.lines))):
        texts = ((spelt(cells[-back]).strip(), cells) for cells in end.cells)
        filled = [(text, cells) for text, cells in texts if text not in MISSING]
        if any(
            (_ANYWHERE if at else _LEADING).fullmatch(text) and text not in values and _is_alone(text, cells)
            for at, (text, cells) in enumerate(filled)
        ):
            count = back
        elif len(filled) > 1:
            break
    return count


def _is_alone(text: str, cells: np.ndarray) -> bool:
    return [spelt(cell).strip() for cell in cells].count(text) == 1

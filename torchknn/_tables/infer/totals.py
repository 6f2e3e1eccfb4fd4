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
_WINDOW = 200  # A word that recurs within this many rows of the end is a value.


def mark_totals(
    table: Table, blocks: Iterable[Block], values: Collection[str] = ()
) -> Iterator[tuple[Block, int]]:
    """Each block, and how many of its rows lie above the totals. None of the `values` names a total.

    The totals, with any footnotes below them, are added to `table.left_out`.
    """
    held: list[Block] = []  # which the window may reach into
    for block in blocks:
        held += [block] if len(block.lines) else []
        while sum(len(later.lines) for later in held[1:]) >= _WINDOW:
            yield held[0], len(held.pop(0).lines)
    if not held:
        return
    end = _last_rows(held)
    totals = _count_totals(end, values)
    if totals:
        table.leave_out(f"totals from {table.unit} {end.lines[-totals]} on")
    for block in held:
        yield block, int(np.searchsorted(block.lines, end.lines[-totals])) if totals else len(block.lines)


def _last_rows(blocks: list[Block]) -> Block:
    ends = [block.take(slice(-_WINDOW, None)) for block in blocks]
    if len(ends) == 1:
        return ends[0]
    cells = [
        np.concatenate(pieces, dtype=object) for pieces in zip(*(end.cells for end in ends), strict=True)
    ]
    return Block(np.concatenate([end.lines for end in ends]), cells, 1).take(slice(-_WINDOW, None))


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

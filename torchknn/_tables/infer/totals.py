"""The rows of sums and means that spreadsheets often end with."""

import re
from collections.abc import Mapping

import numpy as np

from torchknn._tables.io.table import Table

from .columns import Column

_TOTALS = r"(grand )?total[se]?( (result|général|general))?|totaal|summe|somme|gesamt(ergebnis|summe)?"
_ANYWHERE = re.compile(f"({_TOTALS}):?", re.I)
# Further along a row, `average` is as likely to be a class.
_LEADING = re.compile(f"({_TOTALS}|sum|mean|average|mittelwert|moyenne|ergebnis):?", re.I)


def without_totals(
    table: Table, lines: np.ndarray, columns: Mapping[int, Column]
) -> tuple[np.ndarray, dict[int, Column]]:
    """The rows above the totals, which are added to `table.left_out` with any footnotes below them."""
    kept = len(lines)
    for row in reversed(range(max(2, len(lines) - 10), len(lines))):
        filled = [column for column in columns.values() if not column.take(slice(row, row + 1)).missing[0]]
        if any(_names_a_total(column, row, column is filled[0]) for column in filled):
            kept = row
        elif len(filled) > 1:
            break
    if kept < len(lines):
        table.left_out.append(f"totals from {table.unit} {lines[kept]} on")
    return lines[:kept], {at: column.take(slice(kept)) for at, column in columns.items()}


def _names_a_total(column: Column, row: int, leads: bool) -> bool:
    if column.words is None or not (_LEADING if leads else _ANYWHERE).fullmatch(column.word(row)):
        return False
    return bool(column.counts()[column.values[row]] == 1)

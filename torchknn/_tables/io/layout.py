"""How a text table is laid out, judged from its first lines: separator, titles, header and decimal mark."""

from collections.abc import Collection
from dataclasses import dataclass, field

from torchknn._util.errors import InputError

from .cells import MISSING_NUMBERS, folded
from .header import Sample, starts_with_row_names
from .numerals import Notation, find_notation, is_number
from .records import WHITESPACE, find_separator, split_records, transposed
from .table import Hints, check_width

_MANY_VALUES = 100


@dataclass(frozen=True)
class Layout:
    header: list[str]  # an empty string for each column with no name
    start: int  # lines before the first row
    separator: str
    notation: Notation = field(default_factory=Notation)
    text_columns: Collection[int] = ()
    most_fields: int = 0  # in any row seen, counting empty ones at its end
    titles: int = 0  # lines left out above the table
    quote: str = '"'
    escape: str | None = None
    comment: str = "#"
    # What is known of the columns, as in `Table`:
    label: int | None = None
    categorical: frozenset[int] = frozenset()
    ignored: frozenset[int] = frozenset()
    varied: frozenset[int] = frozenset()


def find_layout(
    name: str, lines: list[str], hints: Hints, expected: Collection[str], sheet_width: int = 0
) -> Layout:
    """Judge a file by its first `lines`. A first row with one of the `expected` names is a header.

    A spreadsheet that has been copied to CSV has a `sheet_width`: its cells are never out of line.
    """
    header = hints.header
    separator = "," if sheet_width else find_separator(lines)
    records = split_records(lines, separator)
    if not records:
        raise InputError(f"{name} has no rows")
    check_width(name, len(records[-1].cells))
    sample = Sample(records, separator)
    heading, first = sample.find_start(name, header, {folded(column) for column in expected})
    rows = records[first:]
    titles = first if heading is None else heading
    start = rows[0].start if heading is None else records[heading].stop
    if heading is not None:
        names = records[heading].cells
    else:
        names = sample.commented_header(lines[:start]) if header is not False else []
    one_short = 0 < len(names) == sample.width - 1 and sample.width - 1 in sample.used
    if one_short and not sheet_width and starts_with_row_names(name, names[0], rows, lines):
        names = ["", *names]
    width = sheet_width or max((column + 1 for column in sample.used if column < sample.width), default=0)
    names = names + [""] * (width - len(names))
    while len(names) > width and not names[-1]:
        names.pop()
    columns = transposed(rows)
    notation = find_notation(columns, separator, hints.decimal)
    words = {
        cell for cell in set().union(*columns) - MISSING_NUMBERS if not is_number(cell, notation.decimal)
    }
    text_columns = {at for at, cells in enumerate(columns) if not words.isdisjoint(cells)}
    varied = (
        frozenset(at for at, cells in enumerate(columns) if len(set(cells)) > _MANY_VALUES) - text_columns
    )
    if first == 0 and separator != WHITESPACE and not any(names):
        start = 0  # Rows of empty cells at the top are rows too.
    return Layout(names, start, separator, notation, text_columns, len(columns), titles, varied=varied)

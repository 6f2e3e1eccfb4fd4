"""How a text table is laid out, judged from its first lines: separator, titles, header and decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest
from typing import NamedTuple

from torchknn._tables.names import is_key_name, is_label_name
from torchknn._util.errors import Argument, InputError

from .cells import MISSING_NUMBERS, folded
from .numerals import Notation, find_notation, is_number, is_numeral
from .table import Hints, check_width

WHITESPACE = " "
_SEPARATORS = ("\t", ";", ",", "|", WHITESPACE)  # in order of preference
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


class _Record(NamedTuple):
    start: int
    stop: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def comment_pattern(mark: str, separator: str) -> str:
    """A comment line. `#ff0000,1,2`, `#,name,size` and `# of rooms,size` are not, as they have cells."""
    if mark != "#" or separator == WHITESPACE:
        return rf"^ *{mark}.*"
    return rf"^#+(?: (?!of ).*|[^{separator}\n]*$)"


def split_line(line: str, separator: str) -> list[str]:
    return next((record.cells for record in _records([line], separator)), [])


def find_layout(
    name: str, lines: list[str], hints: Hints, expected: Collection[str], sheet_width: int = 0
) -> Layout:
    """Judge a file by its first `lines`. A first row with one of the `expected` names is a header.

    A spreadsheet that has been copied to CSV has a `sheet_width`: its cells are never out of line.
    """
    header = hints.header
    separator = "," if sheet_width else _find_separator(lines)
    records = _records(lines, separator)
    if not records:
        raise InputError(f"{name} has no rows")
    check_width(name, len(records[-1].cells))
    sample = _Sample(records, separator)
    heading, first = sample.find_start(name, header, {folded(column) for column in expected})
    rows = records[first:]
    titles = first if heading is None else heading
    start = rows[0].start if heading is None else records[heading].stop
    if heading is not None:
        names = records[heading].cells
    else:
        names = sample.commented_header(lines[:start]) if header is not False else []
    one_short = 0 < len(names) == sample.width - 1 and sample.width - 1 in sample.used
    if one_short and not sheet_width and _starts_with_row_names(name, names[0], rows, lines):
        names = ["", *names]
    width = sheet_width or max((column + 1 for column in sample.used if column < sample.width), default=0)
    names = names + [""] * (width - len(names))
    while len(names) > width and not names[-1]:
        names.pop()
    columns = _columns(rows)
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


class _Sample:
    """The first records, with what the later half of them, which is surely data, says of each column."""

    def __init__(self, records: list[_Record], separator: str) -> None:
        self.records = records
        self.separator = separator
        body = records[len(records) // 2 :]
        self.width = _usual_width(body)[0]
        self.used = {at for at, cells in enumerate(_columns(records[1:] or records)) if any(cells)}
        self.numeric = {at for at, cells in enumerate(_columns(body[-50:])) if _mostly_numerals(cells)}
        self.filled = max(len(cells := record.cells[: self.width]) - cells.count("") for record in body)

    def find_start(self, name: str, header: bool | None, expected: set[str]) -> tuple[int | None, int]:
        """Which record is the header, if any, and which is the first row."""
        records = self.records
        first = next((at for at, record in enumerate(records) if self._is_row(record)), 0)
        headings = [at for at in range(first) if self._is_heading(records[at])]
        if headings and header is not False:
            # A title stands apart from the table, and a row of groups or units has fewer distinct cells.
            gaps = [at for at in headings[1:] if records[at].start > records[at - 1].stop]
            near = [at for at in headings if at >= max(gaps, default=0)]
            heading = max(near, key=lambda at: len(set(records[at].cells[: self.width]) - {""}))
            return heading, heading + 1
        top = next((at for at in range(first) if not self._is_title(records[at])), first)
        if header is None:
            header = self._names_columns(name, top, expected)
        return (top, top + 1) if header else (None, top)

    def commented_header(self, above: list[str]) -> list[str]:
        """The names in a comment just above the rows, as NumPy writes them."""
        if not above or not above[-1].startswith("#"):
            return []
        record = _Record(0, 0, split_line(above[-1].lstrip("# "), self.separator))
        return record.cells if len(record.cells) == self.width and self._is_heading(record) else []

    def _tally(self, record: _Record) -> tuple[int, int]:
        """How many numbers, and how many words, a record has in the numeric columns."""
        cells = [
            cell for at, cell in enumerate(record.cells) if at in self.numeric and cell not in MISSING_NUMBERS
        ]
        numbers = sum(map(is_numeral, cells))
        return numbers, len(cells) - numbers

    def _is_full(self, record: _Record) -> bool:
        if self.separator == WHITESPACE:
            return self.width - 1 <= len(record.cells) <= self.width
        return 2 * record.filled > self.filled or (not record.cells[0] and 2 * record.filled == self.filled)

    def _is_row(self, record: _Record) -> bool:
        numbers, words = self._tally(record)
        return self._is_full(record) and (numbers > words or not self.numeric)

    def _is_heading(self, record: _Record) -> bool:
        numbers, words = self._tally(record)
        return self._is_full(record) and words > numbers

    def _is_title(self, record: _Record) -> bool:
        lead = record.cells[0]
        is_word = lead not in MISSING_NUMBERS and not is_numeral(lead)
        return is_word and (record.filled == 1 or len(record.cells) != self.width)

    def _names_columns(self, name: str, at: int, expected: set[str]) -> bool:
        """Whether a record is a header even though it has no words above the numbers."""
        cells = self.records[at].cells
        below = [record.cells for record in self.records[at + 1 :] if len(record.cells) >= len(cells)]
        if (expected and expected <= set(map(folded, cells))) or _heads_row_numbers(cells, below):
            return True
        numbers = {at: cell for at, cell in enumerate(cells) if is_numeral(cell)}
        words = {
            at: cell for at, cell in enumerate(cells) if at not in numbers and cell not in MISSING_NUMBERS
        }
        seen = {at: Counter(row[at] for row in below) for at in words}
        if any(word in seen[at] for at, word in words.items()):
            return False
        if words and not self.numeric:
            return not expected or len(below) > 10 or not expected.isdisjoint(map(folded, cells))
        # pandas numbers the columns that have no names: 0, 1, 2 and so on.
        counts_up = len(numbers) > 1 and list(numbers.values()) == list(map(str, range(len(numbers))))
        if (counts_up and len(numbers) > 3) or any(map(is_label_name, words.values())):
            return True
        if counts_up and below and any(all("." in row[at] for row in below) for at in numbers):
            doubt = "its numbers count up from 0"
        elif any(_stands_out(list(numbers.values()), seen[at]) for at in words if at not in self.numeric):
            doubt = "it has numbers, but also a word that no row below has"
        else:
            return False
        raise InputError(
            f"{name}: line {self.records[at].start + 1} may be a header or a row, since {doubt}. ",
            *("Say which with ", Argument("header", True), " or ", Argument("header", False)),
        )


def _columns(records: list[_Record]) -> list[tuple[str, ...]]:
    return list(zip_longest(*(record.cells for record in records), fillvalue=""))


def _mostly_numerals(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if cell not in MISSING_NUMBERS]
    return 2 * sum(map(is_numeral, present)) >= len(present) > 0


def _stands_out(numbers: list[str], below: Counter[str]) -> bool:
    """Whether a word that is not among those `below` it is more likely a name than a rare class."""
    fewest = min(below.values(), default=0)
    # Years and wavelengths, as names of columns, are whole numbers that rise.
    rising = (
        len(numbers) > 1
        and all(map(str.isdecimal, numbers))
        and all(float(a) < float(b) for a, b in pairwise(numbers))
    )
    return (fewest >= 3 and below.total() >= 10) or (fewest >= 2 and len(below) > 1 and rising)


def _heads_row_numbers(cells: list[str], below: list[list[str]]) -> bool:
    """Whether a record starts with an empty cell above row numbers, as pandas and R write them."""
    starts = [row[0] for row in below]
    if cells[0] or not starts or not all(map(str.isdecimal, starts)) or len(set(starts)) < len(starts):
        return False
    return cells[1:2] == ["0"] or _are_row_numbers(starts)


def _are_row_numbers(cells: list[str]) -> bool:
    return any(cells == [str(first + row) for row in range(len(cells))] for first in (0, 1))


def _records(lines: Sequence[str], separator: str) -> list[_Record]:
    """The lines' cells, without comments and blank rows."""
    comment = re.compile(comment_pattern("#", separator))
    kept = ("\n" if comment.match(line) else line for line in lines)
    if separator == WHITESPACE:
        kept = ("\n" if line.startswith("% ") else line.replace("\t", " ").strip() + "\n" for line in kept)
    reader = csv.reader(kept, delimiter=separator, skipinitialspace=True)
    records, start = [], 0
    with suppress(csv.Error):  # A huge cell ends the sample.
        for row in reader:
            if any(cells := list(map(str.strip, row))):
                records.append(_Record(start, reader.line_num, cells))
            start = reader.line_num
    return records


def _usual_width(records: list[_Record]) -> tuple[int, int]:
    """The commonest number of cells, and how many records have it."""
    return max(Counter(len(record.cells) for record in records).items(), key=lambda item: item[::-1])


def _find_separator(lines: list[str]) -> str:
    text = "".join(lines)
    present = [mark for mark in _SEPARATORS if mark in text or (mark == WHITESPACE and "\t" in text)]
    fits = {separator: _fit(lines, separator) for separator in present if present != [","]}
    return max(fits, key=fits.__getitem__) if any(fits.values()) else ","


def _fit(lines: list[str], separator: str) -> float:
    """How well a separator explains the lines: it should give equal rows, and set numbers apart."""
    records = _records(lines, separator)
    if not records:
        return 0
    width, agreeing = _usual_width(records)
    if width == 1:
        return 0
    cells = [cell for record in records[-20:] for cell in record.cells[:50] if cell]
    numbers = sum(map(is_number, cells)) / max(len(cells), 1)
    # Spaces also occur inside cells, where they leave the true separator in the pieces.
    joined = separator == WHITESPACE and sum(
        not is_number(cell) and ("," in cell or ";" in cell) for cell in cells
    )
    return agreeing / len(records) + numbers / 4 - joined / max(len(cells), 1)


def _starts_with_row_names(name: str, first_name: str, rows: list[_Record], lines: list[str]) -> bool:
    """Whether a header that is one name short is R's, which names its rows but not their column."""
    starts = [row.cells[0] for row in rows]
    if len(set(starts)) < len(starts):
        return False
    if lines[rows[0].start].lstrip().startswith('"'):
        return True
    has_numbers = any(map(is_numeral, starts))
    if has_numbers and not all(map(str.isdecimal, starts)):
        return False
    if (not has_numbers or _are_row_numbers(starts)) and not is_key_name(first_name):
        return True
    raise InputError(
        f"{name} has one more column than its header names, and the first may hold row names or values. "
        "Add the missing name to the header"
    )

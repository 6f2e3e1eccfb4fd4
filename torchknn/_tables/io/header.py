"""Where a text table starts: which of its first lines are titles, which is the header, and which a row."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from torchknn._tables.names import is_key_name, is_label_name
from torchknn._util.errors import Argument, InputError

from .cells import MISSING_NUMBERS, folded
from .numerals import is_numeral
from .records import WHITESPACE, Record, split_line, transposed, usual_width


class Sample:
    """The first records, with what the later half of them, which is surely data, says of each column."""

    def __init__(self, records: list[Record], separator: str) -> None:
        self.records = records
        self.separator = separator
        body = records[len(records) // 2 :]
        self.width = usual_width(body)[0]
        self.used = {at for at, cells in enumerate(transposed(records[1:] or records)) if any(cells)}
        self.numeric = {at for at, cells in enumerate(transposed(body[-50:])) if _mostly_numerals(cells)}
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
        record = Record(0, 0, split_line(above[-1].lstrip("# "), self.separator))
        return record.cells if len(record.cells) == self.width and self._is_heading(record) else []

    def _tally(self, record: Record) -> tuple[int, int]:
        """How many numbers, and how many words, a record has in the numeric columns."""
        cells = [
            cell for at, cell in enumerate(record.cells) if at in self.numeric and cell not in MISSING_NUMBERS
        ]
        numbers = sum(map(is_numeral, cells))
        return numbers, len(cells) - numbers

    def _is_full(self, record: Record) -> bool:
        if self.separator == WHITESPACE:
            return self.width - 1 <= len(record.cells) <= self.width
        return 2 * record.filled > self.filled or (not record.cells[0] and 2 * record.filled == self.filled)

    def _is_row(self, record: Record) -> bool:
        numbers, words = self._tally(record)
        return self._is_full(record) and (numbers > words or not self.numeric)

    def _is_heading(self, record: Record) -> bool:
        numbers, words = self._tally(record)
        return self._is_full(record) and words > numbers

    def _is_title(self, record: Record) -> bool:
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
        fault = f"{name}: line {self.records[at].start + 1} may be a header or a row, since {doubt}"
        raise InputError(
            fault, ". Say which with ", Argument("header", True), " or ", Argument("header", False)
        )


def starts_with_row_names(name: str, first_name: str, rows: list[Record], lines: list[str]) -> bool:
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

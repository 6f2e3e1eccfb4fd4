"""The first lines of a text table as cells, and the separator that parts them best."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import NamedTuple

from .numerals import is_number, is_numeral
from .units import split_unit

WHITESPACE = " "
_SEPARATORS = ("\t", ";", ",", "|", WHITESPACE)  # in order of preference


class Record(NamedTuple):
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
    return next((record.cells for record in split_records([line], separator)), [])


def split_records(lines: Sequence[str], separator: str) -> list[Record]:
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
                records.append(Record(start, reader.line_num, cells))
            start = reader.line_num
    return records


def usual_width(records: list[Record]) -> tuple[int, int]:
    """The commonest number of cells, and how many records have it."""
    widths = Counter(len(record.cells) for record in records)
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def find_separator(lines: list[str]) -> str:
    text = re.sub(r"(?<=[,;])\t+", "", "".join(lines))  # Such tabs may be padding.
    present = [mark for mark in _SEPARATORS if mark in text or (mark == WHITESPACE and "\t" in text)]
    # A space or comma inside each row, as in `2.5 kg` or `1,200`, parts the rows evenly, but not the header.
    if preferred := [mark for mark in "\t|" if mark in present]:
        even = {mark: _even_records(lines, mark) for mark in present}
        least = max(even[mark] for mark in preferred)
        present = [mark for mark in present if even[mark] >= least]
    fits = {separator: _fit(lines, separator) for separator in present if present != [","]}
    return max(fits, key=fits.__getitem__) if any(fits.values()) else ","


def _even_records(lines: list[str], separator: str) -> int:
    """How many records have the usual number of cells, and several of them filled."""
    records = split_records(lines, separator)
    width = usual_width(records)[0]
    return sum(len(record.cells) == width and record.filled > 1 for record in records)


def _fit(lines: list[str], separator: str) -> float:
    """How well a separator explains the lines: it should give equal rows, and set numbers apart."""
    records = split_records(lines, separator)
    width, agreeing = usual_width(records)
    if width <= 1:
        return 0
    cells = [cell for record in records[-20:] for cell in record.cells[:50] if cell]
    bare = [split_unit(cell)[0] for cell in cells] if separator in "\t|" else cells
    numbers = sum(map(is_numeral, bare)) / max(len(cells), 1)
    # Spaces also occur inside cells, where they leave the true separator in the pieces.
    joined = separator == WHITESPACE and sum(
        not is_number(cell) and ("," in cell or ";" in cell) for cell in cells
    )
    # Decimal commas part the rows evenly too, but not the header.
    names = records[0].cells
    headed = separator == ";" and len(names) == width and not any(map(is_numeral, names))
    return agreeing / len(records) + (numbers + headed) / 4 - joined / max(len(cells), 1)


def transposed(records: list[Record]) -> list[tuple[str, ...]]:
    return list(zip_longest(*(record.cells for record in records), fillvalue=""))

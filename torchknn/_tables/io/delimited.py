"""Text tables, in blocks of bounded size."""

import io
import re
from collections.abc import Collection, Iterator
from functools import partial

import numpy as np
import pandas as pd

from torchknn._tables import limits
from torchknn._tables.wording import counted
from torchknn._util.errors import InputError

from .arff import arff_layout, check_arff_rows, is_arff
from .cells import MISSING_NUMBERS
from .layout import WHITESPACE, Layout, comment_pattern, find_layout, split_line
from .libsvm import is_libsvm, libsvm_table
from .numerals import is_vast
from .orange import orange_layout
from .table import Block, Hints, Table
from .text import TextFile

BLOCK_CHARACTERS = 1 << 21
_BLOCK_ROWS = 4000  # at least, or the cost of each column of a wide table would add up
# Before 3.1, pandas rounds the last digit of a float wrongly unless it is asked not to.
_PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
_EXACT_FLOATS = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}


def text_table(file: TextFile, hints: Hints, expected: Collection[str], sheet_width: int = 0) -> Table:
    """A file of delimited text, or in the format of LIBSVM, Weka or Orange."""
    name, lines = file.name, _first_lines(file)
    if not sheet_width and is_libsvm(lines):
        return libsvm_table(file)
    if arff := is_arff(lines):
        with file.opened() as read:
            layout = arff_layout(name, iter(partial(read, 0), ""))
    else:
        layout = orange_layout(name, lines) or find_layout(name, lines, hints, expected, sheet_width)
    left_out = [f"{counted(layout.titles, 'line')} above the table"] if layout.titles else []

    def blocks(as_written: Collection[int], keep_empty: bool) -> Iterator[Block]:
        parser = _Parser(name, layout, {*as_written, *layout.text_columns}, keep_empty)
        size = max(BLOCK_CHARACTERS, min(_BLOCK_ROWS * len(lines[-1]), 16 * BLOCK_CHARACTERS))
        with file.opened() as read:
            line = 1 + sum(1 for _ in range(layout.start) if read(0))
            while piece := read(size):
                if arff:
                    check_arff_rows(name, piece)
                while (rows := parser.parse(piece, line)) is None:
                    more = read(size) if len(piece) < size + limits.LINE_CHARACTERS else ""
                    if not more:
                        raise InputError(f"{name}, line {parser.trouble}: a quotation mark is never closed")
                    piece += more
                line += parser.lines
                yield Block(*rows, file.done())
        if parser.commented and not arff:
            table.leave_out(f"{counted(parser.commented, 'comment')} (starting with {layout.comment})")

    table = Table(
        name,
        layout.header,
        blocks,
        layout.separator,
        layout.notation,
        categorical=layout.categorical,
        label=layout.label,
        ignored=layout.ignored,
        varied=layout.varied,
        left_out=left_out,
        encoding=file.unusual_encoding,
    )
    return table


def _first_lines(file: TextFile) -> list[str]:
    """Enough lines to judge the layout by, however many comments come first."""
    lines: list[str] = []
    rows = characters = 0
    with file.opened() as read:
        while (rows < 5 or (rows < 1000 and characters < 1 << 17)) and (line := read(0)):
            lines.append(line)
            if line.strip() and not line.startswith(("# ", "%")):
                rows += 1
                characters += len(line)
    start = "".join(lines[:100])[:4096]
    if len(re.findall(r"[\x00-\x08\x0e-\x1a]", start)) > 1 + len(start) // 20:
        raise file.not_text()
    if re.match(r'\s*[\[{]\s*["\[{]', start):
        raise InputError(f"{file.name} is JSON, not a table. Save it as CSV")
    return lines


class _Parser:
    """Turns whole lines into columns."""

    def __init__(self, name: str, layout: Layout, as_written: set[int], keep_empty: bool) -> None:
        self.name = name
        self.layout = layout
        self.width = len(layout.header)
        self.fields = max(self.width, layout.most_fields) + 1
        self.as_written = as_written | set(range(self.width, self.fields))
        self.padding = " " if keep_empty and layout.separator != WHITESPACE else f' \t"{layout.separator}'
        self.trouble = 0  # the line at which parsing last failed
        self.commented = 0  # lines among the rows
        self.lines = 0  # in the text that was parsed last
        # A quoted cell is matched first, so that a line inside it is never taken for a comment.
        quoted = rf"(?<![^{layout.separator}\n]){layout.quote}(?:[^{layout.quote}]|{layout.quote * 2})*+"
        self.comments = re.compile(f"({quoted})|{comment_pattern(layout.comment, layout.separator)}", re.M)

    def parse(self, text: str, line: int) -> tuple[np.ndarray, list[np.ndarray]] | None:
        """The line numbers and columns of the rows in `text`; None if it ends inside a quoted cell."""
        commented = 0
        if self.layout.comment in text:
            commented = self.comments.findall(text).count("")
            text = self.comments.sub(lambda match: match[1] or "", text)
        text = text.replace("\0", "").removesuffix("\x1a").removesuffix("\n") + "\n"
        try:
            columns = self._read(text, self.as_written)
        except pd.errors.ParserError as error:
            if found := re.search(r"EOF inside string starting at row (\d+)", str(error)):
                self.trouble = line + int(found[1]) - 1
                return None
            if found := re.search(r"in line (\d+), saw", str(error)):
                raise self._ragged(line + int(found[1]) - 2, "more") from None
            raise InputError(f"{self.name} cannot be read as a table: {error}") from None
        if vast := {at for at, cells in enumerate(columns) if cells.dtype != object and is_vast(cells)}:
            columns = self._read(text, self.as_written | vast)
        offsets = np.arange(len(columns[0]))
        self.lines = text.count("\n") if self.layout.quote in text or self.layout.escape else len(offsets)
        if len(offsets) < self.lines:
            for cells in (cells for cells in columns if cells.dtype == object):
                offsets[1:] += np.cumsum([str(cell).count("\n") for cell in cells[:-1]], dtype=np.intp)
        for spare in columns[self.width :]:
            for row in np.flatnonzero(spare != ""):
                if spare[row].strip():
                    raise self._ragged(line + offsets[row], "more")
        self.commented += commented
        rows = self._real_rows(text, line, offsets, columns[self.width - 1])
        return line + offsets[rows], [cells[rows] for cells in columns[: self.width]]

    def _read(self, text: str, as_written: set[int]) -> list[np.ndarray]:
        layout = self.layout
        # pandas takes the width from the first row, and would drop what a longer first row has to spare.
        ruler = layout.separator.join("0" * self.fields)
        # pandas prepares the marks afresh for each column, so those that cannot occur are left out.
        marks = [mark for mark in MISSING_NUMBERS if mark[:1] in text]
        frame = pd.read_csv(
            io.BytesIO(f"{ruler}\n{text}".encode()),
            sep=r"\s+" if layout.separator == WHITESPACE else layout.separator,
            header=None,
            dtype=dict.fromkeys(as_written, object),
            na_values={at: marks for at in range(self.fields) if at not in as_written},
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=" " in text,  # which is slow
            decimal=layout.notation.decimal,
            quotechar=layout.quote,
            escapechar=layout.escape,
            low_memory=False,
            **_EXACT_FLOATS,
        )
        return [cells.to_numpy()[1:] for _, cells in frame.items()]

    def _real_rows(self, text: str, line: int, offsets: np.ndarray, last: np.ndarray) -> np.ndarray | slice:
        """The rows that are not blank. Only those whose last cell is empty need a look."""
        empty = pd.isna(last) | (last == "") if last.dtype == object else np.isnan(last)
        if not empty.any():
            return slice(None)
        lines = text.split("\n")
        real = np.ones(len(last), dtype=bool)
        for row in np.flatnonzero(empty).tolist():
            written = lines[offsets[row]]
            real[row] = bool(written.strip(self.padding))
            if (
                real[row]
                and self.layout.separator == WHITESPACE
                and len(split_line(written, " ")) < self.width
            ):
                # Nothing tells which of its values is absent.
                raise self._ragged(line + offsets[row], "fewer")
        return real

    def _ragged(self, line: int, than: str) -> InputError:
        mend = (
            "Put quotes around a value that holds the separator" if than == "more" else "Mark a gap with NA"
        )
        return InputError(
            f"{self.name}, line {line} has {than} values than the table's "
            f"{counted(self.width, 'column')}. {mend}"
        )

"""Delimited text to columns, in blocks of bounded size."""

import io
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd

from torchknn._tables import limits
from torchknn._tables.wording import counted
from torchknn._util.errors import InputError

from .cells import MISSING_NUMBERS
from .layout import Layout
from .numerals import is_vast
from .records import WHITESPACE, comment_pattern, split_line

_THREADS = 2  # that parse ahead; pandas lets go of the interpreter while it does
# Before 3.1, pandas rounds the last digit of a float wrongly unless it is asked not to.
_PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
_EXACT_FLOATS = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}


class _Parsed(NamedTuple):
    text: str  # without its comments
    comments: int
    columns: list[np.ndarray]


class Parser:
    """Turns whole lines into columns. Those `as_written` hold text, and the others numbers if they can."""

    def __init__(self, name: str, layout: Layout, as_written: Collection[int], keep_empty: bool) -> None:
        self.name = name
        self.layout = layout
        self.width = len(layout.header)
        self.fields = max(self.width, layout.most_fields) + 1  # The spare ones catch a row that is too long.
        self.as_written = {*as_written, *layout.text_columns}
        self.padding = " " if keep_empty and layout.separator != WHITESPACE else f' \t"{layout.separator}'
        self.line = layout.start + 1  # the next to be parsed
        self.comments = 0  # among the rows so far
        # A quoted cell is matched first, so that a line inside it is never taken for a comment.
        quoted = rf"(?<![^{layout.separator}\n]){layout.quote}(?:[^{layout.quote}]|{layout.quote * 2})*+"
        self.comment = re.compile(f"({quoted})|{comment_pattern(layout.comment, layout.separator)}", re.M)

    def rows(self, pieces: Iterator[str]) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """The line numbers and the columns of the rows in each piece of text."""
        unclosed, trouble = "", 0  # text that ends inside a quoted cell, and the line where that starts
        for piece, parsed in self._ahead(pieces):
            if len(unclosed) > len(piece) + limits.LINE_CHARACTERS:
                break
            try:
                result = self._parse(unclosed + piece) if unclosed else parsed()
            except pd.errors.ParserError as error:
                unclosed, trouble = unclosed + piece, self._start_of_open_cell(error)
            else:
                unclosed = ""
                yield self._checked(*result)
        if unclosed:
            raise InputError(f"{self.name}, line {trouble}: a quotation mark is never closed")

    def _ahead(self, pieces: Iterator[str]) -> Iterator[tuple[str, Callable[[], _Parsed]]]:
        """Each piece, with a function that waits until it is parsed."""
        waiting: deque[tuple[str, Callable[[], _Parsed]]] = deque()
        with ThreadPoolExecutor(_THREADS) as pool:
            for piece in pieces:
                waiting.append((piece, pool.submit(self._parse, piece).result))
                if len(waiting) > _THREADS:
                    yield waiting.popleft()
            yield from waiting

    def _start_of_open_cell(self, error: Exception) -> int:
        """The line that pandas complains of. Any complaint but an open quotation is raised."""
        if found := re.search(r"EOF inside string starting at row (\d+)", str(error)):
            return self.line + int(found[1]) - 1
        if found := re.search(r"in line (\d+), saw", str(error)):
            raise self._ragged(self.line + int(found[1]) - 2, "more") from None
        raise InputError(f"{self.name} cannot be read as a table: {error}") from None

    def _parse(self, text: str) -> _Parsed:
        comments = 0
        if self.layout.comment in text:
            comments = self.comment.findall(text).count("")
            text = self.comment.sub(lambda match: match[1] or "", text)
        text = text.replace("\0", "").removesuffix("\x1a")
        text += "" if text.endswith("\n") else "\n"
        columns = self._read(text, self.as_written)
        if vast := {at for at, cells in enumerate(columns) if cells.dtype != object and is_vast(cells)}:
            columns = self._read(text, self.as_written | vast)
        return _Parsed(text, comments, columns)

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
            na_values={
                at: marks if at < self.width else [""] for at in range(self.fields) if at not in as_written
            },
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

    def _checked(
        self, text: str, comments: int, columns: list[np.ndarray]
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The rows that are not blank, with their line numbers."""
        offsets = np.arange(len(columns[0]))
        count = text.count("\n") if self.layout.quote in text or self.layout.escape else len(offsets)
        if len(offsets) < count:
            for cells in (cells for cells in columns if cells.dtype == object):
                offsets[1:] += np.cumsum([str(cell).count("\n") for cell in cells[:-1]], dtype=np.intp)
        for spare in columns[self.width :]:
            for row in np.flatnonzero(~pd.isna(spare)):
                if str(spare[row]).strip():
                    raise self._ragged(self.line + offsets[row], "more")
        rows = self._real_rows(text, offsets, columns[self.width - 1])
        lines = self.line + offsets[rows]
        self.line += count
        self.comments += comments
        return lines, [cells[rows] for cells in columns[: self.width]]

    def _real_rows(self, text: str, offsets: np.ndarray, last: np.ndarray) -> np.ndarray | slice:
        """The rows that are not blank. Only those whose last cell is empty need a look."""
        empty = last == "" if last.dtype == object else np.isnan(last)
        if last.dtype == object and self.width - 1 not in self.as_written:
            empty |= pd.isna(last)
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
                raise self._ragged(self.line + offsets[row], "fewer")
        return real

    def _ragged(self, line: int, than: str) -> InputError:
        mend = (
            "Put quotes around a value that holds the separator" if than == "more" else "Mark a gap with NA"
        )
        return InputError(
            f"{self.name}, line {line} has {than} values than the table's "
            f"{counted(self.width, 'column')}. {mend}"
        )

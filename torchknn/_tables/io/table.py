"""An open table, whatever its format: names, and blocks of cells."""

import io
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any, NamedTuple

import numpy as np

from torchknn._tables import limits
from torchknn._tables.wording import listed, shortened
from torchknn._util.errors import Argument, InputError, Message
from torchknn._util.options import check_choice

from .cells import cleaned, folded
from .numerals import MARK_NAMES, Notation

Progress = Callable[[int, int], None]  # called with how much is done, and of what total

_BLOCK_CELLS = 1 << 21


@dataclass(frozen=True, kw_only=True)
class Hints:
    """What a user can say about a file. Each is otherwise judged from its content."""

    header: bool | None = None
    decimal: str | None = None  # `point` or `comma`
    sheet: str | None = None  # a name, or a number from 1
    encoding: str | None = None  # any of Python's

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_choice("decimal", self.decimal, MARK_NAMES.values())
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            examples = "such as cp1251, shift_jis or latin-1"
            raise InputError(
                Argument("encoding"), f" must be a text encoding, {examples}; got {self.encoding!r}"
            ) from None


class Block(NamedTuple):
    """Consecutive rows."""

    lines: np.ndarray  # where each row starts in the file, from 1
    cells: list[np.ndarray]  # an array for each column: numbers, or objects
    done: float  # the share of the file that has been read
    entries: Any = None  # from a LIBSVM file, a CSR matrix with a column for each index

    def take(self, rows: slice) -> "Block":
        entries = None if self.entries is None else self.entries[rows]
        return Block(self.lines[rows], [cells[rows] for cells in self.cells], self.done, entries)


@dataclass
class Table:
    """`blocks(as_written, keep_empty)` reads the rows.

    The columns numbered in `as_written` keep their spelling even where they hold numbers. `keep_empty`
    keeps the rows that have only empty cells; blank lines are never rows.
    """

    name: str
    header: list[str]  # an empty string for each column with no name
    blocks: Callable[[Collection[int], bool], Iterator[Block]]
    separator: str = ","
    notation: Notation = field(default_factory=Notation)
    unit: str = "line"  # what `Block.lines` counts
    categorical: frozenset[int] = frozenset()  # columns that the file declares to hold categories
    label: int | None = None  # the column that the format means as the label
    ignored: frozenset[int] = frozenset()  # columns that the file declares to be no features
    varied: frozenset[int] = frozenset()  # columns of numbers whose first rows hold very many values
    only_features: bool = False  # whether every column but the label is meant as one, as in an array
    left_out: list[str] = field(default_factory=list)
    sparse: bool = False  # whether the features are in `Block.entries`, and have no place in the header
    encoding: str = ""  # of text that is not UTF-8

    def __post_init__(self) -> None:
        check_width(self.name, len(self.header))

    @cached_property
    def has_header(self) -> bool:
        return any(self.header)

    @cached_property
    def names(self) -> list[str]:
        """A distinct name for each column."""
        seen: Counter[str] = Counter()
        names = []
        for position, cell in enumerate(self.header):
            name = cleaned(cell) or unnamed(position)
            seen[name] += 1
            names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
        return names

    def leave_out(self, what: str) -> None:
        """Say what is no row, once, however often the rows are read."""
        if what not in self.left_out:
            self.left_out.append(what)

    def handle(self, position: int) -> str | int:
        """How a user names a column."""
        return self.names[position] if self.header[position] else position + 1

    def where(self, line: int, position: int) -> str:
        """A cell's place, for messages."""
        column = repr(shortened(self.names[position])) if self.header[position] else position + 1
        return f"{self.name}, {self.unit} {line}, column {column}"


def unnamed(position: int) -> str:
    return f"column {position + 1}"


def rows_at_a_time(width: int) -> int:
    return min(max(_BLOCK_CELLS // max(width, 1), 2048), 1 << 17)


def share_read(file: IO[bytes]) -> Callable[[], float]:
    """A function that tells how far through a file its reader is."""
    size = max(file.seek(0, os.SEEK_END), 1)
    return lambda: file.tell() / size


def check_width(name: str, columns: int) -> None:
    if columns > limits.COLUMNS:
        raise InputError(f"{name} has {columns:,} columns, and the limit is {limits.COLUMNS:,}")


def find_named(names: list[str], wanted: str, absent: str) -> int:
    """The position of a column or sheet given by name, or by its number from 1. `absent` starts the error."""
    wanted = cleaned(wanted)
    if wanted in names:
        return names.index(wanted)
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    alike = [position for position, name in enumerate(names) if folded(name) == folded(wanted)]
    if len(alike) != 1:
        raise InputError(absent, f". Give a number from 1 to {len(names)}, or one of: {listed(names, 20)}")
    return alike[0]


def find_column(table: Table, wanted: str, argument: str) -> int:
    absent = Message(Argument(argument), f": there is no column {wanted!r} in {table.name}")
    return find_named(table.names, wanted, absent)


def find_columns(table: Table, wanted: Collection[str], argument: str) -> list[int]:
    """The positions of several columns, once each; an entry is one column, or a list with commas."""
    positions = (
        find_column(table, part, argument)
        for entry in wanted
        for part in ([entry] if cleaned(entry) in table.names else entry.split(","))
    )
    return list(dict.fromkeys(positions))

# TEMPORARY
"""New rows for a model: finding its columns in another table, and reading their cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from torchknn._tables.io.numerals import why_not_a_number
from torchknn._tables.io.table import Table
from torchknn._tables.wording import counted, shortened
from torchknn._util.errors import Message

from .columns import Column
from .schema import Schema


@dataclass
class Tally:
    """How many rows have had some trouble, and the first case."""

    rows: int = 0
    first: str = ""


class Queries:
    """Types the cells of a table's rows as a schema's features, and keeps count of the trouble."""

    def __init__(self, schema: Schema, table: Table, positions: Sequence[int]) -> None:
        self.schema = schema
        self.table = table
        self.positions = positions[: len(schema.features)]
        self.strays = Tally()  # a word among numbers
        self.gaps = Tally()  # a missing value with nothing to fill it
        self.unseen = Tally()  # a category that training never saw

    def typed(self, lines: np.ndarray, columns: Sequence[Column]) -> tuple[list[Column], np.ndarray]:
        """The columns, ready for `Schema.encode`, and a mask of the rows that can be classified."""
        typed = []
        strays, gaps, unseen = (np.zeros(len(lines), dtype=bool) for _ in range(3))
        for feature, written, at in zip(self.schema.features, columns, self.positions, strict=True):
            if feature.categories is None:
                column, odd = written.as_numbers(self.table.notation)
                strays |= odd
            else:
                column = written.as_words()
                odd = (feature.encode(column) < 0) & ~column.missing
                unseen |= odd
            tally = self.strays if feature.categories is None else self.unseen
            if not tally.first and odd.any():
                word = written.word(row := int(odd.argmax()))
                why = why_not_a_number(word, self.table.notation) if tally is self.strays else "is new"
                tally.first = Message(f"{self.table.where(lines[row], at)}: {shortened(word)!r} ", why)
            if feature.fill is None and (missing := column.missing & ~odd).any():
                gaps |= missing
                self.gaps.first = self.gaps.first or self.table.where(lines[missing.argmax()], at)
            typed.append(column)
        usable = ~(strays | gaps)
        self.strays.rows += int(strays.sum())
        self.gaps.rows += int((gaps & ~strays).sum())
        self.unseen.rows += int((unseen & usable).sum())
        return typed, usable

    @property
    def notes(self) -> list[str]:
        troubles = [
            (self.strays, "not classified, for a value that is no usable number"),
            (self.gaps, "not classified, for a missing value; training with --impute would fill it"),
            (self.unseen, "classified with a category that no training row has"),
        ]
        notes = [
            Message(f"{counted(tally.rows, 'row')} {what} (see ", tally.first, ")")
            for tally, what in troubles
            if tally.rows
        ]
        if self.table.left_out:
            notes.append(f"left out of {self.table.name}: {', '.join(self.table.left_out)}")
        return notes

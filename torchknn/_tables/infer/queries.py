"""New rows for a model. Rows to test on and rows to predict take this one way from a file to a matrix."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torchknn._tables.io.libsvm import columns_of, stacked
from torchknn._tables.io.numerals import is_number
from torchknn._tables.io.table import Block, Hints, Progress, Table
from torchknn._tables.wording import counted, joined, listed, read_as, shortened
from torchknn._util.errors import Argument, InputError, Message

from ._old import Queries  # noqa: F401  TEMPORARY
from .categories import places_in, sorted_words
from .checks import listed_faults
from .columns import Column, distinct_texts
from .examples import Examples
from .kinds import describe_stray
from .matching import match_columns, match_table  # noqa: F401 TEMPORARY
from .points import parse_point  # noqa: F401  TEMPORARY
from .schema import Feature, Schema
from .totals import mark_totals

_STRAY = Message("left out, for a value that is no usable number")
_GAP = Message("left out, for a missing value; training with ", Argument("impute", True), " would fill it")
_UNLABELLED = Message("left out, with no label")
_UNSEEN = Message("with a category that no training row has")
_TWIN = Message("with a category that the training rows spell differently")


@dataclass(frozen=True)
class QueryBlock:
    """Consecutive rows of a table, as a schema's features."""

    schema: Schema
    source: Block
    columns: list[Column]
    labels: Column | None
    usable: np.ndarray  # false for a row with a gap, a stray word or no label, and for totals
    entries: Any  # with a sparse schema, the CSR matrix; there are no `columns` then

    def matrix(self, part: slice = slice(None)) -> Any:
        """The matrix of the usable rows in this part of the block."""
        rows = np.arange(len(self.usable))[part][self.usable[part]]
        return self.schema.encode(self.columns, rows) if self.entries is None else self.entries[rows]

    def texts(self, part: slice = slice(None)) -> list[list[str]]:
        """The cells of all the rows in this part, column by column."""
        return [_texts(cells[part]) for cells in self.source.cells]


class QueryTable:
    """Fits a table's rows to a schema, and keeps count of those that do not fit."""

    def __init__(self, schema: Schema, table: Table, labelled: bool) -> None:
        self.schema = schema
        self.name = table.name
        self.table, self.features, self.label = match_table(schema, table, labelled)
        self.rows = self.usable = self.totals = 0  # so far
        self.strays: dict[int, Message] = {}  # the first in each column
        self._troubled_rows: Counter[Message] = Counter()
        self._first_case: dict[Message, Message] = {}

    @property
    def header(self) -> list[str]:
        """The table's own names; where it has none, those of the features that it was matched to."""
        if self.table.has_header:
            return self.table.header
        return [self.features[at].name if at in self.features else n for at, n in enumerate(self.table.names)]

    @property
    def separator(self) -> str:
        return self.table.separator

    def decimal(self, separator: str) -> str:
        """The decimal mark for numbers that are written beside the table's own, with this separator."""
        return self.table.notation.decimal if self.table.notation.known and separator != "," else "."

    @property
    def notes(self) -> list[Message]:
        notes = [
            Message(f"{counted(rows, 'row')} ", trouble, " (see ", self._first_case[trouble], ")")
            for trouble, rows in self._troubled_rows.items()
            if rows
        ]
        if self.table.left_out:
            notes.append(Message(f"left out of {self.name}: ", joined(", ", self.table.left_out)))
        if self.table.encoding:
            notes.append(Message(f"{self.name} was ", read_as(self.table.encoding)))
        return notes

    def blocks(self, progress: Progress | None = None) -> Iterator[QueryBlock]:
        """All the rows. It is an error if there are some, and none is usable."""
        table = self.table
        words = {at: feature.categories for at, feature in self.features.items() if feature.categories}
        if self.label is None:  # Every row is written out again, as it was spelt.
            blocks = table.blocks(range(len(table.header)), True)
        else:
            blocks = table.blocks({*words, self.label}, False)
        for block, count in mark_totals(table, blocks, set(self.schema.classes).union(*words.values())):
            yield self._fitted(block, count)
            if progress:
                progress(round(1000 * block.done), 1000)
        if self.rows and not self.usable and (self.label is None or not self.strays):
            purpose = "classified" if self.label is None else "tested"
            raise InputError(f"no row of {self.name} can be {purpose}: ", joined("; ", self.notes))

    def _fitted(self, block: Block, count: int) -> QueryBlock:
        """The block, of which only the first `count` rows lie above the totals."""
        wanted = np.arange(len(block.lines)) < count
        troubles = {t: np.zeros(len(wanted), dtype=bool) for t in (_UNLABELLED, _STRAY, _GAP, _UNSEEN, _TWIN)}

        def record(trouble: Message, rows: np.ndarray, at: int, written: Column, unit: str = "") -> None:
            if (rows := rows & wanted).any():
                troubles[trouble] |= rows
                case = self._case(trouble, block.lines, int(rows.argmax()), at, written, unit)
                self._first_case.setdefault(trouble, case)
                if trouble is _STRAY:
                    self.strays.setdefault(at, case)

        def numbers(at: int, written: Column, unit: str, gap: Message | None) -> Column:
            if unit == "%" and self.table.unit == "row":
                _check_percentages(self.name, written)
            column, strays = written.as_numbers(self.table.notation, unit)
            record(_STRAY, strays, at, written, unit)
            if gap and column.has_gaps:
                record(gap, column.missing & ~strays, at, written)
            return column

        labels = None
        if self.label is not None:
            labels = Column.of(self.schema.label, block.cells[self.label])
            if self.schema.task == "regress":
                labels = numbers(self.label, labels, self.schema.label_unit, _UNLABELLED)
            else:
                labels = labels.as_labels()
                record(_UNLABELLED, labels.missing, self.label, labels)
            wanted &= ~troubles[_UNLABELLED]
        columns = []
        for at, feature in self.features.items():
            column = Column.of(feature.name, block.cells[at])
            if feature.categories is None:
                column = numbers(at, column, feature.unit, _GAP if feature.fill is None else None)
            else:
                column = column.as_words()
                for trouble, rows in _misfits(feature, column).items():
                    record(trouble, rows, at, column)
            columns.append(column)

        usable = wanted.copy()
        self._troubled_rows[_UNLABELLED] += int(troubles.pop(_UNLABELLED).sum())
        for trouble, rows in troubles.items():
            self._troubled_rows[trouble] += int((rows & usable).sum())
            if trouble in (_STRAY, _GAP):
                usable &= ~rows
        self.rows += len(usable)
        self.totals += len(usable) - count
        self.usable += int(usable.sum())
        entries = columns_of(block.entries, self.schema.indices or ()) if self.table.sparse else None
        return QueryBlock(self.schema, block, columns, labels, usable, entries)

    def _case(
        self, trouble: Message, lines: np.ndarray, row: int, at: int, written: Column, unit: str
    ) -> Message:
        where = self.table.where(lines[row], at)
        if trouble is _STRAY:
            return Message(where, ": ", describe_stray(written.word(row), self.table.notation, unit))
        return Message(f"{where}: {shortened(written.word(row))!r}" if trouble in (_UNSEEN, _TWIN) else where)


def _misfits(feature: Feature, column: Column) -> dict[Message, np.ndarray]:
    """Masks of the rows whose words are not just the feature's categories."""
    categories, words = feature.categories or [], column.words or []
    places = places_in(categories, words)
    twins = [place >= 0 and categories[place] != word for place, word in zip(places, words, strict=True)]
    misfits = {_UNSEEN: column.mapped(np.less(places, 0), False), _TWIN: column.mapped(twins, False)}
    return misfits | ({_GAP: column.missing} if feature.fill is None else {})


def _check_percentages(name: str, written: Column) -> None:
    """A sheet that shows 8.9% stores 0.089, so stored numbers cannot be trusted to be percentages."""
    if any(map(is_number, written.as_words().words or ())):
        raise InputError(
            f"{name}: {written.name!r} was in % in the training table, and its numbers here may be fractions "
            "or percentages. Save both tables in the same format"
        )


def _texts(cells: np.ndarray) -> list[str]:
    from pandas.api.types import infer_dtype

    if infer_dtype(cells, skipna=False) == "string":
        return cells.tolist()
    places, texts = distinct_texts(cells)
    return np.array(texts, dtype=object)[places].tolist()


@contextmanager
def open_queries(
    path: str | os.PathLike[str], schema: Schema, hints: Hints | None = None, *, labelled: bool = False
) -> Iterator[QueryTable]:
    """Open a table of new rows, or standard input for `-`."""
    from torchknn._tables.io.formats import open_table

    with open_table(path, hints, () if schema.sparse else schema.feature_names) as table:
        yield QueryTable(schema, table, labelled)


def read_test(
    path: str | os.PathLike[str], schema: Schema, hints: Hints | None = None, progress: Progress | None = None
) -> Examples:
    """The usable rows of a labelled table. Their schema has any new classes as well as the known ones."""
    with open_queries(path, schema, hints, labelled=True) as queries:
        parts = [
            (block.usable, block.entries, block.labels, *block.columns) for block in queries.blocks(progress)
        ]
    if queries.strays:
        faults = listed_faults([queries.strays[at] for at in sorted(queries.strays)])
        end = ". " if len(queries.strays) == 1 else "\n"
        raise InputError(faults, end, "Correct such a value, or mark it as missing with NA")
    if not parts:
        raise InputError(f"{queries.name} has no rows")
    usable, entries, *pieces = zip(*parts, strict=True)
    rows = np.flatnonzero(np.concatenate(usable))
    labels, *columns = (Column.joined(piece).take(rows) for piece in pieces)
    notes = queries.notes
    if schema.task == "regress":
        targets = labels.values.astype(np.float64)
    else:
        classes, targets = _classes(queries.name, schema.classes, labels, notes)
        schema = replace(schema, classes=classes)
    dropped = queries.rows - queries.totals - len(rows)
    matrix = stacked(entries)[rows] if schema.sparse else None
    return Examples(
        queries.name, schema, columns, targets, rows, dropped=dropped, notes=notes, entries=matrix
    )


def _classes(
    name: str, known: list[str], labels: Column, notes: list[Message]
) -> tuple[list[str], np.ndarray]:
    """The known classes together with the new ones, and each row's place among them."""
    words = labels.words or []
    meant = {
        word: word if place < 0 else known[place]
        for word, place, count in zip(words, places_in(known, words), labels.counts(), strict=True)
        if count
    }
    new = sorted_words(set(meant.values()) - set(known))
    if len(new) == len(meant):
        raise InputError(
            f"{name} has no class in common with the training rows: it has {listed(new)}, and they have "
            f"{listed(known)}. Spell the classes alike, and check that the label is the same column"
        )
    if new:
        notes.append(
            Message(f"{name} has classes that no training row has, which count as mistakes: {listed(new)}")
        )
    if twins := [f"{word!r} as {known!r}" for word, known in meant.items() if word != known]:
        notes.append(Message(f"{name} spells classes differently; read {listed(twins)}"))
    classes = sorted_words(known + new)
    return classes, labels.mapped(places_in(classes, [meant.get(word, word) for word in words]), -1)

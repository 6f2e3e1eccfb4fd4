"""New rows for a model. Rows to test on and rows to predict take this one way from a file to a matrix."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torchknn._tables.io.libsvm import columns_of, stacked
from torchknn._tables.io.numerals import is_number
from torchknn._tables.io.table import Block, Hints, Progress, Table
from torchknn._tables.wording import counted, joined, listed, read_as
from torchknn._util.errors import InputError, Message

from .categories import places_in, sorted_words
from .checks import listed_faults
from .columns import Column, distinct_texts
from .examples import Examples
from .matching import match_table
from .schema import Schema
from .totals import mark_totals
from .troubles import GAP, STRAY, TWIN, UNLABELLED, UNSEEN, Troubles


@dataclass(frozen=True)
class QueryBlock:
    """Consecutive rows of a table, as a schema's features."""

    schema: Schema
    source: Block
    columns: list[Column]
    labels: Column | None
    usable: np.ndarray  # false for a row with a gap, a stray word or no label, and for totals
    entries: Any  # with a sparse schema, the CSR matrix; there are no `columns` then
    unseen: Any  # as `Schema.unseen` gives it

    def matrix(self, part: slice = slice(None)) -> Any:
        """The matrix of the usable rows in this part of the block."""
        rows = self._usable_in(part)
        return self.schema.encode(self.columns, rows) if self.entries is None else self.entries[rows]

    def unseen_in(self, part: slice) -> Any:
        """The unseen values of the same rows."""
        return None if self.unseen is None else self.unseen[self._usable_in(part)]

    def _usable_in(self, part: slice) -> np.ndarray:
        return np.arange(len(self.usable))[part][self.usable[part]]

    def texts(self, part: slice = slice(None)) -> list[list[str]]:
        """The cells of all the rows in this part, column by column."""
        return [_texts(cells[part]) for cells in self.source.cells]


class QueryTable:
    """Fits a table's rows to a schema, and keeps count of those that do not fit."""

    def __init__(self, schema: Schema, table: Table, labelled: bool) -> None:
        self.schema = schema
        self.name = table.name
        self.table, self.features, self.label = match_table(schema, table, labelled)
        self.rows = self.usable = self.totals = self.with_unseen = 0  # so far
        self.troubles = Troubles(self.table, "left out" if labelled else "got no prediction")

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
        notes = self.troubles.notes()
        if self.with_unseen:
            rows = counted(self.with_unseen, "row")
            notes.append(Message(f"{rows} with an index that no training row has (it counts as 0 in them)"))
        if self.table.left_out:
            notes.append(Message(f"passed over in {self.name}: ", joined(", ", self.table.left_out)))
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
        if self.rows and not self.usable and (self.label is None or not self.troubles.strays):
            purpose = "classified" if self.label is None else "tested"
            raise InputError(f"no row of {self.name} can be {purpose}: ", joined("; ", self.notes))

    def _fitted(self, block: Block, count: int) -> QueryBlock:
        """The block, of which only the first `count` rows lie above the totals."""
        self.troubles.start(block.lines, count)
        labels = None if self.label is None else self._labels(self.label, block.cells[self.label])
        columns = [self._feature(at, block.cells[at]) for at in self.features]
        entries = columns_of(block.entries, self.schema.indices or ()) if self.table.sparse else None
        if (unseen := self.schema.unseen(block.entries)) is not None:
            self.with_unseen += int(np.count_nonzero(np.diff(unseen.indptr)))
        usable = self.troubles.finish()
        self.rows += len(usable)
        self.totals += len(usable) - count
        self.usable += int(usable.sum())
        return QueryBlock(self.schema, block, columns, labels, usable, entries, unseen)

    def _labels(self, at: int, cells: np.ndarray) -> Column:
        written = Column.of(self.schema.label, cells)
        if self.schema.task == "regress":
            return self._numbers(at, written, self.schema.label_unit, UNLABELLED)
        labels = written.as_labels()
        self.troubles.add(UNLABELLED, labels.missing, at, labels)
        return labels

    def _feature(self, at: int, cells: np.ndarray) -> Column:
        feature = self.features[at]
        written = Column.of(feature.name, cells)
        if feature.categories is None:
            return self._numbers(at, written, feature.unit, GAP if feature.fill is None else None)
        column = written.as_words()
        words = column.words or []
        unseen = np.less(places_in(feature.categories, words), 0)
        known = set(feature.categories)
        twins = ~unseen & np.array([word not in known for word in words], dtype=bool)
        self.troubles.add(UNSEEN, column.mapped(unseen, False), at, column)
        self.troubles.add(TWIN, column.mapped(twins, False), at, column)
        if feature.fill is None:
            self.troubles.add(GAP, column.missing, at, column)
        return column

    def _numbers(self, at: int, written: Column, unit: str, gap: Message | None) -> Column:
        """The column as numbers. A missing one is the trouble `gap`, if any."""
        if unit == "%" and self.table.unit == "row" and any(map(is_number, written.as_words().words or ())):
            raise InputError(  # A sheet that shows 8.9% stores 0.089.
                f"{self.name}: {written.name!r} was in % in the training table, and its numbers here may be "
                "fractions or percentages. Save both tables in the same format"
            )
        column, strays = written.as_numbers(self.table.notation, unit)
        if written.words is not None:
            self.troubles.add(STRAY, strays, at, written, unit)
        if gap and column.has_gaps:
            self.troubles.add(gap, column.missing & ~strays, at, written)
        return column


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
            (block.usable, block.entries, block.unseen, block.labels, *block.columns)
            for block in queries.blocks(progress)
        ]
    if strays := queries.troubles.strays:
        faults = listed_faults([strays[at] for at in sorted(strays)])
        end = ". " if len(strays) == 1 else "\n"
        raise InputError(faults, end, "Correct such a value, or mark it as missing with NA")
    if not parts:
        raise InputError(f"{queries.name} has no rows")
    usable, entries, unseen, *pieces = zip(*parts, strict=True)
    rows = np.flatnonzero(np.concatenate(usable))
    labels, *columns = (Column.joined(piece).take(rows) for piece in pieces)
    notes = queries.notes
    if schema.task == "regress":
        targets = labels.values.astype(np.float64)
    else:
        classes, targets = _classes(queries.name, schema.classes, labels, notes)
        schema = replace(schema, classes=classes)
    dropped = queries.rows - queries.totals - len(rows)
    known, others = (None if part[0] is None else stacked(part)[rows] for part in (entries, unseen))
    return Examples(
        queries.name,
        schema,
        columns,
        targets,
        rows,
        dropped=dropped,
        notes=notes,
        entries=known,
        unseen=others,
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
    if twins := [f"{word!r} as {twin!r}" for word, twin in meant.items() if word != twin]:
        notes.append(Message(f"{name} spells classes differently; read {listed(twins)}"))
    classes = sorted_words(known + new)
    return classes, labels.mapped(places_in(classes, [meant.get(word, word) for word in words]), -1)

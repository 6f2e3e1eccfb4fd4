"""Labelled rows, ready to learn from or to test on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from torchknn._tables.wording import counted, joined, listed, read_as
from torchknn._util.errors import Message

from .columns import Column
from .schema import Feature, Schema


@dataclass(frozen=True)
class Examples:
    name: str
    schema: Schema  # learnt from all the rows; `learn` gives one from some
    columns: list[Column]  # one for each of the schema's features
    targets: np.ndarray  # each row's place in the schema's classes; in a regression, its float64 value
    rows: np.ndarray  # each row's number among the source's rows, from 0
    impute: bool = False
    dropped: int = 0  # rows with no label, or with a gap that is not filled
    left_out: list[str] = field(default_factory=list)
    notes: list[Message] = field(default_factory=list)
    encoding: str = ""  # of a file that is not in UTF-8
    entries: Any = None  # with a sparse schema, the CSR matrix; there are no `columns` then
    unseen: Any = None  # of rows to test on, as `Schema.unseen` gives it

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def task(self) -> str:
        return self.schema.task

    @property
    def summary(self) -> Message:
        """One line on what was read."""
        schema = self.schema
        kind = "a measurement" if self.task == "regress" else counted(len(schema.classes), "class")
        names = [feature.name for feature in schema.features[:8]]
        parts: list[str] = [
            f"{self.name}: {counted(len(self), 'row')}",
            f"label {schema.label} ({kind})",
            f"{counted(len(schema.features), 'feature')} ({listed(names, of=len(schema.features))})",
        ]
        if schema.sparse:
            parts.append("kept sparse")
        if text := [column.name for column in self.columns if column.words is not None]:
            parts.append(f"one-hot: {listed(text)}")
        if units := [f"{column.name} in {column.unit}" for column in self.columns if column.unit]:
            parts.append(f"units: {listed(units)}")
        if self.impute and (gaps := sum(int(column.missing.sum()) for column in self.columns)):
            parts.append(f"{counted(gaps, 'missing value')} to fill")
        if self.encoding:
            parts.append(read_as(self.encoding))
        if self.left_out:
            parts.append(Message("left out: ", joined(", ", self.left_out)))
        return joined("; ", parts)

    @property
    def learns(self) -> bool:
        """Whether the matrix depends on which rows are the training rows."""
        return any(column.words is not None or column.has_gaps for column in self.columns)

    def learn(self, rows: np.ndarray) -> Schema:
        """The schema with the categories and fill values of these rows alone."""
        if not self.learns:
            return self.schema
        features = [
            Feature.learnt(column.take(rows), feature.position, self.impute)
            for feature, column in zip(self.schema.features, self.columns, strict=True)
        ]
        return replace(self.schema, features=features)

    def matrix(self, rows: np.ndarray | slice = slice(None)) -> Any:
        """The matrix of these rows."""
        return self.entries[rows] if self.schema.sparse else self.schema.encode(self.columns, rows)

    def take(self, rows: np.ndarray | slice) -> "Examples":
        """These rows alone, with the same schema."""
        columns = [column.take(rows) for column in self.columns]
        entries = self.entries[rows] if self.schema.sparse else None
        unseen = None if self.unseen is None else self.unseen[rows]
        targets, numbers = self.targets[rows], self.rows[rows]
        return replace(self, columns=columns, entries=entries, unseen=unseen, targets=targets, rows=numbers)

    def only(self, features: Sequence[int]) -> "Examples":
        """These features alone, which are never sparse."""
        schema = replace(self.schema, features=[self.schema.features[at] for at in features])
        if self.schema.sparse:
            columns = list(map(Column, schema.feature_names, self.entries[:, list(features)].toarray().T))
        else:
            columns = [self.columns[at] for at in features]
        return replace(self, schema=schema, columns=columns, entries=None)

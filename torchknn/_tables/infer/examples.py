"""Labelled rows, ready to learn from."""

from dataclasses import dataclass, field, replace

import numpy as np

from torchknn._tables.wording import counted, listed

from .columns import Column
from .schema import Feature, Schema, sorted_words

_SWAMPING = 10  # times the median range of the other columns


@dataclass(frozen=True)
class Examples:
    name: str
    schema: Schema  # learnt from all the rows; `learn` gives one from some
    columns: list[Column]  # one for each of the schema's features
    codes: np.ndarray  # each row's place in the schema's classes
    rows: np.ndarray  # each row's number among the source's rows, from 0
    impute: bool = False
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def summary(self) -> str:
        """One line on what was read."""
        schema = self.schema
        line = (
            f"{self.name}: {counted(len(self), 'row')}; label {schema.label} "
            f"({counted(len(schema.classes), 'class')}); "
            f"{counted(len(schema.features), 'feature')} ({listed(schema.feature_names)})"
        )
        if text := [feature.name for feature in schema.features if feature.categories is not None]:
            line += f"; one-hot: {listed(text)}"
        if self.impute and (gaps := sum(int(column.missing.sum()) for column in self.columns)):
            line += f"; {counted(gaps, 'missing value')} to fill"
        return line + (f"; left out: {', '.join(self.left_out)}" if self.left_out else "")

    @property
    def learns(self) -> bool:
        """Whether the matrix depends on which rows are the training rows."""
        return any(column.words is not None or column.missing.any() for column in self.columns)

    def learn(self, rows: np.ndarray) -> Schema:
        """The schema with the categories and fill values of these rows alone."""
        if not self.learns:
            return self.schema
        features = [
            learn_feature(column.take(rows), feature.position, self.impute)
            for feature, column in zip(self.schema.features, self.columns, strict=True)
        ]
        return replace(self.schema, features=features)

    def matrices(self, train: np.ndarray, test: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        """The matrices of training and test rows, with everything learnt from the training rows."""
        schema = self.learn(train)
        return schema.encode(self.columns, train), None if test is None else schema.encode(self.columns, test)

    def swamping_feature(self) -> tuple[str, float] | None:
        """The feature whose range dwarfs the others, if there is one, and by what factor."""
        ranges = np.array([_range(column) for column in self.columns])
        widest = int(ranges.argmax())
        others = np.delete(ranges, widest)
        if not others.any():
            return None
        factor = float(ranges[widest]) / float(np.median(others[others > 0]))
        return (self.columns[widest].name, factor) if factor >= _SWAMPING else None


def learn_feature(column: Column, position: int, impute: bool) -> Feature:
    """Its categories; and with `impute`, its median or its commonest category."""
    if column.words is None:
        if not impute:
            return Feature(column.name, position)
        known = column.values[~column.missing].astype(np.float64)
        return Feature(column.name, position, fill=float(np.median(known)) if len(known) else 0.0)
    counts = {
        word: count for word, count in zip(column.words, column.counts().tolist(), strict=True) if count
    }
    categories = sorted_words(counts)
    fill = max(categories, key=counts.__getitem__, default=None) if impute else None
    return Feature(column.name, position, categories, fill)


def _range(column: Column) -> float:
    if column.words is not None:
        return 1.0
    return float(np.fmax.reduce(column.values)) - float(np.fmin.reduce(column.values))

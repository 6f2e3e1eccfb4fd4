"""What a model remembers of its table, and how that turns columns into a matrix."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from torchknn._tables.io.numerals import exact_value

from .columns import Column

_BAND_ROWS = 2048


@dataclass(frozen=True)
class Feature:
    """A source column. A number is one column of the matrix; a text feature has one for each category."""

    name: str
    position: int  # in the training table
    categories: list[str] | None = None
    fill: float | str | None = None  # stands in for a missing value, if the model imputes

    def encode(self, column: Column) -> np.ndarray:
        """The numbers, or each row's place among the categories (-1 for one that training never saw)."""
        if self.categories is None:
            if self.fill is None or not (missing := column.missing).any():
                return column.values
            return np.where(missing, np.float64(self.fill), column.values)
        fill = self.categories.index(self.fill) if isinstance(self.fill, str) else -1
        return column.mapped(places_in(self.categories, column.words or []), fill)


@dataclass(frozen=True)
class Schema:
    features: list[Feature]
    label: str
    classes: list[str]  # as spelt in the file, in the order of `sorted_words`
    label_position: int
    width: int  # of the training table
    named: bool  # whether it had a header

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def matrix_names(self) -> list[str]:
        return [
            name
            for feature in self.features
            for name in (
                [feature.name]
                if feature.categories is None
                else [f"{feature.name}={category}" for category in feature.categories]
            )
        ]

    @property
    def offsets(self) -> list[int]:
        """Where each feature starts in the matrix, and last the matrix's width."""
        widths = [1 if feature.categories is None else len(feature.categories) for feature in self.features]
        return np.cumsum([0, *widths]).tolist()

    def encode(self, columns: Sequence[Column], rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The matrix of these rows, in the smallest type that holds it exactly."""
        *offsets, width = self.offsets
        numbers: dict[int, np.ndarray] = {}
        categories: dict[int, np.ndarray] = {}
        for feature, column, offset in zip(self.features, columns, offsets, strict=True):
            values = feature.encode(column.take(rows))
            (numbers if feature.categories is None else categories)[offset] = values
        dtype = np.result_type(np.uint8, *{part.dtype for part in numbers.values()})
        matrix = np.zeros((len(values), width), dtype)
        # Bands keep the writes in cache; one whole column at a time is many times slower on a wide table.
        step = max(_BAND_ROWS, (1 << 18) // width)
        targets = list(numbers) if categories else slice(None)
        for start in range(0, len(matrix) if numbers else 0, step):
            band = slice(start, start + step)
            matrix[band, targets] = np.array([part[band] for part in numbers.values()], dtype).T
        for offset, places in categories.items():
            known = np.flatnonzero(places >= 0)
            matrix[known, offset + places[known]] = 1
        return matrix


def numeric_values(words: Collection[str]) -> dict[Decimal, str] | None:
    """The words by their values, if they are all numbers, and distinct as numbers."""
    by_value = {}
    for word in words:
        value = exact_value(word)
        if value is None or value in by_value:
            return None
        by_value[value] = word
    return by_value


def sorted_words(words: Collection[str]) -> list[str]:
    """Distinct numbers sort as numbers, `2` before `10`; anything else sorts as text."""
    by_value = numeric_values(words)
    return sorted(words) if by_value is None else [by_value[value] for value in sorted(by_value)]


def places_in(known: list[str], words: Sequence[str]) -> list[int]:
    """Each word's place in `known`, or -1. `TRUE` finds `True`; among distinct numbers, `1.0` finds `1`."""
    place_of: dict[object, int] = {word: place for place, word in enumerate(known)}
    if all(word in place_of for word in words) or (by_value := numeric_values(known)) is None:
        truths = {word.lower(): place_of[word] for word in known if word.lower() in ("true", "false")}
        return [place_of.get(word, truths.get(word.lower(), -1)) for word in words]
    place_of = {value: place_of[word] for value, word in by_value.items()}
    return [place_of.get(exact_value(word), -1) for word in words]

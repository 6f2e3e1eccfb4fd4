"""What a model remembers of its table, and how that turns columns into a matrix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchknn._tables.io.libsvm import columns_outside, feature_index, feature_name

from .categories import places_in, sorted_words
from .columns import Column

_BAND_ROWS = 2048


@dataclass(frozen=True)
class Feature:
    """A source column. A number is one column of the matrix; a text feature has one for each category."""

    name: str
    position: int  # in the training table
    categories: list[str] | None = None
    fill: float | str | None = None  # stands in for a missing value, if the model imputes
    unit: str = ""  # that its numbers were written with, such as % or $

    @classmethod
    def learnt(cls, column: Column, position: int, impute: bool) -> "Feature":
        """With the column's categories; and with `impute`, its median or its commonest category."""
        if column.words is None:
            known = column.present.astype(np.float64) if impute else None
            median = None if known is None else float(np.median(known)) if len(known) else 0.0
            return cls(column.name, position, fill=median, unit=column.unit)
        counts = {word: n for word, n in zip(column.words, column.counts().tolist(), strict=True) if n}
        categories = sorted_words(counts)
        commonest = max(categories, key=counts.__getitem__, default=None) if impute else None
        return cls(column.name, position, categories, commonest)

    def encode(self, column: Column) -> np.ndarray:
        """The numbers, or each row's place among the categories (-1 for one that training never saw)."""
        if self.categories is None:
            if self.fill is None or not (missing := column.missing).any():
                return column.values
            return np.where(missing, np.float64(self.fill), column.values)
        fill = self.categories.index(self.fill) if isinstance(self.fill, str) else -1
        return column.mapped(places_in(self.categories, column.words or []), fill)


@dataclass(frozen=True)
class SparseFeatures(Sequence[Feature]):
    """The features of a wide LIBSVM file. There may be millions, so each is made when it is asked for."""

    indices: range

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return [self[place] for place in range(len(self))[at]]
        return Feature(feature_name(self.indices[at]), 1 + self.indices[at] - self.indices.start)


@dataclass(frozen=True)
class Schema:
    """The features and label of a training table. A model file keeps it, as `as_dict` gives it."""

    features: Sequence[Feature]
    label: str
    classes: list[str]  # as spelt in the file, in the order of `sorted_words`; none in a regression
    label_position: int
    width: int  # of the training table
    named: bool  # whether it had a header
    task: str = "classify"  # or regress
    label_unit: str = ""
    label_known: bool = True  # A model saved from Python does not know its label's name.
    any_index: bool = False  # whether LIBSVM indices that the training table never had are features too

    def as_dict(self) -> dict[str, Any]:
        if isinstance(self.features, SparseFeatures):
            indices = self.features.indices
            return {**vars(self), "features": {"start": indices.start, "stop": indices.stop}}
        return {**vars(self), "features": [dict(vars(feature)) for feature in self.features]}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Schema":
        kept = saved["features"]
        features: Sequence[Feature]
        if isinstance(kept, Mapping):
            features = SparseFeatures(range(kept["start"], kept["stop"]))
        else:
            features = [Feature(**feature) for feature in kept]
        return cls(**{**saved, "features": features})

    @property
    def sparse(self) -> bool:
        """Whether the matrix is a SciPy CSR matrix."""
        return isinstance(self.features, SparseFeatures)

    @property
    def indices(self) -> Sequence[int] | None:
        """Each feature's index in a LIBSVM file, if the training table was one."""
        if isinstance(self.features, SparseFeatures):
            return self.features.indices
        indices = [index for name in self.feature_names if (index := feature_index(name)) is not None]
        return indices if len(indices) == len(self.features) else None

    def unseen(self, entries: Any) -> Any:
        """The values of new LIBSVM rows at indices where every training row is 0; None if none can count."""
        if entries is None or not (self.sparse or self.any_index):
            return None
        start = (self.indices or [1])[0] - (self.features[0].position - 1)
        return columns_outside(entries, range(start, start + self.width - 1))

    @property
    def feature_names(self) -> list[str]:
        if isinstance(self.features, SparseFeatures):
            return list(map(feature_name, self.features.indices))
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
    def offsets(self) -> Sequence[int]:
        """Where each feature starts in the matrix, and last the matrix's width."""
        if self.sparse:
            return range(len(self.features) + 1)
        widths = [1 if feature.categories is None else len(feature.categories) for feature in self.features]
        return np.cumsum([0, *widths]).tolist()

    @property
    def one_hot(self) -> np.ndarray:
        """For each column of the matrix, whether it stands for a category."""
        if self.sparse:
            return np.zeros(len(self.features), dtype=bool)
        return np.repeat([feature.categories is not None for feature in self.features], np.diff(self.offsets))

    def values(self, row: np.ndarray) -> list[float | str]:
        """Each feature's number or category in a row of the matrix. An unseen category is empty."""
        values: list[float | str] = []
        for feature, part in zip(self.features, np.split(row, self.offsets[1:-1]), strict=True):
            if feature.categories is None:
                values.append(float(part[0]))
            else:
                values.append(feature.categories[part.argmax()] if part.any() else "")
        return values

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

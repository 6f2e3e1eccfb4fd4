"""A model together with its table's columns and class names."""

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from torchknn._models.classifier import KNNClassifier
from torchknn._models.loading import load
from torchknn._tables.infer.examples import Examples
from torchknn._tables.infer.schema import Feature, Schema, numeric_values
from torchknn._tables.io.cells import spelt
from torchknn._tables.io.numerals import EXACT_INTEGERS
from torchknn._tables.io.table import unnamed
from torchknn._util.devices import resolve_device
from torchknn._util.errors import Argument, InputError
from torchknn._util.options import check_k

SETTINGS = ("k", "p", "metric", "weights", "temperature", "tie_break", "scale", "engine")


class Neighbor(NamedTuple):
    row: int  # among the source's rows, from 0
    label: str
    distance: float


class Answer(NamedTuple):
    """One point's class, and how it came about."""

    prediction: str
    votes: dict[str, int]  # for the classes among the neighbours, likeliest first
    probabilities: dict[str, float]
    neighbors: list[Neighbor]
    point: np.ndarray  # as a row of the model's matrix
    indices: np.ndarray  # of the neighbours, in the model's matrix
    notes: list[str]


def new_model(
    settings: Mapping[str, Any],
    shape: tuple[int, ...],
    queries: int,
    progress: Callable[[int, int], None] | None = None,
) -> KNNClassifier:
    """An unfitted model for a job of this size. `settings` are its options; the device may be `auto`."""
    device = resolve_device(settings.get("device", "auto"), rows=shape[0], queries=queries, columns=shape[1])
    return KNNClassifier(**{**settings, "device": device}, progress=progress)


def settings_of(model: KNNClassifier) -> dict[str, Any]:
    return {name: getattr(model, name) for name in SETTINGS}


def as_array(values: torch.Tensor | np.ndarray) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return values
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


@dataclass
class Predictor:
    model: KNNClassifier
    schema: Schema
    rows: np.ndarray  # each training row's number in its source

    @classmethod
    def train(
        cls, examples: Examples, settings: Mapping[str, Any], queries: int = 1, *, keep_names: bool = False
    ) -> "Predictor":
        """Fit on all the examples. `queries`, roughly how many will follow, helps to choose the device.

        With `keep_names` the model itself knows its columns, and so matches a DataFrame's by name.
        """
        schema = examples.schema
        rows: Any = schema.encode(examples.columns)
        model = new_model(settings, rows.shape, queries)
        check_k(model.k, len(rows))
        if keep_names and schema.named:
            import pandas as pd

            rows = pd.DataFrame(rows, columns=schema.matrix_names, copy=False)
        model.fit(rows, _label_values(schema.classes)[examples.codes])
        return cls(model, schema, examples.rows)

    @classmethod
    def load(cls, path: str | os.PathLike[str], settings: Mapping[str, Any], queries: int = 1) -> "Predictor":
        """Open a saved classifier. `settings` take the place of the saved ones."""
        model = load(path, device="cpu")
        if not isinstance(model, KNNClassifier):
            raise InputError(f"{path} holds a {type(model).__name__}, and a classifier is needed")
        changes = dict(settings)
        if changes.pop("scale", model.scale) != model.scale:
            raise InputError(
                Argument("scale"), " is learnt when a model is fitted. To change it, fit the model again"
            )
        count, width = model.rows_.shape
        model.to(resolve_device(changes.pop("device", "auto"), rows=count, queries=queries, columns=width))
        for name, value in changes.items():
            setattr(model, name, value)
        check_k(model.k, count)
        try:
            return cls(model, *_saved_table(model))
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f"{path} has a damaged description of its columns. Fit the model again"
            ) from None

    def save(self, path: str | os.PathLike[str]) -> None:
        starts = np.flatnonzero(np.diff(self.rows, prepend=-2) != 1)
        runs = np.column_stack([self.rows[starts], np.diff(starts, append=len(self.rows))])
        self.model.metadata["table"] = {**asdict(self.schema), "row_runs": runs.tolist()}
        self.model.save(path)

    @cached_property
    def matrix(self) -> np.ndarray:
        """The training rows, unscaled."""
        return as_array(self.model.rows_)

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The least and greatest training value of each numeric feature."""
        low, high = self.matrix.min(axis=0), self.matrix.max(axis=0)
        return {
            feature.name: (float(low[at]), float(high[at]))
            for feature, at in zip(self.schema.features, self.schema.offsets, strict=False)
            if feature.categories is None
        }

    def codes(self, labels: torch.Tensor | np.ndarray) -> np.ndarray:
        """The places of the model's labels among the schema's classes."""
        return np.searchsorted(as_array(self.model.classes_), as_array(labels))

    def predict(self, matrix: np.ndarray) -> np.ndarray:
        return self.codes(self.model.predict(matrix))

    def predict_with_probabilities(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = self.model.explain(matrix)
        return self.codes(found.predictions), as_array(found.probabilities)

    def answer(self, point: np.ndarray) -> Answer:
        """Classify a matrix of one row, such as `parse_point` gives."""
        found = self.model.explain(point)
        classes = self.schema.classes
        winner = int(self.codes(found.predictions)[0])
        shares = as_array(found.probabilities)[0]
        codes, indices = self.codes(found.labels)[0], as_array(found.indices)[0]
        counts = np.bincount(codes)
        voted = sorted(np.flatnonzero(counts).tolist(), key=lambda code: (code != winner, -shares[code]))
        distances = as_array(found.distances)[0].tolist()
        neighbors = zip(
            self.rows[indices].tolist(), [classes[code] for code in codes], distances, strict=True
        )
        return Answer(
            classes[winner],
            {classes[code]: int(counts[code]) for code in voted},
            {name: float(str(share)) for name, share in zip(classes, shares, strict=True)},
            [Neighbor(*neighbor) for neighbor in neighbors],
            point[0],
            indices,
            self._outside(point[0]),
        )

    def _outside(self, point: np.ndarray) -> list[str]:
        notes = []
        for name, at in zip(self.schema.feature_names, self.schema.offsets, strict=False):
            low, high = self.ranges.get(name, (-np.inf, np.inf))
            if not low <= float(point[at]) <= high:
                notes.append(
                    f"{name} {point[at]:.10g} is outside the data's range, {low:.10g} to {high:.10g}"
                )
        return notes


def _label_values(classes: list[str]) -> np.ndarray:
    """Labels that sort as the classes do, and that mean something to whoever loads the model in Python."""
    values = numeric_values(classes)
    if values is None:
        return np.array(classes, dtype=object)
    if all(abs(value) < EXACT_INTEGERS and value == int(value) for value in values):
        return np.array([int(value) for value in values])
    floats = np.array([float(value) for value in values])
    return floats if np.isfinite(floats).all() and np.diff(floats).all() else np.arange(len(classes))


def _saved_table(model: KNNClassifier) -> tuple[Schema, np.ndarray]:
    """The schema and row numbers that `Predictor.save` kept; or plain ones, for a model saved from Python."""
    count, width = model.rows_.shape
    classes = [spelt(label) for label in as_array(model.classes_)]
    if "table" not in model.metadata:
        names = model.feature_names_in_
        features = [Feature(str(names[at]) if names else unnamed(at), at) for at in range(width)]
        return Schema(features, "label", classes, width, width + 1, bool(names)), np.arange(count)
    saved = dict(model.metadata["table"])
    saved["features"] = [Feature(**feature) for feature in saved["features"]]
    runs = saved.pop("row_runs")
    # `partial_fit` may have added rows and classes since.
    if len(saved["classes"]) != len(classes):
        saved["classes"] = classes
    if sum(length for _, length in runs) != count:
        runs = [(0, count)]
    schema = Schema(**saved)
    if schema.offsets[-1] != width:
        raise InputError("the features do not match the rows")
    return schema, np.concatenate([np.arange(start, start + length) for start, length in runs])

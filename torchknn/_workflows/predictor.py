"""A model together with its table's columns and class names."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from torchknn._core.count import NO_CLASS
from torchknn._models.classifier import KNNClassifier
from torchknn._models.loading import load
from torchknn._models.regressor import KNNRegressor
from torchknn._tables.infer.categories import places_in
from torchknn._tables.infer.examples import Examples
from torchknn._tables.infer.schema import Schema
from torchknn._util.errors import Argument, InputError
from torchknn._util.options import check_k

from .matrices import Matrix, as_array, as_matrix
from .model_files import label_values, no_label, saved_table, table_to_save
from .scale_choice import Gain, gain_by_scaling
from .settings import Model, Settings, device_for, may_abstain, model_options, new_model
from .unseen import norms, with_column, with_zero_column


class Verdicts(NamedTuple):
    """What a model says of some consecutive queries."""

    predicted: np.ndarray  # places among the classes, or values; with no voter, NO_CLASS or NaN
    probabilities: np.ndarray | None  # (queries, classes)
    nearest: np.ndarray  # (queries, k) places among the training rows; -1 beyond the greatest distance


@dataclass
class Predictor:
    model: Model
    schema: Schema
    matrix: Matrix  # the training rows, unscaled
    targets: np.ndarray  # their places among the schema's classes, or their values
    rows: np.ndarray  # their numbers in the source
    places: np.ndarray  # of the model's classes among the schema's, which may have more
    gain: Gain | None = None  # by scaling, if that was left to `auto` and is clear
    ids: np.ndarray | None = None  # by which the model knows its rows, if not by their places

    @classmethod
    def train(
        cls, examples: Examples, settings: Settings, queries: int = 1, *, to_save: bool = False
    ) -> "Predictor":
        """Fit on all the examples. `queries`, roughly how many will follow, helps to choose the device.

        With `to_save`, the model itself knows its columns and classes by name, for use from Python.
        """
        schema, matrix, targets = examples.schema, examples.matrix(), examples.targets
        options = {"scale": "auto", **model_options(settings, schema.task)}
        options["device"] = device_for(options, matrix.shape, queries)
        check_k(new_model(schema.task, {**options, "scale": None}).k, len(examples))
        gain = None
        if options["scale"] == "auto":
            gain = gain_by_scaling(matrix, targets, schema.task, schema.one_hot, options, queries)
            # A greatest distance is in the data's units, unless the user names others.
            options["scale"] = "standard" if gain and not may_abstain(options) else None
        if options["scale"] is not None:
            options["unscaled"] = np.flatnonzero(schema.one_hot).tolist()
        rows, labels, places = matrix, targets, np.empty(0, np.intp)
        if schema.task == "classify":
            values = label_values(schema.classes) if to_save else np.arange(len(schema.classes))
            labels = values[targets] if to_save else targets
            places = np.flatnonzero(np.bincount(targets))
            if may_abstain(options):
                options["outlier_label"] = no_label(values)
        if to_save and schema.named and not schema.sparse:
            import pandas as pd

            rows = pd.DataFrame(matrix, columns=schema.matrix_names, copy=False)
        model = new_model(schema.task, options).fit(rows, labels)
        return cls(model, schema, matrix, targets, examples.rows, places, gain)

    @classmethod
    def load(cls, path: str | os.PathLike[str], settings: Settings, queries: int = 1) -> "Predictor":
        """Open a saved model. `settings` take the place of the saved ones."""
        model = load(path, device="cpu")
        if not isinstance(model, KNNClassifier | KNNRegressor):
            raise InputError(
                f"{path} holds a {type(model).__name__}, and a classifier or regressor is needed"
            )
        matrix, ids = as_matrix(model.rows_), as_array(model.ids_)
        if isinstance(model, KNNClassifier):
            labels = as_array(model.classes_)
            targets = np.searchsorted(labels, as_array(model.labels_))
        else:
            labels, targets = np.empty(0), as_array(model.targets_).astype(np.float64)
            if targets.size != len(targets):
                raise InputError(f"{path} predicts {targets.shape[1]} values a row, and one is needed")
        try:
            schema, rows = saved_table(model, matrix, labels)
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f"{path} has a damaged description of its columns. Fit the model again"
            ) from None
        changes = model_options(settings, schema.task)
        if changes.pop("scale", "auto") not in ("auto", model.scale):
            raise InputError(Argument("scale"), " is learnt when a model is fitted. To change it, fit again")
        model.to(device_for({"p": model.p, "metric": model.metric, **changes}, matrix.shape, queries))
        changes.pop("device", None)
        if may_abstain(changes) and isinstance(model, KNNClassifier) and model.outlier_label is None:
            model.outlier_label = no_label(labels)
        for name, value in changes.items():
            setattr(model, name, value)
        check_k(model.k, len(rows))
        return cls(model, schema, matrix, targets.ravel(), rows, np.arange(len(labels)), ids=ids)

    def save(self, path: str | os.PathLike[str]) -> None:
        self.model.metadata["table"] = table_to_save(self.schema, self.rows)
        self.model.save(path)

    def with_classes(self, classes: list[str]) -> "Predictor":
        """The same model, answering in places among more classes."""
        if classes == self.schema.classes:
            return self
        moved = np.array(places_in(classes, self.schema.classes))
        schema = replace(self.schema, classes=classes)
        return replace(self, schema=schema, targets=moved[self.targets], places=moved[self.places])

    def meeting(self, queries: Matrix, unseen: Matrix | None) -> "tuple[Predictor, Matrix]":
        """A predictor and queries whose distances count the queries' `unseen` values too."""
        if unseen is None or not unseen.count_nonzero():
            return self, queries
        return self._wider, with_column(queries, norms(unseen, self.model))

    @cached_property
    def _wider(self) -> "Predictor":
        zeros = np.zeros(len(self.rows), self.matrix.dtype)
        return replace(self, model=with_zero_column(self.model), matrix=with_column(self.matrix, zeros))

    @cached_property
    def usual(self) -> float:
        """The best answer that ignores the features: the training rows' commonest class, or their mean."""
        if self.schema.task == "regress":
            return float(self.targets.mean())
        return int(np.bincount(self.targets).argmax())

    def predict(self, queries: Matrix | None) -> np.ndarray:
        """As `Verdicts.predicted`. None leaves each training row out in turn."""
        return self.decoded(self.model.predict(queries))

    def verdicts(self, queries: Matrix | None) -> Iterator[Verdicts]:
        """The predictions with their grounds, a chunk of queries at a time."""
        for found in self.model.explain_chunks(queries):
            shares = self.widened(found.probabilities) if self.schema.task == "classify" else None
            yield Verdicts(self.decoded(found.predictions), shares, self.located(found.indices))

    def located(self, indices: Any) -> np.ndarray:
        """The places in `matrix` of the model's neighbours. -1 stays -1."""
        ids = as_array(indices)
        if self.ids is None:
            return ids
        order, ascending = self._sorted_ids
        return np.where(ids < 0, -1, order[np.searchsorted(ascending, ids)])

    @cached_property
    def _sorted_ids(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.ids is not None
        order = np.argsort(self.ids, kind="stable")
        return order, self.ids[order]

    def decoded(self, predictions: Any) -> np.ndarray:
        """The model's predictions as places among the schema's classes, or as float64."""
        values = as_array(predictions)
        if not isinstance(self.model, KNNClassifier):
            return values.astype(np.float64).ravel()
        labels = as_array(self.model.classes_)
        found = np.searchsorted(labels, values).clip(max=len(labels) - 1)
        return np.where(labels[found] == values, self.places[found], NO_CLASS)

    def widened(self, by_class: Any) -> np.ndarray:
        """A table with a column for each of the model's classes, given one for each of the schema's."""
        table = as_array(by_class)
        if len(self.places) == len(self.schema.classes):
            return table
        wide = np.zeros((len(table), len(self.schema.classes)), table.dtype)
        wide[:, self.places] = table
        return wide


def is_unanswered(predicted: np.ndarray) -> np.ndarray:
    """Which predictions had no voter."""
    return np.isnan(predicted) if predicted.dtype.kind == "f" else predicted == NO_CLASS

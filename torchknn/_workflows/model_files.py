"""What a saved model keeps of its table: labels that mean something, the columns and the rows' numbers."""

import json
import os
from typing import Any

import numpy as np
import safetensors

from torchknn._tables.infer.categories import numeric_values
from torchknn._tables.infer.schema import Feature, Schema, SparseFeatures
from torchknn._tables.io.cells import spelt
from torchknn._tables.io.numerals import EXACT_INTEGERS
from torchknn._tables.io.table import unnamed

from .matrices import Matrix, as_array, is_sparse
from .settings import Model


def holds_model(path: str | os.PathLike[str]) -> bool:
    """Whether a file is one of our models, rather than any other safetensors file, by its header alone."""
    try:
        with safetensors.safe_open(os.fspath(path), "pt") as file:
            return json.loads(file.metadata()["torchknn"])["kind"] in ("classifier", "regressor")
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        return False


def label_values(classes: list[str]) -> np.ndarray:
    """Labels that sort as the classes do, and that mean something to whoever loads the model in Python."""
    values = numeric_values(classes)
    if values is None:
        return np.array(classes, dtype=object)
    if all(abs(value) < EXACT_INTEGERS and value == int(value) for value in values):
        return np.array([int(value) for value in values])
    floats = np.array([float(value) for value in values])
    return floats if np.isfinite(floats).all() and np.diff(floats).all() else np.arange(len(classes))


def no_label(labels: np.ndarray) -> str | float:
    """A label of the same kind as these, and none of them."""
    return "" if labels.dtype.kind in "OU" else min(-1, 2 * labels.min().item())


def table_to_save(schema: Schema, rows: np.ndarray) -> dict[str, Any]:
    """The schema, and the rows' numbers in their source as runs of (first, length)."""
    starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
    runs = np.column_stack([rows[starts], np.diff(starts, append=len(rows))])
    return {**schema.as_dict(), "row_runs": runs.tolist()}


def saved_table(model: Model, matrix: Matrix, labels: np.ndarray) -> tuple[Schema, np.ndarray]:
    """The schema and row numbers that `table_to_save` gave; for a model from Python, plain ones and ids."""
    width, ids, classes = matrix.shape[1], as_array(model.ids_), [spelt(label) for label in labels]
    if "table" not in model.metadata:
        names = model.feature_names_in_
        features = (
            SparseFeatures(range(1, width + 1))
            if is_sparse(matrix)
            else [Feature(str(names[at]) if names else unnamed(at), at) for at in range(width)]
        )
        task = "classify" if classes else "regress"
        return Schema(features, "label", classes, width, width + 1, bool(names), task, label_known=False), ids
    saved = dict(model.metadata["table"])
    runs = saved.pop("row_runs")
    # `partial_fit` and `remove` may have changed the rows and classes since.
    spellings = dict(zip(label_values(saved["classes"]).tolist(), saved["classes"], strict=True))
    saved["classes"] = list(map(spellings.get, labels.tolist(), classes))
    schema = Schema.from_dict(saved)
    if schema.offsets[-1] != width:
        raise ValueError("the features do not match the rows")
    rows = np.concatenate([np.arange(start, start + length) for start, length in runs])
    return schema, rows[ids] if ids.max() < len(rows) else ids

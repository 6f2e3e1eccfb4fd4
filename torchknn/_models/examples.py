"""Checking what a user gives to `fit` and `score`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchknn._core.frames import check_aligned, column_names, match_columns
from torchknn._core.inputs import as_numbers, as_rows, check_columns
from torchknn._search.row_set import RowSet
from torchknn._util.errors import Argument, InputError

from .loaders import row_batches
from .training_set import TrainingSet

ReadTargets = Callable[[Any, int], tuple[Tensor, np.ndarray | None]]
"""Gives a copy of so many checked targets, and the classes if they are class codes."""


def read_examples(
    X: Any, y: Any, sample_weight: Any, read_targets: ReadTargets, like: TrainingSet | None
) -> TrainingSet:
    """A checked copy of rows and their targets, or of a loader's, with the columns of `like` if given."""
    check_aligned(X, y=y, sample_weight=sample_weight)
    data = None
    for rows, targets in [(X, y)] if y is not None else row_batches("X", X):
        # Later gradients may need these rows. This turns gradients on, so a loader must run outside it.
        with torch.inference_mode(False):
            batch = _batch(rows, targets, read_targets, like if data is None else data)
            data = batch if data is None or not len(data) else data.extended(batch)
    assert data is not None
    if sample_weight is None:
        return data
    with torch.inference_mode(False):
        weighted = data.rows.replaced(weights=as_sample_weight(sample_weight, len(data)))
    return TrainingSet(weighted, data.classes, data.names, data.target_names)


def as_sample_weight(sample_weight: Any, count: int) -> Tensor:
    """A float64 copy of `count` checked weights."""
    name, weights = Argument("sample_weight"), as_numbers("sample_weight", sample_weight, copy=True).double()
    if weights.shape != (count,):
        raise InputError(
            name, f" must have one number for each of the {count} rows; got {tuple(weights.shape)}"
        )
    if count and float(weights.min()) < 0:
        raise InputError(
            name, f" must be at least 0; got {float(weights.min())} in row {int(weights.argmin())}"
        )
    return weights


def score_weights(sample_weight: Any, count: int) -> Tensor:
    """The checked weights of `count` scored queries, on the CPU."""
    if not count:
        raise InputError(Argument("X"), " must have at least one row to score; got 0")
    weights = as_sample_weight(np.ones(count) if sample_weight is None else sample_weight, count).cpu()
    if not weights.numpy().any():
        raise InputError(Argument("sample_weight"), " must be above 0 for some row; got only zeros")
    return weights


def _batch(X: Any, y: Any, read_targets: ReadTargets, like: TrainingSet | None) -> TrainingSet:
    names = column_names(X) if like is None else like.names
    rows = as_rows("X", match_columns("X", X, names), copy=True)
    if like is not None:
        check_columns("X", rows.shape, like.rows.rows.shape[1])
    several = len(getattr(y, "columns", ())) > 1
    target_names = like.target_names if like is not None else column_names(y) if several else None
    targets, classes = read_targets(match_columns("y", y, target_names), len(rows))
    return TrainingSet(RowSet(rows, {"targets": targets}), classes, names, target_names)

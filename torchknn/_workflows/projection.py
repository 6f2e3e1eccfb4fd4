"""A model's rows and some new points, in two or three dimensions for a plot."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .answers import Answer
from .matrices import busiest_columns, dense
from .predictor import Predictor

_MOST_ROWS = 4000
_MOST_SPARSE_COLUMNS = 500
_MOST_CELLS = 1 << 22


class Projection(NamedTuple):
    rows: np.ndarray  # a sample of the training rows, with every neighbour among them
    targets: np.ndarray  # their classes or values
    points: np.ndarray
    neighbors: list[np.ndarray]  # for each point, places in `rows`
    axes: list[str]


def project(predictor: Predictor, answers: Sequence[Answer]) -> Projection:
    """Up to three columns are kept as they are, and a single one is set against the label.

    More give their three principal axes, after the model's kind of scaling.
    """
    schema, count = predictor.schema, len(predictor.rows)
    columns = busiest_columns(predictor.matrix, _MOST_SPARSE_COLUMNS)
    size = min(count, _MOST_ROWS, max(_MOST_CELLS // len(columns), 100))
    sample = np.random.default_rng(0).choice(count, size, replace=False)
    shown = np.union1d(sample, np.concatenate([answer.indices for answer in answers]))
    rows, targets = dense(predictor.matrix[shown][:, columns]), predictor.targets[shown]
    points = np.array([answer.point[columns] for answer in answers])
    if len(columns) > 3:
        rows, points, axes = _principal_axes(rows, points, predictor.model.scale, schema.one_hot[columns])
    else:
        axes = schema.matrix_names
    if len(columns) == 1:
        predicted = predictor.predict(points)
        rows, points = np.column_stack([rows, targets]), np.column_stack([points, predicted])
        axes.append("class number" if schema.classes else schema.label)
    neighbors = [np.searchsorted(shown, answer.indices) for answer in answers]
    return Projection(rows, targets, points, neighbors, axes)


def _principal_axes(
    rows: np.ndarray, points: np.ndarray, scale: str | None, one_hot: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    centre = rows.mean(axis=0)
    spread = {"standard": rows.std(axis=0), "minmax": np.ptp(rows, axis=0)}.get(scale or "", np.ones(1))
    rows, points = (
        (values - centre) / np.where(one_hot | (spread == 0), 1, spread) for values in (rows, points)
    )
    # Rows of zeros change no axis, and make sure that there are three.
    _, strengths, directions = np.linalg.svd(
        np.vstack([rows, np.zeros((2, len(centre)))]), full_matrices=False
    )
    shares = (strengths / (np.linalg.norm(strengths) or 1)) ** 2
    names = [f"principal axis {at + 1} ({shares[at]:.0%})" for at in range(3)]
    return rows @ directions[:3].T, points @ directions[:3].T, names

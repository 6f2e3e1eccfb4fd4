"""A model's rows and some new points, in two or three dimensions for a plot."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .predictor import Answer, Predictor

_MOST_ROWS = 4000
_MOST_CELLS = 1 << 22


class Projection(NamedTuple):
    rows: np.ndarray  # a sample of the training rows, with every neighbour among them
    codes: np.ndarray  # their classes
    points: np.ndarray
    neighbors: list[np.ndarray]  # for each point, places in `rows`
    axes: list[str]


def project(predictor: Predictor, answers: Sequence[Answer]) -> Projection:
    """Up to three columns are kept as they are, and a single one is set against the class.

    More give their three principal axes, after the model's kind of scaling.
    """
    count, width = predictor.matrix.shape
    size = min(count, _MOST_ROWS, max(_MOST_CELLS // width, 100))
    sample = np.random.default_rng(0).choice(count, size, replace=False)
    shown = np.union1d(sample, np.concatenate([answer.indices for answer in answers]))
    rows = predictor.matrix[shown].astype(np.float64)
    points = np.array([answer.point for answer in answers], dtype=np.float64)
    codes = predictor.codes(predictor.model.labels_[shown])
    axes = predictor.schema.matrix_names
    if width == 1:
        predicted = [predictor.schema.classes.index(answer.prediction) for answer in answers]
        rows, points = np.column_stack([rows, codes]), np.column_stack([points, predicted])
        axes.append("class number")
    elif width > 3:
        rows, points, axes = _principal_axes(rows, points, predictor.model.scale)
    return Projection(
        rows, codes, points, [np.searchsorted(shown, answer.indices) for answer in answers], axes
    )


def _principal_axes(
    rows: np.ndarray, points: np.ndarray, scale: str | None
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    centre = rows.mean(axis=0)
    spread = {"standard": rows.std(axis=0), "minmax": np.ptp(rows, axis=0)}.get(scale or "", np.ones(1))
    rows, points = ((values - centre) / np.where(spread > 0, spread, 1) for values in (rows, points))
    # Rows of zeros change no axis, and make sure that there are three.
    _, strengths, directions = np.linalg.svd(
        np.vstack([rows, np.zeros((2, len(centre)))]), full_matrices=False
    )
    shares = (strengths / (np.linalg.norm(strengths) or 1)) ** 2
    names = [f"principal axis {at + 1} ({shares[at]:.0%})" for at in range(3)]
    return rows @ directions[:3].T, points @ directions[:3].T, names

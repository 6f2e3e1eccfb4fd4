"""The small, ragged, hard data on which a kernel proves itself."""

import math

import numpy as np
import torch
from torch import Tensor

from torchknn._core.metric import Kind, Metric

ROWS, QUERIES = 389, 19
_MOST_COLUMNS = 299  # wider rows only repeat the kernels' loops


def fixture(rows: Tensor, queries: Tensor, metric: Metric) -> tuple[Tensor, Tensor]:
    """Rows and queries with the dtypes, the device and, up to a point, the columns of these.

    There are exact ties, zero rows, sums that cancel around an offset, and columns of many sizes, whose
    sum depends on its order. Float64 data also gets squares that overflow and vanish.
    """
    random, places = np.random.default_rng(0), metric.kind == Kind.HAVERSINE
    columns = 2 if places else min(rows.shape[1], _MOST_COLUMNS)
    values = random.standard_normal((ROWS + QUERIES, columns)) * 2.0 ** random.integers(-6, 4, columns)
    values[::3] = random.integers(3, size=values[::3].shape)
    values[1::7] = values[1::7] / 64 + 100
    values[5::50], values[-4:] = 0.0, values[10:14]
    values[40:44] = values[10]
    if rows.dtype == queries.dtype == torch.float64:
        values[20] *= 1e200 if metric.follows_norm else 1e100
        values[21] *= 1e-200
    if places:
        embedded = metric.embed(torch.from_numpy(np.arctan(values) * [1, math.pi]))
        return embedded[:ROWS].to(rows.device), embedded[ROWS:].to(rows.device)
    return _like(values[:ROWS], rows), _like(values[ROWS:], queries)


def _like(values: np.ndarray, tensor: Tensor) -> Tensor:
    if not tensor.is_floating_point():
        values = np.abs(values * 4).round() % 128
    return torch.from_numpy(values).to(tensor.dtype).to(tensor.device)


def shape_of(rows: Tensor, queries: Tensor, metric: Metric) -> tuple[object, ...]:
    """All that a `fixture` depends on."""
    return metric, rows.dtype, queries.dtype, min(rows.shape[1], _MOST_COLUMNS)

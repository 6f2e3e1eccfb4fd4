"""Why a pair need not be measured. These formulas run on arrays, and are compiled into the kernel too.

A distance splits into a part for each of the two rows, and a `total` of `shared_term` over the columns
that both have, which an inverted index adds up:

    squared Euclidean   |q|^2 + |r|^2 - 2 sum(q r)
    Manhattan           |q| + |r| - sum(|q| + |r| - |q - r|)
    cosine              1 - sum(q r) / |r|, with q at unit length
    dot                 -sum(q r)

For a pair with n values in all, this and the exact measure differ by under 8 n + 64 roundings of the parts
(for dot, of the product of the lengths). That is about 1e-13, and a key is 2e-10 wide. So both ends of the
interval nearly always have the same key, which is then the pair's. Mass ties are settled this way.
"""

from typing import Any

import numpy as np

from torchknn._core.metric import Kind

EUCLIDEAN, MANHATTAN, COSINE, DOT = map(int, (Kind.EUCLIDEAN, Kind.MANHATTAN, Kind.COSINE, Kind.DOT))
UNTOUCHED = -0.0
"""A total starts as this. Adding anything but -0.0 changes it for good, even terms that cancel."""
UNDERFLOW = 1e-300
"""Covers all the terms that were too small for float64."""


def tolerance(values: int) -> float:
    """The relative error of `estimate`, for pairs with at most so many values."""
    return (values + 8) * 2.0**-50


def shared_term(kind: int, query: Any, row: Any) -> Any:
    """What a column that both have adds to a pair's total."""
    return np.abs(query) + np.abs(row) - np.abs(query - row) if kind == MANHATTAN else query * row


def estimate(kind: int, total: Any, query_size: Any, row_size: Any, relative: float) -> tuple[Any, Any]:
    """A pair's distance (squared, if Euclidean) and the greatest error in it. NaN says to measure it."""
    if kind == COSINE:
        return 1.0 - total * row_size, relative
    if kind == DOT:
        touched = (total != 0.0) | (np.copysign(1.0, total) > 0.0)
        return 0.0 - total, (query_size * row_size * relative + UNDERFLOW) * touched
    parts = query_size + row_size
    return parts - total * (2.0 if kind == EUCLIDEAN else 1.0), parts * relative + UNDERFLOW


def as_distance(kind: int, value: Any) -> Any:
    """The distance for an end of the interval from `estimate`."""
    if kind == DOT:
        return value
    return np.sqrt(np.maximum(value, 0.0)) if kind == EUCLIDEAN else np.maximum(value, 0.0)

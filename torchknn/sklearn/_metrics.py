"""scikit-learn's metrics that a change of coordinates turns into one of ours."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from torchknn._core.metric import Metric

_POWERS = {
    **dict.fromkeys(("euclidean", "l2"), 2.0),
    **dict.fromkeys(("manhattan", "cityblock", "l1"), 1.0),
    **dict.fromkeys(("chebyshev", "infinity"), math.inf),
}
_EUCLIDEAN, _COSINE, _HAVERSINE = (Metric.named(name, 2) for name in ("euclidean", "cosine", "haversine"))


class Translation(NamedTuple):
    """The distance is that of `metric` between the `coordinates` of two rows, or its square."""

    metric: Metric
    coordinates: Callable[[np.ndarray], np.ndarray] | None = None
    squared: bool = False


def translate(name: Any, parameters: dict[str, Any], rows: Any) -> Translation | None:
    """For an effective metric and its parameters. None leaves it, and any error, to scikit-learn."""
    if not isinstance(name, str):
        return None
    given = {key: value for key, value in parameters.items() if value is not None}
    if name in ("minkowski", "p"):
        metric = Metric.named("minkowski", given.pop("p", 2.0))
        if set(given) != {"w"}:
            return None if given else Translation(metric)
        weights = _column_values(given["w"], rows)
        return (
            None if weights is None else _stretched(metric, rows, weights ** (1 / metric.p) * (weights > 0))
        )
    if name == "seuclidean" and set(given) == {"V"}:
        variances = _column_values(given["V"], rows)
        return (
            None
            if variances is None or not variances.all()
            else _stretched(_EUCLIDEAN, rows, variances**-0.5)
        )
    if name == "mahalanobis" and set(given) in ({"V"}, {"VI"}):
        return _whitened(rows, given)
    if given or (name == "haversine" and rows.shape[1] != 2):
        return None
    if name in _POWERS:
        return Translation(Metric.named("minkowski", _POWERS[name]))
    return {
        "sqeuclidean": Translation(_EUCLIDEAN, squared=True),
        "cosine": Translation(_COSINE),
        "correlation": Translation(_COSINE, _centred_rows),
        "haversine": Translation(_HAVERSINE, _wrapped_angles),
    }.get(name)


def _column_values(values: Any, rows: Any) -> np.ndarray | None:
    """`values` if they are a finite number of at least 0 for each column."""
    array = np.asarray(values)
    fits = array.shape == rows.shape[1:] and array.dtype.kind in "biuf"
    return array.astype(np.float64) if fits and ((array >= 0) & np.isfinite(array)).all() else None


def _origin(rows: np.ndarray) -> np.ndarray:
    """A typical value of each column. Taken off first, a large offset costs the differences no digits."""
    sample = np.sort(rows[:: math.ceil(len(rows) / 256)], 0)
    return sample[len(sample) // 2].astype(np.float64)


def _stretched(metric: Metric, rows: np.ndarray, factors: np.ndarray) -> Translation:
    origin = _origin(rows)

    def coordinates(points: np.ndarray) -> np.ndarray:
        moved = points - origin
        return np.multiply(moved, factors, out=moved)

    return Translation(metric, coordinates)


def _whitened(rows: np.ndarray, given: dict[str, Any]) -> Translation | None:
    """With VI = L L', the Mahalanobis distance is the length of (x - y) L."""
    try:
        inverse = np.asarray(given["VI"], np.float64) if "VI" in given else np.linalg.inv(given["V"])
        if inverse.shape != rows.shape[1:] * 2 or not np.isfinite(inverse).all():
            return None
        factor, origin = np.linalg.cholesky((inverse + inverse.T) / 2), _origin(rows)
    except np.linalg.LinAlgError:
        return None
    # Not BLAS, whose last bits depend on a row's place in the batch: equal rows must stay equal.
    return Translation(_EUCLIDEAN, lambda points: np.einsum("ij,jk->ik", points - origin, factor))


def _centred_rows(points: np.ndarray) -> np.ndarray:
    centred = np.subtract(points, points[:, :1], dtype=np.float64)  # so that a constant row is exactly 0
    return np.subtract(centred, centred.mean(1, keepdims=True), out=centred)


def _wrapped_angles(points: np.ndarray) -> np.ndarray:
    """The same places, within the ranges that our metric takes. scikit-learn takes any angle."""
    limits = np.array([math.pi / 2, 2 * math.pi]) * (1 + 1e-7)
    if not (outside := (np.abs(points) > limits).any(1)).any():
        return points
    warnings.warn(
        "metric 'haversine' takes latitude and longitude in radians, and some are beyond their range; "
        "multiply degrees by pi / 180",
        stacklevel=2,
    )
    wrapped = points.astype(np.float64)
    north, east = wrapped[outside].T
    east = east + math.pi * (np.cos(north) < 0)  # over the pole
    wrapped[outside] = np.c_[np.arctan2(np.sin(north), np.abs(np.cos(north))), east % (2 * math.pi)]
    return wrapped

"""The regressors. A `weights` function sees all the queries at once, so the inherited mean serves it."""

import warnings
from typing import Any

import numpy as np
import torch
from sklearn import neighbors

from ._base import KNeighbors, RadiusNeighbors
from ._voting import ballots, outcomes


class KNeighborsRegressor(KNeighbors, neighbors.KNeighborsRegressor):
    """scikit-learn's regressor by the mean of the nearest rows. `y` may have several columns.

    Args:
        n_neighbors: How many rows vote. Of those tied at the last distance, the earlier ones do.
        weights: "uniform", "distance", or a function of all the queries' distances.
        algorithm, leaf_size, metric, p, metric_params, n_jobs, device, engine: As in `NearestNeighbors`.

    Example:
        >>> from torchknn.sklearn import KNeighborsRegressor
        >>> KNeighborsRegressor(2).fit([[0], [3], [1]], [5, 7, 6]).predict([[4]])
        array([6.5])
    """

    def __init__(
        self,
        n_neighbors: int | None = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Any = None,
        engine: str = "auto",
    ) -> None:
        super().__init__()
        self._keep(locals())

    def predict(self, X: Any) -> Any:
        """The weighted mean of the targets of each query's neighbours.

        Args:
            X: (queries, features), dense or sparse. None asks for each training row among the others.

        Returns:
            (queries,) or (queries, targets), as `y` was.

        Example:
            >>> from torchknn.sklearn import KNeighborsRegressor
            >>> KNeighborsRegressor(2).fit([[0], [3], [1]], [5, 7, 6]).predict([[2]])
            array([6.5])
        """
        if callable(self.weights):
            return super().predict(X)
        means = outcomes(
            self._nearest(X),
            self._finder.metric,
            self.weights,
            [_targets(self._y)],
            lambda _, poll, weighting: poll.mean(weighting, torch.float64),
        )
        return _like_targets(means[0], self._y, self.weights)


class RadiusNeighborsRegressor(RadiusNeighbors, neighbors.RadiusNeighborsRegressor):
    """scikit-learn's regressor by the mean of the rows within a distance. `y` may have several columns.

    Args:
        radius: The rows within this distance vote.
        weights: "uniform", "distance", or a function of all the queries' distances.
        algorithm, leaf_size, metric, p, metric_params, n_jobs, device, engine: As in `NearestNeighbors`.

    Example:
        >>> from torchknn.sklearn import RadiusNeighborsRegressor
        >>> RadiusNeighborsRegressor(3).fit([[0], [3], [1]], [5, 7, 6]).predict([[4]])
        array([6.5])
    """

    def __init__(
        self,
        radius: float | None = 1.0,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Any = None,
        engine: str = "auto",
    ) -> None:
        super().__init__()
        self._keep(locals())

    def predict(self, X: Any) -> Any:
        """The weighted mean of the targets of each query's neighbours; NaN, with a warning, if it has none.

        Args:
            X: (queries, features), dense or sparse. None asks for each training row among the others.

        Returns:
            (queries,) or (queries, targets), as `y` was.

        Example:
            >>> from torchknn.sklearn import RadiusNeighborsRegressor
            >>> RadiusNeighborsRegressor(1).fit([[0], [3], [1]], [5, 7, 6]).predict([[2]])
            array([6.5])
        """
        if callable(self.weights):
            return super().predict(X)
        found, targets = self._within(X), _targets(self._y).reshape(len(self._y), -1)
        means = np.concatenate([some.means(targets) for some in ballots(found, self.weights)])
        if np.isnan(means).any():
            message = "One or more samples have no neighbors within specified radius; predicting NaN."
            warnings.warn(message, stacklevel=2)
        return _like_targets(means, self._y, self.weights)


def _targets(y: np.ndarray) -> np.ndarray:
    return y if y.dtype == np.float32 else y.astype(np.float64, copy=False)


def _like_targets(means: np.ndarray, y: np.ndarray, weights: str | None) -> np.ndarray:
    """As in scikit-learn, a plain mean of float32 targets is float32."""
    narrow = y.dtype == np.float32 and weights != "distance"
    return means.reshape(-1, *y.shape[1:]).astype(np.float32 if narrow else np.float64, copy=False)

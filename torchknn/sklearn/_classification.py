"""The classifiers. A `weights` function sees all the queries at once, so the inherited vote serves it."""

import warnings
from typing import Any

import numpy as np
import torch
from sklearn import neighbors
from torch import Tensor

from torchknn._core.labels import encode
from torchknn._core.vote import Poll
from torchknn._core.weighting import Weighting
from torchknn._util.errors import InputError

from ._base import KNeighbors, RadiusNeighbors
from ._voting import ballots, outcomes


class _Classes:
    """Treats one output as a list of one."""

    classes_: Any
    outputs_2d_: bool
    _y: np.ndarray

    @property
    def _classes_by_output(self) -> list[np.ndarray]:
        return self.classes_ if self.outputs_2d_ else [self.classes_]

    @property
    def _codes_by_output(self) -> list[np.ndarray]:
        return list(self._y.T) if self.outputs_2d_ else [self._y]

    def _fit(self, X: Any, y: Any = None) -> Any:
        """Text labels are numbered first: scikit-learn's sorting of them takes longer than a search."""
        numbered = _numbered_text(y)
        super()._fit(X, y if numbered is None else numbered[1])  # type: ignore[misc]
        if numbered is not None:
            self.classes_ = numbered[0]
        return self


class KNeighborsClassifier(_Classes, KNeighbors, neighbors.KNeighborsClassifier):
    """scikit-learn's classifier by a vote of the nearest rows. `y` may have several columns.

    Args:
        n_neighbors: How many rows vote. Of those tied at the last distance, the earlier ones do.
        weights: "uniform", "distance", or a function of all the queries' distances.
        algorithm, leaf_size, metric, p, metric_params, n_jobs, device, engine: As in `NearestNeighbors`.

    Example:
        >>> from torchknn.sklearn import KNeighborsClassifier
        >>> KNeighborsClassifier(1).fit([[0], [3], [1]], [5, 7, 5]).predict([[4]])
        array([7])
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
        """Classify each query. A tied vote goes to the first class.

        Args:
            X: (queries, features), dense or sparse. None asks for each training row among the others.

        Returns:
            (queries,) labels, or (queries, outputs).

        Example:
            >>> from torchknn.sklearn import KNeighborsClassifier
            >>> KNeighborsClassifier(3).fit([[0], [3], [1]], [5, 7, 5]).predict([[2]])
            array([5])
        """
        if callable(self.weights):
            return super().predict(X)
        winners = outcomes(
            self._nearest(X), self._finder.metric, self.weights, self._codes_by_output, self._winners
        )
        labels = [
            classes.take(codes) for classes, codes in zip(self._classes_by_output, winners, strict=True)
        ]
        return np.stack(labels, 1) if self.outputs_2d_ else labels[0]

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of each query's vote.

        Args:
            X: (queries, features), dense or sparse. None asks for each training row among the others.

        Returns:
            (queries, classes), or a list of those if there are several outputs.

        Example:
            >>> from torchknn.sklearn import KNeighborsClassifier
            >>> KNeighborsClassifier(2).fit([[0], [3], [1]], [5, 7, 5]).predict_proba([[2]])
            array([[0.5, 0.5]])
        """
        if callable(self.weights):
            return super().predict_proba(X)
        shares = outcomes(
            self._nearest(X), self._finder.metric, self.weights, self._codes_by_output, self._shares
        )
        return shares if self.outputs_2d_ else shares[0]

    def _winners(self, output: int, poll: Poll, weighting: Weighting) -> Tensor:
        return poll.count(weighting, len(self._classes_by_output[output])).winners()

    def _shares(self, output: int, poll: Poll, weighting: Weighting) -> Tensor:
        return poll.count(weighting, len(self._classes_by_output[output])).probabilities(torch.float64)


class RadiusNeighborsClassifier(_Classes, RadiusNeighbors, neighbors.RadiusNeighborsClassifier):
    """scikit-learn's classifier by a vote of the rows within a distance. `y` may have several columns.

    Args:
        radius: The rows within this distance vote.
        weights: "uniform", "distance", or a function of all the queries' distances.
        outlier_label: For a query with no such row: a label, "most_frequent", or None for an error.
        algorithm, leaf_size, metric, p, metric_params, n_jobs, device, engine: As in `NearestNeighbors`.

    Example:
        >>> from torchknn.sklearn import RadiusNeighborsClassifier
        >>> RadiusNeighborsClassifier(1.5).fit([[0], [3], [1]], [5, 7, 5]).predict([[4]])
        array([7])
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
        outlier_label: Any = None,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Any = None,
        engine: str = "auto",
    ) -> None:
        super().__init__()
        self._keep(locals())

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of each query's vote. With no voter, all goes to the `outlier_label`.

        Args:
            X: (queries, features), dense or sparse. None asks for each training row among the others.

        Returns:
            (queries, classes), or a list of those if there are several outputs.

        Example:
            >>> from torchknn.sklearn import RadiusNeighborsClassifier
            >>> RadiusNeighborsClassifier(1).fit([[0], [3], [1]], [5, 7, 5]).predict_proba([[2]])
            array([[0.5, 0.5]])
        """
        if callable(self.weights):
            return super().predict_proba(X)
        found = self._within(X)
        outputs = list(zip(self._codes_by_output, map(len, self._classes_by_output), strict=True))
        chunks = [[some.shares(*output) for output in outputs] for some in ballots(found, self.weights)]
        shares = [np.concatenate(tables) for tables in zip(*chunks, strict=True)]
        if len(outliers := np.flatnonzero(~shares[0].any(1))):
            self._label_outliers(outliers, shares)
        return shares if self.outputs_2d_ else shares[0]

    def _label_outliers(self, outliers: np.ndarray, shares: list[np.ndarray]) -> None:
        """The messages are worded as scikit-learn's."""
        if self.outlier_label_ is None:
            raise InputError(
                f"No neighbors found for test samples {outliers!r}, you can try using larger radius, giving "
                "a label for outliers, or considering removing them from your dataset."
            )
        for table, classes, label in zip(shares, self._classes_by_output, self.outlier_label_, strict=True):
            table[outliers] = is_label = classes == label
            if not is_label.any():
                effect = "All class probabilities of outliers will be assigned with 0."
                warnings.warn(f"Outlier label {label} is not in training classes. {effect}", stacklevel=3)


def _numbered_text(y: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """The classes and codes of one column of text. Other labels, good or bad, are left to scikit-learn."""
    labels = np.asarray(y)
    if labels.ndim != 1 or labels.dtype.kind not in "OU":
        return None
    objects = labels.astype(object, copy=False)
    if set(map(type, objects)) != {str}:
        return None
    classes, codes = encode(objects)
    return classes.astype(labels.dtype), codes

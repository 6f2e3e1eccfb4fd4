"""Drop-in `KNeighborsClassifier` and `KNeighborsRegressor`: scikit-learn's names, NumPy results."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

try:
    from scipy.sparse import csr_matrix
    from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError("torchknn.sklearn needs scikit-learn 1.6 or newer: pip install scikit-learn") from error

from torchknn._engines.interface import Request
from torchknn._search.chunks import Results, in_pieces
from torchknn._search.options import SearchOptions
from torchknn._search.searcher import Own, Searcher

from ._core import vote
from ._core.inputs import as_numbers, as_rows
from ._core.labels import as_labels, encode
from ._core.metric import Metric
from ._core.ranking import NeighborLists
from ._search.references import References
from ._util.one_thread import take
from ._util.options import check_choice, check_count

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor"]

_P_OF_METRIC = {
    **dict.fromkeys(("euclidean", "l2"), 2.0),
    **dict.fromkeys(("manhattan", "cityblock", "l1"), 1.0),
    **dict.fromkeys(("chebyshev", "infinity"), math.inf),
}


class _KNeighbors(MultiOutputMixin, BaseEstimator):
    """`algorithm`, `leaf_size` and `n_jobs` cannot change an answer, so they are checked and not used.

    `device` and `engine` are torchknn's own. Threads follow `torch.get_num_threads()`.
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Any = None,
        engine: str = "auto",
    ) -> None:
        self.n_neighbors, self.weights, self.algorithm, self.leaf_size = (
            n_neighbors,
            weights,
            algorithm,
            leaf_size,
        )
        self.p, self.metric, self.metric_params, self.n_jobs = p, metric, metric_params, n_jobs
        self.device, self.engine = device, engine

    def fit(self, X: Any, y: Any) -> Self:
        """Keep a copy of the rows and their targets. If it fails, the model stays as it was."""
        before = dict(vars(self))
        try:
            self._fit_targets(self._fit_rows(X, y))
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """The distances and rows of the neighbours; with no `X`, of each training row left out."""
        distances, rows = self._search(X, lambda found: found[1:], n_neighbors)
        return (distances, rows) if return_distance else rows

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """The neighbours as a sparse (queries, training rows) matrix of ones or of distances."""
        check_choice("mode", mode, ("connectivity", "distance"))
        distances, rows = self.kneighbors(X, n_neighbors)
        values = distances.ravel() if mode == "distance" else np.ones(rows.size)
        starts = np.arange(0, rows.size + 1, rows.shape[1])
        return csr_matrix((values, rows.ravel(), starts), shape=(len(rows), self.n_samples_fit_))

    def _fit_rows(self, X: Any, y: Any) -> np.ndarray:
        """Check the parameters and keep the rows; returns `y` as an array."""
        check_count("n_neighbors", self.n_neighbors)
        check_count("leaf_size", self.leaf_size)
        check_choice("algorithm", self.algorithm, ("auto", "ball_tree", "kd_tree", "brute"))
        check_choice("metric", self.metric, ("minkowski", "cosine", *_P_OF_METRIC))
        self._check_weights()
        if self.metric_params:
            raise ValueError(f"metric_params is not supported, and must be None; got {self.metric_params!r}")
        p = self.p if self.metric == "minkowski" else _P_OF_METRIC.get(self.metric, 2.0)
        metric = Metric.named("cosine" if self.metric == "cosine" else "minkowski", p)
        X, y = validate_data(self, X, y, multi_output=True)
        self._references = References.of(X, metric, self.device, copy=True, name="X")
        self.n_samples_fit_ = len(X)
        self.effective_metric_ = next((name for name in _P_OF_METRIC if _P_OF_METRIC[name] == p), "minkowski")
        self.effective_metric_ = self.effective_metric_ if self.metric == "minkowski" else self.metric
        self.effective_metric_params_ = {"p": p} if self.effective_metric_ == "minkowski" else {}
        return y

    def _fit_targets(self, y: np.ndarray) -> None:
        raise NotImplementedError

    def _check_weights(self) -> None:
        if not callable(self.weights):
            check_choice("weights", self.weights, ("uniform", "distance", None))

    def _search(
        self, X: Any, summary: Callable[[NeighborLists], Sequence[Tensor]], k: int | None = None
    ) -> list[np.ndarray]:
        check_is_fitted(self)
        queries = None if X is None else as_rows("X", validate_data(self, X, reset=False))
        k = check_count("n_neighbors", self.n_neighbors if k is None else k)
        if k > self.n_samples_fit_ - (X is None):
            relation = "<" if X is None else "<="
            found = f"n_neighbors = {k}, n_samples_fit = {self.n_samples_fit_}"
            raise ValueError(f"Expected n_neighbors {relation} n_samples_fit, but {found}")
        asked = Own() if queries is None else queries
        results = Results(self._searcher.count(asked), torch.device("cpu"))
        for chunk in in_pieces(self._searcher.search(asked, Request(k), SearchOptions(self.engine))):
            results.add(chunk, *summary(chunk.lists))
        return [part.numpy() for part in results.tensors]

    @property
    def _searcher(self) -> Searcher:
        return self._references.rows.searcher(self._references.metric)

    def _vote(self, X: Any, count: Callable[[Tensor, Tensor | None], Sequence[Tensor]]) -> list[np.ndarray]:
        """`count(rows, weights)` for the neighbours of `X`."""
        self._check_weights()
        given = self.weights
        weights = (
            (lambda distances: given(distances.cpu().numpy())) if callable(given) else given or "uniform"
        )

        def summary(found: NeighborLists) -> Sequence[Tensor]:
            return count(
                found.rows, vote.neighbor_weights(found, self._searcher.metric, weights, torch.float64)
            )

        return self._search(X, summary)


class KNeighborsClassifier(ClassifierMixin, _KNeighbors):
    """scikit-learn's classifier of that name, on torchknn's exact search. `y` may have several columns."""

    def _fit_targets(self, y: np.ndarray) -> None:
        self.outputs_2d_ = y.ndim == 2 and y.shape[1] > 1
        y = y if self.outputs_2d_ else column_or_1d(y, warn=True)
        encoded = [encode(as_labels(column)) for column in y.reshape(len(y), -1).T]
        self._classes = [classes.astype(y.dtype) for classes, _ in encoded]
        for classes in self._classes:
            check_classification_targets(np.resize(classes, 2 * len(classes) + 1))  # quicker than on all of y
        self._codes = [torch.from_numpy(codes).to(self._searcher.rows.device) for _, codes in encoded]
        self.classes_ = self._classes if self.outputs_2d_ else self._classes[0]

    def predict(self, X: Any) -> np.ndarray:
        winners = self._by_output(X, partial(vote.winners, tie_break="smallest"))
        labels = [classes.take(codes) for classes, codes in zip(self._classes, winners, strict=True)]
        return np.stack(labels, 1) if self.outputs_2d_ else labels[0]

    def predict_proba(self, X: Any) -> Any:
        shares = self._by_output(X, partial(vote.probabilities, dtype=torch.float64))
        return shares if self.outputs_2d_ else shares[0]

    def _by_output(self, X: Any, count: Callable[..., Tensor]) -> list[np.ndarray]:
        def every_output(rows: Tensor, weights: Tensor | None) -> list[Tensor]:
            outputs = zip(self._codes, self._classes, strict=True)
            return [count(take(codes, rows), weights, len(classes)) for codes, classes in outputs]

        return self._vote(X, every_output)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNeighborsRegressor(RegressorMixin, _KNeighbors):
    """scikit-learn's regressor of that name, on torchknn's exact search."""

    def _fit_targets(self, y: np.ndarray) -> None:
        self._targets = as_numbers("y", y, copy=True).to(self._searcher.rows.device)

    def predict(self, X: Any) -> np.ndarray:
        return self._vote(
            X, lambda rows, weights: [vote.weighted_mean(self._targets, rows, weights, torch.float64)]
        )[0]

"""What all the estimators share: scikit-learn checks and stores the data, and a `Finder` searches it."""

import itertools
from collections.abc import Iterable, Iterator
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from scipy.sparse import csr_array, csr_matrix, issparse
from sklearn import get_config
from sklearn.metrics import DistanceMetric
from sklearn.neighbors import NearestNeighbors as StockNearestNeighbors
from sklearn.neighbors._base import _check_precomputed
from sklearn.utils.validation import check_is_fitted, validate_data

from torchknn._core.arithmetic import signed_key
from torchknn._core.ragged import RaggedLists, entries
from torchknn._search.chunks import Chunk
from torchknn._search.neighbors import neighbors_from, radius_neighbors_from
from torchknn._search.options import SearchOptions
from torchknn._util.errors import Argument, InputError, InputTypeError

from ._finders import Engines, Finder, Graph, Table
from ._metrics import translate

CPU = torch.device("cpu")


class Searching:
    """Goes before a scikit-learn class among the bases. The fitted state is that class's own."""

    _fit_X: Any
    _y: Any

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()`. scikit-learn reads the parameters off each class's signature."""
        vars(self).update(
            {name: value for name, value in arguments.items() if name not in ("self", "__class__")}
        )

    @property
    def _fit_method(self) -> str:
        """Whatever scikit-learn picks, it reads back "brute", and so builds no tree."""
        return "brute"

    @_fit_method.setter
    def _fit_method(self, method: str) -> None:
        pass

    def _fit(self, X: Any, y: Any = None) -> Self:
        """Keep a copy of the data. If it fails, the estimator stays as it was."""
        before = dict(vars(self))
        try:
            SearchOptions(self.engine).check()
            super()._fit(X, y)  # type: ignore[misc]
            self._check_tree()
            if self.metric != "precomputed" and not issparse(self._fit_X):
                self._fit_X = _own(self._fit_X, X)
            if y is not None and not hasattr(self, "classes_"):
                self._y = _own(self._y, y)
            vars(self).pop("_finder", None)
            _ = self._finder
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def _check_tree(self) -> None:
        """A tree that is asked for by name is never built, but refuses what it would refuse."""
        if self.algorithm in ("kd_tree", "ball_tree") and self.effective_metric_ == "minkowski":
            stock = StockNearestNeighbors(
                algorithm=self.algorithm, p=None, metric_params=self.effective_metric_params_
            )
            stock.fit(np.zeros((1, self._fit_X.shape[1])))

    @cached_property
    def _finder(self) -> Finder:
        rows, distance, parameters = self._fit_X, self.effective_metric_, self.effective_metric_params_
        if self._tree is not None:  # fitted on a tree, whose own metric holds
            distance = next(part for part in self._tree.__getstate__() if isinstance(part, DistanceMetric))
        translation = translate(distance, parameters, rows)
        if translation is None:
            return Table(rows, distance, parameters, self.n_jobs)
        return Engines(rows, translation, self.device)

    def _finder_for(self, queries: Any) -> Finder:
        if self.metric == "precomputed" and issparse(self._fit_X if queries is None else queries):
            return Graph(self._fit_X)
        return self._finder

    def _checked(self, X: Any) -> tuple[Any, int]:
        """The queries, and their number."""
        check_is_fitted(self)
        if X is None:
            return None, self.n_samples_fit_
        if self.metric != "precomputed":
            finite = "allow-nan" if self.metric == "nan_euclidean" else True
            X = validate_data(self, X, ensure_all_finite=finite, accept_sparse="csr", reset=False, order="C")
        elif (X := _check_precomputed(X)).shape[1] != self.n_samples_fit_:
            raise InputError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting {self.n_samples_fit_} "
                "features as input: a precomputed distance to each training row"
            )
        return X, X.shape[0]

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name != "_finder"}  # type: ignore[attr-defined]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_from_version_1(state) if "_searcher" in state else state)  # type: ignore[misc]


class KNeighbors(Searching):
    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find the nearest training rows of each query. Equal distances go to the earlier row.

        Args:
            X: (queries, features), dense or sparse. None asks for each training row among the others.
            n_neighbors: In place of the estimator's own.
            return_distance: Whether to give the distances too.

        Returns:
            The float64 distances and the rows, each (queries, n_neighbors); or the rows alone.

        Example:
            >>> from torchknn.sklearn import NearestNeighbors
            >>> NearestNeighbors().fit([[0], [3], [1]]).kneighbors([[2]], 2)
            (array([[1., 1.]]), array([[1, 2]]))
        """
        chunks, total = self._nearest(X, n_neighbors)
        distances, rows = (part.numpy() for part in neighbors_from(chunks, total, torch.float64, CPU, False))
        return (distances, rows) if return_distance else rows

    def _nearest(self, X: Any, k: Any = None) -> tuple[Iterator[Chunk], int]:
        """The chunks of a search, and the number of queries. The errors are worded as scikit-learn's."""
        queries, total = self._checked(X)
        k = self.n_neighbors if k is None else k
        if not isinstance(k, Integral):
            raise InputTypeError(
                Argument("n_neighbors"), f" does not take {type(k)} value, enter integer value"
            )
        if (k := int(k)) <= 0:
            raise InputError("Expected ", Argument("n_neighbors"), f" > 0. Got {k}")
        if k > self.n_samples_fit_ - (X is None):
            found = f"n_neighbors = {k}, n_samples_fit = {self.n_samples_fit_}, n_samples = {total}"
            raise InputError(f"Expected n_neighbors {'<' if X is None else '<='} n_samples_fit, but {found}")
        return self._finder_for(queries).nearest(queries, k, self.engine), total


class RadiusNeighbors(Searching):
    def radius_neighbors(
        self, X: Any = None, radius: Any = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """Find the training rows within a distance of each query. A row at exactly that distance is found.

        Args:
            X: (queries, features), dense or sparse. None asks for each training row among the others.
            radius: In place of the estimator's own: a number, or one for each query.
            return_distance: Whether to give the distances too.
            sort_results: Changes nothing, as each query's rows always come nearest first.

        Returns:
            The distances and the rows, each a (queries,) array of arrays; or the rows alone.

        Example:
            >>> from torchknn.sklearn import NearestNeighbors
            >>> NearestNeighbors().fit([[0], [3], [1]]).radius_neighbors([[2]], 1, return_distance=False)[0]
            array([1, 2])
        """
        if sort_results and not return_distance:
            raise InputError(Argument("return_distance"), " must be True if sort_results is True.")
        distances, rows, offsets = self._flat(X, radius)
        return (
            (_split(distances, offsets), _split(rows, offsets)) if return_distance else _split(rows, offsets)
        )

    def radius_neighbors_graph(
        self, X: Any = None, radius: Any = None, mode: str = "connectivity", sort_results: bool = False
    ) -> Any:
        """The rows within a distance of each query, as a graph.

        Args:
            X, radius, sort_results: As in `radius_neighbors`.
            mode: "connectivity" for ones, or "distance".

        Returns:
            A (queries, training rows) CSR matrix.

        Example:
            >>> from torchknn.sklearn import NearestNeighbors
            >>> NearestNeighbors().fit([[0], [3], [1]]).radius_neighbors_graph([[2]]).toarray()
            array([[0., 1., 1.]])
        """
        check_is_fitted(self)
        if mode not in ("connectivity", "distance"):
            modes = '"connectivity", or "distance"'
            raise InputError(f'Unsupported mode, must be one of {modes} but got "{mode}" instead')
        distances, rows, offsets = self._flat(X, radius)
        values = distances if mode == "distance" else np.ones(len(rows))
        kind = csr_array if get_config().get("sparse_interface") == "sparray" else csr_matrix
        return kind((values, rows, offsets), shape=(len(offsets) - 1, self.n_samples_fit_))

    def _flat(self, X: Any, radius: Any) -> list[np.ndarray]:
        found = self._within(X, radius, kept=True)
        return [part.numpy() for part in radius_neighbors_from(found, torch.float64, CPU)]

    def _within(self, X: Any, radius: Any = None, *, kept: bool = False) -> Iterable[RaggedLists]:
        """The chunks of a search. Only if all are to be `kept` must they fit in memory."""
        queries, total = self._checked(X)
        finder, radius = self._finder_for(queries), self.radius if radius is None else radius
        if np.size(radius) == 1:
            limit = finder.metric.check_limit("radius", np.asarray(radius).item())
            return finder.within(queries, limit, self.engine, kept)
        if np.shape(radius) != (total,):
            wanted = f"a number, or one for each of the {total} queries"
            raise InputError(Argument("radius"), f" must be {wanted}; got shape {np.shape(radius)}")
        radii = np.asarray(radius, np.float64)
        finder.metric.check_limit("radius", radii.min())
        return _each_within(finder.within(queries, float(radii.max()), self.engine, kept), radii)


def _each_within(chunks: Iterable[RaggedLists], radii: np.ndarray) -> Iterator[RaggedLists]:
    """Cut each query's list at its own radius."""
    limits = signed_key(torch.tensor(radii, device=CPU))
    for found in chunks:
        own, limits = limits[: len(found.counts)].to(found.rows.device), limits[len(found.counts) :]
        yield found.where(signed_key(found.distances) <= own[entries(found.counts)[0]])


def _split(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    pieces = (values[start:stop] for start, stop in itertools.pairwise(offsets.tolist()))
    return np.fromiter(pieces, object, len(offsets) - 1)


def _own(checked: Any, given: Any) -> np.ndarray:
    """A checked array, copied unless the check has made it anew."""
    array = np.asarray(checked)
    return (
        array
        if array.base is None and array is not given and isinstance(given, np.ndarray | list)
        else array.copy()
    )


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """The first release kept a searcher and tensors where scikit-learn keeps arrays."""
    state = state | {"_tree": None, "radius": None}
    state["_fit_X"] = state.pop("_searcher").rows.cpu().numpy()
    if "_targets" in state:
        state["_y"] = state.pop("_targets").cpu().numpy()
        return state
    del state["_classes"]
    codes = np.stack([column.cpu().numpy() for column in state.pop("_codes")], 1)
    return state | {"_y": codes if state["outputs_2d_"] else codes[:, 0]}

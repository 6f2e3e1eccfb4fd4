"""Neighbours as sparse graphs, which other estimators take with `metric="precomputed"`."""

from typing import Any

from sklearn import neighbors
from sklearn.neighbors import kneighbors_graph as stock_kneighbors_graph
from sklearn.neighbors import radius_neighbors_graph as stock_radius_neighbors_graph

from ._base import KNeighbors, RadiusNeighbors
from ._unsupervised import NearestNeighbors


class KNeighborsTransformer(KNeighbors, neighbors.KNeighborsTransformer):
    """scikit-learn's transformer of rows into a (queries, training rows) graph of their nearest.

    Args:
        mode: "distance", or "connectivity" for ones.
        n_neighbors: The neighbours of each query. "distance" gives one more, as a training row finds itself.
        algorithm, leaf_size, metric, p, metric_params, n_jobs, device, engine: As in `NearestNeighbors`.

    Example:
        >>> from torchknn.sklearn import KNeighborsTransformer
        >>> KNeighborsTransformer(n_neighbors=1).fit([[0], [3], [1]]).transform([[4]]).toarray()
        array([[0., 1., 3.]])
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int | None = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Any = None,
        engine: str = "auto",
    ) -> None:
        super().__init__()
        self._keep(locals())


class RadiusNeighborsTransformer(RadiusNeighbors, neighbors.RadiusNeighborsTransformer):
    """scikit-learn's transformer of rows into a (queries, training rows) graph of those within a distance.

    Args:
        mode: "distance", or "connectivity" for ones.
        radius: The greatest distance.
        algorithm, leaf_size, metric, p, metric_params, n_jobs, device, engine: As in `NearestNeighbors`.

    Example:
        >>> from torchknn.sklearn import RadiusNeighborsTransformer
        >>> RadiusNeighborsTransformer(radius=3).fit([[0], [3], [1]]).transform([[4]]).toarray()
        array([[0., 1., 3.]])
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float | None = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Any = None,
        engine: str = "auto",
    ) -> None:
        super().__init__()
        self._keep(locals())


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    device: Any = None,
    engine: str = "auto",
) -> Any:
    """The graph of each row's nearest rows.

    Args:
        X: (rows, features), dense or sparse; or a fitted estimator, which then does the search.
        n_neighbors: The neighbours of each row.
        mode: "connectivity" for ones, or "distance".
        include_self: Whether a row is its own neighbour. "auto" says so for "connectivity" alone.
        metric, p, metric_params, n_jobs, device, engine: As in `NearestNeighbors`.

    Returns:
        A (rows, rows) CSR matrix.

    Example:
        >>> from torchknn.sklearn import kneighbors_graph
        >>> kneighbors_graph([[0], [3], [1]], 1).indices.tolist()
        [2, 2, 0]
    """
    options = {"metric": metric, "p": p, "metric_params": metric_params, "n_jobs": n_jobs}
    if not hasattr(X, "kneighbors_graph"):
        X = NearestNeighbors(n_neighbors=n_neighbors, **options, device=device, engine=engine).fit(X)
    return stock_kneighbors_graph(X, n_neighbors, mode=mode, include_self=include_self, **options)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    device: Any = None,
    engine: str = "auto",
) -> Any:
    """The graph of the rows within a distance of each other.

    Args:
        X: (rows, features), dense or sparse; or a fitted estimator, which then does the search.
        radius: The greatest distance.
        mode: "connectivity" for ones, or "distance".
        include_self: Whether a row is its own neighbour. "auto" says so for "connectivity" alone.
        metric, p, metric_params, n_jobs, device, engine: As in `NearestNeighbors`.

    Returns:
        A (rows, rows) CSR matrix.

    Example:
        >>> from torchknn.sklearn import radius_neighbors_graph
        >>> radius_neighbors_graph([[0], [3], [1]], 1.5).indices.tolist()
        [2, 0]
    """
    options = {"metric": metric, "p": p, "metric_params": metric_params, "n_jobs": n_jobs}
    if not hasattr(X, "radius_neighbors_graph"):
        X = NearestNeighbors(radius=radius, **options, device=device, engine=engine).fit(X)
    return stock_radius_neighbors_graph(X, radius, mode=mode, include_self=include_self, **options)

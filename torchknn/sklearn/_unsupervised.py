"""The estimators that take no labels."""

from typing import Any

from sklearn import neighbors

from ._base import KNeighbors, RadiusNeighbors


class NearestNeighbors(KNeighbors, RadiusNeighbors, neighbors.NearestNeighbors):
    """scikit-learn's search of a table's rows, on torchknn's engines.

    Args:
        n_neighbors: How many rows `kneighbors` finds by default.
        radius: How far `radius_neighbors` reaches by default.
        algorithm, leaf_size: Checked as in scikit-learn, and not used: they cannot change an answer.
        metric, p, metric_params: Any distance that scikit-learn takes.
        n_jobs: For the metrics that scikit-learn computes. The engines follow `torch.get_num_threads()`.
        device: Where the engines search: "cpu", "cuda" or "cuda:N". Results are NumPy's in any case.
        engine: "auto", or the name of an engine. All give the same answer.

    Example:
        >>> from torchknn.sklearn import NearestNeighbors
        >>> NearestNeighbors(n_neighbors=1).fit([[0], [3], [1]]).kneighbors(return_distance=False).ravel()
        array([2, 2, 0])
    """

    def __init__(
        self,
        *,
        n_neighbors: int | None = 5,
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


class LocalOutlierFactor(KNeighbors, neighbors.LocalOutlierFactor):
    """scikit-learn's outlier detector, which compares each row's density with that of its neighbours.

    Args:
        n_neighbors: How many rows make a neighbourhood.
        contamination: The share of the training rows that are outliers, or "auto".
        novelty: Whether to judge new rows with `predict`, rather than the training rows with `fit_predict`.
        algorithm, leaf_size, metric, p, metric_params, n_jobs, device, engine: As in `NearestNeighbors`.

    Example:
        >>> from torchknn.sklearn import LocalOutlierFactor
        >>> LocalOutlierFactor(2).fit_predict([[0.0], [0.2], [0.3], [9.0]])
        array([ 1,  1,  1, -1])
    """

    def __init__(
        self,
        n_neighbors: int | None = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: Any = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        device: Any = None,
        engine: str = "auto",
    ) -> None:
        super().__init__()
        self._keep(locals())

"""Exact, fast k-nearest neighbours for PyTorch: one answer on every device."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._models.classifier import KNNClassifier
from ._models.probing import probe
from ._models.regressor import KNNRegressor
from ._models.saving import load
from ._models.tuning import tune
from ._search.functional import knn, radius
from ._search.index import NeighborIndex
from ._search.neighbors import Neighbors, RadiusNeighbors

if TYPE_CHECKING:
    from . import datasets as datasets
    from . import distributed as distributed
    from . import sklearn as sklearn

__version__ = "0.1.0"
__all__ = [
    "KNNClassifier",
    "KNNRegressor",
    "NeighborIndex",
    "Neighbors",
    "RadiusNeighbors",
    "knn",
    "load",
    "probe",
    "radius",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name in ("datasets", "distributed", "sklearn"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

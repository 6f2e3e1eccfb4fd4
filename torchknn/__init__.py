"""Exact, fast k-nearest neighbours for PyTorch: one answer on every device."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .classifier import KNNClassifier
from .functional import knn
from .index import NeighborIndex, Neighbors
from .probing import probe
from .regressor import KNNRegressor
from .saving import load
from .tuning import tune

if TYPE_CHECKING:
    from . import datasets as datasets
    from . import distributed as distributed
    from . import sklearn as sklearn

__version__ = "0.1.0"
__all__ = ["KNNClassifier", "KNNRegressor", "NeighborIndex", "Neighbors", "knn", "load", "probe", "tune"]


def __getattr__(name: str) -> Any:
    if name in ("datasets", "distributed", "sklearn"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

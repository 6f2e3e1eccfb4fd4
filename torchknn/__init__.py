"""Exact, fast k-nearest neighbours for PyTorch: one answer on every device."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._models import custom_op as _custom_op  # noqa: F401  (an exported program needs its operator)
from ._models import released_pickles
from ._models.classifier import KNNClassifier
from ._models.explanation import Explanation, Votes
from ._models.loading import load
from ._models.probing import probe
from ._models.regressor import KNNRegressor
from ._models.tuning import Trial, Tuning, tune
from ._search.functional import knn, radius
from ._search.index import NeighborIndex
from ._search.neighbors import Neighbors, RadiusNeighbors

if TYPE_CHECKING:
    from . import datasets as datasets
    from . import distributed as distributed
    from . import graph as graph
    from . import sklearn as sklearn

__version__ = "0.2.0"
__all__ = [
    "Explanation",
    "KNNClassifier",
    "KNNRegressor",
    "NeighborIndex",
    "Neighbors",
    "RadiusNeighbors",
    "Trial",
    "Tuning",
    "Votes",
    "knn",
    "load",
    "probe",
    "radius",
    "tune",
]

for _name in __all__:  # a pickle names a class by its module, and must outlive any private one
    if isinstance(_public := globals()[_name], type):
        _public.__module__ = __name__
released_pickles.install(__name__, globals())


def __getattr__(name: str) -> Any:
    if name in ("datasets", "distributed", "graph", "sklearn"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""`sklearn.neighbors` on torchknn's exact search. Each class is a subclass of its namesake."""

try:
    from sklearn.utils.validation import validate_data as _validate_data  # noqa: F401 (new in 1.6)
except ImportError as error:
    raise ImportError("torchknn.sklearn needs scikit-learn 1.6 or newer: pip install scikit-learn") from error

from ._classification import KNeighborsClassifier, RadiusNeighborsClassifier
from ._graph import (
    KNeighborsTransformer,
    RadiusNeighborsTransformer,
    kneighbors_graph,
    radius_neighbors_graph,
)
from ._regression import KNeighborsRegressor, RadiusNeighborsRegressor
from ._unsupervised import LocalOutlierFactor, NearestNeighbors

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "LocalOutlierFactor",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "kneighbors_graph",
    "radius_neighbors_graph",
]

for _name in __all__:  # a pickle names a class by its module, and must outlive any private one
    if isinstance(_public := globals()[_name], type):
        _public.__module__ = __name__

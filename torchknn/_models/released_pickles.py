"""Pickles made at format version 1 name private modules that are gone. These stand in for them.

The stand-ins only hand the pickled values on: to `saved_state.upgraded`, by way of each `__setstate__`.
"""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from torch import Tensor

from torchknn._util.tensor_file import FORMAT_VERSION

_COSINE = 3  # among the kinds of metric
_PUBLIC_NAMES = {
    "classifier": ("KNNClassifier", "Explanation"),
    "regressor": ("KNNRegressor",),
    "index": ("NeighborIndex", "Neighbors"),
    "tuning": ("Trial", "Tuning", "tune"),
    "functional": ("knn",),
    "probing": ("probe",),
    "saving": ("load",),
}


class _Searcher:
    """What an index or a scikit-learn estimator kept its rows in."""

    metric: Any
    _rows: Tensor

    @property
    def rows(self) -> Tensor:
        return self._rows

    def index_state(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """The current pickled state of the index that had these attributes."""
        options = {"metric": "cosine" if self.metric.kind == _COSINE else "minkowski", "p": self.metric.p}
        header = {
            "version": FORMAT_VERSION,
            "kind": "index",
            "options": options,
            "names": attributes["_names"],
        }
        kept = {name: value for name, value in attributes.items() if name not in ("_names", "_searcher")}
        header |= {"next_id": 0, "clouds": None}
        return {"header": header, "tensors": {"rows": self._rows}, "attributes": kept}


def _unchanged(value: Any) -> Any:
    return value


def install(package: str, public: dict[str, Any]) -> None:
    """Let pickle import the old modules of `package`, whose `public` names they then give."""
    modules = {module: {name: public[name] for name in names} for module, names in _PUBLIC_NAMES.items()}
    modules |= {
        "training": {"TrainingSet": SimpleNamespace(from_tensors=_unchanged)},
        "growing": {"Growing": _unchanged},
        "searcher": {"Searcher": _Searcher},
        "metric": {"Metric": SimpleNamespace, "Kind": int},
    }
    for name, members in modules.items():
        module = sys.modules[f"{package}.{name}"] = ModuleType(f"{package}.{name}")
        vars(module).update(members)

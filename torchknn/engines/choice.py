"""The one place that chooses among the engines."""

import sys
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from ..metric import Metric
from ..ranking import Found
from ..threads import Once
from . import costs
from .base import Engine

_CLASSES = {
    "direct": ("tensor.direct", "DirectEngine"),
    "torch-screen": ("tensor.screen", "TorchScreenEngine"),
    "triton": ("tensor.fused", "TritonEngine"),
    "scan": ("compiled.scan", "ScanEngine"),
    "tree": ("compiled.tree", "TreeEngine"),
    "screen": ("compiled.screen", "ScreenEngine"),
}
_MODULES = {name: f"{__package__}.{module}" for name, (module, _) in _CLASSES.items()}
_PAIRS_WORTH_COMPILING = 1 << 20
_PAIRS_WORTH_A_CUDA_SCREEN = 1 << 22
_ALWAYS_PRUNED_COLUMNS = 4
_TREE_COLUMNS = 32
_TRIAL_QUERIES = 16


class Engines:
    """One set of rows, and the engines built on it so far."""

    def __init__(self, rows: Tensor, metric: Metric) -> None:
        self.rows, self.metric = rows, metric
        self.count, self.columns = rows.shape
        self._built = Once[str, Engine]()
        self._tree_trials = Once[int, float]()
        self._queries = 0

    def choose(self, name: str, queries: Tensor, to_come: int, k: int) -> str:
        """The engine for the option `name`. `queries` are the first of the `to_come` that the job has left."""
        if name == "auto":
            # Past queries count too: many small searches come to deserve what one large search would.
            name = self._fastest(queries, self._queries + to_come, k)
            self._queries += queries.shape[0]
        elif name == "tree" and not self.rows.is_cpu:
            raise ValueError(
                f"engine 'tree' runs on the CPU only, and the device is {self.rows.device}; use 'auto'"
            )
        elif name == "screen" and not self.rows.is_cpu:
            name = "torch-screen"
        return name

    def search(self, name: str, queries: Tensor, k: int) -> Found:
        """Search with the engine that `choose` named."""
        return self._built.get(name, self._build).search(queries, k)

    def _build(self, name: str) -> Any:
        return getattr(import_module(_MODULES[name]), _CLASSES[name][1])(self.rows, self.metric)

    def _fastest(self, queries: Tensor, total: int, k: int) -> str:
        count, columns, metric = self.count, self.columns, self.metric
        if not self.rows.is_cpu:
            screened = metric.p == 2 or (columns <= 8 and metric.p >= 1)
            return "torch-screen" if screened and count * total >= _PAIRS_WORTH_A_CUDA_SCREEN else "direct"
        if columns <= _ALWAYS_PRUNED_COLUMNS and "tree" in self._built and k <= 256:
            return "tree"
        estimates = costs.estimates(metric, count, columns, k)
        if count >= 2**31 or columns >= 2**20:
            return "direct"
        if columns > _TREE_COLUMNS:
            del estimates["tree"]
        if count * total < _PAIRS_WORTH_COMPILING:
            estimates = {
                name: cost for name, cost in estimates.items() if name == "direct" or _is_ready(name)
            }

        def whole_cost(name: str) -> float:
            return estimates[name].query * total + (0 if name in self._built else estimates[name].build)

        best = min(estimates, key=whole_cost)
        if best == "tree" and columns > _ALWAYS_PRUNED_COLUMNS:
            # How well a tree prunes depends on the data: try one, if that costs little beside the others.
            tree = estimates.pop("tree")
            other = min(estimates, key=whole_cost)
            if "tree" not in self._built and 4 * tree.build > whole_cost(other):
                return other
            tried = self._tree_trials.get(k.bit_length(), lambda _: self._try_tree(queries, k))
            return "tree" if (tree.query + tried) * total < whole_cost(other) else other
        return best

    def _try_tree(self, queries: Tensor, k: int) -> float:
        """The nanoseconds that the tree spends on pruning for one of these queries."""
        tree: Any = self._built.get("tree", self._build)
        some = queries[:: max(1, len(queries) // _TRIAL_QUERIES)].contiguous()
        return tree.search_counting(some, k)[1] * costs.TREE_STEP / len(some)


def without_repeats(name: str, queries: Tensor) -> tuple[Tensor, Tensor | None]:
    """The queries that an engine should answer and, if those are fewer, the place of each among them."""
    if name in ("tree", "screen") and queries.shape[0] >= 256:
        from .compiled.copies import distinct_queries

        return distinct_queries(queries)
    return queries, None


def _is_ready(name: str) -> bool:
    """Whether this process has already loaded an engine's kernels."""
    return _MODULES[name] in sys.modules

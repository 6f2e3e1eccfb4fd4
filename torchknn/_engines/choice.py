"""The one place that chooses among the engines."""

import math
import sys
from importlib import import_module
from typing import Any

from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._core.ranking import NeighborLists
from torchknn._util.errors import Argument, InputError
from torchknn._util.threads import Once

from .costs import estimates
from .interface import Engine

_CLASSES = {
    "direct": ("tensor.direct", "DirectEngine"),
    "torch-screen": ("tensor.screen", "TorchScreenEngine"),
    "triton": ("tensor.triton.fused", "TritonEngine"),
    "scan": ("compiled.scan", "ScanEngine"),
    "tree": ("compiled.tree.engine", "TreeEngine"),
    "screen": ("compiled.screen.engine", "ScreenEngine"),
}
_MODULES = {name: f"{__package__}.{module}" for name, (module, _) in _CLASSES.items()}
_COMPILED = ("scan", "tree", "screen")
_PAIRS_WORTH_COMPILING = 1_000_000
_WORK_WORTH_COMPILING = 1e9
"""A small job never starts numba, but a process that has spent this long on small jobs will gain by it."""
_PAIRS_WORTH_A_CUDA_SCREEN = 1 << 22
_ALWAYS_PRUNED_COLUMNS = 4
_TREE_COLUMNS = 32
_TRIAL_QUERIES = 16
_TRIAL_SHARE = 0.125


class Engines:
    """One set of rows, and the engines built on it so far."""

    _uncompiled = 0.0
    """The nanoseconds that this process has spent in torch engines on the CPU, by estimate."""

    def __init__(self, rows: Tensor, metric: Metric) -> None:
        self.rows, self.metric = rows, metric
        self.count, self.columns = rows.shape
        self._built = Once[str, Engine]()
        self._trials = Once[int, float]()
        self._queries = 0

    def choose(self, name: str, queries: Tensor, to_come: int, k: int) -> str:
        """The engine for the option `name`. `queries` are the first of the job's remaining `to_come`."""
        if name == "auto":
            # Past queries count too: many small searches come to deserve what one large search would.
            name = self._fastest(queries, self._queries + to_come, k)
            self._queries += queries.shape[0]
        elif name == "tree" and not self.rows.is_cpu:
            raise InputError(
                Argument("engine"),
                f" 'tree' runs on the CPU only, and the device is {self.rows.device}; use 'auto'",
            )
        elif name == "screen" and not self.rows.is_cpu:
            name = "torch-screen"
        return name

    def search(self, name: str, queries: Tensor, k: int) -> NeighborLists:
        """Search with the engine that `choose` named."""
        return self._built.get(name, self._build).search(queries, k)

    def _build(self, name: str) -> Any:
        return getattr(import_module(_MODULES[name]), _CLASSES[name][1])(self.rows, self.metric)

    def _fastest(self, queries: Tensor, total: int, k: int) -> str:
        count, columns, metric = self.count, self.columns, self.metric
        if not self.rows.is_cpu:
            screened = metric.p == 2 or columns <= 8
            return "torch-screen" if screened and count * total >= _PAIRS_WORTH_A_CUDA_SCREEN else "direct"
        always_pruned = columns <= _ALWAYS_PRUNED_COLUMNS and metric.p >= 1
        if always_pruned and k <= 1024 and "tree" in self._built:
            return "tree"
        if count >= 2**31 or columns >= 2**20:
            return "direct"
        each = estimates(metric, count, columns, k)
        builds = {name: 0 if name in self._built else cost.build for name, cost in each.items()}
        may_compile = count * total >= _PAIRS_WORTH_COMPILING or Engines._uncompiled > _WORK_WORTH_COMPILING
        costs = {
            name: builds[name] + cost.query * total
            for name, cost in each.items()
            if may_compile or name not in _COMPILED or _MODULES[name] in sys.modules
        }
        if "tree" in costs and not always_pruned:
            # How well a tree prunes depends on the data: try one, if that costs little beside the others.
            hope = costs.pop("tree")
            rival = min(costs.values())
            if columns <= _TREE_COLUMNS and hope < rival and builds["tree"] < rival * _TRIAL_SHARE:
                trial = self._trials.get(k.bit_length(), lambda _: self._try_tree(queries, k, rival / total))
                costs["tree"] = trial * total
                if costs["tree"] > 2 * rival:
                    self._built.forget("tree")
        best = min(costs, key=costs.__getitem__)
        if best not in _COMPILED:
            Engines._uncompiled += each[best].build + each[best].query * len(queries)
        return best

    def _try_tree(self, queries: Tensor, k: int, rival: float) -> float:
        """The tree's cost for one of these queries; a few tell if it is far above the `rival` one."""
        tree: Any = self._built.get("tree", self._build)
        for size in (2, _TRIAL_QUERIES):
            some = queries[:: math.ceil(len(queries) / size)].contiguous()
            cost = tree.search_costing(some, k)[1] / len(some)
            if cost > 4 * rival:
                break
        return cost


def without_repeats(name: str, queries: Tensor) -> tuple[Tensor, Tensor | None]:
    """The queries that an engine should answer and, if those are fewer, the place of each among them."""
    if name in ("tree", "screen") and queries.shape[0] >= 256:
        from torchknn._engines.compiled.copies import distinct_queries

        return distinct_queries(queries)
    return queries, None

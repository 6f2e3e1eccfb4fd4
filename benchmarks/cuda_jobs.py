"""The workloads that the GPU's budgets and targets are set for."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor

import torchknn

from . import workloads
from .workloads import Data


class Budget(NamedTuple):
    launches: int
    waits: int
    gigabytes: float


class Job(NamedTuple):
    """`load(scale)` gives the data, shrunk by `scale`. The target is for one H100."""

    load: Callable[[float], Data]
    kind: Literal["fit and predict", "knn", "built index"]
    k: int
    p: float
    budget: Budget
    target_ms: float

    def call(self, rows: Tensor, labels: Tensor, queries: Tensor, engine: str = "auto") -> Callable[[], Any]:
        """What is counted and timed: the public API, with default settings."""
        if self.kind == "knn":
            return lambda: torchknn.knn(queries, rows, self.k, self.p, engine=engine)
        if self.kind == "fit and predict":
            return lambda: (
                torchknn.KNNClassifier(self.k, self.p, engine=engine).fit(rows, labels).predict(queries)
            )
        index = torchknn.NeighborIndex(rows, self.p, engine=engine, copy=False)
        index.build()
        return lambda: index.search(queries, self.k)


def tensors(data: Data, put: Callable[[np.ndarray], Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """The rows, labels and queries, wherever `put` takes them. Rows that are the queries stay one tensor."""
    rows, labels = (put(np.ascontiguousarray(part)) for part in data[:2])
    return rows, labels, rows if data.queries is data.rows else put(np.ascontiguousarray(data.queries))


def _normal(columns: int, queries: int, scale: float) -> Data:
    return workloads.normal(int(1_000_000 * scale), columns, max(1, int(queries * scale)))()


def _cut(data: Data, scale: float) -> Data:
    return Data(*(part[: int(len(part) * scale)] for part in data))


def _iris(scale: float) -> Data:
    cells = np.loadtxt(Path(__file__).parents[1] / "data/iris.csv", str, delimiter=",", skiprows=1)
    return workloads.split(cells[:, :4].astype(np.float32), cells[:, 4])


def _skin(scale: float) -> Data:
    """Without the file: as many random colours, which repeat about as much."""
    try:
        return _cut(workloads.skin(), scale)
    except OSError:
        random = np.random.default_rng(0)
        colours = (random.normal(128, 15, (60_000, 3)) + random.normal(0, 40, (60_000, 1))).round()
        values = colours[(random.random(245_057) ** 3 * len(colours)).astype(int)]
        return _cut(workloads.split(values, values[:, 0] > values[:, 2]), scale)


def _fashion(scale: float) -> Data:
    if workloads.FASHION.is_dir():
        return _cut(workloads.fashion(), scale)
    return workloads.normal(int(60_000 * scale), 784, int(10_000 * scale))()


def _clouds(scale: float) -> Data:
    clouds = np.random.default_rng(0).standard_normal((max(2, int(32 * scale)), 1024, 3), np.float32)
    return Data(clouds, np.zeros(0), clouds, np.zeros(0))


JOBS = {
    "iris": Job(_iris, "knn", 5, 2, Budget(30, 2, 0.1), 0.3),
    "skin": Job(_skin, "fit and predict", 17, 2, Budget(500, 12, 5), 5),
    "skin-p1": Job(_skin, "fit and predict", 17, 1, Budget(500, 12, 5), 5),
    "1Mx3": Job(partial(_normal, 3, 100_000), "fit and predict", 10, 2, Budget(500, 12, 15), 10),
    "1Mx128": Job(partial(_normal, 128, 10_000), "fit and predict", 10, 2, Budget(150, 8, 10), 12),
    "1Mx768": Job(partial(_normal, 768, 10_000), "fit and predict", 10, 2, Budget(150, 8, 20), 50),
    "fashion-p1": Job(_fashion, "fit and predict", 5, 1, Budget(150, 8, 10), 60),
    "one-query": Job(partial(_normal, 128, 1), "built index", 10, 2, Budget(20, 2, 0.5), 0.3),
    "clouds": Job(_clouds, "knn", 20, 2, Budget(20, 2, 0.3), 0.25),
}

"""The workloads that the GPU's budgets are set for, and their counts. See docs/cuda.md for the method."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import torchknn
from torchknn._engines.tensor.triton import trust
from torchknn._util import devices

from . import cuda_twins, workloads
from .cuda_counter import Counts, counting, pretend_cuda

Call = Callable[[], object]
_DISTINCT_QUERIES = 200


class Budget(NamedTuple):
    launches: int
    waits: int
    gigabytes: float


class Job(NamedTuple):
    """`prepare(put, scale)` gives the call. `put` takes an array to the card; `scale` shrinks the data."""

    prepare: Callable[[Callable[[np.ndarray], Tensor], float], Call]
    budget: Budget
    target_ms: float


def _classify(load: Callable[[float], workloads.Data], k: int, p: float, put: Any, scale: float) -> Call:
    rows, labels, queries = map(put, load(scale)[:3])
    return lambda: torchknn.KNNClassifier(k, p=p).fit(rows, labels).predict(queries)


def _normal(columns: int, queries: int, scale: float) -> workloads.Data:
    return workloads.normal(int(1_000_000 * scale), columns, int(queries * scale))()


def _cut(data: workloads.Data, scale: float) -> workloads.Data:
    return workloads.Data(*(part[: int(len(part) * scale)] for part in data))


def _skin(scale: float) -> workloads.Data:
    """Without the file: colours that repeat as much, in the same number of rows."""
    try:
        return _cut(workloads.skin(), scale)
    except OSError:
        random = np.random.default_rng(0)
        colours = (random.normal(128, 15, (60_000, 3)) + random.normal(0, 40, (60_000, 1))).round()
        values = colours[(random.random(245_057) ** 4 * len(colours)).astype(int)]
        return _cut(
            workloads.split(values, values[:, 0] + random.normal(0, 3, len(values)) > values[:, 2]), scale
        )


def _fashion(scale: float) -> workloads.Data:
    if workloads.FASHION.is_dir():
        return _cut(workloads.fashion(), scale)
    return workloads.normal(int(60_000 * scale), 784, int(10_000 * scale))()


def _sampled(load: Callable[[float], workloads.Data], scale: float) -> workloads.Data:
    """For counting, a few of the queries are repeated to stand for all: the twins bound each one once."""
    data = load(scale)
    if torch.version.cuda and not isinstance(torch.cuda.current_stream(), pretend_cuda.Stream):
        return data
    return data._replace(queries=np.resize(data.queries[:_DISTINCT_QUERIES], data.queries.shape))


def _iris(put: Any, scale: float) -> Call:
    data = workloads.split(*map(np.asarray, torchknn.datasets.load_iris()[:2]))
    rows, queries = put(data.rows), put(data.queries)
    return lambda: torchknn.knn(queries, rows, 5)


def _one_query(put: Any, scale: float) -> Call:
    data = _normal(128, 1000, scale)
    index, query = torchknn.NeighborIndex(put(data.rows), copy=False), put(data.queries[:1])
    index.build()
    return lambda: index.search(query, 10)


def _clouds(put: Any, scale: float) -> Call:
    clouds = put(np.random.default_rng(0).standard_normal((max(2, int(32 * scale)), 1024, 3), np.float32))
    return lambda: torchknn.knn(clouds, clouds, 20)


def _wide(columns: int) -> Callable[..., Call]:
    return partial(_classify, partial(_sampled, partial(_normal, columns, 10_000)), 10, 2)


JOBS = {
    "iris": Job(_iris, Budget(30, 2, 0.1), 0.3),
    "skin": Job(partial(_classify, _skin, 17, 2), Budget(500, 12, 5), 5),
    "skin-p1": Job(partial(_classify, _skin, 17, 1), Budget(500, 12, 5), 5),
    "1Mx3": Job(partial(_classify, partial(_normal, 3, 100_000), 10, 2), Budget(500, 12, 15), 10),
    "1Mx128": Job(_wide(128), Budget(150, 8, 10), 12),
    "1Mx768": Job(_wide(768), Budget(150, 8, 20), 50),
    "fashion-p1": Job(partial(_classify, partial(_sampled, _fashion), 5, 1), Budget(150, 8, 10), 60),
    "one-query": Job(_one_query, Budget(20, 2, 0.5), 0.3),
    "clouds": Job(_clouds, Budget(20, 2, 0.3), 0.25),
}


def count(job: Job, scale: float = 1.0, *, triton: bool = True) -> Counts:
    """Count one call in a process that has started and proved its kernels, or in one that has no Triton."""
    with counting() as (counts, patch):

        def launch(kernel: str, programs: int, device: torch.device, **arguments: Any) -> None:
            counts.add(1, 0, cuda_twins.run(kernel, arguments))

        patch.setattr(devices, "_working_bytes", {})
        patch.setattr(trust, "launch", launch)
        patch.setattr(trust, "interpreted", lambda: False)
        patch.setattr(trust, "_present", lambda device: triton)
        patch.setattr(trust.TRITON, "_forgone", float("inf"))
        patch.setattr(trust.TRITON, "_failed", set())
        patch.setattr(trust.TRITON, "prove", lambda *_: None)
        call = job.prepare(
            lambda values: pretend_cuda.marked(torch.from_numpy(np.ascontiguousarray(values))), scale
        )
        counts.__init__()
        call()
        assert not trust.TRITON._failed, "a twin's bound was wrong"
    return counts

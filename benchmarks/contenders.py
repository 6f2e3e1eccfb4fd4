"""torchknn and its peers behind one interface. Each imports its library only when it runs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .workloads import Workload


class Fitted(NamedTuple):
    predict: Callable[[Any], Any]
    neighbors: Callable[[Any], Any]


class Unsuited(Exception):
    """The contender does not do this kind of search."""


def torchknn(job: Workload, rows: Any, labels: Any, engine: str = "auto") -> Fitted:
    from torchknn import KNNClassifier

    model = KNNClassifier(job.k, job.p, job.metric, engine=engine).fit(rows, labels)
    return Fitted(model.predict, lambda queries: model.kneighbors(queries).indices)


def scikit_learn(job: Workload, rows: np.ndarray, labels: np.ndarray) -> Fitted:
    from sklearn.neighbors import KNeighborsClassifier

    return _estimator(KNeighborsClassifier, job, rows, labels)


def intelex(job: Workload, rows: np.ndarray, labels: np.ndarray) -> Fitted:
    from sklearnex.neighbors import KNeighborsClassifier

    return _estimator(KNeighborsClassifier, job, rows, labels)


def faiss_flat(job: Workload, rows: np.ndarray, labels: np.ndarray) -> Fitted:
    import faiss

    def prepared(points: np.ndarray) -> np.ndarray:
        if job.metric == "cosine":
            points = points.copy()
            faiss.normalize_L2(points)
        return points

    metric = {1: faiss.METRIC_L1, 2: faiss.METRIC_L2, np.inf: faiss.METRIC_Linf}.get(job.p, faiss.METRIC_Lp)
    index = faiss.IndexFlat(rows.shape[1], faiss.METRIC_INNER_PRODUCT if job.metric == "cosine" else metric)
    index.metric_arg = job.p
    index.add(prepared(rows))
    return _voting(lambda queries: index.search(prepared(queries), job.k)[1], labels)


def ckdtree(job: Workload, rows: np.ndarray, labels: np.ndarray) -> Fitted:
    from scipy.spatial import cKDTree

    if job.metric == "cosine" or rows.shape[1] > 64:
        raise Unsuited
    tree = cKDTree(rows, balanced_tree=False, compact_nodes=False)
    return _voting(lambda queries: tree.query(queries, job.k, p=job.p, workers=-1)[1], labels)


def pykdtree(job: Workload, rows: np.ndarray, labels: np.ndarray) -> Fitted:
    from pykdtree.kdtree import KDTree

    if job.metric == "cosine" or job.p != 2 or rows.shape[1] > 64:
        raise Unsuited
    tree = KDTree(rows)
    return _voting(lambda queries: tree.query(queries, job.k)[1], labels)


def plain_cdist(job: Workload, rows: Any, labels: Any) -> Fitted:
    import torch

    def prepared(points: Any) -> torch.Tensor:
        points = torch.as_tensor(points)
        return torch.nn.functional.normalize(points) if job.metric == "cosine" else points

    references, classes = prepared(rows), torch.as_tensor(labels)
    step = max(1, (1 << (29 if references.is_cuda else 23)) // len(references))

    def neighbors(queries: Any) -> torch.Tensor:
        chunks = prepared(queries).split(step)
        return torch.cat(
            [torch.cdist(chunk, references, job.p).topk(job.k, largest=False).indices for chunk in chunks]
        )

    return Fitted(lambda queries: classes[neighbors(queries)].mode(1).values, neighbors)


def flashlib(job: Workload, rows: Any, labels: Any) -> Fitted:
    import torch
    from flashlib import flash_knn

    if job.p != 2:
        raise Unsuited
    prepared = torch.nn.functional.normalize if job.metric == "cosine" else lambda points: points
    references = prepared(rows)

    def neighbors(queries: Any) -> torch.Tensor:
        return flash_knn(prepared(queries), references, job.k, return_distances=False).long()

    return Fitted(lambda queries: labels[neighbors(queries)].mode(1).values, neighbors)


def _estimator(kind: type, job: Workload, rows: np.ndarray, labels: np.ndarray) -> Fitted:
    metric = {"metric": "chebyshev"} if job.p == np.inf else {"metric": job.metric, "p": job.p}
    model = kind(job.k, n_jobs=-1, **metric).fit(rows, labels)
    return Fitted(model.predict, lambda queries: model.kneighbors(queries, return_distance=False))


def _voting(search: Callable[[np.ndarray], np.ndarray], labels: np.ndarray) -> Fitted:
    """Give a bare search the quickest vote that NumPy has."""
    classes = int(labels.max()) + 1

    def predict(queries: np.ndarray) -> np.ndarray:
        cells = (
            labels.take(search(queries).reshape(len(queries), -1))
            + np.arange(len(queries))[:, None] * classes
        )
        return np.bincount(cells.ravel(), minlength=len(queries) * classes).reshape(-1, classes).argmax(1)

    return Fitted(predict, search)


CPU: dict[str, Callable[[Workload, Any, Any], Fitted]] = {
    "torchknn": torchknn,
    "scikit-learn": scikit_learn,
    "intelex": intelex,
    "faiss": faiss_flat,
    "cKDTree": ckdtree,
    "pykdtree": pykdtree,
    "cdist": plain_cdist,
}

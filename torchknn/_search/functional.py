"""`knn` and `radius`: one search as a function."""

import math
from typing import Any

import torch

from torchknn._core.metric import Metric
from torchknn._util.eager import is_eager, is_transformed, refuse_recording, uncompiled
from torchknn._util.other_devices import from_any_device

from . import custom_op
from .neighbors import Neighbors, RadiusNeighbors
from .options import Progress, SearchOptions
from .references import Question, References
from .small import small_knn


def knn(
    queries: Any,
    references: Any,
    k: int,
    p: float = 2.0,
    metric: str = "minkowski",
    *,
    max_distance: float = math.inf,
    mask: Any = None,
    groups: Any = None,
    query_groups: Any = None,
    engine: str = "auto",
    chunk_size: int | None = None,
    progress: Progress | None = None,
    device: Any = None,
) -> Neighbors:
    """Find the exact k nearest references of each query. To search them again, use `NeighborIndex`.

    Args:
        queries: (..., columns) points. None asks for each row's neighbours among the others.
        references: (rows, columns), searched where they lie. Or (clouds, rows, columns), with queries of
            (clouds, queries, columns): a separate search for each cloud.
        k: The neighbours of each query. With no filter, at most the number of rows.
        p: The Minkowski power: any number above 0, or `math.inf`. Other metrics ignore it.
        metric: "minkowski", "euclidean", "manhattan", "chebyshev", "cosine", "dot" or "haversine".
        max_distance: Rows beyond this are not found.
        mask: A boolean for each row, (rows,) or (clouds, rows). Only true rows can be found.
        groups: (rows,) integers. A query sees only the rows of its own group.
        query_groups: (...) integers, the group of each query.
        engine: "auto", or the name of an engine. All give the same answer.
        chunk_size: Queries at a time; by default, as many as a memory budget allows.
        progress: Called as `progress(done, total)` after each chunk.
        device: Where to search; by default, where the references are.

    Returns:
        `distances` and `indices`, each (..., k), nearest first, on the queries' device. Where a filter leaves
        fewer than k rows, the rest is -1 at infinity. The distances are differentiable in both inputs.

    Example:
        >>> import torch, torchknn
        >>> torchknn.knn(torch.tensor([[0.0, 0.0]]), torch.tensor([[3.0, 4.0], [1.0, 0.0]]), k=2)
        Neighbors(distances=tensor([[1., 5.]]), indices=tensor([[1, 0]]))
    """
    usual = mask is groups is query_groups is chunk_size is progress is device is None
    usual = usual and type(max_distance) is float and max_distance == math.inf and type(engine) is str
    if usual and engine == "auto" and is_eager() and (found := small_knn(queries, references, k, p, metric)):
        return found
    options = SearchOptions(engine, chunk_size, progress)
    return _knn(queries, references, k, p, metric, max_distance, mask, groups, query_groups, options, device)


@from_any_device
def _knn(
    queries: Any,
    references: Any,
    k: int,
    p: float,
    metric: str,
    max_distance: float,
    mask: Any,
    groups: Any,
    query_groups: Any,
    options: SearchOptions,
    device: Any,
) -> Neighbors:
    question = Question(queries, k, max_distance, mask, query_groups)
    traced = (torch.compiler.is_compiling() and options.progress is None) or is_transformed()
    if traced and custom_op.takes(k, queries, references, mask, groups, query_groups):
        refuse_recording()
        return custom_op.traced_knn(question, references, groups, p, metric, options, device)
    return _nearest(question, references, groups, p, metric, options, device)


@uncompiled
def _nearest(
    question: Question,
    references: Any,
    groups: Any,
    p: float,
    metric: str,
    options: SearchOptions,
    device: Any,
) -> Neighbors:
    searched = References.of(references, Metric.named(metric, p), device, copy=False, groups=groups)
    return searched.nearest(question, options, references)


@uncompiled
@from_any_device
def radius(
    queries: Any,
    references: Any,
    r: float,
    p: float = 2.0,
    metric: str = "minkowski",
    *,
    mask: Any = None,
    groups: Any = None,
    query_groups: Any = None,
    engine: str = "auto",
    chunk_size: int | None = None,
    progress: Progress | None = None,
    device: Any = None,
) -> RadiusNeighbors:
    """Find every reference within a distance of each query.

    Args:
        queries: (..., columns) points, taken in row-major order. None asks for each row among the others.
        references: (rows, columns), or (clouds, rows, columns).
        r: The greatest distance. A row at exactly `r` is found.
        p, metric, mask, groups, query_groups, engine, chunk_size, progress, device: As in `knn`.

    Returns:
        Flat `distances` and `indices`, and (queries + 1,) `offsets`: query i's neighbours are
        `offsets[i]:offsets[i + 1]`, nearest first. The distances are differentiable in both inputs.

    Raises:
        MemoryError: If the result would not fit in memory. It is a `ValueError` too.

    Example:
        >>> import torchknn
        >>> distances, indices, offsets = torchknn.radius([[0.0], [9.0]], [[2.0], [1.0], [7.0]], r=2)
        >>> indices.tolist(), offsets.tolist()
        ([1, 0, 2], [0, 2, 3])
    """
    searched = References.of(references, Metric.named(metric, p), device, copy=False, groups=groups)
    options = SearchOptions(engine, chunk_size, progress)
    return searched.within(Question(queries, None, r, mask, query_groups), options, references)

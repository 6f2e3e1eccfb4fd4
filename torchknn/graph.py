"""Neighbour graphs, with the arguments and results of the same functions in `torch_geometric.nn`.

Changing one import is enough. Each query's edges come nearest first, and equal distances go to the earlier
point. `num_workers` and `batch_size` cannot change an answer, so they are not used.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._core.appending import Appender
from ._core.inputs import as_numbers, check_columns, device_of
from ._core.metric import Metric
from ._core.ragged import entries
from ._core.ranking import EMPTY_SLOT
from ._search.filters import as_groups
from ._search.options import SearchOptions
from ._search.radius import sampled, within
from ._search.references import Checked, Question, References
from ._search.room import check_room
from ._search.searcher import Searcher
from ._util.eager import uncompiled
from ._util.errors import Argument, InputError
from ._util.options import check_choice, check_count
from ._util.other_devices import from_any_device

__all__ = ["knn", "knn_graph", "radius", "radius_graph"]

_FLOWS = ("source_to_target", "target_to_source")
_LONGEST_PADDED = 64
"""Beyond this `max_num_neighbors`, finding all within the radius costs less, unless most lists are cut."""
_EDGE_BYTES = 16


@uncompiled
@from_any_device
def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Find the k nearest points in `x` of each point in `y`.

    Args:
        x: (N, features) points to search.
        y: (M, features) queries.
        k: The neighbours of each query. One in a smaller example gets fewer.
        batch_x, batch_y: (N,) and (M,): the example that each point belongs to, in any order.
        cosine: Whether to use the cosine distance, rather than the Euclidean.
        num_workers, batch_size: Not used.

    Returns:
        (2, edges): the index in `y`, above the index in `x`.

    Example:
        >>> import torch, torchknn
        >>> torchknn.graph.knn(torch.tensor([[0.0], [5.0], [6.0]]), torch.tensor([[7.0]]), k=2)
        tensor([[0, 0],
                [2, 1]])
    """
    return _edges(x, y, check_count("k", k), math.inf, {"batch_x": batch_x, "batch_y": batch_y}, cosine)


@uncompiled
@from_any_device
def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Join each point to its k nearest.

    Args:
        x: (N, features) points.
        k: The neighbours of each point. One in a smaller example gets fewer.
        batch: (N,): the example that each point belongs to, in any order.
        loop: Whether a point may be its own neighbour.
        flow: "source_to_target" gives edges from the neighbours to the point, "target_to_source" back.
        cosine: Whether to use the cosine distance, rather than the Euclidean.
        num_workers, batch_size: Not used.

    Returns:
        The (2, edges) `edge_index`.

    Example:
        >>> import torch, torchknn
        >>> torchknn.graph.knn_graph(torch.tensor([[0.0], [5.0], [6.0]]), k=1)
        tensor([[1, 2, 1],
                [0, 1, 2]])
    """
    check_choice("flow", flow, _FLOWS)
    return _edges(x, x if loop else None, check_count("k", k), math.inf, {"batch": batch}, cosine, flow)


@uncompiled
@from_any_device
def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int | None = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Find the points in `x` within a distance of each point in `y`.

    Args:
        x: (N, features) points to search.
        y: (M, features) queries.
        r: The greatest Euclidean distance. A point at exactly `r` is found.
        batch_x, batch_y: (N,) and (M,): the example that each point belongs to, in any order.
        max_num_neighbors: The most for one query, of which the nearest stay. None is no limit.
        num_workers, batch_size: Not used.

    Returns:
        (2, edges): the index in `y`, above the index in `x`.

    Example:
        >>> import torch, torchknn
        >>> torchknn.graph.radius(torch.tensor([[0.0], [5.0], [6.0]]), torch.tensor([[7.0]]), r=1.5)
        tensor([[0],
                [2]])
    """
    return _edges(x, y, _most(max_num_neighbors), _radius(r), {"batch_x": batch_x, "batch_y": batch_y})


@uncompiled
@from_any_device
def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int | None = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Join each point to those within a distance.

    Args:
        x: (N, features) points.
        r: The greatest Euclidean distance. A point at exactly `r` is found.
        batch: (N,): the example that each point belongs to, in any order.
        loop: Whether a point is its own neighbour.
        max_num_neighbors: The most for one point, of which the nearest stay. None is no limit.
        flow: As in `knn_graph`.
        num_workers, batch_size: Not used.

    Returns:
        The (2, edges) `edge_index`.

    Example:
        >>> import torch, torchknn
        >>> torchknn.graph.radius_graph(torch.tensor([[0.0], [5.0], [6.0]]), r=2)
        tensor([[2, 1],
                [1, 2]])
    """
    check_choice("flow", flow, _FLOWS)
    return _edges(x, x if loop else None, _most(max_num_neighbors), _radius(r), {"batch": batch}, flow=flow)


def _most(max_num_neighbors: Any) -> int | None:
    return None if max_num_neighbors is None else check_count("max_num_neighbors", max_num_neighbors)


def _radius(r: Any) -> float:
    return Metric.named("minkowski", 2.0).check_limit("r", r)


def _points(name: str, points: Any) -> Tensor:
    """(points, features). A vector is points of one feature."""
    points = points if hasattr(points, "ndim") else as_numbers(name, points)
    if points.ndim not in (1, 2):
        advice = "join the examples, and give each point's as the batch"
        raise InputError(Argument(name), f" must be (points, features); got {tuple(points.shape)}: {advice}")
    return points[:, None] if points.ndim == 1 else points


@torch.no_grad()
def _edges(
    x: Any,
    y: Any,
    k: int | None,
    r: float,
    batches: dict[str, Any],
    cosine: bool = False,
    flow: str = "target_to_source",
) -> Tensor:
    """Each query above each of its neighbours, or below. With no `y`, each point of `x` among the others."""
    x, y = _points("x", x), None if y is None else _points("y", y)
    if not len(x) or (y is not None and not len(y)):
        return torch.empty((2, 0), dtype=torch.int64, device=device_of(x))
    if y is not None:
        check_columns("y", y.shape, x.shape[1])
    groups = query_groups = None
    if any(batch is not None for batch in batches.values()):  # a side with none is all example 0
        sides = [
            np.zeros(len(points), np.int64)
            if batch is None
            else as_groups(name, batch, (len(points),), torch.device("cpu"))
            for (name, batch), points in zip(batches.items(), (x, y), strict=False)
        ]
        groups, query_groups = sides[0], None if y is None else sides[-1]
    metric = Metric.named("cosine" if cosine else "minkowski", 2.0)
    searched = References.of(x, metric, None, copy=False, groups=groups, name="x")
    most = len(x) - (y is None)
    asked = searched.checked(Question(y, k and min(k, most), r, None, query_groups))
    counts, rows = Appender(), Appender()
    for lengths, found in _lists(searched.rows.searcher(metric), asked):
        counts.add(lengths.to(asked.device))
        rows.add(found.to(asked.device))
    del searched  # its index makes room for the edges
    return _edge_index(counts.take(), rows.take(), flow)


def _lists(searcher: Searcher, asked: Checked) -> Iterator[tuple[Tensor, Tensor]]:
    """For each chunk of queries, how many neighbours each one has, and those neighbours end to end."""
    search = searcher, asked.queries, asked.request, SearchOptions(), asked.groups
    k, r = asked.request.k, asked.request.max_distance
    if k and r == math.inf:
        check_room(searcher.count(asked.queries) * k, _EDGE_BYTES, "k", k, asked.device)
    padded = k and (r == math.inf or k <= _LONGEST_PADDED)
    if padded or (k and (sample := sampled(*search)) is not None and sample.counts.mean() > k):
        for chunk in searcher.search(*search[1:], merge_repeats=False):
            yield _filled(chunk.lists.rows)
        return
    for lists in within(*search):
        if k and bool((lists.counts > k).any()):
            lists = lists.where(entries(lists.counts)[1] < k)
        yield lists.counts, lists.rows


def _filled(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The lengths and the entries of lists that may end in empty places."""
    if rows.is_cpu:  # NumPy picks several times faster
        array = rows.numpy()
        if array[:, -1].max() < EMPTY_SLOT:
            return rows.new_full((len(rows),), rows.shape[1]), torch.from_numpy(array.ravel())
        flags = array != EMPTY_SLOT
        return torch.from_numpy(flags.sum(1)), torch.from_numpy(array[flags])
    filled = rows != EMPTY_SLOT
    return filled.sum(1), rows[filled]


def _edge_index(counts: Tensor, rows: Tensor, flow: str) -> Tensor:
    edges = rows.new_empty((2, len(rows)))
    queries, neighbors = (edges[1], edges[0]) if flow == "source_to_target" else edges
    neighbors.copy_(rows)
    del rows
    ends = counts.cumsum(0)
    ends = ends[ends < len(queries)]  # an edge's query is the number of lists that have ended before it
    queries.zero_().index_add_(0, ends, torch.ones_like(ends)).cumsum_(0)
    return edges

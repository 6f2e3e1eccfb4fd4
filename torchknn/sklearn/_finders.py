"""The three sources of neighbours: our engines, a table of scikit-learn's distances, and a given graph.

Queries are as scikit-learn has checked them. None stands for the rows, each left out of its own list.
"""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch
from scipy.sparse import issparse
from sklearn import get_config
from sklearn.metrics import DistanceMetric, pairwise_distances_chunked
from sklearn.neighbors import VALID_METRICS
from sklearn.neighbors._base import _kneighbors_from_graph
from torch import Tensor

from torchknn._core.arithmetic import signed_key
from torchknn._core.inputs import as_rows
from torchknn._core.metric import Euclidean, Metric
from torchknn._core.ragged import RaggedLists, entries
from torchknn._core.ranking import NeighborLists, without_own_row
from torchknn._engines.interface import Request
from torchknn._search.chunks import Chunk
from torchknn._search.options import SearchOptions
from torchknn._search.radius import NEIGHBOR_BYTES, within
from torchknn._search.references import References
from torchknn._search.searcher import Own

from ._metrics import Translation

_TABLE_MEBIBYTES = 16
_PLAIN: Metric = Euclidean()
"""Stands for any distance that we do not compute: it gives the key of a radius."""


class Finder(Protocol):
    metric: Metric
    """That whose keys the lists have."""

    def nearest(self, queries: Any, k: int, engine: str) -> Iterator[Chunk]: ...

    def within(self, queries: Any, radius: float, engine: str, kept: bool) -> Iterator[RaggedLists]: ...


class Engines:
    """The one search, on the rows' coordinates."""

    def __init__(self, rows: Any, translation: Translation, device: Any) -> None:
        self.metric, self._coordinates, self._squared = translation
        references = References.of(self._points(rows), self.metric, device, copy=False, name="X")
        self._rows, self._searcher = rows, references.rows.searcher(self.metric)

    def nearest(self, queries: Any, k: int, engine: str) -> Iterator[Chunk]:
        for chunk in self._searcher.search(self._asked(queries), Request(k), SearchOptions(engine)):
            yield chunk._replace(lists=self._reported(chunk.lists))

    def within(self, queries: Any, radius: float, engine: str, kept: bool) -> Iterator[RaggedLists]:
        request = Request(1, math.sqrt(radius) if self._squared else radius)
        options, each = SearchOptions(engine), NEIGHBOR_BYTES if kept else 0
        found = within(self._searcher, self._asked(queries), request, options, kept_bytes=each)
        return map(self._reported, found)

    def _asked(self, queries: Any) -> Tensor | Own:
        """Queries that equal the rows, as in `fit_transform`, become the rows: such a search is quicker."""
        if queries is None:
            return Own()
        return self._searcher.rows if _equal(queries, self._rows) else as_rows("X", self._points(queries))

    def _points(self, points: Any) -> Any:
        if points.dtype.kind in "iu" and points.dtype.itemsize == 8:  # scikit-learn accepts any rounding
            points = points.astype(np.float64)
        return points if self._coordinates is None else self._coordinates(_dense(points))

    def _reported(self, lists: Any) -> Any:
        return lists._replace(distances=lists.distances.square()) if self._squared else lists


class Table:
    """Every distance, from scikit-learn, for a few queries at a time. NaN ranks last."""

    metric = _PLAIN

    def __init__(self, rows: Any, distance: Any, parameters: dict[str, Any], n_jobs: int | None) -> None:
        # SciPy defines some of the trees' metrics otherwise. But it alone can estimate V and VI, its Hamming
        # distance is quicker, and places that lack two columns are refused only when they are searched.
        pairwise = distance in ("seuclidean", "mahalanobis", "hamming", "haversine") and not parameters
        if distance in VALID_METRICS["ball_tree"] and not pairwise:
            distance = DistanceMetric.get_metric(distance, **parameters)
        self._rows, self._distance, self._parameters, self._n_jobs = rows, distance, parameters, n_jobs

    def nearest(self, queries: Any, k: int, engine: str) -> Iterator[Chunk]:
        for start, table in self._tables(queries):
            places = k + (queries is None)
            found = _nearest_in(table, np.partition(table, places - 1, axis=1)[:, places - 1], places)
            lists = NeighborLists(*(part.view(-1, places) for part in found[1:]))
            yield Chunk(start, lists if queries is not None else _without_own(lists, start))

    def within(self, queries: Any, radius: float, engine: str, kept: bool) -> Iterator[RaggedLists]:
        for start, table in self._tables(queries):
            yield _up_to(_nearest_in(table, np.full(len(table), radius)), radius, start, queries is None)

    def _tables(self, queries: Any) -> Iterator[tuple[int, np.ndarray]]:
        rows, distance, start = self._rows, self._distance, 0
        queries = rows if queries is None else queries
        mebibytes = max(min(_TABLE_MEBIBYTES, get_config()["working_memory"]), rows.shape[0] * 8 / 2**20)
        step = int(mebibytes * 2**20 / 8 / rows.shape[0])
        blocks = (queries[first : first + step] for first in range(0, queries.shape[0], step))
        if isinstance(distance, DistanceMetric):
            tables = (_pairwise(distance, block, rows) for block in blocks)
        elif distance == "precomputed":
            tables = blocks
        else:
            options = {"metric": distance, "n_jobs": self._n_jobs, "working_memory": mebibytes}
            tables = pairwise_distances_chunked(queries, rows, **options, **self._parameters)
        for table in tables:
            yield start, np.asarray(table, np.float64)
            start += len(table)


class Graph:
    """Precomputed distances in a sparse matrix whose rows are sorted by value. No other pair is found."""

    metric = _PLAIN

    def __init__(self, graph: Any) -> None:
        self._graph = graph

    def nearest(self, queries: Any, k: int, engine: str) -> Iterator[Chunk]:
        graph, places = self._graph if queries is None else queries, k + (queries is None)
        _kneighbors_from_graph(graph, places, return_distance=False)  # which refuses a row with too few
        lists = NeighborLists(*(part.view(-1, places) for part in self._lists(graph, places)[1:]))
        yield Chunk(0, lists if queries is not None else _without_own(lists, 0))

    def within(self, queries: Any, radius: float, engine: str, kept: bool) -> Iterator[RaggedLists]:
        yield _up_to(self._lists(self._graph if queries is None else queries), radius, 0, queries is None)

    def _lists(self, graph: Any, k: int | None = None) -> RaggedLists:
        owners = np.repeat(np.arange(graph.shape[0]), np.diff(graph.indptr))
        rows, distances = graph.indices.astype(np.int64), graph.data.astype(np.float64)
        return _ranked(graph.shape[0], owners, rows, distances, k)


def _equal(queries: Any, rows: Any) -> bool:
    if queries.shape != rows.shape or issparse(queries) or issparse(rows):
        return False
    return np.array_equal(queries[-1], rows[-1]) and np.array_equal(queries, rows)


def _dense(points: Any) -> np.ndarray:
    return points.toarray() if issparse(points) else points


def _pairwise(distance: Any, queries: Any, rows: Any) -> np.ndarray:
    """A `DistanceMetric` takes dense arrays of its own dtype, so it gets the rows a block at a time."""
    step, queries = max(1, (_TABLE_MEBIBYTES << 17) // rows.shape[1]), _dense(queries)
    blocks = (_dense(rows[start : start + step]) for start in range(0, rows.shape[0], step))
    tables = [distance.pairwise(queries, block) for block in blocks]
    return tables[0] if len(tables) == 1 else np.hstack(tables)


def _nearest_in(table: np.ndarray, limits: np.ndarray, k: int | None = None) -> RaggedLists:
    """The sorted entries of each row that may have the key of its limit or less; of those, k at most."""
    limits = limits[:, None]
    wanted = (table <= limits + np.abs(limits) * 2.0**-30) | np.isnan(limits)
    if k is not None:  # of a mass of equal distances, the first k are enough
        for crowded in np.flatnonzero(wanted.sum(1) > 8 * k):
            wanted[crowded, np.flatnonzero(table[crowded] == limits[crowded])[k:]] = False
    owners, rows = np.divmod(np.flatnonzero(wanted), table.shape[1])
    return _ranked(len(table), owners, rows, table[owners, rows], k)


def _ranked(
    count: int, owners: np.ndarray, rows: np.ndarray, distances: np.ndarray, k: int | None
) -> RaggedLists:
    """The tie rule, on pairs in the order of their `owners`. Each list keeps its first k."""
    keys = signed_key(torch.from_numpy(np.where(np.isnan(distances), np.nan, distances))).numpy()
    same_list = owners[1:] == owners[:-1]
    in_order = (keys[:-1] < keys[1:]) | ((keys[:-1] == keys[1:]) & (rows[:-1] < rows[1:]))
    order = np.arange(len(rows)) if (in_order | ~same_list).all() else np.lexsort((rows, keys, owners))
    counts = np.bincount(owners, minlength=count)
    if k is not None:
        order, counts = order[entries(torch.from_numpy(counts))[1].numpy() < k], counts.clip(max=k)
    owners, keys = owners[order], keys[order]
    starts_tie = np.ones(len(order), bool)
    starts_tie[1:] = (keys[1:] != keys[:-1]) | (owners[1:] != owners[:-1])
    first_of_tie = order[starts_tie][starts_tie.cumsum() - 1]
    return RaggedLists(*map(torch.from_numpy, (counts, keys, distances[first_of_tie], rows[order])))


def _without_own(lists: NeighborLists, start: int) -> NeighborLists:
    return without_own_row(lists, torch.arange(start, start + len(lists.keys), device="cpu"))


def _up_to(found: RaggedLists, radius: float, start: int, leaves_out: bool) -> RaggedLists:
    kept = found.keys <= _PLAIN.last_key(radius)
    return found.where(kept & (found.rows != entries(found.counts)[0] + start) if leaves_out else kept)

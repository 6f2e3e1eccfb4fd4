"""`NeighborIndex`: references prepared once, for many searches."""

from typing import Any, NamedTuple

from torch import Tensor

from torchknn._core import gradient
from torchknn._core.inputs import (
    as_queries,
    as_rows,
    check_columns,
    column_names,
    device_of,
    match_columns,
    result_dtype,
)
from torchknn._core.metric import Metric
from torchknn._util.devices import check_device, move
from torchknn._util.eager import uncompiled
from torchknn._util.options import check_search_options
from torchknn._util.threads import writing

from .searcher import Progress, Searcher, SearchOptions, distances_and_rows


class Neighbors(NamedTuple):
    """Each query's neighbours, nearest first; equal distances go to the lower row. Both are (..., k)."""

    distances: Tensor
    indices: Tensor


class NeighborIndex:
    """An exact search of (rows, columns) `references`, of which it keeps its own copy.

    It builds what a search needs on first use, and keeps it. `engine`, `chunk_size` and `progress`
    are defaults for `search`. `device=None` is the device that the references are on.

    >>> index = NeighborIndex([[0.0], [10.0]])
    >>> index.add([[4.0]]).search([[3.0]], k=2).indices
    tensor([[2, 0]])
    """

    def __init__(
        self,
        references: Any,
        p: float = 2.0,
        metric: str = "minkowski",
        *,
        engine: str = "auto",
        chunk_size: int | None = None,
        progress: Progress | None = None,
        device: Any = None,
    ) -> None:
        check_search_options(engine, chunk_size, progress)
        self.engine, self.chunk_size, self.progress = engine, chunk_size, progress
        self._names = column_names(references)
        self._searcher = searcher_of(references, Metric.named(metric, p), device, copy=True)

    def __len__(self) -> int:
        return len(self._searcher.rows)

    def add(self, rows: Any) -> "NeighborIndex":
        """Append (rows, columns) references, numbered after those already here."""
        more = as_rows("rows", match_columns("rows", rows, self._names))
        check_columns("rows", more.shape, self._searcher.rows.shape[1])
        with writing(self):
            self._searcher = self._searcher.extended(more) if len(more) else self._searcher
        return self

    @uncompiled
    def search(
        self,
        queries: Any,
        k: int,
        *,
        engine: str | None = None,
        chunk_size: int | None = None,
        progress: Progress | None = None,
    ) -> Neighbors:
        """The k nearest references of (..., columns) `queries`. Distances are differentiable in them."""
        options = SearchOptions(self.engine, self.chunk_size, self.progress).overridden(
            engine, chunk_size, progress
        )
        return search(self._searcher, match_columns("queries", queries, self._names), k, options)


def searcher_of(
    references: Any, metric: Metric, device: Any, *, copy: bool, name: str = "references"
) -> Searcher:
    """Check a user's references, and put them on their device."""
    target = check_device(device_of(references) if device is None else device)
    return Searcher(move(as_rows(name, references, copy=copy), target), metric)


def search(searcher: Searcher, queries: Any, k: int, options: SearchOptions, source: Any = None) -> Neighbors:
    """Search for a user's `queries`. Gradients also flow to `source`, the references as they were given."""
    rows = searcher.rows
    points, batch = as_queries("queries", queries, rows.shape[1])
    distances, indices = searcher.search(points, k, options, distances_and_rows(result_dtype(points, rows)))
    if gradient.needs_gradient(queries, source):
        followed = queries.reshape(points.shape) if isinstance(queries, Tensor) else points
        references = source.to(rows.device) if isinstance(source, Tensor) else rows
        distances = gradient.attach(distances, indices, followed, references, searcher.metric)
    return Neighbors(like_queries(distances, points, batch), like_queries(indices, points, batch))


def like_queries(result: Tensor, points: Tensor, batch: tuple[int, ...]) -> Tensor:
    """Give a result with a row for each query the queries' device and leading dimensions."""
    if len(batch) != 1:
        result = result.reshape((*batch, *result.shape[1:]))
    return result if result.device == points.device else result.to(points.device)

"""One call to a fitted model: the checked queries and options, the search, and the results."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchknn._core import gradient
from torchknn._core.frames import match_columns
from torchknn._core.inputs import as_queries, result_dtype
from torchknn._core.vote import Poll
from torchknn._core.weighting import Weighting
from torchknn._search.chunks import Chunk, Results
from torchknn._search.neighbors import like_queries
from torchknn._search.options import Progress, SearchOptions
from torchknn._search.searcher import Own
from torchknn._util.errors import InputError
from torchknn._util.one_thread import true_places

from .training_set import TrainingSet
from .voters import Followed, Voters


class Queries(NamedTuple):
    """Checked points, or the training rows; their leading dimensions; and what results should be like."""

    points: Tensor | Own
    batch: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    followed: Tensor | None = None  # the user's own tensor, as rows, if autograd follows it

    @staticmethod
    def of(X: Any, data: TrainingSet, gradients: bool) -> "Queries":
        rows = data.rows
        if X is None:
            own = Own(None if rows.live is None else true_places(rows.live))
            return Queries(own, (len(rows),), data.dtype, rows.device)
        points, batch = as_queries("X", match_columns("X", X, data.names), rows.rows.shape[1])
        dtype = torch.float64 if data.dtype == torch.float64 else result_dtype(points)
        if not (gradients and isinstance(X, Tensor) and gradient.needs_gradient(X)):
            return Queries(points, batch, dtype, points.device)
        if not (isinstance(points, Tensor) and isinstance(rows.rows, Tensor)):
            raise InputError("a search of sparse matrices has no gradients; detach the inputs")
        return Queries(points, batch, dtype, points.device, X.reshape(points.shape))

    def part(self, start: int, stop: int) -> "Queries":
        points, some = self.points, slice(start, stop)
        if isinstance(points, Own):
            points = Own(
                torch.arange(start, stop, device=self.device) if points.rows is None else points.rows[some]
            )
        followed = None if self.followed is None else self.followed[some]
        points = points if isinstance(points, Own) else points[some]
        return Queries(points, (stop - start,), self.dtype, self.device, followed)


class Inquiry(NamedTuple):
    data: TrainingSet
    queries: Queries
    k: int
    voters: Voters
    weighting: Weighting
    class_weights: Tensor | None
    options: SearchOptions

    def chunks(self) -> Iterator[Chunk]:
        """The search."""
        queries, voters = self.queries, self.voters
        merging = queries.followed is None
        return self.data.search(voters.metric, queries.points, voters.request(self.k), self.options, merging)

    def polls(self) -> Iterator[tuple[Chunk, Poll]]:
        """The search in pieces, each with its poll."""
        return self.voters.polls(self.chunks(), self.followed())

    def followed(self) -> Followed | None:
        if (points := self.queries.followed) is None:
            return None
        rows = self.data.scaled()
        points = points.to(rows.device)
        scaled = points if rows.scaling is None else rows.scaling(points)
        return Followed(scaled, rows.searcher(self.voters.metric).rows)

    def ids(self, chunk: Chunk) -> Tensor:
        """The ids of the chunk's neighbours; -1 in an empty place."""
        return self.data.ids_of(chunk.lists.rows, self.voters.short)

    def results(self) -> Results:
        return Results(math.prod(self.queries.batch), self.queries.device)

    def shaped(self, results: Results) -> list[Tensor]:
        """The finished results, with the queries' leading dimensions."""
        return [like_queries(result, self.queries.batch) for result in results.tensors]

    def parts(self, size: int) -> Iterator["Inquiry"]:
        """The inquiries of at most `size` queries at a time, flattened; at least one."""
        total, progress = math.prod(self.queries.batch), self.options.progress
        if total <= size:
            yield self._replace(queries=self.queries._replace(batch=(total,)))
            return
        for start in range(0, total, size):
            report = None if progress is None else partial(_report, progress, start, total)
            queries = self.queries.part(start, min(start + size, total))
            yield self._replace(queries=queries, options=self.options._replace(progress=report))


def _report(progress: Progress, start: int, total: int, done: int, _: int) -> None:
    progress(start + done, total)

"""What a screen hands to the finish: a fixed list of rows for each query, and a bound on all the others."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import torch
from torch import Tensor

from torchknn._core.metric import Kind, Metric, Points
from torchknn._core.ranking import EMPTY_SLOT
from torchknn._engines.interface import Request

Parts = TypeVar("Parts", bound=tuple[Any, ...])


class Candidates(NamedTuple):
    """Bounds are float64 lower bounds, in the units of `reach`. Only rows that a query may find count."""

    rows: Tensor  # (queries, width), in any order; a place may be EMPTY_SLOT
    bounds: Tensor  # (queries, width), for those rows
    rest: Tensor  # (queries, 1), for every row that is not listed; infinite only if there is none


class Ask(NamedTuple):
    """One attempt at a request."""

    request: Request
    width: int  # the most candidates for a query
    effort: int  # 1 at first; greater for the queries that an earlier attempt left unproved
    budget: int  # `working_bytes`

    def part(self, queries: Tensor | slice) -> "Ask":
        """The attempt for some of the queries. Whole clouds of a dense batch stay a dense batch."""
        spans = self.request.spans
        if spans is None:
            return self
        some = spans.take(queries)
        if spans.even is not None and isinstance(queries, slice):
            row, each = spans.even
            if not (queries.start % each or queries.stop % each):
                some = some._replace(even=(row + queries.start // each * spans.longest, each))
        return self._replace(request=self.request._replace(spans=some))

    def seen(self, points: Points) -> int:
        """The most rows that a query sees, allowed or not."""
        return points.rows.shape[0] if self.request.spans is None else self.request.spans.longest

    def rows_at(self, places: Tensor) -> Tensor:
        """The rows at these places among those that each query sees; EMPTY_SLOT if it may not find them."""
        spans, allowed, hidden = self.request.spans, self.request.allowed, None
        rows = places
        if spans is not None:
            rows = places + spans.first[:, None]
            if spans.even is None:
                hidden = rows >= spans.stop[:, None]
                rows = rows.masked_fill_(hidden, 0)
            rows = rows if spans.order is None else spans.order[rows]
        if allowed is not None:
            hidden = ~allowed[rows] if hidden is None else hidden | ~allowed[rows]
        return rows if hidden is None else rows.masked_fill(hidden, EMPTY_SLOT)


class Screen(Protocol):
    """A source of candidates. Poor bounds cost time, and nothing else."""

    efforts: tuple[int, ...]
    """The `Ask.effort` of each attempt that it is worth."""

    def candidates(self, queries: Points, ask: Ask) -> Candidates: ...


def reach(metric: Metric, distances: Tensor, columns: int) -> Tensor:
    """The bound beyond which a row ranks behind one at `distances`. Under `dot`, bounds are on distances."""
    if metric.kind == Kind.HAVERSINE:  # whose chords are at most 2
        return metric.reach(distances, columns).masked_fill_(distances == torch.inf, torch.inf)
    if metric.follows_norm:
        return metric.reach(distances, columns)
    return distances + distances.abs() * 2.0**-29 + 1e-300


def in_blocks(work: Callable[[Points, Ask], Parts], queries: Points, ask: Ask, step: int) -> Parts:
    """Do `work` for at most `step` queries at a time, and join the tensors of the named tuples it gives."""
    count, spans = queries.rows.shape[0], ask.request.spans
    if count <= max(step, 1):
        return work(queries, ask)
    if spans is not None and spans.even is not None:
        each = spans.even[1]
        step = step - step % each or step
    blocks = (slice(start, min(start + max(step, 1), count)) for start in range(0, count, max(step, 1)))
    parts = [work(queries.take(block), ask.part(block)) for block in blocks]
    joined = (None if column[0] is None else torch.cat(column) for column in zip(*parts, strict=True))
    return cast(Parts, cast(Any, parts[0])._make(joined))

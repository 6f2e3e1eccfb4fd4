"""What an engine is asked, and what it answers. All engines give the same neighbours, bit for bit."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._core.ragged import RaggedLists
from torchknn._core.ranking import NeighborLists


class Spans(NamedTuple):
    """Query i sees just the rows `order[first[i]:stop[i]]`, which ascend. No `order` is `range(rows)`.

    Two queries' spans are the same or do not overlap, and queries with one span are next to each other.
    """

    first: Tensor
    stop: Tensor
    order: Tensor | None
    longest: int
    even: tuple[int, int] | None = None
    """For a dense batch, (r, m): the spans are all the `longest`, lie end to end from row r, and each have
    m queries. An engine can then work on views, and need not read the tensors."""

    def take(self, queries: Tensor | slice) -> "Spans":
        return Spans(self.first[queries], self.stop[queries], self.order, self.longest)


class Request(NamedTuple):
    """What is asked. An engine gets only the fields that its `Declaration` says it takes."""

    k: int
    """The length of each list, from 1 to the number of rows. For `Engine.within`, a guess at the longest."""
    max_distance: float = math.inf
    """An engine may leave out rows whose key is beyond this distance's. Its caller drops any that remain."""
    allowed: Tensor | None = None
    """A boolean for each row; only true rows can be found. Its values never change."""
    spans: Spans | None = None
    tie_room: int = 0
    """If not 0, `Ties` are wanted, with room for at least this many rows a query."""
    first_row: int | None = None
    """A hint that the queries are the rows from this one on. Each still finds itself."""
    expected: int = 0
    """A hint of how many queries these rows serve in all, so far and to come."""

    @property
    def is_plain(self) -> bool:
        """Whether it has no greatest distance, and wants no ties."""
        return self.max_distance == math.inf and not self.tie_room


@dataclass(frozen=True, eq=False)
class Copies:
    """Which rows are equal: those with the same number, from 0 to `count`, in the (rows,) `group`."""

    group: Tensor
    count: int


class Ties(NamedTuple):
    """All the allowed rows, listed or not, whose key is that of a query's last place, in any order.

    Query i's are `rows[i, :counts[i]]`. A count may be 0 if they are all in the list. A count above the
    width of `rows` says that they did not fit; the query is then asked again, with at least that room.
    With `copies`, one row of each tied group, allowed or not, stands for all of the group's allowed rows.
    """

    counts: Tensor
    rows: Tensor
    copies: Copies | None = None


class Result(NamedTuple):
    lists: NeighborLists
    ties: Ties | None = None


Found = tuple[np.ndarray, np.ndarray]
"""The distances and rows of `NeighborLists`, as arrays."""

Lookup = Callable[[np.ndarray, bool], Found | None]
"""Answers a few contiguous queries of floats, or leaves them to `search`. The flag asks for float32."""


class Engine(Protocol):
    """An exact search of fixed rows.

    Rows and queries are checked, embedded by the metric, on one device, and not empty. An engine writes
    to neither, bounds its own working memory, and may be searched from several threads.
    """

    def __init__(self, rows: Tensor, metric: Metric) -> None: ...

    def search(self, queries: Tensor, request: Request) -> Result: ...

    def within(self, queries: Tensor, request: Request) -> RaggedLists:
        """Just the rows whose key is at most that of `max_distance`. Needed if it declares `radius`."""

    def lookup(self, request: Request) -> Lookup:
        """`search`, made ready for a request that `is_plain`. Needed if it declares `lookups`."""

    def try_out(self, queries: Tensor, request: Request, rival: float) -> float:
        """The `Cost.query` that a few of these queries show; it may stop early if that is far above `rival`.

        Needed if a `Cost` of the engine is `hopeful`.
        """

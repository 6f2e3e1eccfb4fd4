"""An engine with its request. Whatever the engine does not declare is done for it, with longer lists."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchknn._core.ragged import RaggedLists, entries
from torchknn._core.ranking import EMPTY_SLOT, NeighborLists, renumbered
from torchknn._engines.declaration import Declaration, load
from torchknn._engines.interface import Copies, Request, Result, Ties
from torchknn._util.devices import working_bytes
from torchknn._util.one_thread import take

from .part import Part, Task, guarded

_MERGED_FROM = 256
_PLACE_BYTES = 48  # what one place of a list takes, with its temporaries


class TiedRows(NamedTuple):
    """Pair i says that the searcher's row `rows[i]` is tied at the last place of the list `queries[i]`.

    With `copies`, `rows[i]` is a group of equal rows instead. Its members are the allowed ones among the
    rows `numbers` (ascending, or counting up from an int) whose `copies.group` it is. A `sign` of -1 takes
    rows back that a group has brought in.
    """

    queries: Tensor
    rows: Tensor
    copies: Copies | None = None
    numbers: Tensor | int = 0
    sign: int = 1


class Plan(NamedTuple):
    part: Part
    engine: Declaration
    request: Request

    @staticmethod
    def of(part: Part, queries: Tensor, task: Task) -> "Plan | None":
        """None if the part has no row that may be found."""
        chosen = part.choose(queries, task)
        return None if chosen is None else Plan(*chosen)

    def distinct(self, queries: Tensor) -> tuple[Tensor, Tensor | None]:
        """The queries worth answering and, if those are fewer, the place of each query among them."""
        path = self.engine.distinct
        if path is None or queries.shape[0] < _MERGED_FROM or self.request.spans is not None:
            return queries, None
        return guarded(self.engine, lambda: load(path)(queries))

    def search(self, queries: Tensor) -> Result:
        """The lists, with rows numbered as in the searcher. Those of the ties are the part's own."""
        k, room = self.request.k, self.request.tie_room
        ties: Ties | None
        if room and not self.engine.ties:
            longer = self._lists(queries, self.request._replace(k=min(k + room, self.part.count), tie_room=0))
            lists, ties = longer.lists.first(k), _ties_in(longer.lists, k, self.part.count)
        else:
            lists, ties = self._lists(queries, self.request)
        rows = renumbered(lists.rows, self.part.numbers)
        return Result(lists if rows is lists.rows else lists._replace(rows=rows), ties)

    def within(self, queries: Tensor) -> RaggedLists:
        """All the rows within the request's distance."""
        if self.engine.radius:
            found = self.part.call(self.engine, "within", queries, self.request)
            return found._replace(rows=renumbered(found.rows, self.part.numbers))
        most = self.part.count if self.request.spans is None else self.request.spans.longest
        left, k = torch.arange(len(queries), device=queries.device), min(self.request.k, most)
        answered, parts = [], []
        while len(left):
            unfinished = []
            for some in left.split(self._step(k)):
                lists = self._for(some, k=k).search(take(queries, some)).lists
                whole = (lists.keys[:, -1] == EMPTY_SLOT) | (k == most)
                answered.append(some[whole])
                unfinished.append(some[~whole])
                parts.append(RaggedLists.of(lists.take(whole.nonzero()[:, 0])))
            left, k = torch.cat(unfinished), min(4 * k, most)
        found = RaggedLists.joined(parts)
        return found if len(found.counts) == len(answered[0]) else found.take(torch.cat(answered).argsort())

    def tied_rows(self, queries: Tensor, ties: Ties, which: Tensor, owners: Tensor) -> Iterator[TiedRows]:
        """The `ties` of the queries `which`, for the lists `owners`. Any that did not fit are sought."""
        counts, width = take(ties.counts, which), ties.rows.shape[1]
        most, total = torch.stack([counts.max(), counts.sum()]).tolist() if len(counts) else (0, 0)
        pairs, places = entries(counts, total) if most <= width else entries(counts * (counts <= width))
        if len(pairs):
            rows = take(ties.rows.flatten(), take(which * width, pairs).add_(places)).long()
            if ties.copies is None:
                yield TiedRows(take(owners, pairs), renumbered(rows, self.part.numbers))
            else:
                groups = take(ties.copies.group, rows).long()
                yield TiedRows(take(owners, pairs), groups, ties.copies, self.part.numbers)
        if most > width:
            overflowed, room = (counts > width).nonzero()[:, 0], min(max(8 * width, most), self.part.count)
            for some in overflowed.split(self._step(self.request.k + room)):
                again, asked = self._for(some, tie_room=room), take(queries, which[some])
                more = again.search(asked).ties
                assert more is not None
                yield from again.tied_rows(
                    asked, more, torch.arange(len(some), device=some.device), owners[some]
                )

    def _lists(self, queries: Tensor, request: Request) -> Result:
        result = self.part.call(self.engine, "search", queries, request)
        if request.max_distance == math.inf:
            return result
        return result._replace(lists=result.lists.up_to(self.part.metric.last_key(request.max_distance)))

    def _for(self, queries: Tensor, **changes: Any) -> "Plan":
        """The plan for some of the queries."""
        spans = None if self.request.spans is None else self.request.spans.take(queries)
        request = self.request._replace(spans=spans, first_row=None, **changes)
        return Plan(self.part, self.engine, request)

    def _step(self, places: int) -> int:
        return max(1, working_bytes(self.part.device) // (_PLACE_BYTES * places))


def _ties_in(longer: NeighborLists, k: int, rows: int) -> Ties:
    """The ties at place k, read off longer lists."""
    keys, width = longer.keys.contiguous(), longer.keys.shape[1]
    last = keys[:, k - 1 : k].contiguous()
    first, stop = (torch.searchsorted(keys, last, right=right)[:, 0] for right in (False, True))
    counts = stop - first if width == rows else (stop - first).masked_fill_(stop == width, width + 1)
    counts.masked_fill_((stop == k) | (last[:, 0] == EMPTY_SLOT), 0)
    places = first[:, None] + torch.arange(width, device=keys.device)
    return Ties(counts, longer.rows.gather(1, places.clamp_(max=width - 1)))

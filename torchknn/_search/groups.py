"""Searches in which a query sees only its own group of rows.

Small groups all go to one engine in one call, each query with the span of its rows. A group that repays an
index of its own gets one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torchknn._core.ranking import renumbered
from torchknn._engines import choice
from torchknn._engines.choice import COMPILER
from torchknn._engines.declaration import Declaration
from torchknn._engines.interface import Request, Spans
from torchknn._util.one_thread import equal_ranges, in_order, repeated, take, true_places
from torchknn._util.threads import Once

from .part import Part, Task
from .plan import Plan

_APART_NANOSECONDS = {"cpu": 1.5e5, "cuda": 1e6}
"""What a search of its own costs a group, besides the engine's work."""
_INDEXED_FROM = 256
_COPIED_BYTES = 96 << 20
_INDEX_ROW_BYTES = 64
"""A row no longer than this takes less to copy than to index."""


class Runs(NamedTuple):
    """The groups of a dense batch: item i is in group `(start + i) // length`."""

    length: int
    start: int = 0

    def groups(self, count: int, device: torch.device) -> Tensor:
        return torch.arange(self.start, self.start + count, device=device) // self.length


Groups = Tensor | Runs


def some_groups(groups: Groups | None, which: Tensor | slice) -> Groups | None:
    """The groups of some of the items."""
    if not isinstance(groups, Runs):
        return None if groups is None else groups[which]
    if isinstance(which, slice):
        return Runs(groups.length, groups.start + which.start)
    return (which + groups.start) // groups.length


class Grouping:
    """A part's rows by group.

    A group whose rows are scattered is copied to be searched apart. `borrowed` rows may not fit in memory,
    so only `_COPIED_BYTES` of such copies are kept, and as much again is made for a single search.
    """

    def __init__(self, part: Part, groups: Groups, borrowed: bool) -> None:
        self.part, self.order = part, None
        self.length = groups.length if isinstance(groups, Runs) else None
        if not isinstance(groups, Runs):
            self.ordered, self.order = in_order(part.own(groups))
        row_bytes = part.rows.nbytes // max(1, part.count)
        limited = borrowed and self.order is not None and row_bytes > _INDEX_ROW_BYTES
        self._most_copied = _COPIED_BYTES // row_bytes if limited else part.count
        self._copied = 0
        self._apart = Once[tuple[int, int], Part]()
        self._served: dict[int, int] = {}
        self._expected = 0

    def expect(self, queries: int) -> Tensor:
        """Take it that each group will get so many queries. Returns a row of each one that may be indexed."""
        self._expected, device = queries, self.part.device
        if self.length is not None:
            return torch.arange(0, self.part.count, self.length, device=device)
        lengths = self.ordered.unique_consecutive(return_counts=True)[1]
        firsts = (lengths.cumsum(0) - lengths)[(lengths >= _INDEXED_FROM) | (lengths == lengths.max())]
        return renumbered(firsts if self.order is None else self.order[firsts], self.part.numbers)

    def plans(self, queries: Tensor, groups: Groups, task: Task) -> Iterator[tuple[Tensor | None, Plan]]:
        """The queries, or None for all in order, that each plan answers. The rest can find no row."""
        count = queries.shape[0]
        if isinstance(groups, Runs):
            if plan := self._dense(groups, count, task):
                yield None, plan
                return
            groups = groups.groups(count, queries.device)
        groups, positions = in_order(groups.to(queries.device))
        spans, shared = self._spans(groups), torch.ones(count, dtype=torch.bool, device=queries.device)
        lengths = spans.stop - spans.first
        asked = groups.unique_consecutive(return_counts=True)[1]
        starts = asked.cumsum(0) - asked
        table = torch.stack([starts, asked, take(spans.first, starts), take(lengths, starts)], 1).cpu()
        table = take(table, true_places(table[:, 3] > 0))
        if not len(table):
            return
        engine = self._spanning(int(table[:, 1] @ table[:, 3]) // count + 1, count, task)
        large = (table[:, 3] >= _INDEXED_FROM) & (task.engine == "auto")
        indexed = table if engine is None else take(table, true_places(large))
        positions_or_all = torch.arange(count, device=queries.device) if positions is None else positions
        for start, number, first, length in indexed.tolist():
            served = self._served[first] = self._served.get(first, self._expected) + number
            built = (first, length) in self._apart
            kept = built or self._copied + length <= self._most_copied
            if engine is None or self._repays_index(length, served if kept else number, task, built):
                shared[start : start + number], some = False, positions_or_all[start : start + number]
                plan_for = self._plan_apart if kept else self._plan_once
                if plan := plan_for(first, length, take(queries, some), task):
                    yield some, plan
        which = true_places(shared & (lengths > 0))
        if engine is not None and len(which):
            spans = spans._replace(longest=int(take(lengths, which).max()))
            if len(which) < count:
                spans, positions = spans.take(which), positions_or_all[which]
            yield positions, self._plan_together(engine, spans, task)

    def _dense(self, groups: Runs, count: int, task: Task) -> Plan | None:
        """One plan for a dense batch, made without a look at any tensor; None if its clouds go apart."""
        assert self.length is not None
        engine = self._spanning(self.length, count, task) if self.length else None
        if engine is None or (
            task.engine == "auto" and self._repays_index(self.length, groups.length + self._expected, task)
        ):
            return None
        length, each, device = self.length, groups.length, self.part.device
        if groups.start % each or count % each:
            spans = self._spans(groups.groups(count, device))._replace(longest=length)
        else:
            row = groups.start // each * length
            ends = torch.arange(row, row + (count // each + 1) * length, length, device=device)
            ends = repeated(ends, each)
            spans = Spans(ends[:-each], ends[each:], None, length, (row, each))
        return self._plan_together(engine, spans, task)

    def _spans(self, groups: Tensor) -> Spans:
        if self.length is not None:
            first = groups * self.length
            return Spans(first, first + self.length, None, 0)
        first, stop = equal_ranges(self.ordered, groups)
        return Spans(first, stop, self.order, 0)

    def _spanning(self, rows: int, queries: int, task: Task) -> Declaration | None:
        """The engine for queries that each see about so many rows, if there is one."""
        job = self.part.job(queries, task.request.k, rows, spans=True)
        if named := choice.named(task.engine, job):
            return named if named.spans else None
        offers = self.part.offers(job)
        if offers and job.device.type == "cpu":
            COMPILER.note(offers[0], queries)
        return offers[0].engine if offers else None

    def _repays_index(self, rows: int, queries: int, task: Task, built: bool = False) -> bool:
        if built or rows < _INDEXED_FROM:
            return built
        together, apart = (
            self.part.offers(self.part.job(queries, task.request.k, rows, spans=spans), fresh=True)
            for spans in (True, False)
        )
        sure = [offer.nanoseconds for offer in apart if not offer.cost.hopeful]
        shared = min((offer.cost.query * queries for offer in together), default=torch.inf)
        return bool(sure) and sure[0] + _APART_NANOSECONDS[self.part.device.type] < shared

    def _plan_together(self, engine: Declaration, spans: Spans, task: Task) -> Plan:
        request = task.request
        allowed = None if request.allowed is None else self.part.own(request.allowed)
        return Plan(
            self.part, engine, Request(min(request.k, spans.longest), request.max_distance, allowed, spans)
        )

    def _plan_apart(self, first: int, length: int, queries: Tensor, task: Task) -> Plan | None:
        """A plan on a part that is the group's own from now on."""

        def own_part(_: object) -> Part:
            span, self._copied = slice(first, first + length), self._copied + length
            return self.part.subset(span if self.order is None else self.order[span])

        part = self._apart.get((first, length), own_part)
        part.served = max(part.served, self._served.get(first, 0) - len(queries))
        return _plan(part, queries, task, task.request.allowed)

    def _plan_once(self, first: int, length: int, queries: Tensor, task: Task) -> Plan | None:
        """A plan on a passing copy of a scattered group or, if that is too large, on all the rows, masked."""
        assert self.order is not None
        members, allowed = self.order[first : first + length], task.request.allowed
        if length <= self._most_copied:
            return _plan(self.part.subset(members), queries, task, allowed)
        start = self.part.numbers
        assert isinstance(start, int)
        members, mask = members + start, members.new_zeros(start + self.part.count, dtype=torch.bool)
        mask[members] = True if allowed is None else allowed[members]
        return _plan(self.part, queries, task, mask)


def _plan(part: Part, queries: Tensor, task: Task, allowed: Tensor | None) -> Plan | None:
    request = task.request._replace(first_row=None, allowed=allowed)
    return Plan.of(part, queries, Task(request, task.engine, len(queries)))

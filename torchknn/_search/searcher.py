"""The one search: checked rows, queries and a request in; a stream of chunks of neighbours out."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor

from torchknn._core import ragged
from torchknn._core.growing import Growing, Stacked, shallow_copy, take_rows
from torchknn._core.inputs import readable
from torchknn._core.metric import Metric
from torchknn._core.ragged import RaggedLists
from torchknn._core.ranking import NeighborLists, merge
from torchknn._core.scaling import Scaling
from torchknn._core.sparse import stored_like
from torchknn._engines.choice import COMPILER
from torchknn._engines.interface import Request
from torchknn._util.devices import move, room_for
from torchknn._util.one_thread import arange, put, take
from torchknn._util.options import check_count, check_k
from torchknn._util.threads import Once

from .chunks import Chunk, Finding, Repeats, one_list_each
from .groups import Grouping, Groups, some_groups
from .options import SearchOptions
from .part import CompilerFailure, Part, Task
from .plan import Plan
from .recent import LONGEST_REMEMBERED, MOST_QUERIES, Recent
from .room import check_room

TIE_ROOM = 8
"""The `Request.tie_room` to start with."""

_LONG_RUN = 100_000
_KEPT_PLANS = 4

T = TypeVar("T")


class Own:
    """Stands for queries that are rows of the searcher, each left out of its own list: all, or `rows`."""

    def __init__(self, rows: Tensor | None = None) -> None:
        self.rows = rows


class Searcher:
    """Rows, and the engines built on them so far. A `scaling` applies to the rows and to every query."""

    def __init__(
        self,
        given: Tensor | Growing,
        metric: Metric,
        scaling: Scaling | None = None,
        groups: Groups | None = None,
        borrowed: bool = False,
    ) -> None:
        self.held = held = given if isinstance(given, Growing) else Growing(given)
        rows = held.values
        self.metric, self.scaling, self.groups, self.device = metric, scaling, groups, rows.device
        self._on_cpu, self._borrowed = rows.is_cpu, borrowed
        if scaling is not None:
            with room_for(rows, rows.device), torch.inference_mode(False):
                rows = scaling.rows(rows)
        metric.check(rows)
        self._rows = held if scaling is None else Growing(rows)
        self.recent: dict[int, Recent] = {}  # by k; replaced whole
        self._parts: tuple[Part, ...] = ()
        self._groupings = Once[Part, Grouping]()

    @property
    def rows(self) -> Tensor:
        """The rows as they are measured: scaled."""
        return self._rows.values

    def extended(self, more: Tensor | None, whole: Growing, groups: Groups | None = None) -> "Searcher":
        """These engines, for the `whole` of these rows and `more`: None if those need no check or scale."""
        grown = shallow_copy(self)
        grown.held = grown._rows = whole
        if more is not None:
            with room_for(more, self.device), torch.inference_mode(False):
                more = self._prepared(more)
                grown._rows = self._rows.extended(more) if self.scaling else whole
        grown.groups, grown._groupings = groups, Once()
        grown.recent = self.recent if grown._rows.shares_store(self._rows) else {}
        for part in self._parts[: max(1, len(self._parts) - 1)]:
            if part in self._groupings:
                grown._groupings.get(part, self._grouping)
        return grown

    def count(self, queries: Tensor | Own) -> int:
        """The number of queries."""
        if isinstance(queries, Own):
            return self.rows.shape[0] if queries.rows is None else len(queries.rows)
        return queries.shape[0]

    def search(
        self,
        queries: Tensor | Own,
        request: Request,
        options: SearchOptions,
        query_groups: Groups | None = None,
        *,
        merge_repeats: bool = True,
    ) -> Iterator[Chunk]:
        """The k nearest rows of each query, in at least one chunk.

        Lists may be short if the request or `query_groups` filters the rows. Else a k above their number is
        an error. Ties cannot be asked for together with groups.
        """
        if query_groups is None and (chunk := self.again(queries, request, options)) is not None:
            yield chunk
            return
        options.check()
        leaves_out, total = isinstance(queries, Own), self.count(queries)
        if request.allowed is None and query_groups is None and request.max_distance == math.inf:
            k = check_k(request.k, self.rows.shape[0], leave_one_out=leaves_out)
        else:
            k = check_count("k", request.k)
            if k > self.rows.shape[0]:  # nothing else limits it
                check_room(max(total, 4) * k, 12, "k", k, self.device)
        if total == 0:
            yield Chunk(0, NeighborLists.empty(0, k, self.device))
            return
        among_rows = self._are_the_rows(queries)
        in_place = among_rows and not isinstance(self.rows, Stacked)
        size = options.chunk_for(total, k + 1 + request.tie_room // 4, self.rows, in_place)
        if options.chunk_size is None and size > (whole := getattr(query_groups, "length", size)):
            size -= size % whole
        for start in range(0, total, size):
            which = slice(start, min(start + size, total))
            points, own = self._queries(queries, which)
            first_row = start if among_rows else None
            task = Task(
                request._replace(k=k + leaves_out, first_row=first_row), options.engine, total - start
            )
            if query_groups is None:
                chunk = self._run(self._chunk, points, task, start)
                if total <= min(size, MOST_QUERIES) and not among_rows and own is None:
                    self._remember(chunk, request, options)
            else:
                chunk = Chunk(
                    start, self._run(self._grouped_lists, points, task, some_groups(query_groups, which))
                )
            if own is None and (merge_repeats or chunk.repeats is None):
                yield chunk
            else:
                yield from one_list_each(chunk, own, request.allowed)
            if options.progress is not None:
                options.progress(which.stop, total)

    def again(self, queries: Tensor | Own, request: Request, options: SearchOptions) -> Chunk | None:
        """The one chunk of a few queries, if the last such search asked the same and its plans hold."""
        recent = self.recent.get(request.k) if type(request.k) is int else None
        if recent is None or isinstance(queries, Own) or request.allowed is not recent.request.allowed:
            return None
        same = request == recent.request and options == recent.options
        total = queries.shape[0]
        if not (same and recent.count == self._rows.count and recent.holds(total)):
            return None
        points = self._embedded(queries)
        findings = recent.serve(
            total, lambda: [Finding(plan, points, plan.search(points)) for plan in recent.plans]
        )
        if findings is None:
            return None
        return Chunk(
            0, self._merged([each.result.lists for each in findings], points, request.k), None, findings
        )

    def within(
        self, queries: Tensor | Own, which: Tensor | slice, task: Task, query_groups: Groups | None = None
    ) -> RaggedLists:
        """All the rows within the request's distance of the queries `which`."""
        points, own = self._queries(queries, which)
        found = self._run(self._within, points, task, some_groups(query_groups, which))
        return found if own is None else found.where(found.rows != take(own, ragged.entries(found.counts)[0]))

    def build(self, engine: str, k: int, allowed: Tensor | None) -> None:
        """Build now what a long run of searches for k neighbours would come to build."""
        count = self.rows.shape[0]
        if not count:
            return
        self.recent = {}
        if len(self._parts) > 1 and not isinstance(self.rows, Stacked):
            self._parts = ()
        request, options = Request(min(k, count), allowed=allowed), SearchOptions(engine)
        for part in self._current_parts():
            if self.groups is None:
                part.served += max(part.count, _LONG_RUN)
                some, groups = torch.arange(0, count, math.ceil(count / 64), device=self.device), None
            else:
                some = self._grouping(part).expect(_LONG_RUN)
                groups = some_groups(self.groups, some)
            for _ in self.search(take_rows(self.rows, some), request, options, groups):
                pass
        if self.groups is None:  # a lone query may suit another engine
            point = take_rows(self.rows, some[:1])
            next(self.search(point, request, options))
            if (recent := self.recent.get(request.k)) is not None:
                recent.prepare()

    def _remember(self, chunk: Chunk, request: Request, options: SearchOptions) -> None:
        """Keep the plans of a few queries, if they gave whole lists, for the next such search."""
        plans = [finding.plan for finding in chunk.findings]
        if not (0 < len(plans) == len(self._parts) and (k := plans[0].request.k) == request.k):
            return
        # Until numba has started, `auto` counts every search towards starting it.
        settled = options.engine != "auto" or COMPILER.started or COMPILER.broken
        if settled and self._on_cpu and options.progress is None and k <= LONGEST_REMEMBERED:
            store = self._rows.array if self.rows.dtype in (torch.float32, torch.float64) else None
            total, kept = chunk.lists.keys.shape[0], dict(list(self.recent.items())[1 - _KEPT_PLANS :])
            made = Recent(request._replace(k=k), options, plans, total, self._rows.count, store)
            self.recent = kept | {k: made}

    def _are_the_rows(self, queries: Tensor | Own) -> bool:
        if isinstance(queries, Own):
            return queries.rows is None
        rows = self.rows
        alike = queries.shape == rows.shape and isinstance(queries, Tensor) and isinstance(rows, Tensor)
        alike = alike and queries.data_ptr() == rows.data_ptr() and queries.stride() == rows.stride()
        return alike and queries.dtype == rows.dtype

    def _prepared(self, rows: Tensor) -> Tensor:
        rows = stored_like(rows, self.rows) if self.rows.shape[0] else rows
        if self.scaling is not None:
            rows = self.scaling.rows(rows)
        elif isinstance(rows, Tensor):
            rows = readable(rows if self._on_cpu and rows.is_cpu else move(rows, self.device))
        self.metric.check(rows)
        return rows

    def _embedded(self, queries: Tensor) -> Tensor:
        return self.metric.embed(self._prepared(queries))

    def _queries(self, queries: Tensor | Own, which: Tensor | slice) -> tuple[Tensor, Tensor | None]:
        """Some queries as engines take them, and the row that each leaves out."""
        if not isinstance(queries, Own):
            whole = isinstance(which, slice) and which.stop - which.start == queries.shape[0]
            return self._embedded(queries if whole else take_rows(queries, which)), None
        rows = which if queries.rows is None else queries.rows[which]
        own = arange(rows.start, rows.stop, self.device) if isinstance(rows, slice) else rows
        return self.metric.embed(take_rows(self.rows, rows)), own

    def _run(self, work: Callable[..., T], queries: Tensor, task: Task, *arguments: Any) -> T:
        """Do some work on the engines. If numba fails and no engine was named, do it again without."""
        try:
            with nullcontext() if self._on_cpu else room_for(self.rows, self.device):
                return work(queries, task, *arguments)
        except CompilerFailure as failure:
            assert isinstance(failure.__cause__, Exception)
            if task.engine != "auto":
                raise failure.__cause__ from None
            failure.give_up()
        return work(queries, task, *arguments)

    def _chunk(self, queries: Tensor, task: Task, start: int) -> Chunk:
        findings: list[Finding] = []
        places = None
        for part in self._current_parts():
            if (plan := Plan.of(part, queries, task)) is not None:
                if not findings:
                    queries, places = plan.distinct(queries)
                if places is not None:
                    plan = plan._replace(request=plan.request._replace(first_row=None))
                findings.append(Finding(plan, queries, plan.search(queries)))
        lists = self._merged([finding.result.lists for finding in findings], queries, task.request.k)
        return Chunk(start, lists, None if places is None else Repeats(start, places), findings)

    def _grouped_lists(self, queries: Tensor, task: Task, groups: Groups) -> NeighborLists:
        by_part = []
        for part in self._current_parts():
            lists = None
            for which, plan in self._grouping(part).plans(queries, groups, task):
                found = plan.search(queries if which is None else take(queries, which)).lists
                if which is None:
                    lists = found
                    continue
                if lists is None:
                    lists = NeighborLists.empty(queries.shape[0], task.request.k, self.device)
                for whole, some in zip(lists, found, strict=True):
                    put(whole[:, : some.shape[1]], which, some)
            by_part += [] if lists is None else [lists]
        return self._merged(by_part, queries, task.request.k)

    def _merged(self, lists: list[NeighborLists], queries: Tensor, k: int) -> NeighborLists:
        if not lists:
            return NeighborLists.empty(queries.shape[0], k, self.device)
        return (lists[0] if len(lists) == 1 else merge(lists, k)).first(k)

    def _within(self, queries: Tensor, task: Task, groups: Groups | None) -> RaggedLists:
        by_part = [RaggedLists.empty(queries.shape[0], self.device)]
        for part in self._current_parts():
            if groups is not None:
                by_part.append(self._grouped_within(part, queries, task, groups))
            elif (plan := Plan.of(part, queries, task)) is not None:
                distinct, places = plan.distinct(queries)
                found = plan.within(distinct)
                by_part.append(found if places is None else found.take(places))
        return ragged.merge(by_part)

    def _grouped_within(self, part: Part, queries: Tensor, task: Task, groups: Groups) -> RaggedLists:
        pieces = [RaggedLists.empty(1, self.device)]  # list 0, for each query that no plan answers
        places, lists = torch.zeros(queries.shape[0], dtype=torch.int64, device=self.device), 1
        for which, plan in self._grouping(part).plans(queries, groups, task):
            if which is None:
                return plan.within(queries)
            pieces.append(plan.within(take(queries, which)))
            places[which] = torch.arange(lists, lists + len(which), device=self.device)
            lists += len(which)
        return RaggedLists.joined(pieces).take(places)

    def _grouping(self, part: Part) -> Grouping:
        groups = self.groups
        assert groups is not None
        return self._groupings.get(part, lambda _: Grouping(part, groups, self._borrowed))

    def _current_parts(self) -> tuple[Part, ...]:
        """All the rows. Those added since an index was built are searched apart, until a rebuild pays."""
        rows, parts = self.rows, self._parts
        count = rows.shape[0]
        if sum(part.count for part in parts) == count:
            return parts
        fixed: tuple[Part, ...] = ()
        if isinstance(rows, Stacked):  # a part never reaches across the two
            whole = parts and parts[0].count == len(rows.head)
            fixed, parts = ((parts[0],), parts[1:]) if whole else ((self._part(0, len(rows.head)),), ())
        start, main = sum(part.count for part in fixed), parts[0] if parts else None
        indexed = main is not None and (main.worth_keeping or main in self._groupings)
        if main is not None and indexed and count - start <= main.count + main.count // 8:
            parts = (*fixed, main, self._part(start + main.count, count))
        else:
            parts = (*fixed, self._part(start, count))
            parts[-1].served = 0 if main is None else main.served // (1 + indexed)
        self._parts = parts
        return parts

    def _part(self, start: int, stop: int) -> Part:
        return Part(self.metric.embed(self.rows[start:stop]), self.metric, start)

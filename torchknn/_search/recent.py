"""A served index's stream of like searches. Planning one takes longer than the index takes to answer it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from torchknn._core.inputs import plain_tensor, result_dtype
from torchknn._core.sparse import stored_like
from torchknn._engines.compiled.costs import scan_nanoseconds
from torchknn._engines.compiled.declarations import SCAN
from torchknn._engines.interface import Found, Request
from torchknn._util.one_thread import cast

from . import small
from .options import SearchOptions
from .part import FEW_QUERIES, CompilerFailure, guarded
from .plan import Plan

T = TypeVar("T")

MOST_QUERIES, LONGEST_REMEMBERED = 128, 4096
_BETWEEN_PLANS = 1e7
"""Nanoseconds of scanning. Planning again after less would be a noticeable share of the time."""


class Recent:
    """The `plans`, one for each part, that answered a request for `total` queries on `count` rows.

    They hold until the rows have served enough more that others might be better. The `store` is the array
    that the rows lie in, if any: rows that are added to it later are scanned.
    """

    def __init__(
        self,
        request: Request,
        options: SearchOptions,
        plans: Sequence[Plan],
        total: int,
        count: int,
        store: np.ndarray | None,
    ) -> None:
        self.request, self.options, self.plans, self.count, self.store = request, options, plans, count, store
        self.total, self._part, self._most = total, plans[0].part, max(FEW_QUERIES, total)
        served, scanning = self._part.served, scan_nanoseconds(1, count, self._part.columns)
        self._until = served + max(served // 8, _BETWEEN_PLANS // scanning)
        self._route: _Route | None = None

    def holds(self, total: int) -> bool:
        """Whether the plans hold for so many more queries."""
        return 0 < total <= self._most and self._part.served + total < self._until

    def serve(self, total: int, work: Callable[..., T], *arguments: Any) -> T | None:
        """Count some queries, and do their work. If numba fails, the plans hold no longer."""
        for plan in self.plans:
            plan.part.served += total
        try:
            return work(*arguments)
        except CompilerFailure as failure:
            failure.give_up()
            self._until = 0
            return None

    def nearest(self, queries: np.ndarray, count: int) -> Found | None:
        """The lists of checked floats among the first `count` rows; None if they must be planned."""
        total, columns = queries.shape
        if not self.holds(total) or (route := self._route or self.prepare()) is None:
            return None
        fits = columns == self._part.columns and count <= route.most_rows
        return self.serve(total, route.nearest, queries, count) if fits else None

    def prepare(self) -> "_Route | None":
        """Make `nearest` ready, if the request is plain and engines take the queries as they are."""
        if self.request.is_plain and not self._part.metric.embeds:
            self._route = self.serve(0, _Route, self)
        return self._route


class _Route:
    """The plans as lookups. The last rows are scanned where they lie, if that is quick, however many come."""

    def __init__(self, recent: Recent) -> None:
        plans, request, part = list(recent.plans), recent.request, recent.plans[0].part
        self._metric, self._k, self._store = part.metric, request.k, recent.store
        self._narrow = all(result_dtype(plan.part.rows) == torch.float32 for plan in plans)
        self._first, self.most_rows = recent.count, recent.count if len(plans) == 1 else 0.0
        free = recent.options.engine in ("auto", SCAN.name) and any(plan.engine.compiled for plan in plans)
        if free and self._store is not None and request.k <= small.LONGEST_LIST:
            most = small.most_rows(part.metric, part.columns, request.k, recent.total)
            last = plans[-1]
            whole = last.request.allowed is None and isinstance(last.part.numbers, int)
            if last.engine is SCAN and whole and last.part.count <= most:
                self._first -= plans.pop().part.count
            self.most_rows = self._first + max(most, 0)
        self._lookups = [_lookup(plan) for plan in plans]
        self._scanning: tuple[Any, Callable[[int, np.ndarray, bool], Found]] | None = None

    def nearest(self, queries: np.ndarray, count: int) -> Found | None:
        lookups, added, single = self._lookups, count - self._first, queries.itemsize == 4
        if not self._metric.takes_any(single):
            self._metric.check(plain_tensor(queries))
        narrow = single and self._narrow
        if len(lookups) == 1 and not added:
            return lookups[0](queries, narrow)
        assert self._store is not None
        if self._scanning is None:  # only now, as it may have to be compiled
            if (scanner := small.scanner(self._metric, queries.shape[1], self._k)) is None:
                return None
            self._scanning = scanner, scanner.of_store(self._store[self._first :])
        scanner, scan = self._scanning
        if not lookups:
            return scan(count, queries, narrow)
        main = lookups[0](queries, narrow)
        later = [lookup(queries, narrow) for lookup in lookups[1:]]
        if added:
            distances, rows = scan(added, queries, narrow)
            later.append((distances, rows[:, :added] + self._first))
        if not any(np.count_nonzero(distances[:, 0] <= main[0][:, -1]) for distances, _ in later):
            return main
        # The best of several parts are the best among the rows that those found.
        rows = np.unique(np.concatenate([main[1], *(rows for _, rows in later)], None))
        rows = rows if rows[-1] < count else rows[:-1]  # an empty place
        distances, places = scanner.nearest(self._store.take(rows, 0), queries, narrow)
        return distances, rows.take(places)


def _lookup(plan: Plan) -> Callable[[np.ndarray, bool], Found]:
    """The engine's own lookup, as far as it has one that answers; else its search."""
    part = plan.part
    unchanged = isinstance(part.numbers, int) and not part.numbers
    own = part.call(plan.engine, "lookup", plan.request) if plan.engine.lookups and unchanged else None

    def nearest(queries: np.ndarray, narrow: bool) -> Found:
        if own is not None and (found := guarded(plan.engine, own, queries, narrow)) is not None:
            return found
        points = stored_like(plain_tensor(queries), part.rows)
        _, distances, rows = plan.search(points).lists
        distances = cast(distances, torch.float32) if narrow else distances
        return distances.contiguous().numpy(), rows.contiguous().numpy()

    return nearest

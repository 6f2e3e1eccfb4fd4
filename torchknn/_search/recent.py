"""A served index's stream of like searches. Planning one takes longer than the index takes to answer it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from torchknn._core.inputs import result_dtype
from torchknn._core.sparse import stored_like
from torchknn._engines.compiled.costs import scan_nanoseconds
from torchknn._engines.compiled.declarations import SCAN
from torchknn._engines.interface import Found, Request
from torchknn._util.one_thread import cast

from . import small
from .options import SearchOptions
from .part import FEW_QUERIES
from .plan import Plan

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
        self.total, self._part = total, plans[0].part
        self._least, self._most = total // FEW_QUERIES, max(FEW_QUERIES, total)
        served, scanning = self._part.served, scan_nanoseconds(1, count, self._part.columns)
        self._until = served + max(served // 8, _BETWEEN_PLANS // scanning)
        self._route: _Route | None = None

    def serves(self, total: int) -> bool:
        """Whether the plans hold for so many more queries, which are then counted."""
        if not (self._least < total <= self._most and self._part.served + total < self._until):
            return False
        for plan in self.plans:
            plan.part.served += total
        return True

    def nearest(self, queries: np.ndarray, count: int) -> Found | None:
        """The lists of checked floats among the first `count` rows; None if they must be planned."""
        route = (self._route or self.prepare()) if self.serves(len(queries)) else None
        if route is None or queries.shape[1] != route.columns or count > route.most_rows:
            return None
        return route.nearest(queries, count)

    def prepare(self) -> "_Route | None":
        """Make `nearest` ready, if the request is plain."""
        self._route = _Route(self) if self.request.is_plain else None
        return self._route


class _Route:
    """The plans as lookups. The last rows are scanned where they lie, if that is quick, however many come."""

    def __init__(self, recent: Recent) -> None:
        plans, request, part = list(recent.plans), recent.request, recent.plans[0].part
        self._metric, self.columns, self._k, self._store = part.metric, part.columns, request.k, recent.store
        self._narrow = all(result_dtype(plan.part.rows) == torch.float32 for plan in plans)
        self._first, self.most_rows = recent.count, recent.count if len(plans) == 1 else 0.0
        free = recent.options.engine in ("auto", SCAN.name) and any(plan.engine.compiled for plan in plans)
        if free and self._store is not None and request.allowed is None and request.k <= small.LONGEST_LIST:
            most = small.most_rows(part.metric, part.columns, request.k, recent.total)
            if plans[-1].engine is SCAN and plans[-1].part.count <= most:
                self._first -= plans.pop().part.count
            self.most_rows = self._first + max(most, 0)
        self._lookups = [_lookup(plan) for plan in plans]
        self._scanning: tuple[Any, Callable[[int, np.ndarray, bool], Found]] | None = None

    def nearest(self, queries: np.ndarray, count: int) -> Found | None:
        lookups, added, single = self._lookups, count - self._first, queries.itemsize == 4
        if not self._metric.takes_any(single):
            self._metric.check(torch.from_numpy(queries))
        narrow = single and self._narrow
        if len(lookups) == 1 and not added:
            return lookups[0](queries, narrow)
        assert self._store is not None
        if self._scanning is None:  # only now, as it may have to be compiled
            if (scanner := small.scanner(self._metric, self.columns, self._k)) is None:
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
        distances, places = scanner.nearest(self._store.take(rows, 0), queries, narrow)
        return distances, rows.take(places)


def _lookup(plan: Plan) -> Callable[[np.ndarray, bool], Found]:
    """The engine's own lookup, as far as it has one that answers; else its search."""
    part = plan.part
    unchanged = isinstance(part.numbers, int) and not (part.numbers or part.metric.embeds)
    own = part.call(plan.engine, "lookup", plan.request) if plan.engine.lookups and unchanged else None

    def nearest(queries: np.ndarray, narrow: bool) -> Found:
        if own is not None and (found := own(queries, narrow)) is not None:
            return found
        points = part.metric.embed(stored_like(torch.from_numpy(queries), part.rows))
        _, distances, rows = plan.search(points).lists
        distances = cast(distances, torch.float32) if narrow else distances
        return distances.contiguous().numpy(), rows.contiguous().numpy()

    return nearest

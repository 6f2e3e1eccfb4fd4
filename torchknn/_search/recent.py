"""A served index's stream of like searches. Planning one takes longer than the index takes to answer it."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from torchknn._core.inputs import result_dtype
from torchknn._core.sparse import stored_like
from torchknn._engines.compiled.costs import scan_nanoseconds
from torchknn._engines.compiled.declarations import SCAN
from torchknn._engines.interface import Found, Lookup, Request
from torchknn._util.one_thread import cast

from . import small
from .options import SearchOptions
from .plan import Plan

MOST_QUERIES, LONGEST_REMEMBERED = 128, 4096
_FEW = 16
_BETWEEN_PLANS = 5e6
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
        self.total, self._part, self._least, self._most = (
            total,
            plans[0].part,
            total // _FEW,
            max(_FEW, total),
        )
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
        route = self._route or self.prepare()
        if route is None or queries.shape[1] != route.columns or count > route.most_rows:
            return None
        return route.nearest(queries, count) if self.serves(len(queries)) else None

    def prepare(self) -> "_Route | None":
        """Make `nearest` ready, if the request has no limit and wants no ties."""
        if self.request.max_distance == math.inf and not self.request.tie_room:
            self._route = _Route(self)
        return self._route


class _Route:
    """The plans as lookups. The last rows are scanned where they lie, if that is quick, however many come."""

    def __init__(self, recent: Recent) -> None:
        plans, store, request, part = list(recent.plans), recent.store, recent.request, recent.plans[0].part
        self._metric, self.columns, self._store = part.metric, part.columns, store
        self._narrow = all(result_dtype(plan.part.rows) == torch.float32 for plan in plans)
        self._first, self.most_rows = recent.count, recent.count if len(plans) == 1 else 0.0
        free = recent.options.engine in ("auto", SCAN.name) and any(plan.engine.compiled for plan in plans)
        fits = store is not None and request.allowed is None and request.k <= small.LONGEST_LIST
        scanner = small.scanner(part.metric, part.columns, request.k) if free and fits else None
        if scanner is not None and store is not None:
            most = small.most_rows(part.metric, part.columns, request.k, recent.total)
            if plans[-1].engine is SCAN and plans[-1].part.count <= most:
                self._first -= plans.pop().part.count
            self._scanner, self._scan = scanner, scanner.of_store(store[self._first :])
            self.most_rows = self._first + max(most, 0)
        self._lookups = [_lookup(plan) for plan in plans]

    def nearest(self, queries: np.ndarray, count: int) -> Found:
        lookups, first, single = self._lookups, self._first, queries.itemsize == 4
        if not self._metric.takes_any(single):
            self._metric.check(torch.from_numpy(queries))
        if not lookups:
            return self._scan(count, queries, single and self._narrow)
        if count == first and len(lookups) == 1:
            return lookups[0](queries, single and self._narrow)
        # The best of several parts are the best among the rows that those found.
        found = [lookup(queries, False)[1] for lookup in lookups]
        if count > first:
            found.append(self._scan(count - first, queries, False)[1][:, : count - first] + first)
        rows = np.concatenate(found, None)
        rows = np.unique(rows) if len(queries) > 1 else np.sort(rows)
        assert self._store is not None
        distances, places = self._scanner.nearest(self._store.take(rows, 0), queries, single and self._narrow)
        return distances, rows.take(places)


def _lookup(plan: Plan) -> Lookup:
    part = plan.part
    if plan.engine.lookups and isinstance(part.numbers, int) and not (part.numbers or part.metric.embeds):
        return part.call(plan.engine, "lookup", plan.request)

    def by_search(queries: np.ndarray, narrow: bool) -> Found:
        _, distances, rows = plan.search(
            part.metric.embed(stored_like(torch.from_numpy(queries), part.rows))
        ).lists
        distances = cast(distances, torch.float32) if narrow else distances
        return distances.contiguous().numpy(), rows.contiguous().numpy()

    return by_search

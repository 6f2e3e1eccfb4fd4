"""What the tensor engines share: what they build, and the order in which a search tries their screens."""

import logging
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch import Tensor

from torchknn._core.metric import Metric, Points
from torchknn._engines.interface import Request, Result
from torchknn._engines.sampling import has_many_copies
from torchknn._util.devices import working_bytes

from .attempts import Attempts, BrokenBound
from .candidates import Ask, Screen
from .copies import Distinct, repeated, runs_of_copies
from .finish import Finish
from .streams import Shared
from .triton.finish import FusedFinish, fused_points
from .triton.trust import TRITON, KernelFailure

_NARROW = 16
_QUERIES_WORTH_MERGING = 4096


class Index:
    """The rows that are searched, which may be just the distinct ones, and the screens built on them."""

    def __init__(self, rows: Tensor, metric: Metric, merging: bool, kernels: bool, shared: Shared) -> None:
        self.distinct = Distinct.of(rows) if merging else None
        rows = rows if self.distinct is None else rows.index_select(0, self.distinct.firsts)
        self.points = (fused_points if kernels else Points.of)(rows, metric)
        self.metric, self._shared = metric, weakref.proxy(shared)  # a cycle would hold the memory

    def screen(self, build: Callable[[Points, Metric], Any]) -> Any:
        """A screen, which is built the first time that it is asked for."""
        return self._shared.get((self.distinct is None, build), lambda: build(self.points, self.metric))

    def forget(self, build: Callable[[Points, Metric], Any]) -> None:
        self._shared.forget((self.distinct is None, build))


class TensorEngine:
    merges_copies = True
    """Whether to look for equal rows, which takes a sample."""

    def __init__(self, rows: Tensor, metric: Metric) -> None:
        self.rows, self.metric = rows, metric
        self._shared = Shared(rows.device)
        self._broken: set[type] = set()
        # Merging wide rows costs more than a search, so that waits until a screen has left lists unproved.
        self._suspects_copies = rows.shape[1] <= _NARROW

    def screens(self, index: Index, ask: Ask, kernels: bool) -> Iterator[Screen]:
        """The screens to try, cheapest first. The last is a `TableScreen` in float64."""
        raise NotImplementedError

    def uses_kernels(self, queries: Tensor, request: Request) -> bool:
        """Whether Triton's kernels serve this search. Here they could only finish it."""
        saving = 2e5 + queries.shape[0] * (2 * request.k + 16) * queries.shape[1] * 0.03
        return TRITON.serves(self.rows, queries, self.metric, saving)

    def search(self, queries: Tensor, request: Request) -> Result:
        with self._shared:
            if self.uses_kernels(queries, request):
                try:
                    return self._search(queries, request, True)
                except KernelFailure as failure:
                    TRITON.give_up(queries.device, failure)
                    self._shared.clear()
            return self._search(queries, request, False)

    def _search(self, queries: Tensor, request: Request, kernels: bool) -> Result:
        mergeable = self.merges_copies and request.allowed is None and request.spans is None
        merging = mergeable and self._suspects_copies and self._has_copies()
        build = partial(Index, self.rows, self.metric, merging, kernels, self._shared)
        index = self._shared.get(merging, build)
        if merging and len(queries) >= _QUERIES_WORTH_MERGING:  # where rows repeat, so do queries
            members, starts, places = runs_of_copies(queries)
            distinct = queries.index_select(0, members[starts])
            return repeated(self._answer(index, distinct, request, kernels, False), places)
        return self._answer(index, queries, request, kernels, mergeable and not merging)

    def _answer(
        self, index: Index, queries: Tensor, request: Request, kernels: bool, unmerged: bool
    ) -> Result:
        """If the index is `unmerged`, the search starts again should copies turn out to be in its way."""
        k, budget = min(request.k, index.points.rows.shape[0]), working_bytes(queries.device)
        width = k + max(request.tie_room + 8, 16 + min(k // 2, max(16, k // 8)))
        ask = Ask(request if k == request.k else request._replace(k=k), width, 1, budget)
        fused = kernels and FusedFinish.measures(self.metric)
        finish = (FusedFinish if fused else Finish)(index.points, self.metric)
        attempts = Attempts(finish, (fused_points if kernels else Points.of)(queries, self.metric), ask)
        found = None
        for screen in () if attempts.needless else self.screens(index, ask, kernels):
            if type(screen) in self._broken:
                continue
            try:
                found = attempts.with_screen(screen)
            except BrokenBound as broken:
                self._distrust(screen, str(broken), kernels)
            if found is not None:
                break
            if unmerged and self._has_copies():
                self._suspects_copies = True
                return self._search(queries, request, kernels)
        found = found or attempts.last_resort()
        return found.result if index.distinct is None else index.distinct.spread(found, request.k, budget)

    def _has_copies(self) -> bool:
        return bool(self._shared.get("copies", lambda: has_many_copies(self.rows)))

    def _distrust(self, screen: Screen, cause: str, kernels: bool) -> None:
        if kernels:
            raise KernelFailure(cause)
        self._broken.add(type(screen))
        logging.getLogger("torchknn").warning("On %s, %s; a slower way will search.", self.rows.device, cause)

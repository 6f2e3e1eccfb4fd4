"""What every tensor engine does with its screens.

The first screen gives each query k candidates and 16 or more to spare, the finish measures them, and the
host waits once to learn which lists that proved. The others get longer lists, then sharper screens, and
last the sweep.
"""

import logging
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchknn._core.metric import Metric, Points
from torchknn._engines.interface import Request, Result
from torchknn._engines.sampling import has_many_copies
from torchknn._util.devices import working_bytes

from .bounds.tables import TableScreen
from .candidates import Ask, Screen, in_blocks
from .copies import Distinct
from .finish import Finish, Finished, Status
from .streams import Shared
from .sweep import sweep
from .triton.finish import FusedFinish, fused_points
from .triton.trust import TRITON, KernelFailure

_CANDIDATE_BYTES = 32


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
            return self._search(queries, request, False)

    def _search(self, queries: Tensor, request: Request, kernels: bool) -> Result:
        merging = self.merges_copies and request.allowed is None and request.spans is None
        merging = merging and self._shared.get("copies", lambda: has_many_copies(self.rows))
        index = self._shared.get(
            merging, lambda: Index(self.rows, self.metric, merging, kernels, self._shared)
        )
        k, budget = min(request.k, index.points.rows.shape[0]), working_bytes(queries.device)
        width = k + max(request.tie_room + 8, 16 + min(k // 2, max(16, k // 8)))
        ask = Ask(request if k == request.k else request._replace(k=k), width, 1, budget)
        points = (fused_points if kernels else Points.of)(queries, self.metric)
        found = self._lists(index, points, ask, kernels)
        return found.result if index.distinct is None else index.distinct.spread(found, request.k, budget)

    def _lists(self, index: Index, queries: Points, ask: Ask, kernels: bool) -> Finished:
        finish = (FusedFinish if kernels and FusedFinish.measures(self.metric) else Finish)(
            index.points, self.metric
        )
        seen, found, left = ask.seen(index.points), None, None
        if _measures_all(queries.rows, seen, ask.width):
            return in_blocks(finish.of_all, queries, ask, ask.budget // (_CANDIDATE_BYTES * seen))
        for screen in self.screens(index, ask, kernels):
            for effort in () if type(screen) in self._broken else screen.efforts:
                attempt = ask._replace(width=ask.width * effort, effort=effort)
                if effort > 1 and (attempt.width >= seen or attempt.width * _CANDIDATE_BYTES > ask.budget):
                    break
                step = ask.budget // (_CANDIDATE_BYTES * attempt.width + 8 * finish.columns)
                more = in_blocks(partial(_attempt, screen, finish), queries, attempt, step)
                assert more.status is not None
                status = more.status.cpu().numpy()  # the one wait
                worst = status.max()
                if worst == Status.BROKEN:
                    self._distrust(screen, kernels)
                    break
                found = more if found is None or left is None else _with(found, left, more)
                if worst == Status.PROVED:
                    return found
                unproved = torch.from_numpy(status.nonzero()[0]).to(queries.rows.device, non_blocking=True)
                queries, ask = queries.take(unproved), ask.part(unproved)
                left = unproved if left is None else left[unproved]
        assert isinstance(screen, TableScreen) and found is not None and left is not None
        return _with(found, left, sweep(screen, finish, queries, ask, found.distances[left, -1:]))

    def _distrust(self, screen: Screen, kernels: bool) -> None:
        """Give up a screen whose bound exceeded a measured distance."""
        cause = f"a bound of {type(screen).__name__} exceeded the distance that was measured"
        if kernels:
            raise KernelFailure(cause)
        if isinstance(screen, TableScreen) and screen.efforts == (1,):
            raise RuntimeError(f"{cause} on {self.rows.device}; were the rows changed during the search?")
        self._broken.add(type(screen))
        logging.getLogger("torchknn").warning(
            "On %s, %s, so a slower screen will search.", self.rows.device, cause
        )


def _measures_all(queries: Tensor, seen: int, width: int) -> bool:
    """Whether measuring every pair costs less than a screen and its proof."""
    count, columns = queries.shape
    if queries.is_cpu:
        return seen <= width or count * seen * (columns + 4) <= 40_000 + 1000 * count
    return seen <= width or (count * seen * (columns + 16) <= 4_000_000 and seen <= 4096)


def _attempt(screen: Screen, finish: Finish, queries: Points, ask: Ask) -> Finished:
    return finish.of_candidates(queries, screen.candidates(queries, ask), ask)


def _with(found: Finished, queries: Tensor, more: Finished) -> Finished:
    """`found`, with the lists of some of its queries replaced."""
    for whole, part in zip(found[:-1], more[:-1], strict=True):
        if whole is not None and part is not None:
            whole.index_copy_(0, queries, part)
    return found

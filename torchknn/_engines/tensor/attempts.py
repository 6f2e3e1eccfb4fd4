"""From screens to proved lists.

A screen gives each query k candidates and 16 or more to spare, the finish measures them, and the host waits
once to learn which lists that proved. The others get longer lists, then sharper screens, and last the sweep.
"""

from functools import partial

import torch
from torch import Tensor

from torchknn._core.metric import Points

from .bounds.tables import TableScreen
from .candidates import Ask, Screen, in_blocks
from .finish import Finish, Finished, Status
from .sweep import sweep

_CANDIDATE_BYTES = 32


class BrokenBound(Exception):
    """A screen's bound exceeded the distance that was measured."""


class Attempts:
    """One search. `queries` and `ask` are for those whose lists are not yet proved."""

    def __init__(self, finish: Finish, queries: Points, ask: Ask) -> None:
        self.finish, self.queries, self.ask, self.seen = finish, queries, ask, ask.seen(finish.points)
        self.needless = _measures_all(queries.rows, self.seen, ask.width)
        """Whether to go straight to the `last_resort`."""
        self._unproved: tuple[Finished, Tensor] | None = None  # all the lists so far, and which are unproved
        self._screen: Screen | None = None  # the last one, if it kept its bounds

    def with_screen(self, screen: Screen) -> Finished | None:
        """All the lists, if this screen proves those that are left."""
        self._screen = None
        for effort in screen.efforts:
            ask = self.ask._replace(width=self.ask.width * effort, effort=effort)
            if effort > 1 and (ask.width >= self.seen or ask.width * _CANDIDATE_BYTES > ask.budget):
                break
            step = ask.budget // (_CANDIDATE_BYTES * ask.width + 8 * self.finish.columns)
            more = in_blocks(partial(_attempt, screen, self.finish), self.queries, ask, step)
            assert more.status is not None
            status = more.status.cpu().numpy()  # the one wait
            if (worst := status.max()) == Status.BROKEN:
                raise BrokenBound(
                    f"a bound of {type(screen).__name__} exceeded the distance that was measured"
                )
            found = self._with(more)
            if worst == Status.PROVED:
                return found
            left = torch.from_numpy(status.nonzero()[0]).to(found.keys.device, non_blocking=True)
            self.queries, self.ask = self.queries.take(left), self.ask.part(left)
            self._unproved = found, left if self._unproved is None else self._unproved[1][left]
        self._screen = screen
        return None

    def last_resort(self) -> Finished:
        """All the lists. Those left come from a sweep with the last screen, or from measuring every row."""
        if isinstance(self._screen, TableScreen) and self._unproved is not None:
            found, left = self._unproved
            return self._with(
                sweep(self._screen, self.finish, self.queries, self.ask, found.distances[left, -1:])
            )
        step = self.ask.budget // (_CANDIDATE_BYTES * self.seen)
        return self._with(in_blocks(self.finish.of_all, self.queries, self.ask, step))

    def _with(self, more: Finished) -> Finished:
        """All the lists, given those of the queries that were left."""
        if self._unproved is None:
            return more
        found, left = self._unproved
        for whole, part in zip(found[:-1], more[:-1], strict=True):
            if whole is not None and part is not None:
                whole.index_copy_(0, left, part)
        return found


def _measures_all(queries: Tensor, seen: int, width: int) -> bool:
    """Whether measuring every pair costs less than a screen and its proof."""
    count, columns = queries.shape
    if queries.is_cpu:
        return seen <= width or count * seen * (columns + 4) <= 40_000 + 1000 * count
    return seen <= width or (count * seen * (columns + 16) <= 4_000_000 and seen <= 4096)


def _attempt(screen: Screen, finish: Finish, queries: Points, ask: Ask) -> Finished:
    return finish.of_candidates(queries, screen.candidates(queries, ask), ask)

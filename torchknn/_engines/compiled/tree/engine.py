"""The tree engine, for rows that vary in few directions: build.py makes the tree, and walk.py searches it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._core.ragged import RaggedLists
from torchknn._engines.compiled.answers import Nearest, Within
from torchknn._engines.compiled.copies import Indexed
from torchknn._engines.compiled.lists import NOTHING, Lists
from torchknn._engines.compiled.measure import Rows
from torchknn._engines.compiled.norm import Norm
from torchknn._engines.compiled.pool import Pool
from torchknn._engines.interface import Request, Result
from torchknn._util.threads import even_step, parallel_for

from .build import build
from .morton import Grid
from .walk import Scratch, walk

_SORTED_FROM = 256


def _working_arrays(depth: int, columns: int, k: int, *settings: Any) -> tuple[Scratch, Lists]:
    return Scratch.of(depth, columns, k), Lists.of(1, k, *settings)


_POOL = Pool(_working_arrays)


class TreeEngine:
    """Any metric that follows a norm, on the CPU."""

    def __init__(self, rows: Tensor, metric: Metric) -> None:
        self.metric, self.index, self.norm = metric, Indexed(rows, metric), Norm.of(metric, rows.shape[1])
        points = self.index.searched.rows
        if points.cosine and not points.scales.all():  # a zero row is farther than its bound says
            self.norm = self.norm._replace(leeway=math.inf)
        self.grid = Grid.of(rows, metric)
        self.tree = build(points, self.norm.columns, self.index.firsts, self.grid)

    def search(self, queries: Tensor, request: Request) -> Result:
        answers = Nearest(self.index, request, queries.shape[0], selective=True)
        self._walk(queries, answers, request.k)
        return answers.finish()

    def within(self, queries: Tensor, request: Request) -> RaggedLists:
        answers = Within(self.index, request, queries.shape[0])
        self._walk(queries, answers, request.k)
        return answers.finish()

    def try_out(self, queries: Tensor, request: Request, rival: float) -> float:
        for size in (2, 16):
            some = queries[:: math.ceil(len(queries) / size)].contiguous()
            answers = Nearest(self.index, request, len(some), selective=True)
            cost = self._walk(some, answers, request.k) / len(some)
            if cost > 4 * rival:
                break
        return cost

    def _walk(self, queries: Tensor, answers: Nearest | Within, found: int) -> float:
        """Answer queries that each find about so many rows. Returns the cost, in the units of `costs`."""
        points, total, spent = Rows.of(queries, self.metric), queries.shape[0], []
        # In the tree's own order, a query finds the nodes that it needs still in the cache.
        order = self.grid.sort(points, np.arange(total))[0] if total >= _SORTED_FROM else NOTHING
        fixed = self.tree, self.norm, answers.searched, points, order
        key = self.tree.depth, self.norm.columns, *answers.settings

        def task(start: int, stop: int) -> Iterator[None]:
            scratch, lists = arrays = _POOL.take(key)
            frame = -1
            while start < stop:
                ready = answers.with_room(lists, len(scratch.rows))
                start, frame, taken = walk(*fixed, start, stop, frame, scratch, ready, answers.results)
                spent.append(taken)
                yield
            _POOL.give_back(key, arrays, 4 * lists.data.nbytes)

        least = 1 + 4096 // (found + 16)
        parallel_for(task, total, total if total <= least else even_step(total, least, 16 * least))
        return sum(spent)

"""The tree engine, for rows that vary in few directions: build.py makes the tree, and walk.py searches it."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._core.ragged import RaggedLists
from torchknn._engines.compiled.answers import Lookups, Nearest, Within
from torchknn._engines.compiled.copies import Indexed
from torchknn._engines.compiled.costs import tree_columns
from torchknn._engines.compiled.lists import NOTHING, Lists
from torchknn._engines.compiled.measure import Rows
from torchknn._engines.compiled.norm import Norm
from torchknn._engines.compiled.pool import Pool
from torchknn._engines.interface import Found, Lookup, Request, Result
from torchknn._engines.sampling import sample
from torchknn._util.threads import even_step, parallel_for

from .build import build
from .morton import Grid
from .walk import Scratch, walk

_SORTED_FROM = 256
_WORTH_A_SECOND_TRY = 256
_SAMPLES = 256, 2048


def _working_arrays(depth: int, columns: int, k: int, *settings: Any) -> tuple[Scratch, Lists]:
    return Scratch.of(depth, columns, k), Lists.of(1, k, *settings)


_POOL = Pool(_working_arrays)


class TreeEngine:
    """Any metric that follows a norm, on the CPU. It holds all of a few columns, or the widest of many."""

    def __init__(self, rows: Tensor, metric: Metric) -> None:
        self.metric, self.index, norm = metric, Indexed(rows, metric), Norm.of(metric, rows.shape[1])
        self.grid, held = Grid.of(rows, metric, tree_columns(norm.columns))
        points = self.index.searched.rows
        self.tree = build(points, held, self.index.firsts, self.grid)
        # With columns left out, or a zero row under cosine, a row may be far beyond its bound.
        loose = len(held) < norm.columns or (points.cosine and not points.scales.all())
        self.norm = norm._replace(columns=len(held), leeway=math.inf) if loose else norm

    def search(self, queries: Tensor, request: Request) -> Result:
        answers = Nearest(self.index, request, queries.shape[0], selective=True)
        self._walk(queries, answers, request.k)
        return answers.finish()

    def within(self, queries: Tensor, request: Request) -> RaggedLists:
        answers = Within(self.index, request, queries.shape[0])
        self._walk(queries, answers, request.k)
        return answers.finish()

    def lookup(self, request: Request) -> Lookup:
        fixed, cosine = (self.tree, self.norm, self.index.under(request.allowed)), self.metric.unit_length
        lookups = Lookups(
            self.metric, request.k, partial(_working_arrays, self.tree.depth, self.norm.columns)
        )

        def nearest(queries: np.ndarray, narrow: bool) -> Found:
            points, total, start, frame = Rows.of_array(queries, cosine), len(queries), 0, -1
            arrays, results = lookups.start(total)
            while start < total:
                start, frame, _ = walk(*fixed, points, NOTHING, start, total, frame, *arrays, results)
            return lookups.finish(arrays, results, narrow)

        return nearest

    def try_out(self, queries: Tensor, request: Request, rival: float) -> float:
        for size in (2, 16):
            cost = self.cost_of(queries[:: math.ceil(len(queries) / size)].contiguous(), request)
            if cost > 4 * rival or (cost > rival and len(queries) < _WORTH_A_SECOND_TRY):
                break
        return cost

    def cost_of(self, queries: Tensor, request: Request) -> float:
        """What one of these queries takes on average."""
        answers = Nearest(self.index, request, len(queries), selective=True)
        return self._walk(queries, answers, request.k) / len(queries)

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


def forecast(rows: Tensor, metric: Metric, queries: Tensor, k: int) -> float:
    """The `Cost.query` of a tree that is yet to be built, from how it grows between trees of two samples."""
    some, asked = queries[:: math.ceil(len(queries) / 8)].contiguous(), Request(min(k, 4))
    few, more = (
        TreeEngine(torch.from_numpy(sample(rows, size)), metric).cost_of(some, asked) for size in _SAMPLES
    )
    growth = math.log(max(more / few, 1), _SAMPLES[1] / _SAMPLES[0])
    return more * max(1, len(rows) / _SAMPLES[1]) ** min(growth, 1) * math.sqrt(k / asked.k)

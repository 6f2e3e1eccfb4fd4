"""The tree engine, for few columns on the CPU: tree_build.py makes the tree, and tree_walk.py searches it."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._core.ranking import NeighborLists
from torchknn._engines.compiled.best import Results
from torchknn._engines.compiled.codegen.jit import NO_ROWS
from torchknn._engines.compiled.copies import searched_rows
from torchknn._engines.compiled.measure import Rows
from torchknn._engines.interface import Request, Result
from torchknn._util.threads import even_step, parallel_for

from . import shortlist
from .build import build
from .morton import Grid
from .walk import Norm, Scratch, walk

_SORTED_FROM = 256


class TreeEngine:
    """Any metric, on the CPU."""

    def __init__(self, rows: Tensor, metric: Metric) -> None:
        self.metric, columns = metric, rows.shape[1]
        self.searched, firsts, copies = searched_rows(rows, metric)
        self.grid = Grid.of(rows, metric)
        self.tree = build(self.searched.rows, firsts, self.grid)
        self.weights = _weights(self.searched.rows, len(rows), firsts, copies, self.tree.order)
        self.norm = Norm.of(metric, columns)
        self._spare: list[tuple[int, Scratch]] = []

    def search(self, queries: Tensor, request: Request) -> Result:
        return Result(self.search_costing(queries, request.k)[0])

    def try_out(self, queries: Tensor, request: Request, rival: float) -> float:
        for size in (2, 16):
            some = queries[:: math.ceil(len(queries) / size)].contiguous()
            cost = self.search_costing(some, request.k)[1] / len(some)
            if cost > 4 * rival:
                break
        return cost

    def search_costing(self, queries: Tensor, k: int) -> tuple[NeighborLists, float]:
        """The answer, and what its work comes to in the nanoseconds of `costs`."""
        points, (total, columns) = Rows.of(queries, self.metric), queries.shape
        # In the tree's own order, a query finds the nodes that it needs still in the cache.
        order = self.grid.sort(points, np.arange(total))[0] if total >= _SORTED_FROM else NO_ROWS
        results, spent = Results.empty(total, k), []
        fixed = self.tree, self.norm, self.searched, self.weights, points, order

        def task(start: int, stop: int) -> Iterator[None]:
            scratch = self._scratch(columns, k)
            while start < stop:
                start, taken = walk(*fixed, start, stop, scratch, results)
                spent.append(taken)
                yield
            self._spare.append((k, scratch))

        parallel_for(task, total, total if total <= 64 else even_step(total, 64, 2048))
        return results.found(), sum(spent)

    def _scratch(self, columns: int, k: int) -> Scratch:
        """A used one if it fits: making one takes longer than answering a query."""
        with suppress(IndexError):
            made_for, scratch = self._spare.pop()
            if made_for == k:
                return scratch
        return Scratch.of(self.tree, columns, k)


def _weights(
    rows: Rows, count: int, firsts: np.ndarray, copies: np.ndarray | None, order: np.ndarray
) -> np.ndarray:
    """How many places of the shortlist each position fills; empty if each fills one.

    Under cosine a zero row fills none, as it is farther than its bound says.
    """
    zeros = rows.cosine and not rows.scales.all()
    if copies is None and not zeros:
        return np.empty(0, np.uint8)
    weights = np.zeros(count, np.uint8)
    weights[firsts] = 1 if copies is None else np.minimum(copies, shortlist.MOST_COPIES)
    if zeros:
        weights[rows.scales == 0] = 0
    return weights.take(order)

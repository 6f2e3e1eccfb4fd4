"""The sparse engine in NumPy, with nothing to compile: a table of bounds for a few queries at a time."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch

from torchknn._core.arithmetic import LANES
from torchknn._core.metric import Metric, Points
from torchknn._core.ragged import RaggedLists, entries
from torchknn._core.ranking import NeighborLists
from torchknn._core.sparse import SparseRows
from torchknn._engines.interface import Request, Result

from . import bound
from .postings import Postings, sorted_by_column

_TABLE_CELLS = 1 << 17
_MEASURED_VALUES = 1 << 15


class SparseDirectEngine:
    """p=1, p=2, cosine and dot."""

    def __init__(self, rows: SparseRows, metric: Metric) -> None:
        self.rows, self.metric = rows, metric
        self.postings = Postings.of(rows, int(metric.kind), sorted_by_column)

    def search(self, queries: SparseRows, request: Request) -> Result:
        return Result(padded(self._lists(queries, request), request.k))

    def within(self, queries: SparseRows, request: Request) -> RaggedLists:
        return self._lists(queries, request._replace(k=len(self.rows)))

    def _lists(self, queries: SparseRows, request: Request) -> RaggedLists:
        step = max(1, _TABLE_CELLS // len(self.rows))
        blocks = (queries[start : start + step] for start in range(0, len(queries), step))
        return RaggedLists.joined([self._block(block, request) for block in blocks])

    def _block(self, queries: SparseRows, request: Request) -> RaggedLists:
        low, high = self._intervals(queries, request)
        last_key, k = self.metric.last_key(request.max_distance), request.k
        reach = np.minimum(np.partition(high, k - 1, axis=1)[:, k - 1 : k], request.max_distance)
        owners, rows = np.nonzero(low <= reach + np.abs(reach) * 2.0**-30 + bound.UNDERFLOW)  # with its key
        keys, other_end = (
            self.metric.key(torch.from_numpy(end[owners, rows])).numpy() for end in (low, high)
        )
        unsure = np.flatnonzero(keys != other_end)
        keys[unsure] = self._measured(queries, owners[unsure], rows[unsure])[0]

        order = np.lexsort((keys, owners))  # stable, and the rows ascend
        places = np.arange(len(order)) - owners.searchsorted(owners)
        order = order[(places < k) & (keys[order] <= last_key)]
        owners, keys, rows = owners[order], keys[order], rows[order]
        starts_tie = np.ones(len(order), bool)
        starts_tie[1:] = (keys[1:] != keys[:-1]) | (owners[1:] != owners[:-1])
        distances = self._measured(queries, owners[starts_tie], rows[starts_tie])[1][starts_tie.cumsum() - 1]
        counts = np.bincount(owners, minlength=len(queries))
        return RaggedLists(*map(torch.from_numpy, (counts, keys, distances, rows)))

    def _intervals(self, queries: SparseRows, request: Request) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest distance of each pair. The least is NaN for a row that is not allowed."""
        postings, kind = self.postings, self.postings.kind
        terms, totals = postings.terms(queries), np.full((len(queries), len(self.rows)), bound.UNTOUCHED)
        cells, counts = queries.owners() * len(self.rows), terms.stop - terms.first
        with np.errstate(all="ignore"):
            for some in _batches(counts, _TABLE_CELLS):
                repeats = counts[some]
                met = np.repeat(terms.stop[some] - repeats.cumsum(), repeats) + np.arange(repeats.sum())
                weights, values = np.repeat(terms.weights[some], repeats), postings.values.take(met)
                shared = bound.shared_term(kind, weights, values.astype(np.float64, copy=False))
                np.add.at(totals.ravel(), np.repeat(cells[some], repeats) + postings.rows.take(met), shared)
            value, error = bound.estimate(kind, totals, terms.sizes[:, None], postings.sizes, terms.tolerance)
            low, high = bound.as_distance(kind, value - error), bound.as_distance(kind, value + error)
        unknown = np.isnan(low)
        low[unknown], high[unknown] = 0.0, np.inf
        if request.allowed is not None:
            hidden = ~request.allowed.numpy()
            low[:, hidden], high[:, hidden] = np.nan, np.inf
        return low, high

    def _measured(
        self, queries: SparseRows, owners: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The key and distance of each pair. Pairs of about the same size go together, as they are padded."""
        sizes = np.diff(queries.offsets.numpy())[owners] + np.diff(self.rows.offsets.numpy())[rows] + LANES
        keys, distances, by_size = np.empty(len(rows), np.int64), np.empty(len(rows)), sizes.argsort()
        for some in _batches(sizes[by_size], _MEASURED_VALUES):
            pairs = by_size[some]
            packed = _packed(queries[owners[pairs]], self.rows[rows[pairs]])
            found = self.metric.measure(*(Points.of(torch.from_numpy(side), self.metric) for side in packed))
            keys[pairs], distances[pairs] = (part.numpy() for part in found)
        return keys, distances


def padded(found: RaggedLists, k: int) -> NeighborLists:
    """Lists of at most k rows, as lists of k places."""
    if len(found.rows) == k * len(found.counts):
        return NeighborLists(*(part.view(-1, k) for part in found[1:]))
    lists, cells = NeighborLists.empty(len(found.counts), k, found.rows.device), entries(found.counts)
    for table, part in zip(lists, found[1:], strict=True):
        table[cells] = part
    return lists


def _packed(first: SparseRows, second: SparseRows) -> np.ndarray:
    """Pairs of rows as a dense (2, pairs, columns) table, without the columns that neither of a pair has.

    A column keeps its lane (see `arithmetic.LANES`) and its order there, so every sum keeps its bits.
    """
    owners = np.concatenate([first.owners(), second.owners()])
    columns, values = (np.concatenate([first.arrays()[part], second.arrays()[part]]) for part in (1, 2))
    lanes = owners * LANES + columns % LANES
    order = np.lexsort((columns, lanes))
    lanes, columns = lanes[order], columns[order]
    is_new = np.ones(len(order), bool)
    is_new[1:] = (lanes[1:] != lanes[:-1]) | (columns[1:] != columns[:-1])
    numbers = is_new.cumsum()
    depths = numbers - numbers[lanes.searchsorted(lanes)]
    table = np.zeros((2, len(first), depths.max(initial=0) + 1, LANES))
    table[(order >= len(first.values)).astype(np.intp), owners[order], depths, columns % LANES] = values[
        order
    ]
    return table.reshape(2, len(first), -1)


def _batches(sizes: np.ndarray, room: int) -> Iterator[slice]:
    """Runs of items whose sizes add up to about `room`."""
    starts = np.flatnonzero(np.diff(sizes.cumsum() // room, prepend=-1))
    return itertools.starmap(slice, itertools.pairwise([*starts.tolist(), len(sizes)]))

"""The compiled sparse engine. `bound.py` says why it works, and `kernel.py` how."""

from collections.abc import Iterator

import numpy as np
import torch

from torchknn._core.metric import Metric
from torchknn._core.ragged import RaggedLists
from torchknn._core.sparse import SparseRows
from torchknn._engines.compiled.codegen.jit import kernel
from torchknn._engines.compiled.costs import BETWEEN_PAUSES
from torchknn._engines.compiled.measure import Space
from torchknn._engines.interface import Request, Result, Ties
from torchknn._util.threads import even_step, parallel_for

from .bound import UNTOUCHED
from .direct import padded
from .kernel import TILE, Asked, Found, Index, Scratch, answer
from .pairs import Csr, Packed
from .postings import Lists, Postings, sorted_by_column

_SHARED_FROM = 2e5  # nanoseconds of work that are worth a thread
_LEAST_TIE_ROOM = 64
_FOUND_AT_ONCE = 1 << 16
_ALL_ALLOWED = np.empty(0, bool)


class SparseEngine:
    """p=1, p=2, cosine and dot."""

    def __init__(self, rows: SparseRows, metric: Metric) -> None:
        self.metric, self.count = metric, len(rows)
        postings = Postings.of(rows, int(metric.kind), _counted_by_column)
        least_sizes = np.minimum.reduceat(postings.sizes, np.arange(0, len(rows), TILE))
        self.index = Index(Space.of(metric, rows.shape[1]), Csr(*rows.arrays()), postings, least_sizes)
        self._idle: list[Scratch] = []

    def search(self, queries: SparseRows, request: Request) -> Result:
        found, ties = self._lists(queries, request)
        return Result(padded(found, request.k), ties if request.tie_room else None)

    def within(self, queries: SparseRows, request: Request) -> RaggedLists:
        return self._lists(queries, request._replace(k=self.count, tie_room=0))[0]

    def _lists(self, queries: SparseRows, request: Request) -> tuple[RaggedLists, Ties]:
        total, asked = len(queries), self._asked(queries, request)
        longest = self.index.postings.longest + int(np.diff(asked.queries.offsets).max())
        counts, pieces = np.empty(total, np.int64), {}

        def task(start: int, stop: int) -> Iterator[None]:
            scratch, packed = self._scratch(), Packed.empty(longest, self.metric)
            room = min(asked.k * (stop - start), asked.k + _FOUND_AT_ONCE)
            found = Found(counts, np.empty(room, np.int64), np.empty(room), np.empty(room, np.int64))
            while start < stop:
                left, used = answer(self.index, asked, start, stop, scratch, packed, found)
                pieces[start], start = [part[:used].copy() for part in found[1:]], left
                yield
            self._idle.append(scratch)

        each = 500 + self.count / 8 + float((asked.terms.stop - asked.terms.first).sum()) / total
        least, most = (1 + int(nanoseconds / each) for nanoseconds in (_SHARED_FROM, BETWEEN_PAUSES / 4))
        parallel_for(task, total, even_step(total, least, most))
        flat = map(np.concatenate, zip(*(pieces[start] for start in sorted(pieces)), strict=True))
        ties = Ties(torch.from_numpy(asked.tie_counts), torch.from_numpy(asked.tie_rows))
        return RaggedLists(*map(torch.from_numpy, (counts, *flat))), ties

    def _asked(self, queries: SparseRows, request: Request) -> Asked:
        offsets, columns, values = queries.arrays()
        tied = len(queries) if request.tie_room else 0
        return Asked(
            Csr(offsets, columns, values.astype(np.float64, copy=False)),
            self.index.postings.terms(queries),
            request.k,
            self.metric.last_key(request.max_distance),
            _ALL_ALLOWED if request.allowed is None else request.allowed.contiguous().numpy(),
            np.empty(tied, np.int64),
            np.empty((tied, max(request.tie_room, _LEAST_TIE_ROOM)), np.int32),
        )

    def _scratch(self) -> Scratch:
        try:
            return self._idle.pop()
        except IndexError:
            tiles = len(self.index.least_sizes)
            return Scratch(np.full(tiles * TILE, UNTOUCHED), np.zeros(tiles, bool))


def _counted_by_column(rows: SparseRows) -> Lists:
    """The lists by a counting sort, unless most columns are unused."""
    offsets, columns, values = rows.arrays()
    if rows.shape[1] > 4 * len(values):
        return sorted_by_column(rows)
    ends, owners, ordered = (
        np.zeros(rows.shape[1] + 1, np.int64),
        np.empty(len(values), np.uint32),
        np.empty_like(values),
    )
    _distribute(Csr(offsets, columns, values), ends, owners, ordered)
    used = np.flatnonzero(np.diff(ends[:-1], prepend=0))
    return used.astype(columns.dtype), np.append(0, ends.take(used)), owners, ordered


@kernel
def _distribute(rows: Csr, ends: np.ndarray, owners: np.ndarray, ordered: np.ndarray) -> None:
    """`ends` starts as zeros, then has where each column's next value goes, and so in the end its end."""
    for place in range(len(rows.columns)):
        ends[rows.columns[place] + 1] += 1
    for column in range(1, len(ends)):
        ends[column] += ends[column - 1]
    for row in range(len(rows.offsets) - 1):
        for place in range(rows.offsets[row], rows.offsets[row + 1]):
            column = rows.columns[place]
            owners[ends[column]], ordered[ends[column]] = row, rows.values[place]
            ends[column] += 1

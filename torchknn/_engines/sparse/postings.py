"""The inverted index: for each column, the rows that have a value in it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from torchknn._core.formulas import SAFE_SQUARES
from torchknn._core.sparse import SparseRows

from . import bound

_BLOCK_VALUES = 1 << 17

Lists = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The `columns`, `starts`, `rows` and `values` of `Postings`."""


class Terms(NamedTuple):
    """Queries, looked up: value j meets the postings `first[j]:stop[j]`, as `weights[j]`."""

    first: np.ndarray
    stop: np.ndarray
    weights: np.ndarray
    sizes: np.ndarray  # of each query
    tolerance: float


class Postings(NamedTuple):
    """Column `columns[i]` has the `values[starts[i]:starts[i + 1]]`, in as many ascending `rows`."""

    kind: int
    columns: np.ndarray
    starts: np.ndarray
    rows: np.ndarray
    values: np.ndarray
    sizes: np.ndarray  # of each row
    longest: int  # the most values in a row

    @staticmethod
    def of(rows: SparseRows, kind: int, by_column: Callable[[SparseRows], Lists]) -> "Postings":
        return Postings(kind, *by_column(rows), _sizes(rows, kind), int(np.diff(rows.offsets.numpy()).max()))

    def terms(self, queries: SparseRows) -> Terms:
        offsets, columns, values = queries.arrays()
        places = self.columns.searchsorted(columns)
        known = self.columns.take(places, mode="clip") == columns if len(self.columns) else False
        first, stop = self.starts.take(places), self.starts.take(places + known)
        sizes, counts, weights = _sizes(queries, self.kind), np.diff(offsets), values.astype(np.float64)
        if self.kind == bound.COSINE:
            weights *= np.repeat(sizes, counts)
        return Terms(first, stop, weights, sizes, bound.tolerance(self.longest + int(counts.max())))


def sorted_by_column(rows: SparseRows) -> Lists:
    """The lists by a sort, which takes no account of the number of columns."""
    offsets, columns, values = rows.arrays()
    order = _stable_order(columns, rows.shape[1])
    ordered = columns.take(order)
    starts = np.flatnonzero(np.append(len(ordered) > 0, ordered[1:] != ordered[:-1]))
    owners = np.repeat(np.arange(len(rows), dtype=np.uint32), np.diff(offsets))
    return ordered.take(starts), np.append(starts, len(ordered)), owners.take(order), values.take(order)


def _stable_order(columns: np.ndarray, width: int) -> np.ndarray:
    """A stable argsort. Where a column and a place fit in one integer, sorting those is far quicker."""
    bits = len(columns).bit_length()
    if width.bit_length() + bits > 63:
        return columns.argsort(kind="stable")
    packed = np.left_shift(columns, bits, dtype=np.int64)
    packed |= np.arange(len(columns))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def _sizes(rows: SparseRows, kind: int) -> np.ndarray:
    """Each row's own part in `bound.estimate`, a block of rows at a time."""
    step = max(1, _BLOCK_VALUES * len(rows) // max(1, len(rows.values)))
    with np.errstate(over="ignore", under="ignore"):
        blocks = [_block_sizes(rows[start : start + step], kind) for start in range(0, len(rows), step)]
    sizes = np.concatenate(blocks)
    return sizes if kind in (bound.COSINE, bound.DOT) else np.where(sizes <= 1e300, sizes, np.nan)


def _block_sizes(rows: SparseRows, kind: int) -> np.ndarray:
    values = np.abs(rows.values.numpy(), dtype=np.float64)
    if kind == bound.MANHATTAN:
        return rows.reduced(np.add, values)
    squares = values * values
    if kind == bound.EUCLIDEAN:
        return rows.reduced(np.add, squares)
    safe = squares.min(initial=1.0) >= SAFE_SQUARES[0] and squares.max(initial=1.0) <= SAFE_SQUARES[1]
    lengths = np.sqrt(rows.reduced(np.add, squares)) if safe else rows.reduced(np.hypot, values)
    return lengths if kind == bound.DOT else np.divide(1.0, lengths, out=lengths, where=lengths > 0)

"""A number for each row that depends on its values alone: to find copies, and to sample in any row order."""

import numpy as np

from .matrices import Matrix, is_sparse

_BLOCK_CELLS = 1 << 15
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def fingerprints(rows: Matrix) -> np.ndarray:
    """64 bits for each row. Equal rows agree, whatever their dtype or layout; others all but never do."""
    count, width = rows.shape
    factors = np.random.default_rng(0).integers(1 << 64, size=width, dtype=np.uint64) | np.uint64(1)
    if is_sparse(rows):
        sums = np.cumsum(np.insert(_mixed(rows.data) * factors[rows.indices], 0, 0))
        return np.diff(sums[rows.indptr])
    step = max(_BLOCK_CELLS // width, 1)
    return np.concatenate([_mixed(rows[start : start + step]) @ factors for start in range(0, count, step)])


def have_copies(rows: Matrix, queries: Matrix | None) -> np.ndarray:
    """Whether each query equals one of the rows; or with None, whether each row equals another."""
    known = fingerprints(rows)
    asked = known if queries is None else fingerprints(queries)
    known, order = np.sort(known), np.argsort(asked)  # Looking them up in order stays in the cache.
    places = np.searchsorted(known, asked[order]) + (queries is None)
    copied = np.empty(len(asked), dtype=bool)
    copied[order] = (places < len(known)) & (known.take(places, mode="clip") == asked[order])
    return copied


def sample_of(rows: Matrix, targets: np.ndarray, size: int) -> np.ndarray:
    """The places of `size` rows at most. Shuffling the rows changes neither the sample nor its order."""
    order = np.argsort(fingerprints(rows) + _mixed(targets))
    return order if len(order) <= size else order[np.arange(size) * len(order) // size]


def _mixed(values: np.ndarray) -> np.ndarray:
    """The bits of each value, stirred. Both zeros give 0, so a sparse row needs only its entries."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)
    bits ^= bits >> np.uint64(32)
    bits *= _MIXER
    bits ^= bits >> np.uint64(29)
    return bits

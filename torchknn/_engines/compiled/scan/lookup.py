"""The scan for a job of microseconds: arrays in, arrays out, and nothing to build or to share out."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numba import types

from torchknn._core.arrays import LARGEST
from torchknn._core.metric import Metric
from torchknn._engines.compiled.answers import Lookups
from torchknn._engines.compiled.codegen.jit import inline, kernel, pinned
from torchknn._engines.compiled.codegen.simd import Memory, Value, Variable, choose, constant, loop
from torchknn._engines.compiled.copies import Searched
from torchknn._engines.compiled.lists import NOTHING
from torchknn._engines.compiled.measure import Rows, Space
from torchknn._engines.compiled.norm import Norm
from torchknn._engines.interface import Found

from .engine import working_arrays
from .sweep import Seen, sweep

_BYTE = np.dtype(np.uint8)


class Scanner:
    """Finds the k nearest among any rows of so many columns. It holds none, so many searches can share it.

    Rows and queries are contiguous arrays of floats, and `narrow` asks for float32 distances.
    """

    def __init__(self, metric: Metric, columns: int, k: int) -> None:
        self._norm, self._space = Norm.of(metric, columns), Space.of(metric, columns)
        self._lookups = Lookups(metric, k, lambda *settings: working_arrays(self._norm, *settings)[:2])
        self._cosine = metric.unit_length
        point = np.ones((1, columns), np.float32)
        self.passes(point)  # if numba fails, it does so here
        self.nearest(point, point, True)

    def nearest(self, rows: np.ndarray, queries: np.ndarray, narrow: bool) -> Found:
        searched = Searched(self._space, Rows.of_array(rows, self._cosine))
        return self._among_first(len(rows), searched, queries, narrow)

    @staticmethod
    def passes(values: np.ndarray) -> bool:
        """Whether contiguous floats are all within `LARGEST`, at the speed of the cache."""
        return _passes(values.ravel().view(_BYTE), values.itemsize)

    def of_store(self, store: np.ndarray) -> Callable[[int, np.ndarray, bool], Found]:
        """`nearest` among the first so many rows of an array that is still being filled."""
        rows, scaled = Rows.of_array(store, False), 0
        rows = rows._replace(cosine=True, scales=np.empty(len(store))) if self._cosine else rows
        searched = Searched(self._space, rows)

        def nearest(count: int, queries: np.ndarray, narrow: bool) -> Found:
            nonlocal scaled
            if rows.cosine and (known := scaled) < count:
                rows.measure_scales(known, count)
                scaled = count
            return self._among_first(count, searched, queries, narrow)

        return nearest

    def _among_first(self, count: int, rows: Searched, queries: np.ndarray, narrow: bool) -> Found:
        lookups, total, start, position = self._lookups, len(queries), 0, -1
        seen, points = Seen(NOTHING, NOTHING, 0, count, NOTHING), Rows.of_array(queries, self._cosine)
        (scratch, lists), results = work = lookups.start(total)
        while start < total:
            start, position = sweep(
                self._norm, rows, seen, points, start, total, position, scratch, lists, results
            )
        return lookups.finish(*work, narrow)


@pinned
@kernel
def _passes(data: np.ndarray, itemsize: int) -> bool:
    return _within(data, itemsize)


@inline(types.boolean)
def _within(data: Memory, itemsize: Value) -> Value:
    def of(dtype: torch.dtype, largest: float) -> Value:
        assert data.size is not None
        values, count, lanes = (
            data.view(dtype),
            data.size >> int(math.log2(dtype.itemsize)),
            64 // dtype.itemsize,
        )
        whole, wrong = count & -lanes, Variable(constant(0, torch.bool, lanes))
        with loop(0, whole, lanes) as place:
            wrong.value = wrong.value | ~(values.load(place, lanes).abs() <= largest)
        return (wrong.value | ~(values.load(whole, lanes, count - whole).abs() <= largest)).bitmask() == 0

    single = float(np.finfo(np.float32).max)
    return choose(
        (itemsize == 4, lambda: of(torch.float32, single)), (None, lambda: of(torch.float64, LARGEST))
    )

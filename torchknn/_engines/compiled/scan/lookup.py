"""The scan for a job of microseconds: arrays in, arrays out, and nothing to build or to share out."""

from collections.abc import Callable

import numpy as np

from torchknn._core.metric import Metric
from torchknn._engines.compiled.answers import Lookups
from torchknn._engines.compiled.copies import Searched
from torchknn._engines.compiled.lists import NOTHING
from torchknn._engines.compiled.measure import Rows, Space
from torchknn._engines.compiled.norm import Norm
from torchknn._engines.interface import Found

from .engine import working_arrays
from .sweep import Seen, sweep


class Scanner:
    """Finds the k nearest among any rows of so many columns. It holds none, so many searches can share it.

    Rows and queries are contiguous arrays of floats, and `narrow` asks for float32 distances.
    """

    def __init__(self, metric: Metric, columns: int, k: int) -> None:
        self._norm, self._space = Norm.of(metric, columns), Space.of(metric, columns)
        self._lookups = Lookups(metric, k, lambda *settings: working_arrays(self._norm, *settings)[:2])
        self._cosine = metric.unit_length
        point = np.ones((1, columns), np.float32)
        self.nearest(point, point, True)  # if numba fails, it does so here

    def nearest(self, rows: np.ndarray, queries: np.ndarray, narrow: bool) -> Found:
        searched = Searched(self._space, Rows.of_array(rows, self._cosine))
        return self._among_first(len(rows), searched, queries, narrow)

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

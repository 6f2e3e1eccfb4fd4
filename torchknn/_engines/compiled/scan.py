"""The scan engine: measure every pair. With nothing to build, it serves a few queries best."""

import math

import numpy as np
from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._core.ranking import merge
from torchknn._engines.compiled.codegen.jit import aligned, kernel
from torchknn._engines.interface import Request, Result
from torchknn._util.threads import even_step, parallel_for

from .best import Results, clear, list_size, offer, write_out
from .copies import NO_COPIES, Searched
from .measure import Rows, Space

_TASK_VALUES = 1 << 24
_SHARED_VALUES = 1 << 20


class ScanEngine:
    """Any metric, on the CPU."""

    def __init__(self, rows: Tensor, metric: Metric) -> None:
        self.metric, self.count = metric, len(rows)
        self.searched = Searched(Space.of(metric, rows.shape[1]), Rows.of(rows, metric), NO_COPIES)

    def search(self, queries: Tensor, request: Request) -> Result:
        k = request.k
        points, (total, columns) = Rows.of(queries, self.metric), queries.shape
        width = columns + 32
        # Long runs of rows go to different threads; so do the queries, when one run is all there is.
        run = max(k, even_step(self.count, _SHARED_VALUES // width, 16 * _TASK_VALUES // width))
        firsts = range(0, self.count, run)
        lists = [Results.empty(total, k) for _ in firsts]

        def task(start: int, stop: int) -> None:
            best = aligned(list_size(k), np.int64)
            for part in range(start // total, math.ceil(stop / total)):
                queries = max(0, start - part * total), min(total, stop - part * total)
                rows = firsts[part], min(firsts[part] + run, self.count)
                _scan(self.searched, *rows, points, *queries, best, lists[part])

        work = min(run, self.count) * width
        least, most = max(1, _SHARED_VALUES // work), max(1, _TASK_VALUES // work)
        parallel_for(task, total * len(lists), even_step(total * len(lists), least, most))
        return Result(lists[0].found() if len(lists) == 1 else merge([part.found() for part in lists], k))


@kernel
def _scan(
    searched: Searched,
    first: int,
    last: int,
    queries: Rows,
    start: int,
    stop: int,
    best: np.ndarray,
    results: Results,
) -> None:
    for query in range(start, stop):
        clear(best, 0, results.k)
        for row in range(first, last):
            offer(searched, row, queries, query, best, 0, results.k)
        write_out(best, 0, results, query)

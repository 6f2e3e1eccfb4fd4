"""The cells engine. What it cannot do cheaply, it hands to the screen engine."""

import math

import numpy as np
import torch
from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._core.ragged import RaggedLists
from torchknn._engines.compiled.answers import Nearest, Within
from torchknn._engines.compiled.copies import Indexed
from torchknn._engines.compiled.screen import ladder
from torchknn._engines.compiled.screen.costs import byte_pair_nanoseconds, coding_nanoseconds
from torchknn._engines.compiled.screen.engine import ScreenEngine
from torchknn._engines.compiled.screen.panels import BAND
from torchknn._engines.compiled.screen.passes import Answers, Pass
from torchknn._engines.declaration import Job
from torchknn._engines.interface import Request, Result
from torchknn._engines.sampling import sample
from torchknn._util.threads import Once

from .cells import RUNG, Cells
from .costs import SAMPLED_PER_CELL, TRIAL_QUERIES, cell_count, query_nanoseconds

_EXTRA_NANOSECONDS = 1e5
"""What the cells add to a call, however few its queries."""


class CellsEngine:
    """p=2 and cosine, on the CPU. Nothing is built before a search says how large the job is."""

    def __init__(self, rows: Tensor, metric: Metric) -> None:
        self.rows, self.metric = rows, metric
        self._has_bytes = RUNG in ladder.rungs(metric, rows.shape[1])
        self._index = Once[None, Indexed]()
        self._screen = Once[None, ScreenEngine]()
        self._cells, self._cell_count = Once[int, Cells](), 0
        self._shares: dict[int, float] = {}  # what a trial showed, by its k
        self._credit = len(rows) * coding_nanoseconds(rows.shape[1])

    @property
    def index(self) -> Indexed:
        return self._index.get(None, lambda _: Indexed(self.rows, self.metric))

    def search(self, queries: Tensor, request: Request) -> Result:
        answers = Nearest(self.index, request, len(queries))
        self._answer(queries, request, answers)
        return answers.finish()

    def within(self, queries: Tensor, request: Request) -> RaggedLists:
        answers = Within(self.index, request, len(queries))
        self._answer(queries, request, answers)
        return answers.finish()

    def try_out(self, queries: Tensor, request: Request, rival: float) -> float:
        if not self._has_bytes:
            return math.inf
        (count, columns), expected = self.rows.shape, max(len(queries), request.expected)
        job = Job(self.metric, self.rows.device, self.rows.dtype, count, columns, expected, request.k)
        # The share grows slowly with k, so a trial for a like one will do.
        k = next((k for k in list(self._shares) if k / 4 <= request.k <= k * 4), request.k)
        if k not in self._shares:
            self._shares[k] = self._share_swept(queries, request, cell_count(count, expected))
        return query_nanoseconds(job, self._shares[k])

    def _share_swept(self, queries: Tensor, request: Request, cell_total: int) -> float:
        """What some queries take in the cells of a sample of the rows, as a share of sweeping it all."""
        rows = torch.from_numpy(sample(self.rows, cell_total * SAMPLED_PER_CELL))
        some = torch.from_numpy(sample(queries if len(queries) >= TRIAL_QUERIES else rows, TRIAL_QUERIES))
        index = Indexed(rows, self.metric)
        k = min(len(rows), 1 + math.ceil(request.k * len(rows) / len(self.rows)))
        cells = Cells(rows, index, cell_total)
        work = Pass(index, cells.screen, RUNG, some, Nearest(index, Request(k), len(some)), k)
        cells.search(work, len(some))
        unusual = max(0.0, work.work - len(some) * work.usual) * work.measuring / work.sweeping
        return (work.pairs + unusual) / (len(some) * len(index.firsts))

    def _answer(self, queries: Tensor, request: Request, answers: Answers) -> None:
        numbers, sweep = np.arange(len(queries)), len(self.rows) * byte_pair_nanoseconds(self.rows.shape[1])
        # An index that serves a few queries at a time may be quicker to sweep than its cells are to find.
        served = request.expected > 100 * max(len(queries), BAND)
        if self._has_bytes and not (served and BAND * sweep < _EXTRA_NANOSECONDS):
            cells = self._cells_for(max(len(queries), request.expected))
            screen = cells.screen._replace(present=cells.presence.under(answers.searched))
            work = Pass(self.index, screen, RUNG, queries, answers, request.k, sweep, self._credit)
            cells.search(work, len(queries), request.first_row)
            self._credit -= work.excess * work.measuring
            numbers = work.outcomes.nonzero()[0]
            if not len(numbers):
                return
            answers.discard(numbers)
        screen_engine = self._screen.get(None, lambda _: ScreenEngine(self.rows, self.metric, self.index))
        screen_engine.answer(queries, numbers, request, answers)

    def _cells_for(self, queries: int) -> Cells:
        """The cells, made again if so many queries deserve four times as many."""
        built, wanted = self._cell_count, cell_count(len(self.rows), queries)
        if wanted >= 4 * built:
            self._cells.forget(built)
            built = self._cell_count = wanted
        return self._cells.get(built, lambda count: Cells(self.rows, self.index, count))

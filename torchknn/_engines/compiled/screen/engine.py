"""The CPU screen engine: a cheap lower bound rules out nearly every row, and survivors are measured.

Each query starts on the cheapest rung of the ladder, and climbs when measuring its survivors costs more
than the next rung's sweep would. A rung is built once such excesses add up to the cost of building it.
So an odd query costs its own time, and leaves the next one as fast as before.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._core.ragged import RaggedLists
from torchknn._engines.compiled.answers import Nearest, Within
from torchknn._engines.compiled.copies import Indexed
from torchknn._engines.compiled.costs import BETWEEN_PAUSES, WORTH_A_THREAD
from torchknn._engines.compiled.pool import Pool
from torchknn._engines.interface import Found, Lookup, Request, Result
from torchknn._util.threads import Once

from . import ladder, symmetric
from .advance import safe_rank
from .costs import coding_nanoseconds, repays_projection
from .lookup import Rerun
from .panels import BAND
from .passes import SWEPT_AT_ONCE, Answers, Pass
from .presence import Presence
from .products import Product
from .seeds import guess_distances
from .state import GUESSED_WRONG, PROVED, Scratch, Screen, Visits

_SAMPLED = 512
"""The rows that give a query its first radius. Without one, all of the first panel would be measured."""


class ScreenEngine:
    """Any metric, on the CPU."""

    def __init__(self, rows: Tensor, metric: Metric, index: Indexed | None = None) -> None:
        self.rows, self.metric, self.index = rows, metric, index or Indexed(rows, metric)
        firsts = self.index.firsts
        self.order = firsts.take(_scattered(len(firsts)))
        self.rungs = ladder.rungs(metric, rows.shape[1])
        self._screens = Once[ladder.Rung, Screen | None]()
        self._credit = dict.fromkeys(self.rungs, len(firsts) * coding_nanoseconds(4 * rows.shape[1]))
        self._mask = Presence(self.order)
        self._guesses = len(firsts) > 0.8 * len(rows)  # copies fill the best places in bunches

    def search(self, queries: Tensor, request: Request) -> Result:
        answers = Nearest(self.index, request, len(queries))
        self.answer(queries, np.arange(len(queries)), request, answers)
        return answers.finish()

    def within(self, queries: Tensor, request: Request) -> RaggedLists:
        answers = Within(self.index, request, len(queries))
        self.answer(queries, np.arange(len(queries)), request, answers)
        return answers.finish()

    def lookup(self, request: Request) -> Lookup:
        step = next(self._ladder(request.expected))
        sweep = len(self.order) * step[0].nanoseconds(self.rows.shape[1])
        most = max(BAND, WORTH_A_THREAD * 2 / sweep) if sweep * BAND < BETWEEN_PAUSES / 10 else 0

        def make_pass(queries: Tensor) -> Pass:
            return self._pass(*step, queries, Nearest(self.index, request, len(queries)), request.k)

        reruns = Pool(partial(Rerun, make_pass, self._guesses))

        def nearest(queries: np.ndarray, narrow: bool) -> Found | None:
            if len(queries) > most:
                return None
            rerun = reruns.take(key := (queries.shape, queries.dtype))
            found = rerun.nearest(queries, narrow)
            reruns.give_back(key, rerun, queries.nbytes)
            return found

        return nearest

    def answer(self, queries: Tensor, numbers: np.ndarray, request: Request, answers: Answers) -> None:
        """Fill in the answers of the queries `numbers`."""
        count = len(self.order)
        for rung, above, screen in self._ladder(max(len(numbers), request.expected)):
            credit = 0.0 if above is None or above in self._screens else self._credit[above]
            work = self._pass(rung, above, screen, queries, answers, request.k, credit)
            among_rows = request.first_row == 0 and len(numbers) == count == len(self.rows)
            if among_rows and request.allowed is None and symmetric.pays(work, self.rows[0].nbytes):
                symmetric.sweep_once(work)
            else:
                _sweep_all(work, numbers, guessing=self._guesses and answers.k > 0)
            if work.outcomes.any():
                _sweep_all(work, np.flatnonzero(work.outcomes == GUESSED_WRONG), guessing=False)
            if above is not None:
                self._credit[above] -= work.excess * work.measuring
            numbers = numbers[work.outcomes[numbers] != PROVED]
            if not len(numbers):
                return
            answers.discard(numbers)

    def _ladder(self, queries: int) -> Iterator[tuple[ladder.Rung, ladder.Rung | None, Screen]]:
        """Each rung for so many queries, the one above it, and its screen, built as it is reached."""
        rungs = self._worthwhile(queries)
        for rung, above in zip(rungs, [*rungs[1:], None], strict=True):
            if (screen := self._screens.get(rung, self._build)) is not None:
                yield rung, above, screen

    def _pass(
        self,
        rung: ladder.Rung,
        above: ladder.Rung | None,
        screen: Screen,
        queries: Tensor,
        answers: Answers,
        k: int,
        credit: float = 0.0,
    ) -> Pass:
        count, columns = len(self.order), self.rows.shape[1]
        extra = (
            math.inf if above is None else count * (above.nanoseconds(columns) - rung.nanoseconds(columns))
        )
        screen = screen._replace(present=self._mask.under(answers.searched))
        return Pass(self.index, screen, rung, queries, answers, k, extra, credit)

    def _worthwhile(self, queries: int) -> list[ladder.Rung]:
        """The ladder, without a projection that so few queries would not repay."""
        rungs, repaid = self.rungs, repays_projection(len(self.order), queries)
        return rungs[1:] if rungs[0].projected and not repaid and rungs[0] not in self._screens else rungs

    def _build(self, rung: ladder.Rung) -> Screen | None:
        coding = ladder.coding_for(rung, self.rows, self.metric)
        rows, present = self.index.searched.rows, self._mask.all
        return None if coding is None else ladder.build(coding, self.metric, rows, self.order, present)


def _sweep_all(work: Pass, numbers: np.ndarray, guessing: bool) -> None:
    """Take these queries through all the rows."""

    screen, coding = work.screen, work.screen.coding
    sampled = min(_SAMPLED, len(screen.order))
    seeded = guessing and coding.product == Product.BYTE_DOT and not (coding.inner or len(coding.axes))
    rank = safe_rank(work.answers.k, sampled / len(screen.order))

    def search_block(some: np.ndarray) -> Iterator[None]:
        codes, size = work.encode(some), len(some)
        guesses: np.ndarray | float = math.inf
        if seeded:
            ranges = Visits.through_all(sampled, size).ranges
            guesses = guess_distances(screen, codes, ranges, rank, work.points.cosine)
        block, lists = work.block(some, codes, guessing, guesses)
        return work.run(block, lists, Visits.through_all(len(screen.order), size), Scratch.of(size))

    work.share(numbers, search_block, SWEPT_AT_ONCE)


def _scattered(count: int) -> np.ndarray:
    """`range(count)` in golden-ratio strides: every stretch of it samples the whole evenly."""
    stride = int(count * 0.6180339887) or 1
    while math.gcd(stride, count) != 1:
        stride += 1
    return np.arange(0, count * stride, stride) % count

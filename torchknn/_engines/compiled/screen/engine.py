"""The CPU screen engine: a cheap lower bound rules out nearly every row, and survivors are measured.

It starts on the cheapest rung of its ladder, and climbs when measuring the survivors costs more
than the next rung's sweep would.
"""

import math
from collections.abc import Iterator
from threading import Event

import numpy as np
from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._engines.compiled.best import Results, list_size
from torchknn._engines.compiled.copies import searched_rows
from torchknn._engines.compiled.costs import BETWEEN_PAUSES, measure_nanoseconds
from torchknn._engines.compiled.measure import Rows
from torchknn._engines.interface import Request, Result
from torchknn._util.threads import Once, even_step, parallel_for

from . import ladder
from .codes import Codes, encode
from .products import BAND, PANEL
from .survivors import Block, Screen, advance, waiting_room

_BLOCK_BYTES = 1 << 18


class ScreenEngine:
    """Any metric, on the CPU."""

    def __init__(self, rows: Tensor, metric: Metric) -> None:
        self.rows, self.metric = rows, metric
        self.searched, firsts, _ = searched_rows(rows, metric)
        self.order = firsts.take(_scattered(len(firsts)))
        self.rungs = ladder.rungs(metric, rows.shape[1])
        self._screens = Once[ladder.Rung, Screen | None]()

    def search(self, queries: Tensor, request: Request) -> Result:
        k = request.k
        points, results = Rows.of(queries, self.metric), Results.empty(len(queries), k)
        # Copies fill the best places in bunches, which makes guesses fail.
        left, guessing = np.arange(len(queries)), len(self.order) > 0.8 * len(self.rows)
        while len(left):
            rung, *above = self._worthwhile(len(left))
            screen = self._screens.get(rung, self._build)
            if screen is not None:
                screen = ladder.with_exact_codes(screen, self.searched.rows, points)
                left, gave_up = self._pass(screen, rung, above, points, left, guessing, results)
                if not gave_up:
                    guessing = False
                    continue
            self.rungs = [other for other in self.rungs if other in above or other == self.rungs[-1]]
            self._screens.forget(rung)
        return Result(results.found())

    def _worthwhile(self, queries: int) -> list[ladder.Rung]:
        """The ladder, without a projection that so few queries would not repay."""
        rungs, repaid = self.rungs, queries >= 1500 and len(self.order) >= 15_000
        return rungs[1:] if rungs[0].projected and not repaid and rungs[0] not in self._screens else rungs

    def _build(self, rung: ladder.Rung) -> Screen | None:
        return ladder.build(rung, self.rows, self.metric, self.searched.rows, self.order)

    def _pass(
        self,
        screen: Screen,
        rung: ladder.Rung,
        above: list[ladder.Rung],
        points: Rows,
        numbers: np.ndarray,
        guessing: bool,
        results: Results,
    ) -> tuple[np.ndarray, bool]:
        """Search for the queries `numbers`. Returns those still unproved, and whether the screen gave up."""
        count, columns, k = len(self.order), points.columns, results.k
        measuring = measure_nanoseconds(self.metric, columns)
        sweeping = rung.nanoseconds(columns)
        # A query may measure what any screen would leave it, and what the next rung would cost extra.
        usual = 64 + 3 * k * math.log(2 + count / k)
        extra = count * (above[0].nanoseconds(columns) - sweeping) / measuring if above else math.inf
        unproved, gave_up = np.ones(len(numbers), bool), Event()

        def task(start: int, stop: int) -> Iterator[None]:
            size, first, spent = stop - start, 0, 0.0
            codes = Codes.empty(screen.coding, size, 1)
            encode(screen.coding, points, numbers[start:stop], codes, 0, size)
            block = Block.of(numbers[start:stop], codes, k, guessing)
            run = max(1, min(64, int(BETWEEN_PAUSES / (size * measuring * PANEL))))
            while first < count and not gave_up.is_set():
                last = min(count, first + run * PANEL)
                # Building the next rung costs about one query's measuring of every row.
                allowed = count + size * (usual + extra * math.sqrt(last / count))
                work = advance(screen, self.searched, points, block, first, last, allowed - spent, results)
                spent += work
                if spent > allowed:
                    gave_up.set()
                    return
                taken = size * (last - first) * sweeping + work * measuring
                first, run = last, max(1, int(run * min(4, BETWEEN_PAUSES / taken)))
                yield
            if first == count:
                unproved[start:stop] = block.unproved

        state = 8 * (list_size(k) + waiting_room(k))
        most = max(8, min(64, _BLOCK_BYTES // (4 * screen.coding.words * BAND)))
        most = max(1, min(most, 16 * _BLOCK_BYTES // (state * BAND)))
        least = min(most, 1 + int(1e5 / (BAND * (count * sweeping + usual * measuring))))
        parallel_for(task, len(numbers), BAND * even_step(math.ceil(len(numbers) / BAND), least, most))
        return numbers[unproved], gave_up.is_set()


def _scattered(count: int) -> np.ndarray:
    """`range(count)` in golden-ratio strides: every stretch of it samples the whole evenly."""
    stride = int(count * 0.6180339887) or 1
    while math.gcd(stride, count) != 1:
        stride += 1
    return np.arange(0, count * stride, stride) % count

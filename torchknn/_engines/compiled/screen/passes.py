"""One pass of some queries over one screen: the Python around the kernel of advance.py."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numba import types
from torch import Tensor

from torchknn._core.metric import Kind
from torchknn._engines.compiled.answers import Nearest, Within
from torchknn._engines.compiled.codegen.jit import inline, kernel, pinned
from torchknn._engines.compiled.codegen.simd import Memory, Value, Variable, constant, loop
from torchknn._engines.compiled.copies import Indexed
from torchknn._engines.compiled.costs import BETWEEN_PAUSES, WORTH_A_THREAD, measure_nanoseconds
from torchknn._engines.compiled.lists import Lists
from torchknn._engines.compiled.measure import Rows, reader
from torchknn._util.threads import even_step, parallel_for

from . import ladder
from .advance import advance
from .byte_products import STEP
from .codes import Codes
from .encoding import encode_queries
from .panels import BAND, PANEL
from .state import GAVE_UP, GUESS, OWN_SCALE, PROVED, QUEUED, SHIFT, Block, Budget, Scratch, Screen, Visits
from .whole import measure_lists

Answers = Nearest | Within
_BLOCK_BYTES = 1 << 18
"""The codes of the queries that sweep a panel stay in the second-level cache."""
_STATE_BYTES = 1 << 22
SWEPT_AT_ONCE = 384
_NO_SHIFTS = np.empty(0)


class Pass:
    """Threads share a pass, each with blocks of its own. `outcomes` says how each query has ended.

    A query gives up once its survivors cost `extra` nanoseconds more than is usual for a list of so many
    `places`, unless there is `credit` for that, in nanoseconds too.
    """

    def __init__(
        self,
        index: Indexed,
        screen: Screen,
        rung: ladder.Rung,
        queries: Tensor,
        answers: Answers,
        places: int,
        extra: float = math.inf,
        credit: float = 0.0,
    ) -> None:
        self.answers, self.points = answers, Rows.of(queries, index.metric)
        self.screen = ladder.with_exact_codes(screen, answers.searched.rows, self.points)
        columns, count, k = queries.shape[1], len(screen.order), answers.k
        self.measuring, self.sweeping = measure_nanoseconds(index.metric, columns), rung.nanoseconds(columns)
        # Any screen would leave a query about this many rows to measure.
        self.usual = 64 + 3 * places * math.log(2 + count / places)
        costs = extra, credit, self.sweeping, BETWEEN_PAUSES
        self._extra, self._credit, self._pair, self._pause = (cost / self.measuring for cost in costs)
        self.room, self.short_room = (520 + 2 * k, 48 + 3 * k) if k else (0, 0)
        """How many survivors a query may put off, and what will do where a block has very many queries."""
        self.outcomes = np.full(len(queries), GAVE_UP, np.int8)
        self.pairs = self.work = self.excess = 0.0
        """The pairs swept and measured so far, and those measured on credit. Threads may miss some."""
        self._estimates = index.metric.kind == Kind.COSINE
        self._whole = screen.coding.whole > 0 and (k > 0 or not self._estimates)
        self.coding, self.coded = screen.coding, self.points
        self._shifts = _NO_SHIFTS
        if screen.coding.inner:
            self.coding = screen.coding._replace(centre=np.zeros_like(screen.coding.centre), gain=1.0)
            self.coded = self.points._replace(cosine=True, scales=np.empty(len(queries)))
            self._shifts = np.empty(len(queries))
            self.reread()

    def reread(self) -> None:
        """Take what depends on the queries' values from them. For `dot`, see bounds.py."""
        coded = self.coded
        if coded.cosine:
            coded.measure_scales(0, len(coded.scales))
        if len(self._shifts):
            _scale_and_shift(self.points, self.screen.coding.centre, coded.scales, self._shifts)

    def share(
        self, numbers: np.ndarray, search_block: Callable[[np.ndarray], Iterator[None]], size: int
    ) -> None:
        """Search in blocks of up to `size` queries. Once many have given up, the rest do not start."""
        if not len(numbers):
            return
        spread = size / SWEPT_AT_ONCE  # of a larger block, only some queries sweep any one panel
        in_cache = max(8 * BAND, _BLOCK_BYTES * spread / (4 * self.coding.words))
        in_memory = _STATE_BYTES * spread / (self.answers.list_bytes + 8 * self.room)
        most = max(1, int(min(size, in_cache, in_memory)) // BAND)
        each = len(self.screen.order) * self.sweeping + self.usual * self.measuring
        least = min(most, 1 + int(WORTH_A_THREAD / (BAND * each)))
        step, ended, gave_up = BAND * even_step(math.ceil(len(numbers) / BAND), least, most), 0, 0
        # The first blocks stand for all, so they get their share of the credit, or what one query can use.
        self._credit = min(self._credit, max(self._credit * step / len(numbers), len(self.screen.order)))

        def task(start: int, stop: int) -> Iterator[None]:
            nonlocal ended, gave_up
            if gave_up <= max(ended / 2, len(numbers) / 16):
                some = numbers[start:stop]
                yield from search_block(some)
                ended += len(some)
                gave_up += int(np.count_nonzero(self.outcomes[some] == GAVE_UP))

        parallel_for(task, len(numbers), step)

    def encode(self, numbers: np.ndarray, *, shared: bool = False) -> Codes:
        return encode_queries(self.coding, self.coded, numbers, shared=shared)

    def block(
        self, numbers: np.ndarray, codes: Codes, guessing: bool, guesses: np.ndarray | float = math.inf
    ) -> tuple[Block, Lists]:
        """A block of these queries, perhaps with first `guesses` of their k-th distances, and its lists."""
        block = Block.of(numbers, codes, guessing, self._whole, self.room)
        self.begin(block, guesses)
        return block, self.answers.lists(len(numbers))

    def begin(self, block: Block, guesses: np.ndarray | float = math.inf) -> None:
        """Fill in the first state of a block of zeros."""
        block.state[:, GUESS] = guesses
        if len(self._shifts):
            block.state[:, OWN_SCALE] = self.coded.scales[block.numbers]
            block.state[:, SHIFT] = self._shifts[block.numbers]

    def budget(self) -> Budget:
        return Budget(self.usual, self._extra, self._credit - self.excess, self._pair, self._pause)

    def run(self, block: Block, lists: Lists, visits: Visits, scratch: Scratch) -> Iterator[None]:
        """Carry out a schedule."""
        searched, results, finished = self.answers.searched, self.answers.results, False
        scratch.cursor.fill(0)
        while not finished:
            scratch.done.fill(0)
            lists = self.answers.with_room(lists, 2 * len(scratch.active) * PANEL + QUEUED)
            finished = advance(
                self.screen, searched, self.points, block, lists, visits, self.budget(), scratch, results
            )
            pairs, work, excess = scratch.done.tolist()
            self.pairs, self.work, self.excess = self.pairs + pairs, self.work + work, self.excess + excess
            visits = visits if finished else visits._replace(starting=(0, 0))
            yield
        if visits.ending[1]:
            ended = slice(*visits.ending)
            numbers, outcomes = block.numbers[ended], block.outcomes[ended]
            self.outcomes[numbers] = outcomes
            self.conclude(numbers[outcomes == PROVED])

    def conclude(self, numbers: np.ndarray) -> None:
        """Measure these proved lists, if their distances are only estimates."""
        if self._whole and self._estimates:
            measure_lists(self.answers.searched, self.points, numbers, self.answers.results)


@pinned
@kernel
def _scale_and_shift(queries: Rows, centre: np.ndarray, scales: np.ndarray, shifts: np.ndarray) -> None:
    """For `dot`, each query is coded at unit length, and without the rows' frame."""
    for query in range(len(shifts)):
        scales[query] = min(scales[query], 1e300) if scales[query] > 0 else 1.0
        shifts[query] = -_product(queries, query, centre)


@inline(types.float64)
def _product(queries: Any, query: Value, centre: Memory) -> Value:
    read, total = reader(queries, query), Variable(constant(0, torch.float64, STEP))
    with loop(0, queries.columns, STEP) as column:
        values = read(column, STEP, (queries.columns - column).minimum(STEP))
        total.value = total.value + values * centre.load(column, STEP)
    return total.value.fold()

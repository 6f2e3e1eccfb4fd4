"""Some of a searcher's rows, the engines built on them so far, and which of those to ask."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._core.ranking import renumbered
from torchknn._engines import choice
from torchknn._engines.choice import COMPILER, Offer
from torchknn._engines.declaration import Declaration, Job, load
from torchknn._engines.interface import Engine, Request
from torchknn._util.errors import Argument, BadInput, InputError
from torchknn._util.one_thread import take, true_places
from torchknn._util.threads import Once

FEW_QUERIES = 16
_TRIAL_SHARE = 0.125
_FORECAST_SHARE = 0.03
_HOPELESS = 8
_SMALLEST_INDEX = 256
_LARGEST_COPY = 128 << 20
"""The most bytes of allowed rows that are copied out, where an engine could take the mask instead."""


class Task(NamedTuple):
    """A request, whose `allowed` is for all the searcher's rows, and what steers the choice of engine."""

    request: Request
    engine: str
    to_come: int  # the queries of the job that are still to be answered


class CompilerFailure(Exception):
    """numba could not be imported, or could not compile. The cause says why."""

    def give_up(self) -> None:
        """Keep `auto` to the other engines from now on."""
        assert isinstance(self.__cause__, Exception)
        COMPILER.give_up(self.__cause__)


class _Selection(NamedTuple):
    """What a part knows of the mask that it saw last."""

    mask: Tensor
    allowed: Tensor
    rows: int
    copied: Once[None, "Part"]


class Part:
    """`numbers` are the rows' numbers in the searcher: ascending, or counting up from an int."""

    def __init__(self, rows: Tensor, metric: Metric, numbers: Tensor | int = 0) -> None:
        self.rows, self.metric, self.numbers = rows, metric, numbers
        self.count, self.columns = rows.shape
        self.device = rows.device
        self.served = 0
        """The queries so far. Many small searches come to deserve the engine that one large search would."""
        self.worth_keeping = False
        """Whether an engine that takes time to build has been built."""
        self._engines: Once[str, Engine] = Once()
        self._ready: dict[str, Engine] = {}
        self._trials: Once[tuple[str, int], float] = Once()
        self._selection: _Selection | None = None

    def subset(self, rows: Tensor | slice) -> "Part":
        """A part of its own for some of these rows, in ascending order. A slice shares their memory."""
        numbers = self.numbers
        if isinstance(rows, slice):
            numbers = numbers + rows.start if isinstance(numbers, int) else numbers[rows]
            return Part(self.rows[rows], self.metric, numbers)
        return Part(take(self.rows, rows), self.metric, renumbered(rows, numbers))

    def own(self, values: Tensor) -> Tensor:
        """These rows' values, given one for each of the searcher's rows."""
        numbers = self.numbers
        return values[numbers : numbers + self.count] if isinstance(numbers, int) else take(values, numbers)

    def job(self, queries: int, k: int, rows: int | None = None, **details: Any) -> Job:
        """The job of so many queries on these rows, or on so many like them. Like jobs are made equal."""
        rows, sparse = _roughly(self.count if rows is None else rows), not isinstance(self.rows, Tensor)
        shape = rows, self.columns, _roughly(queries), min(k, rows)
        return Job(self.metric, self.device, self.rows.dtype, *shape, sparse=sparse, **details)

    def offers(self, job: Job, *, fresh: bool = False) -> tuple[Offer, ...]:
        """What the engines would take for a job on these rows or, if `fresh`, on others."""
        built = frozenset(() if fresh else self._ready)
        found = choice.offers(job, built, COMPILER.serves(job))
        return found or (() if job.spans else choice.offers(job, built, not COMPILER.broken))

    def choose(self, queries: Tensor, task: Task) -> tuple["Part", Declaration, Request] | None:
        """The rows to search, the engine, and the request in its terms; None if no row is allowed."""
        request, selection = task.request, self._select(task.request.allowed)
        rows = self.count if selection is None else selection.rows
        if not rows:
            return None
        k, expected = min(request.k, self.count), self.served + task.to_come
        calls = _roughly(max(1, expected // queries.shape[0]))
        if selection is None:
            first_row = request.first_row if isinstance(self.numbers, int) and not self.numbers else None
            if first_row is not None and first_row + queries.shape[0] > self.count:
                first_row = None
            request = Request(k, request.max_distance, None, None, request.tie_room, first_row, expected)
            lookups = queries.shape[0] <= FEW_QUERIES and request.is_plain
            job = self.job(expected, k, among_rows=first_row is not None, calls=calls, lookups=lookups)
            chosen = choice.named(task.engine, job) or self._fastest(job, queries, request)
            self.served += queries.shape[0]
            return self, chosen, request
        request = Request(k, request.max_distance, selection.allowed, None, request.tie_room, None, expected)
        job = self.job(expected, k, share=float(f"{rows / self.count:.2g}"), calls=calls)
        engine = choice.named(task.engine, job)
        if engine is None and not self._copy_pays(job, selection, task):
            engine = self._fastest(job, queries, request)
        if engine is not None and engine.masks:
            self.served += queries.shape[0]
            return self, engine, request
        copy = selection.copied.get(None, lambda _: self.subset(true_places(selection.allowed)))
        return copy.choose(
            queries, task._replace(request=task.request._replace(allowed=None, first_row=None))
        )

    def call(self, engine: Declaration, method: str, *arguments: Any) -> Any:
        """Call a method of an engine, which is built if it is new."""
        built = self._ready.get(engine.name) or guarded(engine, self._engine, engine)
        return guarded(engine, getattr(built, method), *arguments)

    def _engine(self, engine: Declaration) -> Engine:
        built = self._engines.get(engine.name, lambda _: load(engine.path)(self.rows, self.metric))
        cost = engine.cost(self.job(1, 1)) if self.count > _SMALLEST_INDEX else None
        self.worth_keeping |= self.count > _SMALLEST_INDEX and (cost is None or cost.build > 0)
        self._ready = self._ready | {engine.name: built}
        return built

    def _select(self, mask: Tensor | None) -> _Selection | None:
        if mask is None:
            return None
        selection = self._selection
        if selection is None or selection.mask is not mask:
            allowed = self.own(mask)
            rows = np.count_nonzero(allowed.numpy()) if allowed.is_cpu else allowed.sum()
            selection = self._selection = _Selection(mask, allowed, int(rows), Once())
        return None if selection.rows == self.count else selection

    def _copy_pays(self, job: Job, selection: _Selection, task: Task) -> bool:
        """Whether to search a copy of the allowed rows, rather than give an engine the mask."""
        size = selection.rows * self.columns * self.rows.element_size()
        if None in selection.copied or size > _LARGEST_COPY:
            return None in selection.copied
        apart = self.offers(self.job(task.to_come, job.k, selection.rows), fresh=True)
        here = [offer for offer in self.offers(job) if offer.engine.masks]
        if not (apart and here):
            return True
        copying = (self.count + size / 4) * (1 if self.device.type == "cpu" else 0.005)
        return apart[0].nanoseconds + copying < here[0].nanoseconds * task.to_come / max(job.queries, 1)

    def _fastest(self, job: Job, queries: Tensor, request: Request) -> Declaration:
        offers = self.offers(job)
        best = next((offer for offer in offers if not offer.cost.hopeful), None)
        if best is None:
            rows = "sparse rows" if job.sparse else "these rows"
            raise InputError(
                Argument("metric"), f" {self.metric.name!r} with p={self.metric.p:g} cannot search {rows}"
            )
        for offer in offers:
            if offer is offers[0] and offer is best:
                break
            if offer.cost.hopeful and offer.nanoseconds < best.nanoseconds:
                best = self._tried(offer, best, job, queries, request)
        if job.device.type == "cpu":
            COMPILER.note(best, queries.shape[0])
        return best.engine

    def _tried(self, hope: Offer, rival: Offer, job: Job, queries: Tensor, request: Request) -> Offer:
        """The better of two offers. A hopeful one is tried on a few queries, if that costs little."""
        engine, key = hope.engine, (hope.engine.name, job.k.bit_length())
        if key not in self._trials and not self._worth_trying(hope, rival, job, queries):
            return rival
        plain, each = (
            Request(request.k, first_row=request.first_row, expected=request.expected),
            rival.nanoseconds / job.queries,
        )
        trial = self._trials.get(key, lambda _: self.call(engine, "try_out", queries, plain, each))
        nanoseconds = trial * job.queries / job.share + (0 if engine.name in self._ready else hope.cost.build)
        nanoseconds += hope.cost.call * job.calls
        if nanoseconds > 2 * rival.nanoseconds and job.share == 1:
            self._ready = {name: built for name, built in self._ready.items() if name != engine.name}
            self._engines.forget(engine.name)
        return hope._replace(nanoseconds=nanoseconds) if nanoseconds < rival.nanoseconds else rival

    def _worth_trying(self, hope: Offer, rival: Offer, job: Job, queries: Tensor) -> bool:
        """A build that costs little is risked unless the forecast is hopeless; another, if it is good."""
        engine, cheap = hope.engine, hope.cost.build <= rival.nanoseconds * _TRIAL_SHARE
        if engine.name in self._ready or hope.cost.forecast > rival.nanoseconds * _FORECAST_SHARE:
            return cheap
        likely = self._trials.get(
            (f"{engine.name} forecast", job.k.bit_length()),
            lambda _: guarded(engine, lambda: load(engine.forecast)(self.rows, self.metric, queries, job.k)),
        )
        nanoseconds = hope.cost.build + max(likely / job.share, hope.cost.query) * job.queries
        return nanoseconds < rival.nanoseconds * (_HOPELESS if cheap else 1)


def _roughly(count: int) -> int:
    """The number's five leading bits."""
    dropped = max(0, count.bit_length() - 5)
    return count >> dropped << dropped


def guarded(engine: Declaration, work: Callable[..., Any], *arguments: Any) -> Any:
    """Do an engine's work, and tell numba's failures apart."""
    try:
        return work(*arguments)
    except (BadInput, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        if engine.compiled and "DefaultCPUAllocator" not in str(error):  # torch's way to run out of memory
            raise CompilerFailure from error
        raise

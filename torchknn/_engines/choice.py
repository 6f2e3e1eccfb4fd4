"""The one place that chooses among the engines. The choice changes how long a search takes, and no answer."""

import logging
from functools import lru_cache
from typing import NamedTuple

from torchknn._util.errors import Argument, InputError

from .declaration import Cost, Declaration, Job, load
from .registry import ENGINES

_PAIRS_WORTH_COMPILING = 950_000  # a million, as a `Job` rounds its sizes down
_COLUMNS_OF_A_PAIR, _PAIRS_OF_A_PLACE = 256, 8
"""Very wide rows, and long lists, count as more pairs."""
_NANOSECONDS_WORTH_LOADING, _NANOSECONDS_WORTH_COMPILING = 2e8, 5e8
_SEARCHES_OF_A_LOOP = 128


class Offer(NamedTuple):
    """What an engine would take for a job. `cost.build` is 0 if it is built."""

    nanoseconds: float
    engine: Declaration
    cost: Cost


def can_do(engine: Declaration, job: Job) -> bool:
    return engine.device_type in (None, job.device.type) and engine.supports(job)


def named(name: str, job: Job) -> Declaration | None:
    """The engine that a user names; None for `auto`, or if that engine has no way to do this job."""
    if name == "auto":
        return None
    engine = ENGINES[name]
    if engine.device_type not in (None, job.device.type):
        if engine.elsewhere is None:
            runs = f"runs on the {str(engine.device_type).upper()} only, and the device is {job.device}"
            raise InputError(Argument("engine"), f" {name!r} {runs}; use 'auto'")
        engine = ENGINES[engine.elsewhere]
    return engine if engine.supports(job) else None


@lru_cache(maxsize=1024)
def offers(job: Job, built: frozenset[str], compiled: bool) -> tuple[Offer, ...]:
    """The engines that `auto` may use, cheapest first. `compiled` lets in those that need numba."""
    found = []
    for engine in ENGINES.values():
        usable = (compiled or not engine.compiled) and (engine.spans or not job.spans) and can_do(engine, job)
        if usable and (cost := engine.cost(job)) is not None:
            cost = cost._replace(build=0.0) if engine.name in built else cost
            found.append(Offer(cost.build + cost.call * job.calls + cost.query * job.queries, engine, cost))
    return tuple(sorted(found, key=lambda offer: offer.nanoseconds))


class Compiler:
    """Whether numba is worth starting: it takes a tenth of a second to import, and seconds to compile once.

    A large job repays that by itself, and a loop of small ones does in the end: sooner if their kernel
    is on disk. Once started it is free.
    """

    def __init__(self) -> None:
        self.started = self.broken = self._looked = False
        self._spent_without, self._searches = 0.0, 0

    def serves(self, job: Job) -> bool:
        if self.started or self.broken:
            return not self.broken
        width = 1 if job.sparse else max(1, job.columns / _COLUMNS_OF_A_PAIR)
        return job.queries * max(job.rows, _PAIRS_OF_A_PLACE * job.k) * width >= _PAIRS_WORTH_COMPILING

    def note(self, offer: Offer, queries: int) -> None:
        """Take account of a search on the CPU."""
        self._spent_without += offer.cost.build + offer.cost.call + offer.cost.query * queries
        self._searches += 1
        self.started |= offer.engine.compiled or self._spent_without > _NANOSECONDS_WORTH_COMPILING
        in_a_loop = self._searches > _SEARCHES_OF_A_LOOP or self._spent_without > _NANOSECONDS_WORTH_LOADING
        if in_a_loop and not (self.started or self.broken or self._looked):
            self._looked = True
            try:
                self.started |= load("compiled.scan.sweep:is_compiled")()
            except Exception as error:
                self.give_up(error)

    def give_up(self, error: Exception) -> None:
        if not self.broken:
            self.broken, cause = True, f"{type(error).__name__}: {error}".splitlines()[0]
            logging.getLogger("torchknn").warning("numba failed (%s), so slower engines will search.", cause)


COMPILER = Compiler()

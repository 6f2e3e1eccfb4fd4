"""Run each feature at ten times its usual size, under a memory cap and with Ctrl-C. It needs Linux.

    python -m benchmarks.stress [--no-cap] [WORD ...]

Each case has a process of its own, which may grow by the case's index and results and by 256 MB. Its job gets
SIGINT at later and later moments, and then runs to the end on the same objects. A sample of those answers is
checked against float64.
"""

import os
import resource
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer
from rich.console import Console
from rich.table import Table
from scipy.sparse import csr_matrix

import torchknn

from . import measuring
from .stress_cases import CASES
from .stress_jobs import Job

WORKING_MEGABYTES = 256
MOMENTS = 0.02, 0.1, 0.4, 1.2, 3.0
"""When SIGINT comes. Moments and waits are in CPU seconds, which other load on the machine leaves alone."""


class Outcome(NamedTuple):
    allowed: float
    peak: float
    wait: float
    faults: list[str]


class Waits:
    """The longest that a signal has waited, and the line of Python that ran next."""

    def __init__(self) -> None:
        self.longest, self.place = 0.0, ""

    def note(self, seconds: float, place: str) -> None:
        self.longest, self.place = max((self.longest, self.place), (seconds, place))

    @contextmanager
    def watched(self) -> Iterator[None]:
        """A few interruptions would miss most deaf stretches, so a harmless signal comes every 10 ms too."""
        last = np.array([time.monotonic(), time.process_time()])

        def heard(number: int, frame: Any) -> None:
            nonlocal last
            now = np.array([time.monotonic(), time.process_time()])
            self.note(float(min(now - last)), f"{frame.f_code.co_filename}:{frame.f_lineno}")
            last = now

        signal.signal(signal.SIGPROF, heard)
        signal.setitimer(signal.ITIMER_PROF, 0.01, 0.01)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)


def interrupted(run: Callable[[], object], moment: float, waits: Waits) -> bool:
    """Send this process SIGINT a moment into a job. False if the job ends before that."""
    due, ended, sent = time.process_time() + moment, threading.Event(), []

    def send() -> None:
        while not ended.wait(0.005):
            if time.process_time() >= due:
                sent.append(time.process_time())
                return os.kill(os.getpid(), signal.SIGINT)

    sender = threading.Thread(target=send)
    try:
        sender.start()
        with waits.watched():
            run()
        ended.set()
        sender.join()
    except KeyboardInterrupt:
        pass
    finally:
        ended.set()
    if sent:
        waits.note(time.process_time() - sent[0], f"the SIGINT at {moment} s")
    return bool(sent)


def is_busy() -> bool:
    """Whether any thread is still at work, half a second from now."""
    for _ in range(10):
        before = time.process_time()
        time.sleep(0.05)
        if time.process_time() - before < 0.002:
            return False
    return True


@contextmanager
def capped(megabytes: float | None) -> Iterator[None]:
    """Let the private memory of this process grow by just so much."""
    found = resource.getrlimit(resource.RLIMIT_DATA)
    if megabytes is not None:
        in_use = int(Path("/proc/self/status").read_text().split("VmData:")[1].split()[0]) << 10
        limit = in_use + int(megabytes * 2**20)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, found[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, found)


def load_kernels() -> None:
    """Loading numba takes the same memory for any job."""
    rows = np.arange(40_000.0).reshape(-1, 4) % 1000
    torchknn.knn(rows[:300], csr_matrix(rows), 3, metric="cosine", engine="sparse")
    for engine in ("scan", "tree", "screen", "cells"):
        torchknn.knn(rows[:300], rows, 3, engine=engine)
        torchknn.radius(rows[:300], rows, 1.0, engine=engine)


def endure(job: Job, cap: bool) -> Outcome:
    allowed, waits, faults, results = job.megabytes + WORKING_MEGABYTES, Waits(), [], []

    def attempts() -> None:
        for moment in MOMENTS:
            if not interrupted(lambda: results.append(job.run()), moment, waits):
                return
            results.clear()
            faults.extend(["a thread works on after Ctrl-C"] * is_busy())
            faults.extend(f"{path} is left after Ctrl-C" for path in Path().glob(".*"))
        with waits.watched():
            results.append(job.run())

    try:
        with capped(allowed if cap else None):
            peak = measuring.peak_megabytes(attempts) or 0.0
    except Exception as error:
        return Outcome(allowed, np.nan, waits.longest, [*faults, repr(error)])
    faults += ["wrong answers"] * (not job.is_right(results[0]))
    faults += [f"deaf before {waits.place}"] * (waits.longest > job.longest_wait)
    return Outcome(allowed, peak, waits.longest, faults)


def run_case(name: str, cap: bool) -> Outcome:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits that it is ignored
    load_kernels()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        return endure(CASES[name](), cap)


def main(
    words: Annotated[list[str] | None, typer.Argument(help="Run the cases that hold one of these.")] = None,
    cap: Annotated[bool, typer.Option(help="Without it, see the peak of a case that fails.")] = True,
) -> None:
    table = Table("case", "cap, MB", "peak, MB", "longest wait, s", "faults")
    log, failed = Console(stderr=True, markup=False, highlight=False, soft_wrap=True), False
    for name in CASES:
        if not words or any(word in name for word in words):
            allowed, peak, wait, faults = measuring.in_new_process(run_case, name, cap)
            cells = name, f"{allowed:,.0f}", f"{peak:,.0f}", f"{wait:.2f}", "; ".join(faults)
            log.print(*cells, sep=" | ")
            table.add_row(*cells)
            failed |= bool(faults)
    Console(width=130, markup=False).print(table)
    raise typer.Exit(failed)


if __name__ == "__main__":
    typer.run(main)

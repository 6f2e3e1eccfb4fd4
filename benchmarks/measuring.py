"""Checking a contender's answers, and timing it."""

import ctypes
import gc
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .contenders import Fitted
from .workloads import Workload

CHECKED_QUERIES = 100


class Timing(NamedTuple):
    seconds: float
    scaled: bool  # whether it is scaled up from a share of the queries


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a process of its own, so that no library's thread settings reach another."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def median_seconds(run: Callable[[], object], budget: float = 2.0, least: int = 3) -> float:
    """The median time of at least `least` runs, and of as many more as fit in `budget` seconds."""
    times: list[float] = []
    while len(times) < least or (sum(times) < budget and len(times) < 2000):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_fit_and_predict(
    fit: Callable[[], Fitted],
    queries: Any,
    patience: float,
    finish: Callable[[], object] = lambda: None,
    budget: float = 2.0,
) -> Timing:
    """Warm `fit` plus `predict`; scaled up from a share if it would take over `patience` seconds."""

    def predict_seconds(count: int) -> float:
        return median_seconds(lambda: (fitted.predict(queries[:count]), finish()), 0, 1)

    fitted, count = fit(), min(len(queries), 32)
    predict_seconds(count)
    while count < len(queries) and (taken := predict_seconds(count)) < patience / 4:
        count = min(len(queries), count * 4)
    if count < len(queries) and taken * len(queries) / count > patience:
        return Timing(median_seconds(lambda: (fit(), finish()), 0, 1) + taken * len(queries) / count, True)
    predict_seconds(len(queries))
    return Timing(median_seconds(lambda: (fit().predict(queries), finish()), budget), False)


def true_distances(job: Workload, rows: np.ndarray, query: np.ndarray) -> np.ndarray:
    """The oracle: float64, from differences, with no code of torchknn's."""
    rows, query = rows.astype(np.float64, copy=False), query.astype(np.float64)
    if job.metric == "cosine":
        return 1 - rows @ query / np.linalg.norm(rows, axis=1) / np.linalg.norm(query)
    return np.linalg.norm(rows - query, job.p, axis=1)


def kth_distances(job: Workload, rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """The true k-th distance of each query."""
    best = np.full((len(queries), job.k), np.inf)
    step = max(job.k, (1 << 17) // rows.shape[1])
    for start in range(0, len(rows), step):
        block = rows[start : start + step].astype(np.float64)
        both = np.hstack([best, [true_distances(job, block, query) for query in queries]])
        best = np.partition(both, job.k - 1)[:, : job.k]
    return best.max(1)


def share_right(job: Workload, rows: np.ndarray, queries: np.ndarray, kth: np.ndarray, found: Any) -> float:
    """The share of queries given k different rows within the true k-th distance; any tied row will do."""
    lists = np.asarray(found).reshape(len(found), -1)
    right = [
        len(set(chosen)) == job.k and true_distances(job, rows[chosen], query).max() <= limit * (1 + 1e-9)
        for query, limit, chosen in zip(queries, kth, lists, strict=False)
    ]
    return float(np.mean(right))


def peak_megabytes(run: Callable[[], object]) -> float | None:
    """How far resident memory rises during `run`; None except on Linux."""

    def megabytes(field: str) -> float:
        return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) / 1024

    try:
        gc.collect()
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or memory freed by earlier runs would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    before = megabytes("VmRSS:")
    run()
    return megabytes("VmHWM:") - before

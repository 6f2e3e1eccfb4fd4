"""Time the GPU's workloads beside plain `cdist` and flashlib, and the CPU engines on several threads."""

import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import torchknn

from . import contenders, measuring, workloads
from .cuda_jobs import JOBS, Job, tensors
from .measuring import Timing

COLUMNS = ("cdist", "flashlib", "torch-screen", "first call", "default")
CPU_JOBS = {"skin": 1.0, "1Mx3": 1.0, "1Mx128": 0.2}
"""Each with the scale of its data."""
_CHECKED_QUERIES = 4


def time_job(job: Job, device: str, scale: float) -> dict[str, Timing | str]:
    """Each column's `Timing`, or the reason why it has none."""
    data, finish = job.load(scale), torch.cuda.synchronize if device == "cuda" else lambda: None
    rows, labels, queries = tensors(data, lambda values: torch.from_numpy(values).to(device))
    task = workloads.Workload("", lambda: data, job.k, job.p)

    def timed(call: Callable[[], Any], warming: float = 0.3) -> Timing:
        measuring.median_seconds(lambda: (call(), finish()), warming, 2)  # a loop comes to start the kernels
        return Timing(measuring.median_seconds(lambda: (call(), finish()), 0.2 * scale), False)

    def first_call() -> Timing:
        start = time.perf_counter()
        job.call(rows, labels, queries)()
        finish()
        return Timing(time.perf_counter() - start, False)

    def own(engine: str) -> Timing | str:
        if engine != "auto" and job.p != 2:
            return ""
        timing = timed(job.call(rows, labels, queries, engine), 0.3 * scale)
        found = torchknn.knn(queries, rows, job.k, job.p, engine=engine).indices.cpu()
        sides = data.rows, data.queries, found
        points, asked, found = (side[-1] for side in sides) if rows.ndim == 3 else sides
        kth = measuring.kth_distances(task, points, asked[:_CHECKED_QUERIES])
        right = measuring.share_right(task, points, asked, kth, found[:_CHECKED_QUERIES]) == 1
        return timing if right else "WRONG"

    def peer(contender: Any) -> Timing | str:
        if job.kind == "fit and predict":
            return measuring.time_fit_and_predict(
                partial(contender, task, rows, labels), queries, 1.0, finish, 0.2 * scale
            )
        return timed(partial(_plain, queries, rows, job.k), 0) if contender is contenders.plain_cdist else ""

    runs = {
        "first call": first_call,
        "default": partial(own, "auto"),
        "torch-screen": partial(own, "torch-screen"),
    }
    runs |= {"cdist": partial(peer, contenders.plain_cdist), "flashlib": partial(peer, contenders.flashlib)}
    return {name: _attempted(name, run) for name, run in runs.items()}


def _plain(queries: Tensor, rows: Tensor, k: int) -> Tensor:
    return torch.cdist(queries, rows).topk(k, largest=False).indices


def _attempted(name: str, run: Callable[[], Timing | str]) -> Timing | str:
    try:
        return run()
    except (ImportError, contenders.Unsuited):
        return ""
    except Exception as error:  # one contender's failure should not cost the rest of the table
        print(f"{name}: {error!r}", file=sys.stderr)
        return "FAILED"


def time_threads(scale: float) -> None:
    """Print each CPU job's milliseconds on 1, 4 and 16 threads, where there are so many cores, as JSON."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for name, share in CPU_JOBS.items():
        data, times = JOBS[name].load(share * scale), {}
        call = JOBS[name].call(*tensors(data, torch.from_numpy))
        for threads in (count for count in (16, 4, 1) if count <= cores):
            torch.set_num_threads(threads)
            call()
            times[threads] = 1000 * measuring.median_seconds(call, 0.3 * scale)
        shape = f"{len(data.rows):,} x {data.rows.shape[1]}, {len(data.queries):,} queries"
        print(json.dumps([shape, times]), flush=True)


if __name__ == "__main__":
    time_threads(float(sys.argv[1]))

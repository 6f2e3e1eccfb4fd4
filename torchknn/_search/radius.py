"""All the rows within a distance: a sample sizes the chunks, and refuses a result too large for memory."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from torchknn._core.ragged import RaggedLists
from torchknn._engines.interface import Request

from .groups import Groups
from .options import SearchOptions
from .part import Task
from .room import SMALL_RESULT, check_room
from .searcher import Own, Searcher

NEIGHBOR_BYTES = 32  # a row and a distance, held twice while the chunks are joined
_FIRST_GUESS = 32


def within(
    searcher: Searcher,
    queries: Tensor | Own,
    request: Request,
    options: SearchOptions,
    query_groups: Groups | None = None,
) -> Iterator[RaggedLists]:
    """The allowed rows within `request.max_distance` of each query, in at least one chunk of queries."""
    options.check()
    total, count = searcher.count(queries), searcher.rows.shape[0]
    if not total:
        yield RaggedLists.empty(0, searcher.device)
        return
    task, mean = Task(request._replace(k=_FIRST_GUESS), options.engine, total), float(count)
    if total * count > SMALL_RESULT and total > 8:
        counts = _sampled_counts(searcher, queries, task, query_groups)
        mean = float(counts.mean())
        check_room(mean * total, NEIGHBOR_BYTES, "r", request.max_distance, searcher.device)
        task = task._replace(request=request._replace(k=int(np.quantile(counts, 0.9) * 1.25) + 4))
    start = found = 0
    while start < total:
        stop = min(total, start + options.chunk_for(total, math.ceil(mean) + 1, searcher.rows))
        lists = searcher.within(
            queries, slice(start, stop), task._replace(to_come=total - start), query_groups
        )
        held = found * NEIGHBOR_BYTES // 2
        check_room(len(lists.rows) + found, NEIGHBOR_BYTES, "r", request.max_distance, searcher.device, held)
        yield lists
        if options.progress is not None:
            options.progress(stop, total)
        mean, found, start = max(mean, len(lists.rows) / (stop - start)), found + len(lists.rows), stop


def _sampled_counts(
    searcher: Searcher, queries: Tensor | Own, task: Task, groups: Groups | None
) -> np.ndarray:
    """How many rows each of some scattered queries finds. The more they find, the fewer are asked."""
    total = task.to_come
    chosen = np.random.default_rng(0).choice(total, min(total, max(8, min(256, total // 16))), replace=False)
    counts = np.empty(0, np.int64)
    while len(counts) < len(chosen) and counts.sum() < SMALL_RESULT:
        more = 8 if not len(counts) else max(8, int(SMALL_RESULT / (counts.mean() + 1)))
        which = torch.from_numpy(np.sort(chosen[len(counts) : len(counts) + more])).to(searcher.device)
        counts = np.append(counts, searcher.within(queries, which, task, groups).counts.cpu().numpy())
    return counts

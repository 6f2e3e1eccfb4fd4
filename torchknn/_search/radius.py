"""All the rows within a distance: a sample sizes the chunks, and refuses a result too large for memory."""

import math
from collections.abc import Iterator
from typing import NamedTuple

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

NEIGHBOR_BYTES = 16  # a row and a float64 distance
_FIRST_GUESS = 32
_LARGEST_CHUNK = 1 << 21  # neighbours


class Sample(NamedTuple):
    """Some of the queries, in order, and how many rows each of them finds."""

    queries: np.ndarray
    counts: np.ndarray

    def found_by(self, start: int, stop: int) -> float:
        """About how many rows these queries find in all. Neighbouring queries are often alike."""
        first, last = self.queries.searchsorted([start, stop])
        return float(self.counts[max(0, first - 1) : last + 1].mean()) * (stop - start)


def within(
    searcher: Searcher,
    queries: Tensor | Own,
    request: Request,
    options: SearchOptions,
    query_groups: Groups | None = None,
    kept_bytes: int = NEIGHBOR_BYTES,
) -> Iterator[RaggedLists]:
    """The allowed rows within `request.max_distance` of each query, in at least one chunk of queries.

    The caller keeps `kept_bytes` of each neighbour, and more than would then fit in memory are refused.
    """
    options.check()
    total, count = searcher.count(queries), searcher.rows.shape[0]
    if not total:
        yield RaggedLists.empty(0, searcher.device)
        return
    task, mean = Task(request._replace(k=_FIRST_GUESS), options.engine, total), float(count)
    # Off the CPU, the chunks are held twice while they are joined.
    each = kept_bytes * (1 if searcher.device.type == "cpu" else 2)
    if (sample := sampled(searcher, queries, request, options, query_groups)) is not None:
        mean = float(sample.counts.mean())
        check_room(mean * total, each, "r", request.max_distance, searcher.device)
        task = task._replace(request=request._replace(k=int(np.quantile(sample.counts, 0.9) * 1.25) + 4))
    start = found = 0
    while start < total:
        stop = min(total, start + options.chunk_for(total, math.ceil(mean) + 1, searcher.rows))
        if sample is not None and options.chunk_size is None and searcher.device.type == "cpu":
            while stop > start + 1 and sample.found_by(start, stop) > _LARGEST_CHUNK:
                stop = (start + stop) // 2
        lists = searcher.within(
            queries, slice(start, stop), task._replace(to_come=total - start), query_groups
        )
        held, found = found * kept_bytes, found + len(lists.rows)
        check_room(found, each, "r", request.max_distance, searcher.device, held)
        yield lists
        if options.progress is not None:
            options.progress(stop, total)
        mean, start = max(mean, len(lists.rows) / (stop - start)), stop


def sampled(
    searcher: Searcher, queries: Tensor | Own, request: Request, options: SearchOptions, groups: Groups | None
) -> Sample | None:
    """Some scattered queries; the more they find, the fewer. None for a job that is small in any case."""
    total = searcher.count(queries)
    if total * searcher.rows.shape[0] <= SMALL_RESULT or total <= 8:
        return None
    task = Task(request._replace(k=_FIRST_GUESS), options.engine, total)
    chosen = np.random.default_rng(0).choice(total, min(total, max(8, min(256, total // 16))), replace=False)
    counts = np.empty(0, np.int64)
    while len(counts) < len(chosen) and counts.sum() < _LARGEST_CHUNK:
        more = 8 if not len(counts) else max(8, int(_LARGEST_CHUNK / (counts.mean() + 1)))
        (batch := chosen[len(counts) : len(counts) + more]).sort()
        which = torch.from_numpy(batch).to(searcher.device)
        counts = np.append(counts, searcher.within(queries, which, task, groups).counts.cpu().numpy())
    order = chosen[: len(counts)].argsort()
    return Sample(chosen[order], counts[order])

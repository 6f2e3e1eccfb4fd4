"""The scan engine: how its work is shared among threads."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._core.ragged import RaggedLists
from torchknn._core.ranking import EMPTY_SLOT
from torchknn._engines.compiled.answers import Nearest, Within
from torchknn._engines.compiled.copies import Indexed
from torchknn._engines.compiled.costs import (
    BETWEEN_PAUSES,
    WORTH_A_THREAD,
    listing_nanoseconds,
    scan_nanoseconds,
)
from torchknn._engines.compiled.lists import NOTHING, Lists, list_bytes
from torchknn._engines.compiled.measure import Rows
from torchknn._engines.compiled.norm import Norm
from torchknn._engines.compiled.pool import Pool
from torchknn._engines.interface import Request, Result, Spans
from torchknn._util.threads import even_step, parallel_for

from .bounds import BAND, Scratch
from .sweep import Seen, sweep

_BLOCK = 64
_BLOCK_BYTES = 4 << 20
_CHUNK = 1024
_SPLIT_UP_TO = 32
"""For so few queries, reading the rows costs as much as bounding them, so threads split the rows."""


def working_arrays(norm: Norm, k: int, *settings: Any) -> tuple[Scratch, Lists, int]:
    """What one thread works in, and its bytes."""
    columns, measuring = norm.columns, norm.measuring
    block = max(1, min(_BLOCK, _BLOCK_BYTES // (4 * columns + list_bytes(k, *settings[2:]))))
    chunk = min(_CHUNK, 64 * math.ceil(BETWEEN_PAUSES / (64 * block * measuring)))
    block -= block % BAND if block > BAND else 0
    scratch, lists = Scratch.of(block, chunk, columns), Lists.of(block, k, *settings)
    return scratch, lists, scratch.points.nbytes + scratch.bounds.nbytes + lists.data.nbytes


_POOL = Pool(working_arrays)


class ScanEngine:
    """Any metric, on the CPU. A block of queries goes through the rows together: see sweep.py."""

    def __init__(self, rows: Tensor, metric: Metric) -> None:
        self.index, self.norm = Indexed(rows, metric, merging=False), Norm.of(metric, rows.shape[1])

    def search(self, queries: Tensor, request: Request) -> Result:
        points, total, count = Rows.of(queries, self.index.metric), queries.shape[0], self.index.count
        if total <= _SPLIT_UP_TO and request.spans is None:
            run = max(
                64 * request.k * total, int(count * WORTH_A_THREAD / self._nanoseconds(total, count, 0))
            )
            if count >= 2 * run and torch.get_num_threads() > 1:
                return self._in_runs(points, total, request, even_step(count, run, count))
        answers = Nearest(self.index, request, total, selective=True)
        self._answer(points, total, request, answers)
        return answers.finish()

    def within(self, queries: Tensor, request: Request) -> RaggedLists:
        answers = Within(self.index, request, queries.shape[0])
        self._answer(Rows.of(queries, self.index.metric), queries.shape[0], request, answers)
        return answers.finish()

    def _nanoseconds(self, queries: int, rows: int, k: int) -> float:
        listing = listing_nanoseconds(queries * k, self.norm.measuring)
        return scan_nanoseconds(queries, rows, self.norm.columns) + listing

    def _answer(self, points: Rows, total: int, request: Request, answers: Nearest | Within) -> None:
        spans, count = request.spans, self.index.count
        seen = Seen(NOTHING, NOTHING, 0, count, NOTHING) if spans is None else _seen(spans)
        cost = self._nanoseconds(total, count if spans is None else spans.longest, request.k)
        step = total
        if cost > 2 * WORTH_A_THREAD:
            least = math.ceil(total * WORTH_A_THREAD / cost)
            step = even_step(total, least, max(8 * _BLOCK, 16 * least))
        parallel_for(lambda start, stop: self._sweep(seen, points, start, stop, answers), total, step)

    def _sweep(
        self, seen: Seen, points: Rows, start: int, stop: int, answers: Nearest | Within
    ) -> Iterator[None]:
        key, position = (self.norm, *answers.settings), -1
        scratch, lists, size = arrays = _POOL.take(key)
        while start < stop:
            ready = answers.with_room(lists, min(scratch.block, stop - start) * scratch.chunk)
            start, position = sweep(
                self.norm,
                answers.searched,
                seen,
                points,
                start,
                stop,
                position,
                scratch,
                ready,
                answers.results,
            )
            yield
        _POOL.give_back(key, arrays, size)

    def _in_runs(self, points: Rows, total: int, request: Request, run: int) -> Result:
        """Search runs of rows apart, and then just the rows that those searches found."""
        count = self.index.count
        *parts, whole = (
            Nearest(self.index, request, total, selective=True) for _ in range(math.ceil(count / run) + 1)
        )

        def task(first: int, stop: int) -> Iterator[None]:
            return self._sweep(
                Seen(NOTHING, NOTHING, first, stop, NOTHING), points, 0, total, parts[first // run]
            )

        parallel_for(task, count, run)
        results, room = [part.results for part in parts], whole.results.tied.shape[1]
        found = [part.rows[part.rows != EMPTY_SLOT] for part in results]
        for part in results if room else ():
            found.append(part.tied[np.arange(room) < (part.tie_counts * (part.tie_counts <= room))[:, None]])
        rows = np.unique(np.concatenate(found))
        for _ in self._sweep(Seen(NOTHING, NOTHING, 0, len(rows), rows), points, 0, total, whole):
            pass
        if room:  # the ties that did not fit in a run's results are only counted
            last, counts = whole.results.keys[:, -1], whole.results.tie_counts
            for part in results:
                counts += part.tie_counts * ((part.tie_counts > room) & (part.keys[:, -1] == last))
        return whole.finish()


def _seen(spans: Spans) -> Seen:
    first, stop = spans.first.numpy().ravel(), spans.stop.numpy().ravel()
    return Seen(first, stop, 0, 0, NOTHING if spans.order is None else spans.order.numpy().ravel())

"""The one search: checked rows and queries in, a chunk of queries at a time through an engine."""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchknn._core.growing import Growing
from torchknn._core.metric import Metric
from torchknn._core.ranking import NeighborLists, merge, without_own_row
from torchknn._core.scaling import Scaling
from torchknn._engines.choice import Engines, without_repeats
from torchknn._util.devices import check_device, move, room_for, working_bytes
from torchknn._util.one_thread import cast, take
from torchknn._util.options import check_k, check_search_options

_CACHED_CELLS = 1 << 15

Progress = Callable[[int, int], object]
Summary = Callable[[NeighborLists], Sequence[Tensor]]
"""Turns a chunk's neighbours into tensors with a row for each query, made from that query's alone."""


class SearchOptions(NamedTuple):
    """How to run a search. None of it changes the answer."""

    engine: str = "auto"
    chunk_size: int | None = None
    progress: Progress | None = None

    def overridden(self, *options: Any) -> "SearchOptions":
        """These options, except for those given that are not None."""
        chosen: list[Any] = [
            own if given is None else given for own, given in zip(self, options, strict=True)
        ]
        return SearchOptions(*chosen)

    def chunk_for(self, total: int, k: int, rows: Tensor) -> int:
        """How many of `total` queries to take at a time."""
        if self.chunk_size is not None:
            return self.chunk_size
        value_bytes = rows.element_size() if rows.is_cpu else 8  # queries of any dtype may go to the card
        fitting = max(1, 2 * working_bytes(rows.device) // (64 * k + value_bytes * rows.shape[1]))
        return fitting if self.progress is None else min(fitting, max(2048, total // 32))


class Searcher:
    """Rows, and the engines built on them so far. A `scaling` applies to the rows and to every query."""

    def __init__(self, rows: Tensor, metric: Metric, scaling: Scaling | None = None) -> None:
        self.metric, self.scaling = metric, scaling
        with room_for(rows, rows.device), torch.inference_mode(False):
            self._rows = Growing(self._prepared(rows, rows.device))
        self._parts: tuple[Engines, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_parts": ()}  # engines are rebuilt, never copied

    @property
    def rows(self) -> Tensor:
        """The rows as they are searched: scaled."""
        return self._rows.values

    def extended(self, more: Tensor, whole: Tensor | None = None) -> "Searcher":
        """A searcher with further rows and these engines. It shares `whole`, all the rows, if it can."""
        grown = copy.copy(self)
        with room_for(self.rows, self.rows.device):
            more = self._prepared(more, self.rows.device)
            grown._rows = self._rows.extended(more) if whole is None or self.scaling else Growing(whole)
        grown._parts = self._parts
        return grown

    def search(
        self, queries: Tensor | None, k: int, options: SearchOptions, summary: Summary
    ) -> Sequence[Tensor]:
        """The `summary` of each query's k neighbours, on the queries' device. None means leave-one-out."""
        check_search_options(*options)
        rows = self.rows
        k = check_k(k, rows.shape[0], leave_one_out=queries is None)
        device = rows.device if rows.is_cpu else check_device(rows.device)
        total = rows.shape[0] if queries is None else queries.shape[0]
        if total == 0:
            return summary(NeighborLists.empty(0, k, device))

        def answer(start: int, stop: int) -> Sequence[Tensor]:
            if queries is None:
                found, repeats = self._find(rows[start:stop], k + 1, options.engine, total - start)
                return summary(without_own_row(found if repeats is None else found.take(repeats), start))
            chunk = self._prepared(queries if stop - start == total else queries[start:stop], device)
            found, repeats = self._find(chunk, k, options.engine, total - start)
            parts = summary(found) if repeats is None else [take(part, repeats) for part in summary(found)]
            return parts if queries.device == device else [part.to(queries.device) for part in parts]

        with nullcontext() if rows.is_cpu else room_for(rows, device):
            return in_chunks(answer, total, options.chunk_for(total, k, rows), options.progress)

    def _prepared(self, rows: Tensor, device: torch.device) -> Tensor:
        rows = move(rows, device) if self.scaling is None else self.scaling.rows(rows)
        self.metric.check(rows)
        return rows

    def _find(self, queries: Tensor, k: int, name: str, to_come: int) -> tuple[NeighborLists, Tensor | None]:
        """The neighbours of the distinct queries and, if some repeat, the place of each query among them."""
        main, *added = self._current_parts()
        engine = main.choose(name, queries, to_come, min(k, main.count))
        queries, repeats = without_repeats(engine, queries)
        found = main.search(engine, queries, min(k, main.count))
        for part in added:
            most = min(k, part.count)
            more = part.search(part.choose(name, queries, to_come, most), queries, most)
            found = merge([found, more.shifted(main.count)], k)
        return found, repeats

    def _current_parts(self) -> tuple[Engines, ...]:
        """Engines for all the rows. Added rows are searched apart, until they are worth a rebuild."""
        rows, parts = self.rows, self._parts
        count = rows.shape[0]
        if sum(part.count for part in parts) != count:
            built = parts[0].count if parts else 0
            if count - built > built // 8:
                parts = (Engines(rows, self.metric),)
            else:
                parts = (parts[0], Engines(rows[built:], self.metric))
            self._parts = parts
        return parts


def in_chunks(
    answer: Callable[[int, int], Sequence[Tensor]], total: int, size: int, progress: Progress | None
) -> Sequence[Tensor]:
    """The tensors of `answer(start, stop)` for each chunk of `total` queries, joined."""
    results: Sequence[Tensor] = ()
    for start in range(0, total, size):
        stop = min(start + size, total)
        parts = answer(start, stop)
        if total <= size:
            results = parts
        else:
            results = results or [part.new_empty(total, *part.shape[1:]) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result[start:stop] = part
        if progress is not None:
            progress(stop, total)
    return results


def in_cache(summary: Summary) -> Summary:
    """`summary` of a few queries at a time on the CPU, so that it works in cache and on one thread."""

    def piecewise(found: NeighborLists) -> Sequence[Tensor]:
        count, k = found.rows.shape
        if count * k <= _CACHED_CELLS or not found.rows.is_cpu:
            return summary(found)
        return in_chunks(
            lambda start, stop: summary(NeighborLists(*(part[start:stop] for part in found))),
            count,
            max(64, _CACHED_CELLS // k),
            None,
        )

    return piecewise


def distances_and_rows(dtype: torch.dtype) -> Summary:
    """The summary that a plain search returns."""
    return lambda found: (cast(found.distances, dtype), found.rows)

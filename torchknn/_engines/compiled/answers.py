"""The Python side of a request: what kernels fill in, and the answer that is made from it."""

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from torchknn._core.metric import Metric
from torchknn._core.ragged import RaggedLists
from torchknn._core.ranking import NeighborLists
from torchknn._engines.interface import Found, Request, Result, Ties
from torchknn._util.threads import even_step, parallel_for

from .codegen.jit import inline, kernel, pinned
from .codegen.simd import Memory, Value, loop, when
from .copies import Indexed, Searched, each_copy
from .lists import FOUND_WORDS, NOTHING, Lists, Results, list_bytes
from .sorting import Entries, sort, spare_size

_INSERTED_UP_TO = 256
_INSERTED_IF_FEW_OFFERED = 16
_LEAST_BATCH = 64
_LARGEST_BATCH = 1 << 17
_LEAST_TIE_ROOM = 24
_SHARED_UP_TO = 1 << 20
_FOUND_BLOCK = 1 << 20
_WHOLE, _SINGLE = np.dtype(np.int64), np.dtype(np.float32)
_NO_TIES = np.empty((0, 0), np.int32)
_NO_RESULTS = Results(
    np.empty((0, 0), np.int64), np.empty((0, 0)), np.empty((0, 0), np.int64), NOTHING, _NO_TIES
)


def _batch(k: int, selective: bool) -> int:
    """`Lists.batch`."""
    if selective:
        return min(2 * k + _LEAST_BATCH, _LARGEST_BATCH) if k > _INSERTED_IF_FEW_OFFERED else 0
    return _LEAST_BATCH if k > _INSERTED_UP_TO else 0


class Nearest:
    """The k nearest rows of `total` queries.

    An engine that is `selective` offers few rows that do not rank, and calls `settle` before it reads a list.
    """

    def __init__(self, index: Indexed, request: Request, total: int, *, selective: bool = False) -> None:
        self.index, self.searched, self.k = index, index.under(request.allowed), request.k
        k, shape, limit = request.k, (total, request.k), request.max_distance
        room = request.tie_room and min(max(request.tie_room, _LEAST_TIE_ROOM + k), index.count)
        ties = NOTHING, _NO_TIES
        if room:  # a vote keeps none of them, so they can share a block, which NumPy may put on huge pages
            block = np.empty(total * (3 * k + math.ceil(room / 2)), np.int64)
            keys, distances, rows = block[: 3 * total * k].reshape(3, *shape)
            tied = block[3 * total * k :].view(np.int32)[: total * room].reshape(total, room)
            ties = np.zeros(total, np.int64), tied
        elif self.searched.rows.itemsize < 8 and total * k <= _SHARED_UP_TO:
            # Float32 results drop both. The allocator keeps one block for the next call, but not two halves.
            (keys, distances), rows = np.empty((2, *shape), np.int64), np.empty(shape, np.int64)
        else:
            keys, distances, rows = (np.empty(shape, np.int64) for _ in range(3))
        self.results = Results(keys, distances.view(np.float64), rows, *ties)
        self.settings = k, index.metric.last_key(limit), float(limit), _batch(k, selective), room

    @property
    def list_bytes(self) -> int:
        return list_bytes(self.k, *self.settings[3:])

    def lists(self, count: int) -> Lists:
        """Lists for one thread."""
        return Lists.of(count, *self.settings)

    def with_room(self, lists: Lists, offers: int) -> Lists:
        return lists

    def discard(self, queries: np.ndarray) -> None:
        """Searching again overwrites the results."""

    def finish(self) -> Result:
        keys, distances, rows, counts, tied = self.results
        tensor = torch.from_numpy
        ties = None if tied is _NO_TIES else Ties(tensor(counts), tensor(tied), self.index.copies)
        return Result(NeighborLists(tensor(keys), tensor(distances), tensor(rows)), ties)


class Lookups:
    """`Nearest` for a stream of small searches by a selective engine, which keeps its working arrays."""

    def __init__(self, metric: Metric, k: int, working_arrays: Callable[..., tuple[Any, Lists]]) -> None:
        self._k, self._spare = k, list[tuple[Any, Lists]]()
        self._make = partial(working_arrays, k, metric.last_key(math.inf), math.inf, _batch(k, True), 0)

    def start(self, total: int) -> tuple[tuple[Any, Lists], Results]:
        """Working arrays that no other thread has, and room for the results of `total` queries."""
        try:
            arrays = self._spare.pop()
        except IndexError:
            arrays = self._make()
        shape = total, self._k
        keys, rows = np.empty(shape, _WHOLE), np.empty(shape, _WHOLE)
        return arrays, Results(keys, np.empty(shape), rows, NOTHING, _NO_TIES)

    def finish(self, arrays: tuple[Any, Lists], results: Results, narrow: bool) -> Found:
        self._spare.append(arrays)
        return as_found(results.distances, results.rows, narrow)


def as_found(distances: np.ndarray, rows: np.ndarray, narrow: bool) -> Found:
    """The lists, with float32 distances if they are to be `narrow`."""
    if not narrow:
        return distances, rows
    single = np.empty(rows.shape, _SINGLE)
    _narrow(distances, single)
    return single, rows


@pinned
@kernel
def _narrow(wide: np.ndarray, narrow: np.ndarray) -> None:
    """NumPy would warn of an overflow, and takes longer to silence than a search takes."""
    for query in range(wide.shape[0]):
        for place in range(wide.shape[1]):
            narrow[query, place] = wide[query, place]


class Within:
    """All the rows within a distance of `total` queries. Each thread appends them to blocks of its own."""

    k, results, list_bytes = 0, _NO_RESULTS, list_bytes(0, 0, 0)

    def __init__(self, index: Indexed, request: Request, total: int) -> None:
        self.searched, self.counts = index.under(request.allowed), np.zeros(total, np.int64)
        self.settings = 0, index.metric.last_key(request.max_distance), float(request.max_distance), 0, 0
        self._block_size = min(_FOUND_BLOCK, total * request.k * FOUND_WORDS)
        self._blocks: dict[int, list[np.ndarray]] = {}

    def lists(self, count: int) -> Lists:
        """Lists for one thread, which need `with_room` before use."""
        return Lists.of(count, *self.settings)

    def with_room(self, lists: Lists, offers: int) -> Lists:
        """The lists, with `room` for so many offers from this thread."""
        blocks = self._blocks.setdefault(threading.get_ident(), [])
        if not blocks or len(blocks[-1]) - blocks[-1][0] < 4 * offers:
            blocks.append(np.empty(1 + 4 * offers + (_FOUND_BLOCK if blocks else self._block_size), np.int64))
            blocks[-1][0] = 1
        return lists._replace(found=blocks[-1], counts=self.counts)

    def discard(self, queries: np.ndarray) -> None:
        """Forget what these queries have found, so that they can be searched again."""
        self.counts[queries] = 0
        for blocks in self._blocks.values():
            for block in blocks:
                found = block[1 : block[0]].reshape(-1, FOUND_WORDS)
                kept = found[self.counts[found[:, 2] >> 32] > 0].ravel()
                block[0], block[1 : 1 + len(kept)] = 1 + len(kept), kept

    def finish(self) -> RaggedLists:
        counts, chains = self.counts, list(self._blocks.values())
        ends = counts.cumsum()
        size, places = int(ends[-1]), ends - counts
        keys, rows, distances = (np.empty(size, np.int64) for _ in range(3))

        def place(start: int, stop: int) -> Any:
            for blocks in chains[start:stop]:
                while blocks:
                    _place(self.searched, blocks.pop(), places, keys, rows, distances)
                    yield

        def order(start: int, stop: int) -> None:
            first, last = np.searchsorted(ends, (start, stop), "right")
            spare = np.empty(spare_size(int(counts[first:last].max(initial=0))), np.int64)
            _order(counts[first:last], ends[first:last], keys, rows, distances, spare)

        parallel_for(place, len(chains), 1)
        parallel_for(order, size, even_step(size, 1 << 13, 1 << 20))
        return RaggedLists(*map(torch.from_numpy, (counts, keys, distances.view(np.float64), rows)))


@kernel
def _place(
    searched: Searched,
    found: np.ndarray,
    places: np.ndarray,
    keys: np.ndarray,
    rows: np.ndarray,
    distances: np.ndarray,
) -> None:
    _place_each(searched, found, places, keys, rows, distances)


@inline()
def _place_each(
    searched: Any, found: Memory, places: Memory, keys: Memory, rows: Memory, distances: Memory
) -> None:
    """Move each row that was found, with its copies, to the next of its query's `places`."""
    with loop(1, found[0], FOUND_WORDS) as word:
        query, soon, later = (
            found[(word + ahead * FOUND_WORDS).minimum(found[0] - FOUND_WORDS) + 2] >> 32
            for ahead in (0, 64, 128)
        )
        places.prefetch(later)  # the queries come in no order, so each list is far from the last
        for part in keys, rows, distances:
            part.prefetch(places[soon] + (word & 31))
        with each_copy(searched, found[word + 2] & 0xFFFFFFFF) as row:
            place = places[query]
            Entries(keys, rows, distances).put(place, (found[word], row, found[word + 1]))
            places[query] = place + 1


@kernel
def _order(
    counts: np.ndarray,
    ends: np.ndarray,
    keys: np.ndarray,
    rows: np.ndarray,
    distances: np.ndarray,
    spare: np.ndarray,
) -> None:
    for query in range(len(counts)):
        _sort_list(keys, rows, distances, ends[query] - counts[query], counts[query], spare)


@inline()
def _sort_list(
    keys: Memory, rows: Memory, distances: Memory, first: Value, count: Value, spare: Memory
) -> None:
    """Sort a list, and give tied rows the distance of the first."""
    entries = Entries(keys, rows, distances).after(first)
    sort(entries, count, spare)
    with loop(1, count) as place, when(entries.keys[place] == entries.keys[place - 1]):
        entries.distances[place] = entries.distances[place - 1]

"""What a search yields, and how the results made from it are put together.

results = Results(len(queries), queries.device)
for chunk in searcher.search(queries, Request(k), options):
    results.add(chunk, chunk.lists.distances, chunk.lists.rows)
distances, rows = results.tensors
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchknn._core.ragged import entries
from torchknn._core.ranking import EMPTY_SLOT, NeighborLists, renumbered, without_own_row
from torchknn._engines.interface import Result
from torchknn._util.one_thread import put, take

from .plan import Plan, TiedRows

_CACHED_CELLS = 1 << 15


class Finding(NamedTuple):
    """What one part of the rows gave for some queries."""

    plan: Plan
    queries: Tensor
    result: Result


class Repeats(NamedTuple):
    """Query `start + i` has the answer of list `start + places[i]`."""

    start: int
    places: Tensor


class Chunk(NamedTuple):
    """The neighbours of some queries. Anything made from a list must depend on that list alone.

    List i answers query `start + i`, unless equal queries were merged: then the lists of the distinct ones
    come first, and the last chunk of those has the `repeats`.
    """

    start: int
    lists: NeighborLists
    repeats: Repeats | None = None
    findings: Sequence[Finding] = ()
    sources: Tensor | None = None  # each list's query in the findings, if that is not its own place
    own: Tensor | None = None  # the row that each list leaves out
    allowed: Tensor | None = None

    def tied_rows(self, keys: Tensor | None = None) -> Iterator[TiedRows]:
        """The rows tied at the lists' last places, in batches of bounded size; it needs `Request.tie_room`.

        A list gets either all its tied rows, the listed ones too, or none, and then none is unlisted.
        With (lists,) `keys`, at most the last ones, every list gets all the rows that have its key.
        """
        if keys is None and (quick := self._ties_that_fit()) is not None:
            yield from quick
            return
        # One engine says by itself whether a list holds its ties. Lists that were merged or cut cannot.
        from_several = keys is not None or len(self.findings) > 1
        every_list = from_several or self.own is not None
        for finding in self.findings:
            lists, ties = finding.result
            assert ties is not None
            counts = ties.counts if self.sources is None else take(ties.counts, self.sources)
            sources = (
                torch.arange(len(counts), device=counts.device) if self.sources is None else self.sources
            )
            keys = self.lists.keys[:, -1].contiguous() if keys is None else keys
            last = take(lists.keys[:, -1], sources)
            beyond = (counts > 0) & (last == keys) & (keys != EMPTY_SLOT)
            owners = beyond.nonzero()[:, 0]
            if not every_list and not len(owners):
                return
            for tied in finding.plan.tied_rows(finding.queries, ties, take(sources, owners), owners):
                yield from self._without_own(tied)
            if every_list:
                wanted = ~beyond & (keys != EMPTY_SLOT)
                if not from_several:  # one entry was dropped, so a tie can be hidden only at the very end
                    wanted &= last == keys
                    wanted &= take(lists.rows[:, -1], sources) != self.lists.rows[:, -1]
                yield from self._without_own(_listed(lists, sources, keys, wanted.nonzero()[:, 0]))

    def piece(self, start: int, stop: int) -> "Chunk":
        """The chunk of these lists alone."""
        some, count = slice(start, stop), self.lists.keys.shape[0]
        stop = min(stop, count)
        return self._replace(
            start=self.start + start,
            lists=self.lists.take(some),
            repeats=self.repeats if stop == count else None,
            sources=torch.arange(start, stop, device="cpu") if self.sources is None else self.sources[some],
            own=None if self.own is None else self.own[some],
        )

    def _ties_that_fit(self) -> list[TiedRows] | None:
        """The usual case of `tied_rows` on the CPU, in a few steps of NumPy; None for any other."""
        if len(self.findings) != 1 or self.own is not None or not self.lists.keys.is_cpu:
            return None
        plan, _, (_, ties) = self.findings[0]
        assert ties is not None
        sources = None if self.sources is None else self.sources.numpy()
        counts = ties.counts.numpy() if sources is None else ties.counts.numpy().take(sources)
        if plan.request.max_distance < math.inf or plan.request.allowed is not None:
            counts = counts * (self.lists.keys.numpy()[:, -1] != EMPTY_SLOT)
        if not 0 < (most := counts.max()) <= ties.rows.shape[1]:
            return None if most else []
        owners, places = np.divmod(np.flatnonzero(np.arange(most) < counts[:, None]), most)
        rows = ties.rows.numpy()[owners if sources is None else sources.take(owners), places]
        rows = rows if ties.copies is None else ties.copies.group.numpy().take(rows)
        tied = torch.from_numpy(owners), torch.from_numpy(rows.astype(np.int64, copy=False))
        if ties.copies is None:
            return [TiedRows(tied[0], renumbered(tied[1], plan.part.numbers))]
        return [TiedRows(*tied, ties.copies, plan.part.numbers)]

    def some(self, which: Tensor) -> "Chunk":
        """A chunk of the lists `which`, to vote on. It is no chunk for `Results`."""
        return self._replace(
            lists=self.lists.take(which),
            repeats=None,
            sources=which if self.sources is None else take(self.sources, which),
            own=None if self.own is None else take(self.own, which),
        )

    def _without_own(self, tied: TiedRows) -> Iterator[TiedRows]:
        if not len(tied.rows):
            return
        if self.own is None:
            yield tied
            return
        own = take(self.own, tied.queries)
        if tied.copies is None:
            others = tied.rows != own
            yield TiedRows(tied.queries[others], tied.rows[others])
            return
        yield tied
        numbers, last = tied.numbers, len(tied.copies.group) - 1
        places = (own - numbers if isinstance(numbers, int) else torch.searchsorted(numbers, own)).clamp_(
            0, last
        )
        member = (places + numbers if isinstance(numbers, int) else take(numbers, places)) == own
        member &= take(tied.copies.group, places) == tied.rows
        if self.allowed is not None:
            member &= take(self.allowed, own)
        yield TiedRows(tied.queries[member], own[member], sign=-1)


def _listed(lists: NeighborLists, sources: Tensor, keys: Tensor, owners: Tensor) -> TiedRows:
    """The entries of the lists `sources[owners]` that have the `keys[owners]`."""
    which, wanted = take(sources, owners), take(keys, owners)[:, None]
    ordered = take(lists.keys, which)
    first, stop = (torch.searchsorted(ordered, wanted, right=right)[:, 0] for right in (False, True))
    pairs, places = entries(stop - first)
    cells = take(which * ordered.shape[1] + first, pairs) + places
    return TiedRows(take(owners, pairs), take(lists.rows.flatten(), cells))


def one_list_each(chunk: Chunk, own: Tensor | None, allowed: Tensor | None) -> Iterator[Chunk]:
    """The chunk with a list for each query, merged or not, and each `own` row left out of its list."""
    keys, places = chunk.lists.keys, None if chunk.repeats is None else chunk.repeats.places
    count = keys.shape[0] if places is None else len(places)
    step = max(64, _CACHED_CELLS // keys.shape[1]) if keys.is_cpu else count
    for start in range(0, count, step):
        some = slice(start, min(start + step, count))
        sources = torch.arange(some.start, some.stop, device=keys.device) if places is None else places[some]
        lists, left_out = (
            chunk.lists.take(some if places is None else sources),
            None if own is None else own[some],
        )
        lists = lists if left_out is None else without_own_row(lists, left_out)
        yield Chunk(chunk.start + start, lists, None, chunk.findings, sources, left_out, allowed)


def in_pieces(chunks: Iterable[Chunk], columns: int = 1) -> Iterator[Chunk]:
    """On the CPU, chunks small enough that a vote on them works in cache and on one thread.

    `columns` is the width of the tables that it makes, if they may be wider than the lists.
    """
    for chunk in chunks:
        count, k = chunk.lists.keys.shape
        step = max(64, _CACHED_CELLS // max(k, columns))
        if count <= step or not chunk.lists.keys.is_cpu:
            yield chunk
        else:
            yield from (chunk.piece(start, start + step) for start in range(0, count, step))


class Results:
    """Tensors with a row for each of `total` queries, on `device`, filled in a chunk at a time."""

    def __init__(self, total: int, device: torch.device) -> None:
        self.total, self.device = total, device
        self._tensors: list[Tensor] = []
        self._tracked: dict[int, list[Tensor]] = {}  # autograd would copy a whole result for each write

    def add(self, chunk: Chunk, *parts: Tensor) -> None:
        """Take tensors that have a row for each of the chunk's lists. They may be kept, not copied."""
        count, repeats = parts[0].shape[0], chunk.repeats
        if repeats is not None and repeats.start == chunk.start:
            parts, count, repeats = (
                tuple(take(part, repeats.places) for part in parts),
                len(repeats.places),
                None,
            )
        if count == self.total:
            self._tensors = [part if part.device == self.device else part.to(self.device) for part in parts]
            return
        if not self._tensors:
            self._tensors = [
                part.new_empty(self.total, *part.shape[1:], device=self.device) for part in parts
            ]
        for number, (tensor, part) in enumerate(zip(self._tensors, parts, strict=True)):
            if part.requires_grad:
                self._tracked.setdefault(number, []).append(part.to(self.device))
                continue
            put(tensor, slice(chunk.start, chunk.start + count), part)
            if repeats is not None:
                merged = tensor[repeats.start : repeats.start + len(repeats.places)]
                put(merged, slice(None), take(merged, repeats.places))

    @property
    def tensors(self) -> list[Tensor]:
        """The results. Gradients flow through them if the search merged no queries."""
        tracked = self._tracked
        return [
            torch.cat(tracked[at]) if at in tracked else tensor for at, tensor in enumerate(self._tensors)
        ]

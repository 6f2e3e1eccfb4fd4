"""`Voters`: what the training rows bring to a vote, and the polls that a search's chunks make of them.

voters = Voters(codes, classes, metric, share=True)
for chunk, poll in voters.polls(searcher.search(queries, voters.request(k), options)):
    results.add(chunk, poll.count(Weighting(), classes).winners())
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchknn._core import gradient
from torchknn._core.metric import Metric
from torchknn._core.ranking import EMPTY_SLOT, NeighborLists
from torchknn._core.tally import Tally
from torchknn._core.vote import Poll, Tie
from torchknn._engines.interface import Request
from torchknn._search.chunks import Chunk, in_pieces
from torchknn._search.neighbors import as_indices
from torchknn._search.plan import TiedRows
from torchknn._search.searcher import TIE_ROOM
from torchknn._util.devices import batch_elements
from torchknn._util.one_thread import take

from .tied_rows import Tallier, TooLarge

TIES = ("share", "first")
_DENSE_CLASSES = 65
"""With more classes, and a spare column, a list's tables hold just the classes that it meets."""


class Followed(NamedTuple):
    """All the queries, which autograd follows, and the rows: both as they are measured."""

    queries: Tensor
    rows: Tensor

    def listed(self, chunk: Chunk, voters: "Voters") -> Tensor:
        """The distances in a chunk's lists, differentiable."""
        lists = chunk.lists
        return self.attached(chunk, voters.metric, lists.distances, as_indices(lists.rows, voters.short))

    def attached(
        self, chunk: Chunk, metric: Metric, distances: Tensor, rows: Tensor, owners: Tensor | None = None
    ) -> Tensor:
        """Distances from a chunk's queries, differentiable: see `gradient.attach`."""
        points = self.queries[chunk.start : chunk.start + len(chunk.lists.rows)]
        return gradient.attach(distances, rows, points, self.rows, metric.name, metric.p, owners)


class Voters:
    """Rows with (rows,) class codes, or with (rows,) or (rows, targets) numbers if `classes` is None.

    `weights` are float64 sample weights. Only `allowed` rows are neighbours, and those must weigh more
    than 0. With `share`, the rows tied at the k-th distance share the places that are left.
    """

    def __init__(
        self,
        targets: Tensor,
        classes: int | None,
        metric: Metric,
        *,
        share: bool,
        weights: Tensor | None = None,
        allowed: Tensor | None = None,
        max_distance: float = math.inf,
    ) -> None:
        self.targets, self.classes, self.metric, self.share = targets, classes, metric, share
        self.weights, self.allowed, self.max_distance = weights, allowed, max_distance
        self.short = allowed is not None or max_distance < math.inf
        """Whether a list may have empty places."""
        self.tallier = Tallier(targets, classes, weights, allowed)

    def request(self, k: int) -> Request:
        """What to ask of the search."""
        return Request(k, self.max_distance, self.allowed, tie_room=TIE_ROOM if self.share else 0)

    def polls(
        self, chunks: Iterable[Chunk], followed: Followed | None = None
    ) -> Iterator[tuple[Chunk, Poll]]:
        """The search for a `request` in pieces of bounded size, each with its poll."""
        for chunk in in_pieces(chunks, min((self.classes or 0) + 1, _DENSE_CLASSES) if self.share else 1):
            yield from self._polls(chunk, followed)

    def majorities(self, lists: NeighborLists) -> tuple[np.ndarray, np.ndarray]:
        """Each list's nearest class, and whether it has the first places, over half, ahead of any last tie.

        It then wins, unless rows or classes have weights, or weights may grow with the distance. CPU only.
        """
        keys, half = lists.keys.numpy(), lists.keys.shape[1] // 2
        codes = self.of_neighbors(self.targets, lists.rows.T[: half + 1]).numpy()
        ahead = keys[:, half] < (keys[:, -1] if self.share else EMPTY_SLOT)
        return codes[0].copy(), (codes == codes[0]).all(0) & ahead

    def poll(self, lists: NeighborLists, tie: Tie | None = None) -> Poll:
        """The poll of any lists. Without a `tie`, just the listed rows vote."""
        priors = None if self.weights is None else self.of_neighbors(self.weights, lists.rows)
        targets = self.of_neighbors(self.targets, lists.rows)
        return Poll(lists, self.metric, targets, priors, share=self.share, short=self.short, tie=tie)

    def narrowed(self, poll: Poll, k: int) -> Poll:
        """The poll that a search for just k neighbours would have given, bit for bit."""
        keys, _, rows = poll.lists
        if k == keys.shape[1]:
            return poll
        tie, key = None, keys[:, k - 1]
        if self.share and bool((cut := (keys[:, k] == key) & (key != EMPTY_SLOT)).any()):
            parts = []
            if poll.tie is not None:  # it counts the listed rows too
                tallied = cut & (key == keys[:, -1]) & (poll.tie.rows[:, 0] > 0)
                parts, cut = [poll.tie.tally.of_owners(tallied)], cut & ~tallied
            owners, places = ((keys == key[:, None]) & cut[:, None]).nonzero(as_tuple=True)
            parts += self.tallier.tallies([TiedRows(owners, rows[owners, places])], len(keys), bounded=False)
            tie = self.tallier.tie(Tally.summed(parts), len(keys), bounded=False)
        priors = None if poll.priors is None else poll.priors[:, :k]
        lists, targets = poll.lists.first(k), poll.targets[:, :k]
        return Poll(lists, self.metric, targets, priors, share=self.share, short=self.short, tie=tie)

    def of_neighbors(self, values: Tensor, rows: Tensor) -> Tensor:
        """Each neighbour's value, given one for each row. That of an empty place means nothing."""
        return take(values, rows.clamp(max=len(values) - 1) if self.short else rows)

    def tallies(self, chunk: Chunk) -> list[Tally]:
        """Tallies that add up to the rows tied at the lists' last places. May raise `TooLarge`."""
        return self.tallier.tallies(chunk.tied_rows(), chunk.lists.keys.shape[0])

    def _polls(self, chunk: Chunk, followed: Followed | None) -> Iterator[tuple[Chunk, Poll]]:
        (count, k), tie = chunk.lists.keys.shape, None
        try:
            if count > 1 and count * k * self.tallier.outputs > 16 * batch_elements(self.targets.device):
                raise TooLarge
            if self.share and (parts := self.tallies(chunk)):
                tie = self.tallier.tie(Tally.summed(parts), count, every_class=followed is not None)
        except TooLarge:
            halves = [chunk.piece(0, count // 2), chunk.piece(count // 2, count)]
        else:
            yield (
                chunk,
                self.poll(chunk.lists, tie) if followed is None else self._followed(chunk, tie, followed),
            )
            return
        for half in halves:
            yield from self._polls(half, followed)

    def _followed(self, chunk: Chunk, tie: Tie | None, followed: Followed) -> Poll:
        """The poll, with distances that autograd follows: the listed rows', and those of all that tie."""
        if tie is not None:
            drift, rows = self.tallier.drift(chunk.tied_rows(), tie)
            last = chunk.lists.distances[drift.owners, -1]
            distances = followed.attached(chunk, self.metric, last, rows, drift.owners)
            tie = tie._replace(drift=drift._replace(distances=distances))
        return self.poll(chunk.lists._replace(distances=followed.listed(chunk, self)), tie)


def balanced(counts: Tensor) -> Tensor:
    """The class weights that make classes of these sizes weigh the same in all. An empty class gets 1."""
    sizes = counts.double()
    return torch.where(sizes > 0, sizes.sum() / (sizes * (sizes > 0).sum()), 1.0)

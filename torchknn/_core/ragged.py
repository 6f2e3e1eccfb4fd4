"""Lists of neighbours that differ in length, stored one after another."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchknn._util.one_thread import filled, take

from .ranking import EMPTY_SLOT, NeighborLists


def entries(counts: Tensor, total: int | None = None) -> tuple[Tensor, Tensor]:
    """For lists of these lengths, laid end to end: each entry's list, and its place in that list.

    Their `total` spares a GPU a wait.
    """
    if counts.is_cpu:  # NumPy, for the reason in `one_thread`
        lengths = counts.numpy()
        owners = np.repeat(np.arange(len(lengths)), lengths)
        places = np.arange(len(owners)) - (lengths.cumsum() - lengths).take(owners)
        return torch.from_numpy(owners), torch.from_numpy(places)
    lists = torch.repeat_interleave(counts, output_size=total)
    return lists, torch.arange(len(lists), device=counts.device) - (counts.cumsum(0) - counts)[lists]


class RaggedLists(NamedTuple):
    """`NeighborLists` with no empty places: query i has the next `counts[i]` entries of the flat tensors."""

    counts: Tensor
    keys: Tensor
    distances: Tensor
    rows: Tensor

    @staticmethod
    def of(lists: NeighborLists) -> "RaggedLists":
        taken = lists.keys != EMPTY_SLOT
        return RaggedLists(taken.sum(1), *(part[taken] for part in lists))

    @staticmethod
    def empty(queries: int, device: torch.device) -> "RaggedLists":
        return RaggedLists(
            filled((queries,), 0, device), *(part[0] for part in NeighborLists.empty(1, 0, device))
        )

    @staticmethod
    def joined(parts: Sequence["RaggedLists"]) -> "RaggedLists":
        """The queries of all the parts, one after another."""
        return parts[0] if len(parts) == 1 else RaggedLists(*map(torch.cat, zip(*parts, strict=True)))

    def take(self, queries: Tensor) -> "RaggedLists":
        counts = take(self.counts, queries)
        owners, places = entries(counts)
        chosen = take(take(self.counts.cumsum(0) - self.counts, queries), owners) + places
        return RaggedLists(counts, *(take(part, chosen) for part in self[1:]))

    def where(self, kept: Tensor) -> "RaggedLists":
        """The lists with just the entries that are `kept`."""
        dropped = entries(self.counts)[0][~kept].bincount(minlength=len(self.counts))
        return RaggedLists(self.counts - dropped, *(part[kept] for part in self[1:]))


def merge(parts: Sequence[RaggedLists]) -> RaggedLists:
    """Each query's sorted lists as one. They have no row in common."""
    parts = [part for part in parts if len(part.rows)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    owners, whole = torch.cat([entries(part.counts)[0] for part in parts]), RaggedLists.joined(parts)
    order = whole.rows.argsort()
    for column in (whole.keys, owners):
        order = order[column[order].argsort(stable=True)]
    owners, keys = owners[order], whole.keys[order]
    starts_tie = torch.ones_like(keys, dtype=torch.bool)
    starts_tie[1:] = (keys[1:] != keys[:-1]) | (owners[1:] != owners[:-1])
    first_of_tie = order[starts_tie][starts_tie.cumsum(0) - 1]
    counts = torch.stack([part.counts for part in parts]).sum(0)
    return RaggedLists(counts, keys, whole.distances[first_of_tie], whole.rows[order])

"""The tie rule on tensors: neighbours rank by key, then by row."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchknn._util.one_thread import filled, take, take_except

EMPTY_SLOT = 2**63 - 1
"""The key and the row of a place that no neighbour has taken; its distance is infinite."""
_EMPTY = EMPTY_SLOT, torch.inf, EMPTY_SLOT


class NeighborLists(NamedTuple):
    """Each query's neighbours, nearest first, as three (queries, k) tensors.

    Rows with the same key all report the distance of the first, so that ties look and vote like ties.
    A short list ends in empty places.
    """

    keys: Tensor
    distances: Tensor
    rows: Tensor

    @staticmethod
    def empty(queries: int, k: int, device: torch.device) -> "NeighborLists":
        return NeighborLists(*(filled((queries, k), value, device) for value in _EMPTY))

    def take(self, queries: Tensor | slice) -> "NeighborLists":
        if isinstance(queries, slice):
            return NeighborLists(*(part[queries] for part in self))
        return NeighborLists(*(take(part, queries) for part in self))

    def first(self, k: int) -> "NeighborLists":
        """The first k places, with empty ones added if there are fewer."""
        count, places = self.keys.shape
        if places >= k:
            return self if places == k else NeighborLists(*(part[:, :k] for part in self))
        spare = NeighborLists.empty(count, k - places, self.keys.device)
        return NeighborLists(*(torch.cat(parts, 1) for parts in zip(self, spare, strict=True)))

    def up_to(self, key: int) -> "NeighborLists":
        """The lists with the places beyond `key` emptied."""
        if not self.keys.is_cpu:
            beyond = self.keys > key
            return NeighborLists(
                *(part.masked_fill(beyond, fill) for part, fill in zip(self, _EMPTY, strict=True))
            )
        outside = self.keys.numpy() > key  # NumPy, for the reason in `one_thread`
        parts = (np.where(outside, fill, part.numpy()) for part, fill in zip(self, _EMPTY, strict=True))
        return NeighborLists(*map(torch.from_numpy, parts))


def merge(lists: Sequence[NeighborLists], k: int) -> NeighborLists:
    """The k best of each query's lists, which need not be sorted and have no row in common."""
    keys, distances, rows = (
        lists[0] if len(lists) == 1 else (torch.cat(p, 1) for p in zip(*lists, strict=True))
    )
    by_row = rows.argsort(dim=1)
    keys, by_key = keys.gather(1, by_row).sort(dim=1, stable=True)
    keys, best = keys[:, :k].contiguous(), by_row.gather(1, by_key[:, :k])
    first_of_tie = best.gather(1, torch.searchsorted(keys, keys))
    return NeighborLists(keys, distances.gather(1, first_of_tie), rows.gather(1, best))


def merge_pairs(best: NeighborLists, queries: Tensor, pairs: NeighborLists) -> None:
    """Merge flat `pairs` into `best` in place; pair i is a further candidate of query `queries[i]`."""
    k = best.keys.shape[1]
    last_key, last_row = best.keys[queries, -1], best.rows[queries, -1]
    better = ((pairs.keys < last_key) | ((pairs.keys == last_key) & (pairs.rows < last_row))).nonzero()[:, 0]
    if not len(better):
        return
    order = better[pairs.rows[better].argsort()]
    for column in (pairs.keys, queries):
        order = order[column[order].argsort(stable=True)]
    owners = queries[order]
    touched, slots = owners.unique_consecutive(return_inverse=True)
    places = torch.arange(len(order), device=order.device) - torch.searchsorted(owners, owners)
    table = NeighborLists.empty(
        len(touched), k + 1, order.device
    )  # the last place takes all that rank beyond k
    for part, values in zip(table, pairs, strict=True):
        part[slots, places.clamp(max=k)] = values[order]
    merged = merge([best.take(touched), NeighborLists(*(part[:, :k] for part in table))], k)
    for part, values in zip(best, merged, strict=True):
        part[touched] = values


def without_own_row(lists: NeighborLists, own: Tensor) -> NeighborLists:
    """Drop from the list of query i the row `own[i]`, or the last place if that row is not in it."""
    if own.is_cpu and (lists.rows.numpy()[:, 0] == own.numpy()).all():
        return NeighborLists(*(part[:, 1:] for part in lists))
    passed = (lists.rows[:, :-1] == own[:, None]).cumsum(1)
    kept = passed + torch.arange(passed.shape[1], device=own.device)
    return NeighborLists(*(part.gather(1, kept) for part in lists))


def renumbered(rows: Tensor, numbers: Tensor | int) -> Tensor:
    """`numbers[rows]`, or `rows + numbers`, with empty places left empty."""
    if isinstance(numbers, int) and not numbers:
        return rows
    if isinstance(numbers, int):
        return rows.clamp(max=EMPTY_SLOT - numbers) + numbers
    if not len(numbers):
        return rows
    return take_except(numbers, rows, EMPTY_SLOT)

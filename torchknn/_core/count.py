"""A finished vote among classes: who won, who came next, and with what share."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchknn._util.one_thread import cast, first_largest, tally

from .arithmetic import ordered_sum
from .ranking import EMPTY_SLOT

TIE_BREAKS = ("smallest", "nearest")
NO_CLASS = -1
"""The winner of a vote in which nobody took part."""

_BATCH_CELLS = 1 << 21


class Listed(NamedTuple):
    """The (lists, k) listed neighbours behind some totals."""

    slots: Tensor  # where each one's class stands in the totals
    silent: Tensor | None  # the places that added nothing of their own
    keys: Tensor | None  # given if neighbours with one key must count alike
    weights: Tensor | None  # given if the whole vote is their sum, from left to right


class Count(NamedTuple):
    """Each list's `totals`, in a unit of its own: one for each class, or for each of its `slot_classes`.

    Nobody has voted in a list whose first place is `empty`.
    """

    totals: Tensor
    classes: int
    slot_classes: Tensor | None = None
    empty: Tensor | None = None
    listed: Listed | None = None

    def winners(self, tie_break: str = "smallest") -> Tensor:
        """The (lists,) codes of the winning classes."""
        slots = first_largest(self.totals)
        if tie_break == "nearest":
            slots = self._nearest_leaders(slots[:, None])[:, 0]
        codes = slots if self.slot_classes is None else self.slot_classes.gather(1, slots[:, None])[:, 0]
        return codes if self.empty is None else codes.masked_fill(self.empty[:, 0], NO_CLASS)

    def leaders(self, most: int) -> Tensor:
        """Each list's best classes, best first, (lists, most); `NO_CLASS` where no further one has a vote."""
        totals = self.totals.detach().clone()
        codes = totals.new_full((len(totals), most), NO_CLASS, dtype=torch.int64)
        for place in range(min(most, totals.shape[1])):
            total, slot = totals.max(1, keepdim=True)
            totals.scatter_(1, slot, 0)
            code = slot if self.slot_classes is None else self.slot_classes.gather(1, slot)
            codes[:, place : place + 1] = code.masked_fill(total == 0, NO_CLASS)
        return codes

    def probabilities(self, dtype: torch.dtype) -> Tensor:
        """Each class's share of the vote, (lists, classes); all 0 where nobody votes."""
        count, step = self.totals.shape[0], max(1, _BATCH_CELLS // self.classes)
        if count <= step:
            return cast(self._shares(slice(None)), dtype)
        result = self.totals.new_empty((count, self.classes), dtype=dtype)
        for start in range(0, count, step):
            result[start : start + step] = self._shares(slice(start, start + step))
        return result

    def of_every_class(self, some: slice) -> Tensor:
        """The float64 totals of `some` lists, with a column for each class."""
        totals = self.totals[some].double()
        if self.slot_classes is None:
            return totals
        return totals.new_zeros((len(totals), self.classes)).scatter_add_(1, self.slot_classes[some], totals)

    def _shares(self, some: slice) -> Tensor:
        totals, listed = self.of_every_class(some), self.listed
        if listed is not None and listed.weights is not None:
            whole = tally(torch.zeros_like(listed.slots[some]), listed.weights[some], 1)
        elif self.totals.is_floating_point():
            whole = ordered_sum(totals.clone())[:, None]
        else:
            whole = self.totals[some].sum(1, keepdim=True)
        return totals / (whole if self.empty is None else whole.masked_fill(self.empty[some, :1], 1))

    def _nearest_leaders(self, first: Tensor) -> Tensor:
        """Of the classes level with the `first` leader, the one with the nearest neighbour.

        Among those as near as each other the first class wins, as it does if all are in the last tie.
        """
        assert self.listed is not None
        totals, (slots, silent, keys, _) = self.totals.detach(), self.listed
        behind = totals.gather(1, slots) < totals.gather(1, first)
        behind = behind if silent is None else behind | silent
        if keys is None:
            return slots.gather(1, first_largest((~behind).to(torch.uint8))[:, None])
        keys = keys.masked_fill(behind, EMPTY_SLOT)
        nearest = keys.amin(1, keepdim=True)
        slots = slots.masked_fill(keys > nearest, EMPTY_SLOT).amin(1, keepdim=True)
        return torch.where(nearest == EMPTY_SLOT, first, slots)


def compact_slots(codes: Tensor, classes: int) -> tuple[Tensor, int, Tensor | None]:
    """Each code's column in the totals, their width, and the columns' classes unless they are all of them.

    With many classes, a list's totals have only those that it meets, still in sorted order.
    """
    width = codes.shape[1]
    if classes <= max(64, 8 * width):
        return codes, classes, None
    ordered = codes.sort(1).values.contiguous()
    return torch.searchsorted(ordered, codes.contiguous()), width, ordered

"""`Sweep`: the votes at several k from one search, each with the bits that a model of that k would give."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from torchknn._core.count import Count
from torchknn._core.ranking import EMPTY_SLOT
from torchknn._core.vote import Poll, weighted_by_class
from torchknn._core.weighting import Weighting

from .voters import Voters

_MOST_RUNNING_CLASSES = 32


class _Cuts(NamedTuple):
    """The ties that the ks cut: the list and the k of each, and its rows as `Poll` scales them."""

    lists: Tensor
    which: Tensor
    before: Tensor  # the places ahead of the tie
    places: Tensor
    rows: Tensor
    counts: Tensor


class Sweep:
    """A poll of `voters`, at each of the `ks`, of which none is above its own k."""

    def __init__(self, voters: Voters, poll: Poll, ks: Sequence[int]) -> None:
        self.voters, self.poll, self.ks = voters, poll, ks

    @cached_property
    def polls(self) -> list[Poll]:
        """The poll at each k."""
        return [self.voters.narrowed(self.poll, k) for k in self.ks]

    def winners(
        self, weighting: Weighting, class_weights: Tensor | None = None, tie_break: str = "smallest"
    ) -> Tensor:
        """The (lists, ks) winning codes; `NO_CLASS` where nobody votes."""
        if tie_break == "smallest" and (count := self._running(weighting, class_weights)) is not None:
            return count.winners().view(-1, len(self.ks))
        return torch.stack([count.winners(tie_break) for count in self.counts(weighting, class_weights)], 1)

    def probabilities(self, weighting: Weighting, class_weights: Tensor | None, dtype: torch.dtype) -> Tensor:
        """The (lists, ks, classes) shares of the vote."""
        if self.poll.share and (count := self._running(weighting, class_weights)) is not None:
            return count.probabilities(dtype).view(-1, len(self.ks), count.classes)
        return torch.stack([count.probabilities(dtype) for count in self.counts(weighting, class_weights)], 1)

    def means(self, weighting: Weighting, dtype: torch.dtype) -> Tensor:
        """The (lists, ks) or (lists, ks, targets) weighted means; NaN where nobody votes."""
        return torch.stack([poll.mean(weighting, dtype) for poll in self.polls], 1)

    def counts(self, weighting: Weighting, class_weights: Tensor | None = None) -> list[Count]:
        """The classes' totals at each k."""
        assert self.voters.classes is not None
        return [poll.count(weighting, self.voters.classes, class_weights) for poll in self.polls]

    def _running(self, weighting: Weighting, class_weights: Tensor | None) -> Count | None:
        """One count of every list at every k, read off running totals; None where those cannot give it.

        They need weights that do not depend on the places behind, and the CPU's order of addition.
        """
        poll, classes = self.poll, self.voters.classes
        assert classes is not None
        if (
            classes > _MOST_RUNNING_CLASSES
            or poll.priors is not None
            or callable(weighting.weights)
            or (class_weights is not None and not poll.share)
            or (weighting.weights != "uniform" and not poll.targets.is_cpu)
        ):
            return None
        weights = poll.place_weights(weighting)
        running = self._running_counts if weights is None else self._running_totals(weights)
        totals = running.index_select(1, self._ends)
        if poll.share:
            lists, which, before, places, rows, counts = self._cuts
            each = places if weights is None else places * weights[lists, before][:, None]
            totals[lists, which] = running[lists, before] * rows + counts * each
        totals = totals.view(-1, classes)
        totals = totals if class_weights is None else weighted_by_class(totals, class_weights)
        nobody = None if poll.empty is None else poll.empty[:, :1].expand(-1, len(self.ks)).reshape(-1, 1)
        return Count(totals, classes, empty=nobody)

    def _running_totals(self, weights: Tensor) -> Tensor:
        """(lists, k + 1, classes): each class's total over the first so many places."""
        poll, (count, k) = self.poll, weights.shape
        weights = weights if poll.empty is None else weights.masked_fill(poll.empty, 0.0)
        totals = weights.new_zeros((count, k + 1, self.voters.classes or 0))
        totals[:, 1:].scatter_(2, poll.targets[..., None], weights[..., None])
        return totals.cumsum_(1)

    @cached_property
    def _running_counts(self) -> Tensor:
        return self._running_totals(torch.ones_like(self.poll.lists.distances))

    @cached_property
    def _ends(self) -> Tensor:
        return torch.tensor(self.ks, device=self.poll.targets.device)

    @cached_property
    def _cuts(self) -> _Cuts:
        keys, tie = self.poll.lists.keys.contiguous(), self.poll.tie
        last = keys.index_select(1, self._ends - 1)
        first, stop = (torch.searchsorted(keys, last, right=right) for right in (False, True))
        rows = stop - first
        if tie is not None:
            rows = torch.maximum(rows, tie.rows * (stop == keys.shape[1]))
        lists, which = ((first + rows > self._ends) & (last != EMPTY_SLOT)).nonzero(as_tuple=True)
        first, stop, rows = (part[lists, which] for part in (first, stop, rows))
        counts = self._running_counts[lists, stop] - self._running_counts[lists, first]
        if tie is not None:
            counts = torch.where((rows > stop - first)[:, None], tie.sums[lists], counts)
        return _Cuts(lists, which, first, (self._ends[which] - first)[:, None], rows[:, None], counts)

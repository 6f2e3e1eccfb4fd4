"""`Sweep`: the votes at several k from one search, each with the bits that a model of that k would give."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from torchknn._core.count import Count
from torchknn._core.ranking import EMPTY_SLOT
from torchknn._core.vote import Poll, weighted_by_class
from torchknn._core.weighting import Weighting
from torchknn._util.one_thread import take

from .voters import Voters

_MOST_RUNNING_CLASSES = 32


class _Cuts(NamedTuple):
    """How each k of each list ends. Where it cuts no tie, `scale` is 1 and `places` 0."""

    ahead: Tensor  # the row of the running totals that has the places ahead of the tie
    scale: Tensor  # the rows that tie
    places: Tensor  # and the places that they share
    tied: Tensor | None  # and their count in each class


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
        if tie_break == "smallest" and self._can_run(weighting, class_weights):
            which, divided = self._divided
            winners = self.poll.targets[:, :1].repeat(1, len(self.ks))
            count = divided._running(weighting, class_weights)
            return winners.index_copy_(0, which, count.winners().view(-1, len(self.ks)))
        return torch.stack([count.winners(tie_break) for count in self.counts(weighting, class_weights)], 1)

    def probabilities(
        self, weighting: Weighting, class_weights: Tensor | None, dtype: torch.dtype
    ) -> Iterable[Tensor]:
        """The (lists, classes) shares of the vote, at one k after another."""
        if self.poll.share and self._can_run(weighting, class_weights):
            count = self._running(weighting, class_weights)
            return count.probabilities(dtype).view(-1, len(self.ks), count.classes).unbind(1)
        return (count.probabilities(dtype) for count in self.counts(weighting, class_weights))

    def means(self, weighting: Weighting, dtype: torch.dtype) -> Tensor:
        """The (lists, ks) or (lists, ks, targets) weighted means; NaN where nobody votes."""
        return torch.stack([poll.mean(weighting, dtype) for poll in self.polls], 1)

    def counts(self, weighting: Weighting, class_weights: Tensor | None = None) -> list[Count]:
        """The classes' totals at each k."""
        assert self.voters.classes is not None
        return [poll.count(weighting, self.voters.classes, class_weights) for poll in self.polls]

    def _can_run(self, weighting: Weighting, class_weights: Tensor | None) -> bool:
        """Running totals need weights that ignore the places behind, and the CPU's order of addition."""
        poll = self.poll
        return (
            (self.voters.classes or 0) <= _MOST_RUNNING_CLASSES
            and poll.priors is None
            and not callable(weighting.weights)
            and (class_weights is None or poll.share)
            and (weighting.weights == "uniform" or poll.targets.is_cpu)
        )

    @cached_property
    def _divided(self) -> tuple[Tensor, "Sweep"]:
        """The lists that are not of one class throughout, and their sweep."""
        poll, tie, nearest = self.poll, self.poll.tie, self.poll.targets[:, :1]
        divided = (poll.targets != nearest).any(1, True)
        if poll.empty is not None:
            divided |= poll.empty[:, :1]
        if tie is not None:
            divided |= tie.sums.gather(1, nearest) != tie.rows
        which = divided[:, 0].nonzero()[:, 0]
        tie = None if tie is None else tie._replace(rows=take(tie.rows, which), sums=take(tie.sums, which))
        lists, targets, short = poll.lists.take(which), take(poll.targets, which), poll.empty is not None
        rest = Poll(lists, poll.metric, targets, share=poll.share, short=short, tie=tie)
        return which, Sweep(self.voters, rest, self.ks)

    def _running(self, weighting: Weighting, class_weights: Tensor | None) -> Count:
        """One count of every list at every k, read off running totals."""
        poll, classes = self.poll, self.voters.classes or 0
        weights = poll.place_weights(weighting)
        running = self._running_counts if weights is None else self._running_totals(weights)
        cuts = self._cuts
        totals = take(running, cuts.ahead)
        if cuts.tied is not None:
            last = cuts.places if weights is None else cuts.places * weights[:, self._ends - 1].reshape(-1, 1)
            totals.mul_(cuts.scale).add_(cuts.tied * last)
        totals = totals if class_weights is None else weighted_by_class(totals, class_weights)
        nobody = None if poll.empty is None else poll.empty[:, :1].expand(-1, len(self.ks)).reshape(-1, 1)
        return Count(totals, classes, empty=nobody)

    def _running_totals(self, weights: Tensor) -> Tensor:
        """Each class's total over the first 0 to k places, for one list after another."""
        poll, (count, k) = self.poll, weights.shape
        weights = weights if poll.empty is None else weights.masked_fill(poll.empty, 0.0)
        totals = weights.new_zeros((count, k + 1, self.voters.classes or 0))
        totals[:, 1:].scatter_(2, poll.targets[..., None], weights[..., None])
        return totals.cumsum_(1).flatten(0, 1)

    @cached_property
    def _running_counts(self) -> Tensor:
        return self._running_totals(torch.ones_like(self.poll.lists.distances))

    @cached_property
    def _ends(self) -> Tensor:
        return torch.tensor(self.ks, device=self.poll.targets.device)

    @cached_property
    def _cuts(self) -> _Cuts:
        keys, tie, ends = self.poll.lists.keys.contiguous(), self.poll.tie, self._ends
        count, k = keys.shape
        starts = torch.arange(count, device=keys.device)[:, None] * (k + 1)
        if not self.poll.share:
            return _Cuts((starts + ends).flatten(), ends, ends, None)
        last = keys.index_select(1, ends - 1)
        first, stop = (torch.searchsorted(keys, last, right=right) for right in (False, True))
        rows = stop - first if tie is None else torch.maximum(stop - first, tie.rows * (stop == k))
        cut = (first + rows > ends) & (last != EMPTY_SLOT)
        ahead, running = (starts + first.where(cut, ends)).flatten(), self._running_counts
        tied = take(running, (starts + stop).flatten()).sub_(take(running, ahead))
        if tie is not None:
            beyond = (rows > stop - first).flatten().nonzero()[:, 0]
            tied.index_copy_(0, beyond, take(tie.sums, beyond // len(ends)).double())
        return _Cuts(
            ahead, rows.where(cut, 1).view(-1, 1).double(), ((ends - first) * cut).view(-1, 1).double(), tied
        )

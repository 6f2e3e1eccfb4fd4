"""The one vote: from the neighbours of some queries, each class's total or the weighted mean.

Weights are float64, and are added in one order on every device. Where m rows share the last j places, every
vote is multiplied by m, and theirs by j, so that whole votes stay whole.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchknn._util.one_thread import cast, take, tally

from .arithmetic import ordered_sum
from .count import Count, Listed, compact_slots
from .metric import Metric
from .ranking import EMPTY_SLOT, NeighborLists
from .tally import Tally, times_power_of_two
from .weighting import Weighting, evened, near_one, tied_distances, unit_of


class Drift(NamedTuple):
    """How a tie's sums move with the queries. Each tied row keeps its share, and has its own slope.

    Pair i is of the list `owners[i]`, at the differentiable `distances[i]`. Entry e says that the pair
    `pairs[e]` brought `amounts[e]` to the flat cell `cells[e]` of the sums.
    """

    owners: Tensor
    distances: Tensor
    pairs: Tensor
    cells: Tensor
    amounts: Tensor


class Tie(NamedTuple):
    """All the rows, listed or not, at the last key of each list; zeros where the list holds them all.

    For classes, `sums` has each class's weight: a column for every class, or else for each of `classes`.
    For a regression it has the weight and then the weighted targets, in units of `2**exponents`.
    """

    rows: Tensor  # (lists, 1)
    sums: Tensor
    tally: Tally  # what it was made from
    classes: Tensor | None = None
    exponents: Tensor | None = None
    drift: Drift | None = None


class Poll:
    """Lists of neighbours, with each one's class code or targets, and its sample weight if there are any.

    With `share`, nothing that comes of it depends on the order of the training rows, to the last bit.
    Without, just the listed rows vote, nearest first. Only `short` lists can have empty places.
    """

    def __init__(
        self,
        lists: NeighborLists,
        metric: Metric,
        targets: Tensor,
        priors: Tensor | None = None,
        *,
        share: bool = False,
        short: bool = False,
        tie: Tie | None = None,
    ) -> None:
        self.lists, self.metric, self.targets, self.priors = lists, metric, targets, priors
        self.share, self.tie = share, tie
        self.empty = lists.keys == EMPTY_SLOT if short else None
        self._silent = self.empty  # the places whose listed row has no vote of its own
        if tie is not None:
            keys = lists.keys
            at_last = keys == keys[:, -1:]
            places = at_last.sum(1, keepdim=True)
            self._shared = shared = tie.rows > places
            self._scale, self._places = tie.rows.where(shared, 1), places * shared
            self._silent = at_last & shared if self.empty is None else (at_last & shared) | self.empty

    @property
    def unlisted(self) -> Tensor:
        """How many more rows each list has at the distance of its last place."""
        if self.tie is None:
            return self.lists.keys.new_zeros(len(self.lists.keys))
        return ((self.tie.rows - self._places) * self._shared)[:, 0]

    def places_by_class(self, classes: int) -> Tensor:
        """The (lists, classes) places that each class takes, if there are no sample weights."""
        count = self.count(Weighting(), classes)
        totals = count.of_every_class(slice(None))
        return totals if self.tie is None else totals / self._scale

    def count(self, weighting: Weighting, classes: int, class_weights: Tensor | None = None) -> Count:
        """The classes' totals. No class that has a neighbour may have a weight of 0."""
        codes, tie, k = self.targets, self.tie, self.targets.shape[1]
        early = None if class_weights is None or self.share else take(class_weights, codes)
        weights, tied = self._weights(weighting, early)
        if tie is None or tie.classes is not None:
            named = codes if tie is None or tie.classes is None else torch.cat([codes, tie.classes], 1)
            slots, width, slot_classes = compact_slots(named, classes)
        else:
            slots, width, slot_classes = codes, classes, None
        listed = slots if slots is codes else slots[:, :k]
        if self.share and self.priors is not None and weights is not None and self._may_tie:
            order = self._order_of(weights)
            totals = tally(listed.gather(1, order), weights.gather(1, order), width)
        elif weights is None and self._silent is not None:  # silent places go to a spare column
            totals = tally(torch.where(self._silent, width, listed), None, width + 1)[:, :width]
        else:
            totals = tally(listed, weights, width)
        if tie is not None and tied is not None:
            totals = totals * self._scale
            if tie.classes is None:
                totals = totals + tied
            else:
                totals = totals.double().scatter_add(1, slots[:, k:], tied)
        if class_weights is not None and self.share:
            totals = weighted_by_class(totals, class_weights, slot_classes)
        keys, weights = (self.lists.keys, None) if self.share else (None, weights)
        return Count(totals, classes, slot_classes, self.empty, Listed(listed, self._silent, keys, weights))

    def mean(self, weighting: Weighting, dtype: torch.dtype) -> Tensor:
        """The weighted mean of the targets, (lists,) or (lists, targets); NaN where nobody votes."""
        values = (self.targets[:, None] if self.targets.ndim == 2 else self.targets.transpose(1, 2)).double()
        weights, tied = self._weights(weighting)
        uniform = weights is None
        if weights is None:
            weights = torch.ones_like(values[:, 0]) if self._silent is None else (~self._silent).double()
        largest = weights.detach().amax(1, True)
        if tied is not None:
            with_tie = unit_of(torch.cat([largest, tied[:, :1] / self._scale], 1))
            largest = torch.where(self._shared, with_tie, largest)
        largest = largest if self.empty is None else largest.masked_fill(self.empty[:, :1], 1.0)
        weights = weights / largest
        total = ordered_sum(self._in_order(values * weights[:, None]))
        # Equal powers of two add up exactly, in any order.
        whole = weights.sum(1, True) if uniform else ordered_sum(self._in_order(weights[:, None].clone()))
        if tied is not None:
            unit = unit_of(self._scale.double())
            scale, share = self._scale / unit, tied[:, :1] / largest / unit
            total, whole = total * scale + share * tied[:, 1:], whole * scale + share
        if self.empty is None:
            means = total / whole
        else:
            nobody = self.empty[:, :1]
            means = (total / whole.masked_fill(nobody, 1.0)).masked_fill(nobody, torch.nan)
        return cast(means[:, 0] if self.targets.ndim == 2 else means, dtype)

    def place_weights(self, weighting: Weighting) -> Tensor | None:
        """The (lists, k) weights that the distances give; None if they are uniform."""
        if weighting.weights == "uniform":
            return None
        weights = weighting.of_places(self.lists.keys, self._distances, self.metric, self.empty)
        return evened(self.lists.keys, weights) if self.share and callable(weighting.weights) else weights

    def _weights(
        self, weighting: Weighting, factors: Tensor | None = None
    ) -> tuple[Tensor | None, Tensor | None]:
        """What the listed rows weigh, and the tie's classes, or its weight and then its means.

        None for the listed rows says that each weighs 1, unless it is silent.
        """
        tie, silent, priors = self.tie, self._silent, self.priors
        weights, tied, means = self.place_weights(weighting), None, None
        if tie is not None:
            tied = tie.sums
            if tie.drift is not None and weights is not None:
                tied = self._drifting(tied, tie.drift, weighting)
            if tie.exponents is not None:
                means = tied[:, 1:] / tied[:, :1].masked_fill(~self._shared, 1.0)
                tied = times_power_of_two(tied[:, :1], tie.exponents)
        if priors is not None:
            priors = priors if silent is None else priors.masked_fill(silent, 0.0)
            if tied is not None:
                tied = tied * self._shared
            unit = unit_of(priors if tied is None else torch.cat([priors, tied], 1))
            priors, tied = priors / unit, None if tied is None else tied / unit
        if factors is not None:
            priors = near_one(factors) if priors is None else priors * near_one(factors)
        if tied is not None:
            tied = tied * (self._places if weights is None else self._places * weights.detach()[:, -1:])
        if priors is not None:
            weights = priors if weights is None else weights * priors
        if silent is not None and weights is not None:
            weights = weights.masked_fill(silent, 0.0)
        return weights, tied if tied is None or means is None else torch.cat([tied, means], 1)

    def _drifting(self, sums: Tensor, drift: Drift, weighting: Weighting) -> Tensor:
        """The same sums, in which each tied row's amount grows as its weight does."""
        keys, distances = self.lists.keys[drift.owners], self._distances.detach()[drift.owners]
        if not callable(weighting.weights):
            keys, distances = keys[:, -1:], distances[:, -1:]
        at_last, moving = keys == keys[:, -1:], drift.distances[:, None]
        distances = distances + (moving - moving.detach()).masked_fill(moving.isinf(), 0.0) * at_last
        weights = (weighting.of_places(keys, distances, self.metric, None) * at_last).sum(1)
        fixed = weights.detach()
        growth = (weights - fixed) / fixed.masked_fill(fixed == 0, 1.0)
        change = drift.amounts * growth[drift.pairs]
        return sums.double().flatten().index_add(0, drift.cells, change).view(sums.shape)

    @cached_property
    def _alike(self) -> Tensor:
        """Whether each place but the first has the key of the one before."""
        return self.lists.keys[:, 1:] == self.lists.keys[:, :-1]

    @property
    def _may_tie(self) -> bool:
        """Whether listed rows tie. On a GPU, asking would cost more than going on."""
        return not self._alike.is_cpu or bool(self._alike.numpy().any())

    @cached_property
    def _distances(self) -> Tensor:
        keys, distances, _ = self.lists
        if not self.share or (self.tie is None and not self._may_tie):
            return distances
        last = keys.new_zeros((len(keys), 1), dtype=torch.bool) if self.tie is None else self._shared
        tied = torch.cat([self._alike, last], 1)
        tied[:, 1:] |= self._alike
        return tied_distances(
            keys, distances, tied if self.empty is None else tied & ~self.empty, self.metric
        )

    def _order_of(self, weights: Tensor) -> Tensor:
        """The order in which to add weights that may differ within a tie: by key, and then ascending."""
        keys, values = self.lists.keys, weights.detach()
        if keys.is_cpu:
            return torch.from_numpy(np.lexsort((values.numpy(), keys.numpy())))
        order = values.argsort(dim=1)
        return order.gather(1, keys.gather(1, order).argsort(dim=1, stable=True))

    def _in_order(self, terms: Tensor) -> Tensor:
        """(lists, sums, k) terms; ascending in the lists that have a tie, whose rows come in no set order."""
        if not self.share:
            return terms
        if terms.requires_grad or not terms.is_cpu:
            return torch.where(self._alike.any(1)[:, None, None], terms.sort(-1).values, terms)
        alike, values = self._alike.numpy(), terms.numpy()
        tied = np.zeros(len(alike), bool)
        tied[np.flatnonzero(alike) // max(1, alike.shape[1])] = True  # `any` is slow along a short axis
        values[tied] = np.sort(values[tied])
        return terms


def weighted_by_class(totals: Tensor, class_weights: Tensor, slot_classes: Tensor | None = None) -> Tensor:
    """(lists, slots) totals times their classes' weights."""
    factors = class_weights.expand_as(totals) if slot_classes is None else take(class_weights, slot_classes)
    return totals * near_one(factors.masked_fill(totals == 0, 0.0))

"""The one vote. Weights are float64, and each class's are added nearest first, on every device."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from torchknn._util.errors import Argument, InputError
from torchknn._util.one_thread import cast, first_largest, tally
from torchknn._util.options import check_choice

from .arithmetic import exp2, ordered_sum
from .metric import Metric
from .ranking import NeighborLists

Weights = str | Callable[[Tensor], Any]
TIE_BREAKS = ("smallest", "nearest")
_BATCH_CELLS = 1 << 21


def check_weights(weights: Any) -> None:
    """Refuse an unknown weighting."""
    if not callable(weights):
        check_choice("weights", weights, ("uniform", "distance", "softmax"))


def neighbor_weights(
    found: NeighborLists,
    metric: Metric,
    weights: Weights,
    dtype: torch.dtype,
    temperature: float = 1.0,
    factors: Sequence[Tensor] = (),
) -> Tensor | None:
    """The (queries, k) weight of each neighbour, or None if all are 1. No query's are all 0.

    `factors` are the neighbours' sample and class weights. A neighbour for which one is 0 has no say,
    unless that is true of all k. A callable sees a copy of the distances as `dtype`.
    """
    distances = found.distances
    priors = _equal_if_all_zero(reduce(torch.mul, map(_near_one, factors))) if factors else None
    if callable(weights):
        shares = _near_one(_called(weights, distances.to(dtype, copy=True)))
        return _equal_if_all_zero(shares if priors is None else shares * priors)
    if weights == "uniform":
        return priors
    distances = metric.in_range(found.keys, distances).clamp(max=1e300)
    if priors is not None:
        distances = distances.masked_fill(priors == 0, 1e300)
    nearest = distances.detach().amin(1, keepdim=True)
    if weights == "distance":
        inverse = distances.masked_fill(nearest == 0, 1.0).clamp(min=1e-290).reciprocal()
        shares = torch.where(nearest == 0, distances == 0, inverse)
    else:
        shares = exp2((nearest - distances) * min(math.log2(math.e) / temperature, 1e300))
    return shares if priors is None else shares * priors


def winners(codes: Tensor, weights: Tensor | None, classes: int, tie_break: str) -> Tensor:
    """The winning class of each query, given its neighbours' (queries, k) class codes."""
    check_choice("tie_break", tie_break, TIE_BREAKS)
    if codes.shape[1] == 1:
        return codes[:, 0]
    slots, width, slot_classes = _slots(codes, classes)
    totals = tally(slots, weights, width)
    if tie_break == "nearest":
        return codes.gather(1, first_largest(totals.gather(1, slots))[:, None])[:, 0]
    first = first_largest(totals)
    return first if slot_classes is None else slot_classes.gather(1, first[:, None])[:, 0]


def leaders(codes: Tensor, weights: Tensor | None, classes: int, count: int) -> Tensor:
    """Each query's `count` best classes at most, best first; -1 where no further class has a vote."""
    slots, width, slot_classes = _slots(codes, classes)
    totals, places = tally(slots, weights, width), []
    for _ in range(min(count, width)):
        total, slot = totals.max(1, keepdim=True)
        totals.scatter_(1, slot, 0)
        places.append(
            (slot if slot_classes is None else slot_classes.gather(1, slot)).masked_fill(total == 0, -1)
        )
    return torch.cat(places, 1)


def probabilities(codes: Tensor, weights: Tensor | None, classes: int, dtype: torch.dtype) -> Tensor:
    """Each class's share of the vote, (queries, classes)."""

    def shares(codes: Tensor, weights: Tensor | None) -> Tensor:
        return tally(codes, weights, classes) / tally(torch.zeros_like(codes), weights, 1).double()

    return _in_batches(shares, codes, weights, classes, dtype)


def weighted_mean(targets: Tensor, rows: Tensor, weights: Tensor | None, dtype: torch.dtype) -> Tensor:
    """The mean of each query's neighbours' `targets`, which are (rows,) or (rows, targets)."""
    table = targets.view(len(targets), -1)

    def means(rows: Tensor, weights: Tensor | None) -> Tensor:
        values = table[rows].transpose(1, 2).double()
        shares = (
            torch.ones_like(values[:, 0]) if weights is None else weights / weights.detach().amax(1, True)
        )
        return ordered_sum(values * shares[:, None]) / ordered_sum(shares.clone())[:, None]

    result = _in_batches(means, rows, weights, table.shape[1] * rows.shape[1], dtype)
    return result if targets.ndim == 2 else result[:, 0]


def _in_batches(
    compute: Callable[[Tensor, Tensor | None], Tensor],
    lists: Tensor,
    weights: Tensor | None,
    cells: int,
    dtype: torch.dtype,
) -> Tensor:
    """`compute(lists, weights)` as `dtype`, where each query needs `cells` float64 values on the way."""
    count, step = lists.shape[0], max(1, _BATCH_CELLS // cells)
    if count <= step:
        return cast(compute(lists, weights), dtype)
    result = lists.new_empty((count, *compute(lists[:0], None).shape[1:]), dtype=dtype)
    for start in range(0, count, step):
        part = slice(start, start + step)
        result[part] = compute(lists[part], None if weights is None else weights[part])
    return result


def _slots(codes: Tensor, classes: int) -> tuple[Tensor, int, Tensor | None]:
    """Each neighbour's column in a tally, the tally's width, and the columns' classes unless it has all.

    With many classes, a query's tally has only those that it meets, still in sorted order.
    """
    k = codes.shape[1]
    if classes <= max(64, 8 * k):
        return codes, classes, None
    ordered = codes.sort(1).values.contiguous()
    return torch.searchsorted(ordered, codes.contiguous()), k, ordered


def _near_one(weights: Tensor) -> Tensor:
    """Each query's weights divided, exactly, by a power of two near the largest, so no product overflows."""
    exponent = weights.detach().amax(1, keepdim=True).clamp(min=1e-300).view(torch.int64) & (2047 << 52)
    return weights / exponent.view(torch.float64)


def _equal_if_all_zero(weights: Tensor) -> Tensor:
    return weights.masked_fill((weights == 0).all(1, keepdim=True), 1.0)


def _called(function: Callable[[Tensor], Any], distances: Tensor) -> Tensor:
    weights = torch.as_tensor(function(distances), dtype=torch.float64, device=distances.device)
    if weights.shape != distances.shape:
        shapes = f"{tuple(distances.shape)}; got {tuple(weights.shape)}"
        raise InputError(Argument("weights"), f" must return the shape of the distances, {shapes}")
    valid = (weights >= 0) & weights.isfinite()
    if not bool(valid.all()):
        found = f"{float(weights.detach()[~valid][0])} for distance {float(distances.detach()[~valid][0])}"
        raise InputError(Argument("weights"), f" must return finite numbers of at least 0; got {found}")
    return weights

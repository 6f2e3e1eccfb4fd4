"""What each place in a list of neighbours weighs, in float64, from the distances alone."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchknn._util.errors import Argument, InputError
from torchknn._util.options import check_choice

from .arithmetic import exp2, sqrt
from .metric import Kind, Metric

Weights = str | Callable[[Tensor], Any]


def check_weights(weights: Any, metric: Metric | None = None) -> None:
    """Refuse an unknown weighting, or one that has no meaning under `metric`."""
    if not callable(weights):
        check_choice("weights", weights, ("uniform", "distance", "softmax"))
    if metric is not None and not metric.follows_norm and weights == "distance":
        raise InputError(
            Argument("weights", "distance"),
            " has no meaning with ",
            Argument("metric", metric.name),
            ", whose distances may be negative; use ",
            Argument("weights", "softmax"),
        )


class Weighting(NamedTuple):
    """Checked options. A function sees a copy of the distances as `dtype`."""

    weights: Weights = "uniform"
    temperature: float = 1.0
    dtype: torch.dtype = torch.float64

    def of_places(self, keys: Tensor, distances: Tensor, metric: Metric, empty: Tensor | None) -> Tensor:
        """The (queries, k) weights, if they are not uniform. Those of `empty` places mean nothing."""
        if callable(self.weights):
            return near_one(_called(self.weights, distances.to(self.dtype, copy=True), empty))
        distances = metric.in_range(keys, distances).clamp(max=1e300)
        nearest = distances.detach().amin(1, keepdim=True)
        if self.weights == "softmax":
            return exp2((nearest - distances) * min(math.log2(math.e) / self.temperature, 1e300))
        inverse = distances.masked_fill(nearest == 0, 1.0).clamp(min=1e-290).reciprocal()
        return torch.where(nearest == 0, distances == 0, inverse)


def tied_distances(keys: Tensor, distances: Tensor, tied: Tensor, metric: Metric) -> Tensor:
    """`distances`, with each `tied` one made to depend on its key alone. Gradients pass through.

    Tied rows report the distance of the first of them, whose last bits would let the order of the rows into
    a vote. The middle of the key's range stands in for it or, if there is one, the root of a short number:
    that is the very distance between rows of small whole numbers.
    """
    if not keys.is_cpu:  # picking them out would be a wait
        return _with_gradient_of(distances, torch.where(tied, _middle(keys, metric), distances.detach()))
    values, chosen = distances.detach().numpy().copy(), tied.numpy()
    values[chosen] = _middle(torch.from_numpy(keys.numpy()[chosen]), metric).numpy()
    return _with_gradient_of(distances, torch.from_numpy(values))


def evened(keys: Tensor, weights: Tensor) -> Tensor:
    """Each place's weight as the mean over those with its key, since a function may weigh by rank."""
    keys, values = keys.contiguous(), weights.detach()
    first, stop = (torch.searchsorted(keys, keys, right=right) for right in (False, True))
    lead = values.gather(1, first)
    if bool((values == lead).all()):
        return weights
    excess = torch.zeros_like(values)
    for run, term in zip(first.split(1, 1), (values - lead).split(1, 1), strict=True):
        excess.scatter_add_(1, run, term)  # one at a time: CUDA adds those of a single call in any order
    return _with_gradient_of(weights, (lead + excess.gather(1, first) / (stop - first)).clamp_(min=0))


def unit_of(weights: Tensor) -> Tensor:
    """A power of two near each query's largest weight. Dividing by it is exact, and averts overflow."""
    bits = weights.detach().amax(1, keepdim=True).clamp(min=1e-300).view(torch.int64)
    return (bits & (2047 << 52)).view(torch.float64)


def near_one(weights: Tensor) -> Tensor:
    """Each query's weights in their own `unit_of`."""
    return weights / unit_of(weights)


def _middle(keys: Tensor, metric: Metric) -> Tensor:
    if metric.kind == Kind.GENERAL:
        return exp2(keys.double() * (1 / metric.powers.steps))
    middle = keys.view(torch.float64) if metric.follows_norm else keys.abs().view(torch.float64) * keys.sign()
    if metric.kind != Kind.EUCLIDEAN:
        return middle
    root = sqrt((middle * middle).float().double())
    return torch.where(metric.key(root) == keys, root, middle)


def _with_gradient_of(source: Tensor, values: Tensor) -> Tensor:
    if not source.requires_grad:
        return values
    return values + (source - source.detach()).masked_fill(source.isinf(), 0.0)


def _called(function: Callable[[Tensor], Any], distances: Tensor, empty: Tensor | None) -> Tensor:
    if empty is not None:
        distances = distances.masked_fill(empty, math.inf)  # which keeps a NaN there out of the gradients
    given = distances.detach().clone()  # the function may work in place
    weights = torch.as_tensor(function(distances), dtype=torch.float64, device=distances.device)
    if weights.shape != given.shape:
        shapes = f"{tuple(given.shape)}; got {tuple(weights.shape)}"
        raise InputError(Argument("weights"), f" must return the shape of the distances, {shapes}")
    weights = weights if empty is None else weights.masked_fill(empty, 0.0)
    valid = (weights >= 0) & weights.isfinite()
    if not bool(valid.all()):
        found = f"{float(weights.detach()[~valid][0])} for distance {float(given[~valid][0])}"
        raise InputError(Argument("weights"), f" must return finite numbers of at least 0; got {found}")
    voteless = (weights == 0).all(1) if empty is None else (weights == 0).all(1) & ~empty[:, 0]
    if bool(voteless.any()):
        nearest = float(given[voteless][0, 0])
        raise InputError(
            Argument("weights"),
            f" returned 0 for all the neighbours of a query, the nearest at distance {nearest:g}, so it has "
            "no vote; to abstain from such queries, use ",
            Argument("max_distance"),
        )
    return weights

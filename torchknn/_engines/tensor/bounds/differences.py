"""Bounds for any p from floating-point differences of the values as they are: only the arithmetic rounds."""

import math

import torch
from torch import Tensor

from torchknn._core.metric import Kind, Metric, Points

_EXPONENTS = {torch.float32: 120, torch.float64: 1000}


def holds_in_float32(points: Points) -> bool:
    """Whether float32 holds the coordinates exactly."""
    dtype = points.rows.dtype
    return points.scales is None and dtype.itemsize <= (4 if dtype.is_floating_point else 2)


def coordinates(points: Points, metric: Metric) -> Tensor:
    """The coordinates that matter to a bound, exactly, and in float32 where its arithmetic will do."""
    narrow = holds_in_float32(points) and metric.kind != Kind.GENERAL
    values = points.rows.float() if narrow else points.coordinates()
    return values[..., : metric.dimensions(values.shape[-1])]


def bounding_power(p: float) -> float:
    """Beyond p=16 the powers overflow at ordinary sizes, and the largest difference is a close bound."""
    return p if p <= 16 else math.inf


def norms(differences: Tensor, p: float, dim: int) -> Tensor:
    """The norms along `dim`. It may overwrite `differences`."""
    p = bounding_power(p)
    if not differences.is_cpu:
        return torch.linalg.vector_norm(differences, p, dim)  # one launch, but on the CPU it is scalar code
    sizes = differences.abs_()
    return sizes.amax(dim) if p == math.inf else sizes.pow_(p).sum(dim).pow_(1 / p)


def finite(values: Tensor, p: float) -> Tensor:
    """Bring norms back from overflow, in place: the sum of powers was at least 2^120, or 2^1000."""
    power = p if 1 < p <= 16 else 1
    return values.clamp_(max=2.0 ** (_EXPONENTS[values.dtype] / power))


def lowered(values: Tensor, p: float, columns: int) -> Tensor:
    """Finite computed norms as float64 lower bounds. Float64's relative error is left to `Metric.slack`."""
    power = p if 1 < p <= 16 else 1
    vanished = 2.0 ** (-_EXPONENTS[values.dtype] / power)  # a smaller sum of powers has lost its digits
    if values.dtype == torch.float64:
        return values - vanished
    return values.double().mul_(max(0.0, 1 - (columns + 64) * 2.0**-23)).sub_(vanished * columns)

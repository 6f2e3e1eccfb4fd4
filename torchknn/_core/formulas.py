"""The elementwise steps of each distance. They run on tensors, and as vector code in the compiled kernels."""

import math
from typing import Any, NamedTuple

import torch

from .arithmetic import absolute_sine, arcsine_of_root, cosine, exp2, log2

COSINE_FLOOR = 1e-15
SAFE_SQUARES = (2.0**-900, 2.0**900)
"""A sum of squares outside this range is taken again, on differences multiplied by `rescaling`."""
ANGLE_SCALE = 2.0**-60
"""An embedded place is its unit vector, then its latitude and longitude times this: too small to bound."""


class Powers(NamedTuple):
    """The constants of a general p. Its key counts steps of log2(distance), so that it cannot overflow."""

    p: float
    root: float
    steps: float
    root_steps: float


def minkowski_reach(distance: Any, slack: Any) -> Any:
    """See `Metric.reach`."""
    return distance * slack + 1e-320


def cosine_reach(distance: Any, slack: Any) -> Any:
    """The distance is half the squared chord between unit vectors."""
    return ((minkowski_reach(distance, slack) + COSINE_FLOOR * 2) * 2.0).sqrt()


def haversine_reach(distance: Any, slack: Any) -> Any:
    """The chord of the angle, and the rounding of the unit vectors."""
    return absolute_sine((distance * slack).clamp(max=math.pi) * 0.5) * slack * 2.0 + 1e-14


def rescaling(squares: Any) -> Any:
    """The power of two that brings differences into range when `squares`, their sum, is outside it."""
    large = (squares > 1.0).to(torch.float64)
    return large * 2.0**-600 + (-large + 1.0) * 2.0**600


def cosine_from(squares: Any, has_zero_vector: Any) -> Any:
    """The cosine distance of unit vectors whose differences have this sum of squares."""
    distance = (squares * 0.5).clamp(max=2.0)
    return distance.masked_fill(distance < COSINE_FLOOR, 0.0).masked_fill(has_zero_vector, 1.0)


def power_terms(sizes: Any, log_largest: Any, powers: Any) -> Any:
    """(size / largest) ** p. Scaled by the pair's largest difference, no term overflows."""
    return exp2((log2(sizes) - log_largest).clamp(max=0.0) * powers.p).masked_fill(sizes == 0.0, 0.0)


def general_from(total: Any, largest: Any, log_largest: Any, powers: Any) -> tuple[Any, Any]:
    """The key and distance of a pair whose `power_terms` add up to `total`."""
    log_total = log2(total.clamp(min=1.0))
    key = (log_largest * powers.steps + log_total * powers.root_steps + 0.5).floor().to(torch.int64)
    growth = log_total * powers.root
    distance = (largest * exp2(growth)).where(growth < 1000.0, exp2(log_largest + growth))
    return key.masked_fill(largest == 0.0, -(2**62)), distance


def haversine_from(first: tuple[Any, Any], second: tuple[Any, Any]) -> Any:
    """The angle between two places, each a latitude and a longitude times `ANGLE_SCALE`."""
    (north, east), (other_north, other_east) = (
        [angle * (1 / ANGLE_SCALE) for angle in place] for place in (first, second)
    )
    up, across = absolute_sine((north - other_north) * 0.5), absolute_sine((east - other_east) * 0.5)
    square = up * up + (cosine(north) * cosine(other_north)) * (across * across)
    return arcsine_of_root(square.clamp(min=0.0, max=1.0)) * 2.0

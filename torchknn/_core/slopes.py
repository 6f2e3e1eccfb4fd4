"""Each metric's derivatives for (pairs, columns) float64 queries and rows, and 0 where there is none.

They are differentiable in turn. So a value that would divide by 0 is replaced before the division, not after.
"""

import math

import torch
from torch import Tensor


def minkowski(queries: Tensor, rows: Tensor, p: float) -> tuple[Tensor, Tensor]:
    differences = queries - rows
    if p == 2:
        slope = _unit(differences)[0]
    else:
        ratios, absent = _near_one(differences)[0].abs(), differences == 0
        if p == math.inf:
            shares = (ratios == 1) / (ratios == 1).sum(1, keepdim=True, dtype=torch.float64).clamp(min=1)
        else:
            ratios = ratios.masked_fill(absent, 1.0)
            total = (ratios**p).masked_fill(absent, 0.0).sum(1, keepdim=True)
            shares = ratios ** (p - 1) * total.masked_fill(total == 0, 1.0) ** (1 / p - 1)
        slope = differences.sign() * shares
    return slope, -slope


def cosine(queries: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    (u, per_query), (v, per_row) = _unit(queries), _unit(rows)
    differences, defined = u - v, (per_query > 0) & (per_row > 0)
    distance = (differences * differences).sum(1, keepdim=True) * 0.5
    by_query, by_row = differences - distance * u, -differences - distance * v
    return by_query * (per_query * defined), by_row * (per_row * defined)


def haversine(queries: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    (up, across), north, other = (queries - rows).unbind(1), queries[:, 0], rows[:, 0]
    cosines, sideways = north.cos() * other.cos(), (across * 0.5).sin().square()
    square = (up * 0.5).sin().square() + cosines * sideways
    defined = (square > 0) & (square < 1)
    factor = (square * (1 - square)).masked_fill(~defined, 1.0).rsqrt() * defined
    by_north, by_east = up.sin() * 0.5, cosines * across.sin() * 0.5
    by_query = torch.stack([by_north - north.sin() * other.cos() * sideways, by_east], 1)
    by_row = torch.stack([-by_north - other.sin() * north.cos() * sideways, -by_east], 1)
    return by_query * factor[:, None], by_row * factor[:, None]


def _near_one(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """The vectors divided by their largest value, so that no power overflows, and that divisor."""
    largest = vectors.detach().abs().amax(1, keepdim=True)
    largest = largest.masked_fill(largest == 0, 1.0)
    return vectors / largest, largest


def _unit(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """The vectors at unit length, and the reciprocals of their lengths. Both are 0 for a zero vector."""
    scaled, largest = _near_one(vectors)
    squares = (scaled * scaled).sum(1, keepdim=True)
    inverse = squares.masked_fill(squares == 0, 1.0).rsqrt() * (squares > 0)
    return scaled * inverse, inverse / largest

"""What a distance is: the metric, and the exact measure that every engine's answer comes from."""

import math
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchknn._util.devices import batch_elements
from torchknn._util.errors import Argument, InputError
from torchknn._util.options import check_choice, check_positive

from .arithmetic import exp2, log2, ordered_sum, rounded_key, sqrt

COSINE_FLOOR = 1e-15
SAFE_SQUARES = (2.0**-900, 2.0**900)
"""A sum of squares outside this range is taken again, on differences multiplied by `rescaling`."""


class Kind(IntEnum):
    """The formulas that distances come from."""

    EUCLIDEAN = 0
    MANHATTAN = 1
    CHEBYSHEV = 2
    COSINE = 3
    GENERAL = 4


class Powers(NamedTuple):
    """The constants of a general p. Its key counts steps of log2(distance), so that it cannot overflow."""

    p: float
    root: float
    steps: float
    root_steps: float


@dataclass(frozen=True)
class Metric:
    """A Minkowski distance, or the cosine one, which is half the squared p=2 distance of unit vectors."""

    kind: Kind
    p: float

    @staticmethod
    def named(metric: str, p: float) -> "Metric":
        """The metric that a user's options ask for."""
        check_choice("metric", metric, ("minkowski", "cosine"))
        p = check_positive("p", p, infinite=True)
        return _metric(metric == "cosine", p)

    @property
    def powers(self) -> Powers:
        steps = min(2.0**32, self.p * 2.0**52)  # below p = 2^-20, float64 itself has under 32 good bits
        return Powers(self.p, min(1 / self.p, 1e300), steps, steps / self.p)

    def check(self, rows: Tensor) -> None:
        """Refuse rows that have no distance: under cosine, those too short to scale to unit length."""
        if self.kind == Kind.COSINE and rows.dtype == torch.float64 and len(rows):
            sizes = torch.maximum(rows.amax(1), -rows.amin(1))
            if bool(((sizes > 0) & (sizes < 1e-300)).any()):
                raise InputError(
                    Argument("metric"),
                    " 'cosine' needs each row to be zero or reach 1e-300 in size; scale the data",
                )

    def in_range(self, keys: Tensor, distances: Tensor) -> Tensor:
        """Sorted distances; where a tiny p overflows even the nearest, large ones in the same ratios."""
        if self.p >= 1:
            return distances
        ratios = exp2((keys - keys[:, :1]).double() * (1 / self.powers.steps))
        return torch.where(distances[:, :1] > 1e280, ratios * 1e200, distances)

    def slack(self, columns: int) -> float:
        """A factor that covers every distance with the same key, and float64's error in a bound on one."""
        return math.exp(min(700.0, 2.0**-29 + (columns + 256) * 2.0**-50 / min(self.p, 1.0)))

    def reach(self, distances: Tensor, columns: int) -> Tensor:
        """The p-norm of differences beyond which a row ranks behind one at `distances`."""
        return reach(distances, self.slack(columns), self.kind == Kind.COSINE)

    def stretch(self, p: float, columns: int) -> float:
        """The most by which a vector's `p`-norm can exceed its norm in this metric, as a factor."""
        exponent = math.log(columns) * (1 / p - 1 / self.p) if p < self.p and columns > 1 else 0.0
        return math.exp(exponent) if exponent < 700 else math.inf


@lru_cache(maxsize=64)
def _metric(cosine: bool, p: float) -> Metric:
    kinds = {2.0: Kind.EUCLIDEAN, 1.0: Kind.MANHATTAN, math.inf: Kind.CHEBYSHEV}
    return Metric(Kind.COSINE, 2.0) if cosine else Metric(kinds.get(p, Kind.GENERAL), p)


def reach(distance: Any, slack: Any, cosine: bool) -> Any:
    """See `Metric.reach`."""
    widened = distance * slack + 1e-320
    return ((widened + COSINE_FLOOR * 2) * 2.0).sqrt() if cosine else widened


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


class Points(NamedTuple):
    """Rows as stored, with the reciprocal of each one's length (0 for a zero row) under cosine."""

    rows: Tensor
    scales: Tensor | None

    @staticmethod
    def of(rows: Tensor, metric: Metric) -> "Points":
        if metric.kind != Kind.COSINE:
            return Points(rows, None)
        step = max(1, batch_elements(rows.device) // rows.shape[1])
        wide = rows.dtype == torch.float64
        lengths = torch.cat([_euclidean(part.double(), wide) for part in rows.split(step)])
        return Points(rows, lengths.reciprocal().masked_fill_(lengths == 0, 0.0))

    def take(self, which: Tensor | slice) -> "Points":
        rows = self.rows[which] if isinstance(which, slice) else self.rows.index_select(0, which)
        return Points(rows, None if self.scales is None else self.scales[which])

    def coordinates(self) -> Tensor:
        """The float64 values that differences are taken between."""
        values = self.rows.double()
        return values if self.scales is None else values * self.scales[:, None]


def measure(metric: Metric, queries: Points, rows: Points) -> tuple[Tensor, Tensor]:
    """The key and the float64 distance of each query from the row beside it."""
    differences = queries.coordinates() - rows.coordinates()
    if metric.kind == Kind.GENERAL:
        sizes = differences.abs_()
        largest = sizes.amax(-1)
        log_largest = log2(largest)
        total = ordered_sum(power_terms(sizes, log_largest[:, None], metric.powers))
        return general_from(total, largest, log_largest, metric.powers)
    if metric.kind == Kind.MANHATTAN:
        distances = ordered_sum(differences.abs_())
    elif metric.kind == Kind.CHEBYSHEV:
        distances = differences.abs_().amax(-1)
    elif metric.kind == Kind.EUCLIDEAN:
        distances = _euclidean(differences, torch.float64 in (queries.rows.dtype, rows.rows.dtype))
    else:
        assert queries.scales is not None and rows.scales is not None
        has_zero_vector = (queries.scales == 0) | (rows.scales == 0)
        distances = cosine_from(ordered_sum(differences * differences), has_zero_vector)
    return rounded_key(distances), distances


def _euclidean(differences: Tensor, wide: bool) -> Tensor:
    """Lengths. Only `wide` data, stored as float64, can have squares that overflow or vanish."""
    squares = ordered_sum(differences * differences)
    lengths = sqrt(squares)
    if wide:
        unsafe = (squares.clamp(*SAFE_SQUARES) != squares).nonzero()[:, 0]
        if len(unsafe):
            gain = rescaling(squares[unsafe])
            scaled = differences[unsafe] * gain[:, None]
            lengths[unsafe] = sqrt(ordered_sum(scaled * scaled)) / gain
    return lengths

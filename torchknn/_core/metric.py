"""What a distance is. Each metric is a class: its exact measure, how engines may bound it, and its slopes."""

import math
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchknn._util.devices import batch_elements
from torchknn._util.errors import Argument, InputError
from torchknn._util.one_thread import column_ends
from torchknn._util.options import check_choice, check_distance, check_positive
from torchknn._util.threads import parallel_for

from . import formulas, slopes
from .arithmetic import exp2, log2, ordered_sum, rounded_key, signed_key, sqrt
from .ranking import EMPTY_SLOT
from .sparse import SparseRows

MINKOWSKI_NAMES = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": math.inf}
METRICS = ("minkowski", *MINKOWSKI_NAMES, "cosine", "dot", "haversine")

_ANGLE_LIMITS = {"latitude": math.pi / 2, "longitude": 2 * math.pi}


class Kind(IntEnum):
    """How a kernel is told which formula to use. The numbers mean nothing."""

    EUCLIDEAN = 0
    MANHATTAN = 1
    CHEBYSHEV = 2
    COSINE = 3
    GENERAL = 4
    DOT = 5
    HAVERSINE = 6


class Points(NamedTuple):
    """Rows as stored and, if the metric scales them to unit length, each one's factor (0 for a zero row)."""

    rows: Tensor
    scales: Tensor | None

    @staticmethod
    def of(rows: Tensor, metric: "Metric") -> "Points":
        if not metric.unit_length:
            return Points(rows, None)
        step = max(1, batch_elements(rows.device) // rows.shape[1])
        wide = rows.dtype == torch.float64
        lengths = torch.cat([_lengths(part.double(), wide) for part in rows.split(step)])
        return Points(rows, lengths.reciprocal().masked_fill_(lengths == 0, 0.0))

    def take(self, which: Tensor | slice) -> "Points":
        rows = self.rows[which] if isinstance(which, slice) else self.rows.index_select(0, which)
        return Points(rows, None if self.scales is None else self.scales[which])

    def coordinates(self) -> Tensor:
        """The float64 values that differences are taken between."""
        values = self.rows.double()
        return values if self.scales is None else values * self.scales[..., None]


@dataclass(frozen=True)
class Metric:
    """A distance that grows with the `p`-norm of the difference of two `Points`' coordinates."""

    p: float = 2.0

    kind: ClassVar[Kind]
    name: ClassVar[str] = "minkowski"
    unit_length: ClassVar[bool] = False
    """Whether coordinates are the rows scaled to unit length."""
    follows_norm: ClassVar[bool] = True
    """If not, the distance may be negative, `reach` does not apply, and an engine needs its own bound."""
    takes_sparse: ClassVar[bool] = False
    embeds: ClassVar[bool] = False
    """Whether `embed` changes the rows."""
    squared_noise: ClassVar[float] = 1e-300
    """The most by which the squared norms of two pairs with one key differ, besides the factor `slack`."""

    @staticmethod
    def named(metric: str, p: float) -> "Metric":
        """The metric that a user's options ask for."""
        check_choice("metric", metric, METRICS)
        return _named(metric, check_positive("p", p, infinite=True))

    def check(self, rows: Tensor | SparseRows) -> None:
        """Refuse rows that have no distance."""
        if isinstance(rows, Tensor):
            self._check_values(rows)
        elif not self.takes_sparse:
            given = Argument("p", self.p) if self.name == "minkowski" else Argument("metric", self.name)
            powers = Argument("p", 1), ", ", Argument("p", 2), ", "
            others = Argument("metric", "cosine"), " or ", Argument("metric", "dot")
            raise InputError(given, " cannot be used with sparse rows; use ", *powers, *others)
        elif rows.dtype == torch.float64:
            self._check_values(rows.largest()[:, None])

    def takes_any(self, narrow: bool) -> bool:
        """Whether `check` passes any dense rows; or, if `narrow`, any that float32 holds."""
        return self.name == "minkowski" or (narrow and not self.embeds)

    def embed(self, rows: Tensor) -> Tensor:
        """Checked rows as engines and `measure` take them."""
        return rows

    def dimensions(self, columns: int) -> int:
        """How many of the `columns` of embedded rows matter to a bound."""
        return columns

    def measure(self, queries: Points, rows: Points) -> tuple[Tensor, Tensor]:
        """The key and the float64 distance of each query from the row beside it. Shapes broadcast."""
        distances = self._distances(queries, rows)
        return self.key(distances), distances

    def key(self, distances: Tensor) -> Tensor:
        """The int64 by which float64 distances rank. Those with one key are tied."""
        return rounded_key(distances)

    def last_key(self, max_distance: float) -> int:
        """The greatest key within `max_distance`."""
        return _last_key(self, max_distance)

    def check_limit(self, name: str, value: object) -> float:
        """A user's greatest distance, as a float."""
        limit = check_distance(name, value)
        if limit < 0 and self.follows_norm:
            raise InputError(Argument(name), f" must be at least 0; got {value}")
        return limit + 0.0

    def slopes(self, queries: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The derivatives of each pair's distance in its float64 query and row, themselves differentiable."""
        return slopes.minkowski(queries, rows, self.p)

    def slack(self, columns: int) -> float:
        """A factor that covers every distance with the same key, and float64's error in a bound on one."""
        return math.exp(min(700.0, 2.0**-29 + (columns + 256) * 2.0**-50 / min(self.p, 1.0)))

    def reach(self, distances: Tensor, columns: int) -> Tensor:
        """The p-norm of differences beyond which a row ranks behind one at `distances`."""
        return formulas.minkowski_reach(distances, self.slack(columns))

    def stretch(self, p: float, columns: int) -> float:
        """The most by which a vector's `p`-norm can exceed its norm in this metric, as a factor."""
        exponent = math.log(columns) * (1 / p - 1 / self.p) if p < self.p and columns > 1 else 0.0
        return math.exp(exponent) if exponent < 700 else math.inf

    def in_range(self, keys: Tensor, distances: Tensor) -> Tensor:
        """Sorted distances; where a tiny p overflows even the nearest, large ones in the same ratios."""
        if self.p >= 1:
            return distances
        ratios = exp2((keys - keys[:, :1]).double() * (1 / self.powers.steps))
        return torch.where(distances[:, :1] > 1e280, ratios * 1e200, distances)

    @property
    def powers(self) -> formulas.Powers:
        steps = min(2.0**32, self.p * 2.0**52)  # below p = 2^-20, float64 itself has under 32 good bits
        return formulas.Powers(self.p, min(1 / self.p, 1e300), steps, steps / self.p)

    def _check_values(self, rows: Tensor) -> None:
        pass

    def _distances(self, queries: Points, rows: Points) -> Tensor:
        raise NotImplementedError


class Euclidean(Metric):
    kind, takes_sparse = Kind.EUCLIDEAN, True

    def _distances(self, queries: Points, rows: Points) -> Tensor:
        return _lengths(_differences(queries, rows), torch.float64 in (queries.rows.dtype, rows.rows.dtype))


class Manhattan(Metric):
    kind, takes_sparse = Kind.MANHATTAN, True

    def _distances(self, queries: Points, rows: Points) -> Tensor:
        return ordered_sum(_differences(queries, rows).abs_())


class Chebyshev(Metric):
    kind = Kind.CHEBYSHEV

    def _distances(self, queries: Points, rows: Points) -> Tensor:
        return _differences(queries, rows).abs_().amax(-1)


class Minkowski(Metric):
    """Any other p, relative to each pair's largest difference. The key is on the logarithm."""

    kind = Kind.GENERAL

    def measure(self, queries: Points, rows: Points) -> tuple[Tensor, Tensor]:
        sizes = _differences(queries, rows).abs_()
        largest = sizes.amax(-1)
        log_largest = log2(largest)
        total = ordered_sum(formulas.power_terms(sizes, log_largest[..., None], self.powers))
        return formulas.general_from(total, largest, log_largest, self.powers)

    def key(self, distances: Tensor) -> Tensor:
        return formulas.general_from(torch.ones_like(distances), distances, log2(distances), self.powers)[0]


class Cosine(Metric):
    """Half the squared distance between unit vectors, which does not cancel as 1 - cos does."""

    kind, name, unit_length, squared_noise = Kind.COSINE, "cosine", True, 4 * formulas.COSINE_FLOOR
    takes_sparse = True

    def _check_values(self, rows: Tensor) -> None:
        if rows.dtype == torch.float64 and len(rows):
            sizes = torch.maximum(rows.amax(1), -rows.amin(1))
            if bool(((sizes > 0) & (sizes < 1e-300)).any()):
                needs = "needs each row to be zero or reach 1e-300 in size; scale the data"
                raise InputError(Argument("metric"), f" 'cosine' {needs}")

    def slopes(self, queries: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        return slopes.cosine(queries, rows)

    def reach(self, distances: Tensor, columns: int) -> Tensor:
        return formulas.cosine_reach(distances, self.slack(columns))

    def _distances(self, queries: Points, rows: Points) -> Tensor:
        assert queries.scales is not None and rows.scales is not None
        differences, has_zero_vector = _differences(queries, rows), (queries.scales == 0) | (rows.scales == 0)
        return formulas.cosine_from(ordered_sum(differences * differences), has_zero_vector)


class Dot(Metric):
    """Minus the inner product."""

    kind, name, follows_norm = Kind.DOT, "dot", False
    takes_sparse = True

    def _check_values(self, rows: Tensor) -> None:
        if rows.dtype == torch.float64 and len(rows) and max(float(rows.max()), -float(rows.min())) > 1e140:
            raise InputError(
                Argument("metric"), " 'dot' needs values of at most 1e140 in size; scale the data"
            )

    def key(self, distances: Tensor) -> Tensor:
        return signed_key(distances)

    def slopes(self, queries: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        return -rows, -queries

    def _distances(self, queries: Points, rows: Points) -> Tensor:
        return 0.0 - ordered_sum(queries.coordinates() * rows.coordinates())  # never -0.0


class Haversine(Metric):
    """The angle between places. Engines bound it by the chord; the measure reads the angles themselves."""

    kind, name, squared_noise, embeds = Kind.HAVERSINE, "haversine", 1e-19, True

    def _check_values(self, rows: Tensor) -> None:
        needs = Argument("metric"), " 'haversine' needs two columns, latitude and longitude, in radians; got "
        if rows.shape[1] != 2:
            raise InputError(*needs, f"{rows.shape[1]} columns")
        if not len(rows):
            return
        ends = column_ends(rows)
        for (name, limit), values in zip(_ANGLE_LIMITS.items(), ends, strict=True):
            if abs(farthest := max(values, key=abs)) > limit * (1 + 1e-6):
                raise InputError(*needs, f"the {name} {farthest:g}. Multiply degrees by pi / 180")

    def embed(self, rows: Tensor) -> Tensor:
        if rows.is_cpu:
            return torch.from_numpy(_places((rows.float() if rows.element_size() < 4 else rows).numpy()))
        angles = rows.double()
        (sin_north, sin_east), (cos_north, cos_east) = angles.sin().T, angles.cos().T
        unit = cos_north * cos_east, cos_north * sin_east, sin_north
        return torch.stack([*unit, *(angles * formulas.ANGLE_SCALE).T], 1)

    def dimensions(self, columns: int) -> int:
        return 3

    def slopes(self, queries: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        return slopes.haversine(queries, rows)

    def reach(self, distances: Tensor, columns: int) -> Tensor:
        return formulas.haversine_reach(distances, self.slack(columns))

    def _distances(self, queries: Points, rows: Points) -> Tensor:
        return formulas.haversine_from(*((side.rows[..., 3], side.rows[..., 4]) for side in (queries, rows)))


@lru_cache(maxsize=64)
def _named(name: str, p: float) -> Metric:
    for other in (Cosine, Dot, Haversine):
        if name == other.name:
            return other()
    p = MINKOWSKI_NAMES.get(name, p)
    special: dict[float, type[Metric]] = {2.0: Euclidean, 1.0: Manhattan, math.inf: Chebyshev}
    return special.get(p, Minkowski)(p)


@lru_cache(maxsize=64)
def _last_key(metric: Metric, distance: float) -> int:
    if distance == math.inf:
        return EMPTY_SLOT - 1
    return int(metric.key(torch.tensor([distance], dtype=torch.float64, device="cpu")))


def _places(rows: np.ndarray) -> np.ndarray:
    """`Haversine.embed` a block at a time, off torch's threads. One tangent gives a sine and a cosine."""
    places = np.empty((len(rows), 5))

    def fill(start: int, stop: int) -> None:
        angles, made = np.ascontiguousarray(rows[start:stop].T, np.float64), places[start:stop].T
        with np.errstate(under="ignore"):
            tangents = np.tan(angles * 0.5)
            squares = tangents * tangents
            shrink = 1 / (1 + squares)
            (sin_north, sin_east), (cos_north, cos_east) = 2 * tangents * shrink, (1 - squares) * shrink
            made[0], made[1], made[2] = cos_north * cos_east, cos_north * sin_east, sin_north
            made[3:] = angles * formulas.ANGLE_SCALE

    parallel_for(fill, len(rows), 1 << 14)
    return places


def _differences(queries: Points, rows: Points) -> Tensor:
    return queries.coordinates() - rows.coordinates()


def _lengths(vectors: Tensor, wide: bool) -> Tensor:
    """Only `wide` data, stored as float64, can have squares that overflow or vanish."""
    squares = ordered_sum(vectors * vectors)
    if not wide:
        return sqrt(squares)
    safe = squares.clamp(*formulas.SAFE_SQUARES) == squares
    if squares.is_cpu and bool(safe.all()):  # on a GPU, asking would cost more than going on
        return sqrt(squares)
    gain = formulas.rescaling(squares).masked_fill_(safe, 1.0)
    scaled = vectors * gain[..., None]
    return sqrt(ordered_sum(scaled * scaled)) / gain

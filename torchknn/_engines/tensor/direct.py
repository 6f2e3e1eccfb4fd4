"""The direct engine: `torch.cdist` on a tile at a time, then `topk` and the exact measure (selection.py)."""

import torch
from torch import Tensor

from torchknn._core.metric import Metric, Points

from .selection import Bounds, Screen, TensorEngine


class Distances:
    """`torch.cdist` in float64, from differences: the distances, to within `Metric.slack`."""

    group = 1
    bytes_per_value = 8
    sharper = None

    def __init__(self, points: Points, metric: Metric) -> None:
        self.points = points
        # Beyond p=16 the powers overflow at ordinary sizes; the largest difference is a close lower bound.
        self.p = metric.p if metric.p <= 16 else torch.inf

    def bytes_per_pair(self, group: int) -> float:
        return 8

    def prepare(self, queries: Points) -> Tensor:
        return queries.coordinates()

    def radius(self, reach: Tensor) -> Tensor:
        return reach

    def bounds(self, queries: Tensor, rows: slice, group: int) -> Bounds:
        references = self.points.take(rows).coordinates()
        distances = torch.cdist(queries, references, self.p, compute_mode="donot_use_mm_for_euclid_dist")
        if self.p not in (1, torch.inf):
            # A sum of powers that overflowed was at least 2^1000; one below 2^-1000 has lost its digits.
            power = max(self.p, 1.0)
            distances.clamp_(max=2.0 ** (1000 / power)).sub_(2.0 ** (-1000 / power))
        return Bounds(distances)


class DirectEngine(TensorEngine):
    """Any device, any p, nothing to build or compile."""

    def screen(self, points: Points) -> Screen:
        return Distances(points, self.metric)

"""The norm by which the tree and the scan rule rows out."""

from functools import lru_cache
from typing import NamedTuple

from torchknn._core.metric import Kind, Metric

from .costs import looseness, measure_nanoseconds, pruning_metric


class Norm(NamedTuple):
    """The 1-, 2- or infinity-norm, which bound every other p through `Metric.stretch`; or else `dot`."""

    kind: int
    columns: int  # those that it covers
    stretch: float  # the most by which it can exceed the metric's norm
    leeway: float  # the most by which it can differ, as a factor, between rows with the same key
    floor: float  # and as a term
    measuring: float  # the cost of measuring a row

    @staticmethod
    @lru_cache(maxsize=64)
    def of(metric: Metric, columns: int) -> "Norm":
        pruning, leeway = pruning_metric(metric), looseness(metric, columns) * metric.slack(columns)
        return Norm(
            int(pruning.kind if metric.follows_norm else metric.kind),
            metric.dimensions(columns),
            metric.stretch(pruning.p, columns),
            leeway * leeway if pruning.kind == Kind.EUCLIDEAN else leeway,
            metric.squared_noise,
            measure_nanoseconds(metric, columns),
        )

"""Rough costs of the CPU engines, in nanoseconds on one core. Only their ratios matter."""

import math
from typing import NamedTuple

from ..metric import Kind, Metric

TREE_STEP = 4.0
"""One of the steps that `TreeEngine.search_counting` counts."""


class Cost(NamedTuple):
    """Paid once, and for each query."""

    build: float
    query: float


def measure_nanoseconds(metric: Metric, columns: int) -> float:
    """Measuring one pair exactly, in a compiled kernel."""
    return 40 + 2.5 * columns if metric.kind == Kind.GENERAL else 12 + 0.15 * columns


def estimates(metric: Metric, rows: int, columns: int, k: int) -> dict[str, Cost]:
    """The cost of each engine. The tree's is that of data which it prunes well."""
    measure = measure_nanoseconds(metric, columns)
    general = metric.kind == Kind.GENERAL
    insert = 8 + k / 12  # a sorted list moves half its entries
    improvements = k * (1 + math.log(rows / k))
    sweep = 0.05 + columns * (0.04 if general else 0.004)
    cdist = 4 + columns * (12 if general else 0.8)
    return {
        "direct": Cost(4e5, rows * cdist + k * (200 + columns * (150 if general else 6))),
        "scan": Cost(0, rows * 0.6 * measure + improvements * insert),
        "screen": Cost(
            3e5 + rows * (30 + 0.5 * columns), rows * sweep + (30 + 3 * k) * (25 + measure + insert)
        ),
        "tree": Cost(4e5 + rows * (25 + 6 * columns), 300 + (20 + 2 * k) * (measure + insert / 2)),
    }

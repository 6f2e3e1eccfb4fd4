"""Rough costs of the CPU engines, in nanoseconds on one core. Only their ratios matter."""

import math
from typing import NamedTuple

from torchknn._core.metric import Kind, Metric

BETWEEN_PAUSES = 5e7
"""How long a kernel runs before it returns to Python, where Ctrl-C can stop it."""
TREE_STEP = 3.7
"""One column of a node or a leaf that a walk of the tree visits."""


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
    sweep = 0.07 + columns * (0.04 if general else 0.004)
    cdist = 4 + columns * (12 if general else 0.8)
    surviving = min(rows, 15 + 2.5 * k) * (30 + measure + insert / 3)
    in_torch = k * (200 + columns * (150 if general else 6))  # measuring the k best
    costs = {
        "direct": Cost(3e5, rows * cdist + in_torch),
        "scan": Cost(0, rows * 0.6 * measure + improvements * insert / 2),
        "screen": Cost(2e5 + rows * (55 + 0.9 * columns), rows * sweep + surviving),
        "tree": Cost(2e5 + rows * (35 + 6 * columns), 150 + k * (40 + measure + k / 30)),
    }
    if metric.p == 2:
        products = rows * (4 + columns / 16)
        costs["torch-screen"] = Cost(6e5 + rows * columns * 20, products + 2 * in_torch + 20 * columns)
    return costs

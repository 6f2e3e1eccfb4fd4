"""What a screen's steps take, in rough nanoseconds on one core. Declarations read this without numba."""

from torchknn._core.metric import Metric
from torchknn._engines.compiled.costs import insert_nanoseconds, measure_nanoseconds

CALL_NANOSECONDS, LOOKUP_NANOSECONDS = 1e5, 1.5e4
AXES = 191
"""The principal axes of a projection. With the length of the rest, they fill three panels."""


def coding_nanoseconds(columns: int) -> float:
    """Coding one point."""
    return 40 + 0.55 * columns


def byte_pair_nanoseconds(columns: int) -> float:
    """Sweeping one pair of byte codes."""
    return 0.04 + 0.0025 * columns


def survivor_nanoseconds(metric: Metric, rows: int, columns: int, k: int) -> float:
    """All that a query spends on the rows that a screen cannot rule out."""
    survivors = (15 + 2.5 * k) * (
        1 + (columns / 2000) ** 1.5
    )  # the more columns, the more alike all distances
    return min(rows, survivors) * (30 + measure_nanoseconds(metric, columns) + insert_nanoseconds(k) / 3)


def symmetric_nanoseconds(k: int, columns: int) -> float:
    """What a query costs extra when each pair is swept once, as its state is seldom in the cache."""
    return (5 + k) * (500 + columns)


def repays_projection(rows: int, queries: int) -> bool:
    """Whether a job is large enough to repay finding principal axes, and projecting on them."""
    return queries >= 1500 and rows >= 15_000

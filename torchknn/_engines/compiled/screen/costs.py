"""What a screen's steps take, in rough nanoseconds on one core. Declarations read this without numba."""

AXES = 191
"""The principal axes of a projection. With the length of the rest, they fill three panels."""


def coding_nanoseconds(columns: int) -> float:
    """Coding one point."""
    return 40 + 0.55 * columns


def repays_projection(rows: int, queries: int) -> bool:
    """Whether a job is large enough to repay finding principal axes, and projecting on them."""
    return queries >= 1500 and rows >= 15_000

"""How many cells a job gets, and what they take, in rough nanoseconds on one core."""

import math

from torchknn._engines.compiled.screen.costs import (
    byte_pair_nanoseconds,
    coding_nanoseconds,
    survivor_nanoseconds,
)
from torchknn._engines.declaration import Job

SAMPLED_PER_CELL = 16
ROUNDS = 4
TRIAL_QUERIES = 48
MOST_CELLS = 2048
"""The table then takes 32 MB."""
_ROWS_PER_CELL = 192
_QUERIES_PER_CELL = 32
"""Building scores each row against each centre twice, which is then a sixteenth of a full sweep."""


def cell_count(rows: int, queries: int) -> int:
    return max(1, min(rows // _ROWS_PER_CELL, math.ceil(queries / _QUERIES_PER_CELL), MOST_CELLS))


def sample_size(rows: int, cells: int) -> int:
    """How many rows the centres are learnt from."""
    return min(rows, max(cells * SAMPLED_PER_CELL, rows // 10))


def build_nanoseconds(rows: int, columns: int, cells: int) -> float:
    scored = 2 * rows + ROUNDS * sample_size(rows, cells)
    scoring = cells * (byte_pair_nanoseconds(columns) + 0.05)
    return (
        1e6 + rows * (3 * coding_nanoseconds(columns) + 30) + scored * scoring + cells * (cells * 15 + 3000)
    )


def query_nanoseconds(job: Job, share: float) -> float:
    """A query that sweeps this share of the rows, with its part of the build."""
    cells, pair = cell_count(job.rows, job.queries), byte_pair_nanoseconds(job.columns)
    finding = 2 * coding_nanoseconds(job.columns) + cells * (2 * pair + 0.1 + 10 * share)
    sweeping = 1.4 * share * job.rows * pair + survivor_nanoseconds(job.metric, job.rows, job.columns, job.k)
    return finding + sweeping + build_nanoseconds(job.rows, job.columns, cells) / job.queries

"""What the cells support and cost."""

from torchknn._core.metric import Kind
from torchknn._engines.compiled.costs import fits_kernels
from torchknn._engines.compiled.screen.costs import CALL_NANOSECONDS
from torchknn._engines.declaration import Cost, Declaration, Job

from .costs import SAMPLED_PER_CELL, build_nanoseconds, cell_count, query_nanoseconds

_LEAST_CELLS = 32
_BEST_SHARE = 0.05


def _cost(job: Job) -> Cost | None:
    """The engine builds on its first search. `build` is its trial, counted twice as it has one thread."""
    cells = cell_count(job.rows, job.queries)
    if cells < _LEAST_CELLS:
        return None
    trial = 2 * (build_nanoseconds(cells * SAMPLED_PER_CELL, job.columns, cells) + 1e4 * job.columns)
    return Cost(trial, query_nanoseconds(job, _BEST_SHARE), CALL_NANOSECONDS, hopeful=True)


CELLS = Declaration(
    "cells",
    "compiled.cells.engine:CellsEngine",
    lambda job: fits_kernels(job) and job.metric.kind in (Kind.EUCLIDEAN, Kind.COSINE),
    _cost,
    masks=True,
    ties=True,
    radius=True,
    compiled=True,
    distinct="compiled.copies:distinct_queries",
    device_type="cpu",
)

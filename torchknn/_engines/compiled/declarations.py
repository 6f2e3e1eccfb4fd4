"""What the scan and the tree support and cost."""

import math

from torchknn._engines.declaration import Cost, Declaration, Job

from .costs import fits_kernels, insert_nanoseconds, measure_nanoseconds

_ALWAYS_PRUNED_COLUMNS = 4
_TREE_COLUMNS = 32


def _scan_cost(job: Job) -> Cost:
    improvements = job.k * (1 + math.log(job.rows / job.k))
    measuring = job.rows * 0.6 * measure_nanoseconds(job.metric, job.columns)
    return Cost(0, measuring + improvements * insert_nanoseconds(job.k) / 2)


def _tree_cost(job: Job) -> Cost | None:
    if job.columns > _TREE_COLUMNS:
        return None
    always_pruned = job.metric.dimensions(job.columns) <= _ALWAYS_PRUNED_COLUMNS and job.metric.p >= 1
    query = 150 + job.k * (40 + measure_nanoseconds(job.metric, job.columns) + job.k / 30)
    return Cost(2e5 + job.rows * (35 + 6 * job.columns), query / job.share, hopeful=not always_pruned)


SCAN = Declaration(
    "scan", "compiled.scan:ScanEngine", fits_kernels, _scan_cost, compiled=True, device_type="cpu"
)
TREE = Declaration(
    "tree",
    "compiled.tree.engine:TreeEngine",
    lambda job: fits_kernels(job) and job.metric.follows_norm,
    _tree_cost,
    compiled=True,
    distinct="compiled.copies:distinct_queries",
    device_type="cpu",
)

"""What the scan and the tree support and cost."""

import math

from torchknn._engines.declaration import Cost, Declaration, Job

from .costs import SCAN_STEP, fits_kernels, looseness, measure_nanoseconds, reading_nanoseconds, tree_columns

_ALWAYS_PRUNED_COLUMNS = 4


def _measured(job: Job) -> float:
    """The rows that are as near as a query's k-th by the pruning norm."""
    growth = job.columns / 2 * math.log(looseness(job.metric, job.columns))
    return job.k * math.exp(min(growth, 30))


def _scan_cost(job: Job) -> Cost:
    rows = max(1.0, job.rows * job.share)
    measured = min(rows, 1.3 * _measured(job) * (1 + math.log(max(1, rows / max(1024, job.k)))))
    sweeping = rows * (job.columns + 3) * SCAN_STEP * (1 if job.metric.p == 2 else 1.3)
    block = min(job.queries / job.calls, 64)
    reading = (job.rows * 0.5 + rows * reading_nanoseconds(block, job.rows, job.columns)) / block
    return Cost(0, 60 + reading + sweeping + measured * (measure_nanoseconds(job.metric, job.columns) + 12))


def _tree_cost(job: Job) -> Cost:
    """With more columns, this is the cost on rows that vary in just a few directions."""
    dimensions, held = job.metric.dimensions(job.columns), tree_columns(job.columns)
    always_pruned = dimensions <= _ALWAYS_PRUNED_COLUMNS and job.metric.p >= 1
    measured = job.k if held == job.columns else 32 + 2 * job.k
    query = 40 * min(held, dimensions) + measured * (35 + measure_nanoseconds(job.metric, job.columns))
    build = 6e4 + 4e3 * job.columns + job.rows * (15 + 6 * min(held, dimensions) + job.columns / 2)
    return Cost(build, query / job.share, hopeful=not always_pruned, forecast=1.5e5 + 6e3 * job.columns)


SCAN = Declaration(
    "scan",
    "compiled.scan.engine:ScanEngine",
    fits_kernels,
    _scan_cost,
    masks=True,
    spans=True,
    ties=True,
    radius=True,
    compiled=True,
    device_type="cpu",
)
TREE = Declaration(
    "tree",
    "compiled.tree.engine:TreeEngine",
    lambda job: fits_kernels(job) and job.metric.follows_norm,
    _tree_cost,
    masks=True,
    ties=True,
    radius=True,
    lookups=True,
    compiled=True,
    forecast="compiled.tree.engine:forecast",
    distinct="compiled.copies:distinct_queries",
    device_type="cpu",
)

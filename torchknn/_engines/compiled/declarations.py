"""What the scan and the tree support and cost."""

import math

from torchknn._core.metric import Kind
from torchknn._engines.declaration import Cost, Declaration, Job

from .costs import SCAN_STEP, fits_kernels, measure_nanoseconds, tree_columns

_ALWAYS_PRUNED_COLUMNS = 4


def _scan_cost(job: Job) -> Cost:
    rows, measuring = max(1.0, job.rows * job.share), measure_nanoseconds(job.metric, job.columns)
    measured = min(rows, 1.2 * job.k * (1 + math.log(max(1, rows / max(1024, job.k)))))
    if job.metric.kind == Kind.GENERAL and job.columns > _ALWAYS_PRUNED_COLUMNS:
        measured = rows * min(1, job.columns / 32)
    sweeping = rows * (job.columns + 4) * SCAN_STEP * (1 if job.metric.follows_norm else 1.5)
    reading = (job.rows * 0.5 + rows * (1.5 + job.columns * 0.1)) / min(job.queries, 64)
    return Cost(0, 60 + reading + sweeping + measured * (measuring + 15))


def _tree_cost(job: Job) -> Cost:
    always_pruned = job.metric.dimensions(job.columns) <= _ALWAYS_PRUNED_COLUMNS and job.metric.p >= 1
    query = 150 + job.k * (35 + measure_nanoseconds(job.metric, job.columns))
    build = 6e4 + job.rows * (15 + 6 * tree_columns(job.columns) + job.columns / 4)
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
    compiled=True,
    forecast="compiled.tree.engine:forecast",
    distinct="compiled.copies:distinct_queries",
    device_type="cpu",
)

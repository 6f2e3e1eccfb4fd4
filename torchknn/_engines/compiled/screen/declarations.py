"""What the screen supports and costs."""

from torchknn._core.metric import Kind
from torchknn._engines.compiled.costs import fits_kernels, insert_nanoseconds, measure_nanoseconds
from torchknn._engines.declaration import Cost, Declaration, Job


def _cost(job: Job) -> Cost:
    sweep = 0.07 + job.columns * (0.04 if job.metric.kind == Kind.GENERAL else 0.004)
    survivor = 30 + measure_nanoseconds(job.metric, job.columns) + insert_nanoseconds(job.k) / 3
    query = job.rows * sweep + min(job.rows, 15 + 2.5 * job.k) * survivor
    return Cost(2e5 + job.rows * (55 + 0.9 * job.columns), query)


SCREEN = Declaration(
    "screen",
    "compiled.screen.engine:ScreenEngine",
    fits_kernels,
    _cost,
    masks=True,
    ties=True,
    radius=True,
    compiled=True,
    distinct="compiled.copies:distinct_queries",
    device_type="cpu",
    elsewhere="cuda-screen",
)

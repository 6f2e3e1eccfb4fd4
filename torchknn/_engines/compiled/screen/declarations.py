"""What the screen supports and costs."""

from torchknn._core.metric import Kind
from torchknn._engines.compiled.costs import fits_kernels
from torchknn._engines.declaration import Cost, Declaration, Job

from .costs import (
    CALL_NANOSECONDS,
    LOOKUP_NANOSECONDS,
    byte_pair_nanoseconds,
    coding_nanoseconds,
    survivor_nanoseconds,
    symmetric_nanoseconds,
)

_PAIR_FACTORS = {Kind.MANHATTAN: 1.7, Kind.CHEBYSHEV: 2.7, Kind.GENERAL: 16.0}


def _cost(job: Job) -> Cost:
    factor = _PAIR_FACTORS.get(Kind.CHEBYSHEV if job.metric.p > 8 else job.metric.kind, 1.0)
    sweeping = job.rows * factor * byte_pair_nanoseconds(job.columns)
    if job.among_rows and job.metric.kind in (Kind.EUCLIDEAN, Kind.COSINE):
        sweeping = min(sweeping, sweeping / 2 + symmetric_nanoseconds(job.k, job.columns))
    surviving = survivor_nanoseconds(job.metric, job.rows, job.columns, job.k)
    coding = coding_nanoseconds(job.columns)
    call = LOOKUP_NANOSECONDS + 3 * sweeping if job.lookups else CALL_NANOSECONDS  # a band is seldom full
    return Cost(1.5e5 + job.columns * 1500 + job.rows * coding, coding + sweeping + surviving, call)


SCREEN = Declaration(
    "screen",
    "compiled.screen.engine:ScreenEngine",
    fits_kernels,
    _cost,
    masks=True,
    ties=True,
    radius=True,
    lookups=True,
    compiled=True,
    distinct="compiled.copies:distinct_queries",
    device_type="cpu",
    elsewhere="cuda-screen",
)

"""What the steps of the compiled engines take, in rough nanoseconds on one core."""

import math

from torchknn._core.metric import Kind, Metric
from torchknn._engines.declaration import Job

BETWEEN_PAUSES = 5e7
"""How long a kernel runs before it returns to Python, where Ctrl-C can stop it."""
WORTH_A_THREAD = 1e5
"""Less work is done sooner than another thread wakes up."""
TREE_STEP = 1.8
"""One column of a node or a leaf that a walk of the tree visits. The visit itself is worth 8."""
SCAN_STEP = 0.016
"""One column of a pair that the scan bounds."""
_CACHED_VALUES = 1 << 22


def reading_nanoseconds(queries: float, rows: float, columns: int) -> float:
    """The scan's reading of one row for a block of queries. A lone query needs no panels made."""
    return 0.8 + 0.025 * columns if queries < 2 and rows * columns <= _CACHED_VALUES else 1.5 + 0.13 * columns


def scan_nanoseconds(queries: int, rows: int, columns: int) -> float:
    """The scan's bounds for all the pairs."""
    reading = (1 + queries // 64) * reading_nanoseconds(queries, rows, columns)
    return rows * (reading + queries * (columns + 8) * SCAN_STEP)


def measure_nanoseconds(metric: Metric, columns: int) -> float:
    """Measuring one pair exactly."""
    return {Kind.GENERAL: 40 + 2.5 * columns, Kind.HAVERSINE: 80}.get(metric.kind, 12 + 0.15 * columns)


def listing_nanoseconds(places: int, measuring: float) -> float:
    """Filling so many places of the scan's lists, with rows that each take `measuring`."""
    return places * (measuring + 15)


def insert_nanoseconds(k: int) -> float:
    """A short list moves half its entries, and a long one sorts them in batches."""
    return 8 + min(k, 256) / 12


def pruning_metric(metric: Metric) -> Metric:
    """The quick norm that is nearest to a metric's own: the tree and the scan rule rows out by it."""
    return Metric.named("minkowski", 1.0 if metric.p <= 1.4 else 2.0 if metric.p <= 4 else math.inf)


def looseness(metric: Metric, columns: int) -> float:
    """The most by which the `pruning_metric` can differ, as a factor, between two pairs at one distance."""
    pruning = pruning_metric(metric)
    return metric.stretch(pruning.p, columns) * pruning.stretch(metric.p, columns)


def tree_columns(columns: int) -> int:
    """How many columns a tree holds. Where wide rows suit a tree at all, their widest columns bound them."""
    return columns if columns <= 24 else 16


def fits_kernels(job: Job) -> bool:
    """Kernels take dense rows, and count rows and columns in 32 bits."""
    return not job.sparse and job.rows < 2**31 and job.columns < 2**20

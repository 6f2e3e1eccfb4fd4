"""What the steps of the compiled engines take, in rough nanoseconds on one core."""

from torchknn._core.metric import Kind, Metric
from torchknn._engines.declaration import Job

BETWEEN_PAUSES = 5e7
"""How long a kernel runs before it returns to Python, where Ctrl-C can stop it."""
WORTH_A_THREAD = 1e5
"""Less work is done sooner than another thread wakes up."""
TREE_STEP = 2.2
"""One column of a node or a leaf that a walk of the tree visits. The visit itself is worth 8."""
SCAN_STEP = 0.012
"""One column of a pair that the scan bounds."""


def measure_nanoseconds(metric: Metric, columns: int) -> float:
    """Measuring one pair exactly."""
    return {Kind.GENERAL: 40 + 2.5 * columns, Kind.HAVERSINE: 80}.get(metric.kind, 12 + 0.15 * columns)


def insert_nanoseconds(k: int) -> float:
    """A sorted list moves half its entries."""
    return 8 + k / 12


def tree_columns(columns: int) -> int:
    """How many columns a tree holds. Where wide rows suit a tree at all, their widest columns bound them."""
    return columns if columns <= 24 else 16


def fits_kernels(job: Job) -> bool:
    """Kernels take dense rows, and count rows and columns in 32 bits."""
    return not job.sparse and job.rows < 2**31 and job.columns < 2**20

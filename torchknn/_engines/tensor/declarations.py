"""What the tensor engines support and cost. The figures for a card are estimates for an H100."""

import math
from dataclasses import replace
from functools import lru_cache

from torchknn._core.metric import Kind, Metric
from torchknn._engines.declaration import Cost, Declaration, Job

LEAF_ROWS = 32
_LAUNCH = 6e3


@lru_cache(maxsize=256)
def leaves_to_open(k: int, leaf: int, columns: int) -> int:
    """Enough for all but one query in fifty: the cubes that a ball of k rows meets, by Steiner's formula."""
    columns = min(columns, 10)
    balls = [math.pi ** (n / 2) / math.gamma(n / 2 + 1) for n in range(columns + 1)]
    radius = (k / leaf / balls[-1]) ** (1 / columns)
    met = sum(math.comb(columns, n) * ball * radius**n for n, ball in enumerate(balls))
    return math.ceil(1.1 * met + math.sqrt(met) + 1)


def kernels_save(metric: Metric, rows: int, queries: int, columns: int, k: int) -> float:
    """The nanoseconds by which Triton's kernels shorten a search."""
    pair = 0.003 if metric.p == 2 else 0.03 * columns if columns <= 16 else 1 + 0.001 * columns
    return 4e5 + queries * (rows * pair + (2 * k + 16) * columns * 0.03)


def _dense(job: Job) -> bool:
    return not job.sparse


def _measuring(job: Job) -> float:
    """The k best of one query, on the CPU."""
    return (1.5 * job.k + 16) * (100 + job.columns * (100 if job.metric.kind == Kind.GENERAL else 4))


def _direct_cost(job: Job) -> Cost:
    if job.device.type == "cuda":
        pair = 0.01 * job.columns if job.columns <= 16 else 1 + 0.001 * job.columns
        return Cost(0, job.rows * (pair + 0.02), call=30 * _LAUNCH)
    term = 12 if job.metric.kind == Kind.GENERAL else 0.8 if job.metric.follows_norm else 0.1
    return Cost(0, job.rows * (4 + job.columns * (term + 2 * job.spans)) + _measuring(job), call=2e5)


def _torch_screen_cost(job: Job) -> Cost | None:
    if job.device.type == "cuda" or job.metric.p != 2 or job.spans:
        return None
    query = job.rows * (2 + job.columns / 16) + _measuring(job) + 20 * job.columns
    return Cost(job.rows * job.columns * 10, query, call=6e5)


def _cuda_screen_cost(job: Job) -> Cost:
    """Midway between plain torch and the kernels, as either may serve."""
    pair = 0.002 + job.columns * (4e-6 if job.metric.p == 2 and not job.spans else 1e-4)
    build = 0 if job.spans else 4e5 + job.rows * job.columns * 0.004
    return Cost(build, job.rows * pair, call=31 * _LAUNCH)


def _tree_cost(job: Job) -> Cost | None:
    columns, levels = job.metric.dimensions(job.columns), math.log2(max(2, job.rows / LEAF_ROWS))
    if columns > 8:
        return None
    terms = min(job.rows, leaves_to_open(job.k, LEAF_ROWS, columns) * LEAF_ROWS) * columns
    if job.device.type == "cuda":
        return Cost(levels * (7 * _LAUNCH + job.rows * 0.2), terms * 0.03, call=120 * _LAUNCH)
    term = 12 if job.metric.kind == Kind.GENERAL else 6
    return Cost(levels * (1e5 + job.rows * 25), terms * term + _measuring(job), call=8e5)


DIRECT = Declaration(
    "direct", "tensor.direct:DirectEngine", _dense, _direct_cost, masks=True, spans=True, ties=True
)
TORCH_SCREEN = Declaration(
    "torch-screen",
    "tensor.screen:TorchScreenEngine",
    _dense,
    _torch_screen_cost,
    masks=True,
    spans=True,
    ties=True,
)
TORCH_TREE = Declaration(
    "torch-tree",
    "tensor.tree:TorchTreeEngine",
    lambda job: _dense(job) and job.metric.follows_norm,
    _tree_cost,
    ties=True,
)
CUDA_SCREEN = replace(
    TORCH_SCREEN,
    name="cuda-screen",
    path="tensor.screen:CudaScreenEngine",
    cost=_cuda_screen_cost,
    device_type="cuda",
)
TRITON = replace(TORCH_SCREEN, name="triton", path="tensor.screen:TritonEngine", cost=lambda job: None)

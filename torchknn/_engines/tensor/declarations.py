"""What the tensor engines support and cost."""

from torchknn._core.metric import Kind
from torchknn._engines.declaration import Cost, Declaration, Job


def _supported(job: Job) -> bool:
    return not job.sparse and job.metric.follows_norm


def _measuring(job: Job) -> float:
    """The k best of one query, on the CPU."""
    return job.k * (200 + job.columns * (150 if job.metric.kind == Kind.GENERAL else 6))


def _direct_cost(job: Job) -> Cost:
    if job.device.type == "cuda":
        return Cost(0, job.rows)
    cdist = 4 + job.columns * (12 if job.metric.kind == Kind.GENERAL else 0.8)
    return Cost(0, job.rows * cdist + _measuring(job), call=3e5)


def _screen_cost(job: Job) -> Cost | None:
    if job.device.type == "cuda":
        return Cost(4e6, 0) if job.metric.p == 2 or job.columns <= 8 else None
    query = job.rows * (4 + job.columns / 16) + 2 * _measuring(job) + 20 * job.columns
    return Cost(job.rows * job.columns * 20, query, call=6e5) if job.metric.p == 2 else None


DIRECT = Declaration("direct", "tensor.direct:DirectEngine", _supported, _direct_cost)
TORCH_SCREEN = Declaration("torch-screen", "tensor.screen:TorchScreenEngine", _supported, _screen_cost)
TRITON = Declaration("triton", "tensor.triton.fused:TritonEngine", _supported, lambda job: None)

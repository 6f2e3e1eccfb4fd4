"""What the sparse engines support and cost. A `Job` does not say how full the rows are, so it is a guess."""

from torchknn._engines.declaration import Cost, Declaration, Job


def _supported(job: Job) -> bool:
    return job.sparse and job.metric.takes_sparse and job.rows < 2**31


SPARSE = Declaration(
    "sparse",
    "sparse.engine:SparseEngine",
    _supported,
    lambda job: Cost(job.rows * 1000, job.rows * 4 + job.k * 1000, call=1e5),
    masks=True,
    ties=True,
    radius=True,
    compiled=True,
)
SPARSE_DIRECT = Declaration(
    "sparse-direct",
    "sparse.direct:SparseDirectEngine",
    _supported,
    lambda job: Cost(job.rows * 1000, job.rows * 100 + job.k * 20_000, call=5e5),
    masks=True,
    radius=True,
)

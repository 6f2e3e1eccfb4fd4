"""Count a workload's default path without a GPU. docs/cuda.md gives the method."""

from typing import Any

import numpy as np
import torch

from torchknn._engines.tensor.triton import trust
from torchknn._util import devices

from . import cuda_twins
from .cuda_counter import Counts, Patches, counting, pretend_cuda
from .cuda_jobs import Job, tensors

_WIDE = 64
_DISTINCT_QUERIES = 100


def use_twins(patch: Patches, counts: Counts) -> None:
    """Let twins do the kernels' work, as in a process that has started and proved its kernels."""

    def launch(kernel: str, programs: int, device: torch.device, **arguments: Any) -> None:
        counts.add(1, 0, cuda_twins.run(kernel, arguments))

    patch.setattr(trust, "launch", launch)
    patch.setattr(trust, "interpreted", lambda: False)
    patch.setattr(trust, "_present", lambda device: True)
    patch.setattr(trust, "_NANOSECONDS_WORTH_STARTING", 0)
    patch.setattr(trust.TRITON, "_failed", set())


def count(job: Job, scale: float = 1.0, *, triton: bool = True) -> Counts:
    """What one call asks of the card, with its inputs already there."""
    data = job.load(scale)
    if data.rows.shape[-1] >= _WIDE:  # a CPU cannot bound every pair; the twins bound equal queries once
        data = data._replace(queries=np.resize(data.queries[:_DISTINCT_QUERIES], data.queries.shape))
    with counting() as (counts, patch):
        patch.setattr(devices, "_working_bytes", {})
        if triton:
            use_twins(patch, counts)
        call = job.call(*tensors(data, lambda values: pretend_cuda.marked(torch.from_numpy(values))))
        counts.clear()
        call()
        if not trust.TRITON.trusted(pretend_cuda.GPU):
            raise RuntimeError("a twin's bound exceeded a measured distance")
    return counts

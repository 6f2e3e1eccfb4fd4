"""Principal axes: on real data a few of them carry most of every distance, and bound it cheaply."""

import numpy as np
import torch
from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._engines.sampling import CLAMP, Frame, sample_coordinates

from .costs import AXES

_SAMPLE = 1536
_SAMPLED_VALUES = 1 << 23
_ENOUGH = 0.85


def principal_axes(rows: Tensor, metric: Metric, frame: Frame) -> np.ndarray | None:
    """Orthonormal (columns, AXES) that hold most of the variance, or None if there are no such axes.

    They span the leading subspace in random directions, so that the coordinates are of like size and
    one int8 scale suits them all.
    """
    size = min(_SAMPLE, _SAMPLED_VALUES // rows.shape[1])
    if size < 2 * AXES:
        return None
    framed = torch.from_numpy(sample_coordinates(rows, metric, size))
    framed.sub_(torch.from_numpy(frame.centre)).mul_(frame.gain).clamp_(-CLAMP, CLAMP)
    framed /= framed.norm(dim=1, keepdim=True).clamp(min=1.0)
    learnt, held_out = framed[size // 16 :], framed[: size // 16]
    random = torch.randn(
        len(learnt), AXES, generator=torch.Generator().manual_seed(0), dtype=torch.float64, device="cpu"
    )
    axes = learnt.T @ random
    axes = torch.linalg.qr(learnt.T @ (learnt @ axes)).Q
    if not float((held_out @ axes).square().sum()) > _ENOUGH * float(held_out.square().sum()):
        return None
    return (axes @ torch.linalg.qr(random[:AXES]).Q).numpy()

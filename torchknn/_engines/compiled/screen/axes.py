"""Principal axes: on real data a few of them carry most of every distance, and bound it cheaply."""

import numpy as np
import torch
from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._engines.sampling import CLAMP, Frame, sample_coordinates

from .costs import AXES

_SAMPLE = 1536
_SAMPLED_VALUES = 1 << 23
_FEW = 48
_ENOUGH = 0.85


def principal_axes(rows: Tensor, metric: Metric, frame: Frame) -> np.ndarray | None:
    """Orthonormal (columns, AXES) that hold most of the variance, or None if there are no such axes.

    They span the leading subspace in random directions, so that the coordinates are of like size and
    one int8 scale suits them all.
    """
    size = min(_SAMPLE, _SAMPLED_VALUES // rows.shape[1])
    if size < 2 * AXES or not _may_have_axes(_framed(rows, metric, frame, _FEW).numpy()):
        return None
    framed = _framed(rows, metric, frame, size)
    learnt, held_out = framed[size // 16 :], framed[: size // 16]
    random = torch.randn(
        len(learnt), AXES, generator=torch.Generator().manual_seed(0), dtype=torch.float64, device="cpu"
    )
    axes = learnt.T @ random
    axes = torch.linalg.qr(learnt.T @ (learnt @ axes)).Q
    if not float((held_out @ axes).square().sum()) > _ENOUGH * float(held_out.square().sum()):
        return None
    return (axes @ torch.linalg.qr(random[:AXES]).Q).numpy()


def _framed(rows: Tensor, metric: Metric, frame: Frame, size: int) -> Tensor:
    """A sample in the frame, with no row longer than 1."""
    framed = torch.from_numpy(sample_coordinates(rows, metric, size))
    framed.sub_(torch.from_numpy(frame.centre)).mul_(frame.gain).clamp_(-CLAMP, CLAMP)
    return framed.div_(framed.norm(dim=1, keepdim=True).clamp(min=1.0))


def _may_have_axes(few: np.ndarray) -> bool:
    """Axes that hold a share s of the variance make unit rows' mean squared product at least s^2 / AXES."""
    products = np.einsum("ij,kj->ik", few, few)
    lengths = products.diagonal().copy()
    np.fill_diagonal(products, 0)
    return bool(np.square(products).mean() >= 0.7 * (_ENOUGH * lengths.mean()) ** 2 / AXES)

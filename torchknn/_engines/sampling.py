"""What the engines learn from a small, fixed sample of the rows. It steers speed, never the answer."""

import math
import random
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchknn._core.metric import Metric

CLAMP = 2.0**40
"""Framed coordinates are clamped to this size, so that float32 holds their sums of squares."""


@lru_cache(maxsize=32)
def _positions(rows: int, size: int) -> np.ndarray:
    return np.sort(random.Random(0).sample(range(rows), min(size, rows)))


def sample(rows: Tensor, size: int) -> np.ndarray:
    """Up to `size` different rows, on the host."""
    chosen = _positions(len(rows), size)
    if rows.is_cpu and rows.dtype != torch.bfloat16:
        return rows.numpy().take(chosen, 0)
    values = rows[torch.from_numpy(chosen).to(rows.device, non_blocking=True)].cpu()
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy()


def sample_coordinates(rows: Tensor, metric: Metric, size: int) -> np.ndarray:
    """A sample in float64, as unit vectors under cosine."""
    values = sample(rows, size).astype(np.float64)
    if metric.unit_length:
        values /= np.maximum(np.abs(values).max(1, keepdims=True), 1e-300)
        values /= np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1.0)
    return values


def has_many_copies(rows: Tensor) -> bool:
    """Whether equal rows are common. In 2 sqrt(n) rows, two pairs match if every row has one copy."""
    if len(rows) < 256:
        return False
    values = sample(rows, 2 * math.isqrt(len(rows)))
    whole_rows = values.view(f"V{values.strides[0]}").ravel().tolist()
    return len(whole_rows) - len(set(whole_rows)) > 2


class Frame(NamedTuple):
    """Where a screen puts the data: at (x - centre) * gain, clamped.

    Shifting changes no distance, scaling changes all alike, and clamping only shortens them, so a
    lower bound in the frame is one in the data. In the frame, low precision loses least.
    """

    centre: np.ndarray
    gain: float

    @staticmethod
    def of(rows: Tensor, metric: Metric, *, centred: bool = True) -> "Frame":
        """The frame in which a typical row's largest coordinate is near 1. The gain is a power of two."""
        values = sample_coordinates(rows, metric, 127)
        centre = np.sort(values, axis=0)[len(values) // 2]
        sizes = np.sort(np.abs(values - centre).max(1))
        sizes = sizes[sizes > 0]
        typical = float(sizes[len(sizes) // 2]) if len(sizes) else 1.0
        if not centred:
            typical, centre = max(typical, float(np.abs(centre).max()) * 2.0**-30), np.zeros_like(centre)
        return Frame(centre, math.ldexp(1.0, -max(math.frexp(typical)[1], -900)))

"""Light tensor operations that run on one CPU thread, through NumPy, and as usual on other devices.

Torch would wake its thread team for them, whose threads then spin for milliseconds: on the cores that
the next search needs, and for longer than the operation took.
"""

import numpy as np
import torch
from torch import Tensor

_NUMPY = {torch.float32: np.float32, torch.float64: np.float64}


def take(values: Tensor, places: Tensor) -> Tensor:
    """`values[places]`, never a view."""
    if not places.ndim:
        return take(values, places[None])[0]
    if not (values.is_cpu and places.is_cpu) or values.requires_grad:
        return values.to(places.device)[places]
    return torch.from_numpy(values.numpy().take(places.numpy(), 0))


def cast(values: Tensor, dtype: torch.dtype) -> Tensor:
    """`values.to(dtype)`, for float32 and float64."""
    if values.dtype == dtype or not values.is_cpu or values.requires_grad:
        return values.to(dtype)
    with np.errstate(over="ignore"):
        return torch.from_numpy(values.numpy().astype(_NUMPY[dtype]))


def first_largest(table: Tensor) -> Tensor:
    """The column of each row's largest value; of equal ones, the first."""
    return torch.from_numpy(table.detach().numpy().argmax(1)) if table.is_cpu else table.argmax(1)


def tally(slots: Tensor, weights: Tensor | None, width: int) -> Tensor:
    """For each row of `slots`, `width` totals of its weights (or of ones), each added from left to right."""
    count = slots.shape[0]
    if slots.is_cpu and count and (weights is None or not weights.requires_grad):
        cells = slots.numpy() + np.arange(0, count * width, width)[:, None]
        totals = np.bincount(
            cells.ravel(), None if weights is None else weights.numpy().ravel(), count * width
        )
        return torch.from_numpy(totals.reshape(count, width))
    if weights is None:
        return slots.new_zeros((count, width)).scatter_add_(1, slots, torch.ones_like(slots))
    sums = weights.new_zeros((count, width))
    for slot, weight in zip(slots.split(1, 1), weights.split(1, 1), strict=True):
        sums.scatter_add_(1, slot, weight)  # one at a time: CUDA adds those of a single call in any order
    return sums

"""Checks of the masks and groups that users pass."""

from typing import Any

import torch
from torch import Tensor

from torchknn._util.errors import Argument, InputError, InputTypeError

from .ids import as_array, as_integers


def as_mask(mask: Any, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """A flat copy of a checked mask."""
    values = mask if isinstance(mask, Tensor) else as_array("mask", mask)
    if values.shape != shape:
        wanted = f"a boolean for each row, in the shape {tuple(shape)}"
        raise InputError(Argument("mask"), f" must have {wanted}; got shape {tuple(values.shape)}")
    if values.dtype not in (torch.bool, bool) and all(shape):
        raise InputTypeError(Argument("mask"), f" must hold booleans; got {values.dtype}")
    if isinstance(values, Tensor):
        return values.to(device, torch.bool, copy=True).flatten()
    return torch.from_numpy(values.astype(bool).ravel()).to(device)


def as_groups(name: str, groups: Any, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """A flat int64 copy of the groups of rows or queries that have this leading shape."""
    values = as_array(name, groups)
    if values.shape != shape:
        wanted = f"an integer for each point, in the shape {tuple(shape)}"
        raise InputError(Argument(name), f" must have {wanted}; got shape {values.shape}")
    return torch.from_numpy(as_integers(name, values.ravel())).to(device)


def check_grouped(has_groups: bool, query_groups: Any) -> None:
    """Refuse groups on one side alone."""
    if has_groups and query_groups is None:
        raise InputError(Argument("query_groups"), " must give each query's group, as the rows have groups")
    if query_groups is not None and not has_groups:
        raise InputError(Argument("query_groups"), " needs ", Argument("groups"), ", and the rows have none")

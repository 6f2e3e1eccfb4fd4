"""Reading (inputs, labels) batches from a DataLoader."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import default_collate

from torchknn._core.inputs import as_numbers
from torchknn._util.errors import InputError, InputTypeError


def batches(name: str, loader: Any) -> Iterator[tuple[Any, Any]]:
    """The first two items of each batch of a DataLoader, or of any iterable like one; at least one batch."""
    needed = f"a DataLoader of (inputs, labels) batches{', or y must be given' if name == 'X' else ''}"
    if hasattr(loader, "shape") or not isinstance(loader, Iterable):
        raise InputTypeError(f"{name} must be {needed}; got {type(loader).__name__}")
    batch = None
    for batch in loader:
        if not isinstance(batch, tuple | list) or len(batch) < 2 or not hasattr(batch[1], "__len__"):
            raise InputTypeError(f"{name} must be {needed}; got a batch that is not such a pair")
        yield batch[0], batch[1]
    if batch is None:
        raise InputError(f"{name} must have at least one batch; got none")


def row_batches(name: str, loader: Any) -> Iterator[tuple[Any, Any]]:
    """`batches` as rows. A DataLoader collates samples that are lists into a tensor for each column."""
    collated = getattr(loader, "collate_fn", None) is default_collate
    for rows, targets in batches(name, loader):
        yield (_joined(name, rows), _joined("y", targets)) if collated else (rows, targets)


def _joined(name: str, columns: Any) -> Any:
    if not (isinstance(columns, tuple | list) and columns and all(isinstance(c, Tensor) for c in columns)):
        return columns
    if len({column.dtype for column in columns}) > 1:
        columns = [as_numbers(name, column) for column in columns]  # these promote without loss
    return torch.stack(columns, 1)

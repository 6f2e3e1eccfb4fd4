"""Reading (inputs, labels) batches from a DataLoader."""

from collections.abc import Iterable, Iterator
from typing import Any


def batches(name: str, loader: Any) -> Iterator[tuple[Any, Any]]:
    """The first two items of each batch of a DataLoader, or of any iterable like one; at least one batch."""
    needed = f"a DataLoader of (inputs, labels) batches{', or y must be given' if name == 'X' else ''}"
    if hasattr(loader, "shape") or not isinstance(loader, Iterable):
        raise TypeError(f"{name} must be {needed}; got {type(loader).__name__}")
    batch = None
    for batch in loader:
        if not isinstance(batch, tuple | list) or len(batch) < 2 or not hasattr(batch[1], "__len__"):
            raise TypeError(f"{name} must be {needed}; got a batch that is not such a pair")
        yield batch[0], batch[1]
    if batch is None:
        raise ValueError(f"{name} must have at least one batch; got none")

"""Reading (inputs, labels) batches from a DataLoader, less the padding that a `DistributedSampler` adds."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import BatchSampler, DistributedSampler, default_collate

from torchknn._core.frames import check_aligned
from torchknn._core.inputs import as_numbers, result_dtype
from torchknn._util.errors import Argument, InputError, InputTypeError


def batches(name: str, loader: Any) -> Iterator[tuple[Any, int]]:
    """Each of at least one batch, and how many samples it has if its last one is padding; else 0."""
    if hasattr(loader, "shape") or not isinstance(loader, Iterable):
        raise InputTypeError(Argument(name), f" must be {_needed(name)}; got {type(loader).__name__}")
    padded, samples = _padded_batch(name, loader)
    number = -1
    for number, batch in enumerate(loader):
        yield batch, samples if number == padded else 0
    if number < 0:
        raise InputError(Argument(name), " must have at least one batch; got none")


def row_batches(name: str, loader: Any) -> Iterator[tuple[Any, Any]]:
    """(rows, targets) batches. A DataLoader collates samples that are lists into a tensor for each column."""
    collated = getattr(loader, "collate_fn", None) is default_collate
    for batch, padded in batches(name, loader):
        if not is_pair(batch):
            raise InputTypeError(Argument(name), f" must be {_needed(name)}; got {described(batch)}")
        rows, targets = (_joined(name, batch[0]), _joined("y", batch[1])) if collated else batch
        check_aligned(rows, y=targets)
        yield unpadded(name, rows, padded), unpadded(name, targets, padded)


def is_pair(batch: Any) -> bool:
    """Whether a batch is (inputs, labels). Of more items than two, any could be the labels."""
    return isinstance(batch, tuple | list) and len(batch) == 2 and hasattr(batch[1], "__len__")


def described(batch: Any) -> str:
    """A batch that is no pair, for a message."""
    if hasattr(batch, "keys"):
        return f"a batch with the keys {list(batch.keys())}"
    if isinstance(batch, tuple | list) and len(batch) != 2:
        return f"a batch of {len(batch)} item{'s' * (len(batch) != 1)}"
    return "a batch that is not such a pair"


def unpadded(name: str, values: Any, padded: int) -> Any:
    """The rows of a batch without its padding, given what `batches` said of it."""
    if padded and len(values) != padded:
        raise _hidden_padding(name, f"its last {padded} samples became {len(values)} rows")
    return values[:-1] if padded else values


def distributed_sampler(loader: Any) -> DistributedSampler | None:
    """The sampler that gives this rank its share of a loader's samples, if there is one."""
    batching = getattr(loader, "batch_sampler", None)
    for sampler in (getattr(loader, "sampler", None), getattr(batching, "sampler", None)):
        if isinstance(sampler, DistributedSampler) and sampler.num_replicas > 1:
            return sampler
    return None


def _padded_batch(name: str, loader: Any) -> tuple[int, int]:
    """The number of the batch that ends in padding, or -1, and its samples. A rank has one repeat at most."""
    sampler: Any = distributed_sampler(loader)
    if sampler is None or len(sampler) != math.ceil(len(sampler.dataset) / sampler.num_replicas):
        return -1, 0
    if len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas)) == len(sampler):
        return -1, 0
    batching = getattr(loader, "batch_sampler", None)
    if type(batching) is not BatchSampler or not getattr(loader, "in_order", True):
        raise _hidden_padding(name, "its batches are not plain runs of that sampler's samples")
    number, earlier = divmod(len(sampler) - 1, batching.batch_size)
    return number, earlier + 1


def _hidden_padding(name: str, cause: str) -> InputError:
    return InputError(
        Argument(name),
        f" has a DistributedSampler, whose padding cannot be left out, as {cause}; "
        "give each rank a Subset of range(rank, len(dataset), ranks) instead",
    )


def _needed(name: str) -> str:
    return f"a DataLoader of (inputs, labels) batches{', or y must be given' if name == 'X' else ''}"


def _joined(name: str, columns: Any) -> Any:
    if not (isinstance(columns, tuple | list) and columns and all(isinstance(c, Tensor) for c in columns)):
        return columns
    if len({column.dtype for column in columns}) > 1:
        columns = [as_numbers(name, column) for column in columns]
        dtype = result_dtype(*columns)
        columns = [column.to(dtype) for column in columns]
    return torch.stack(columns, 1)

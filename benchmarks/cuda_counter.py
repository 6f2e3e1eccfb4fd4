"""Count what a call would ask of a GPU, on CPU tensors that claim to be on one (tests/pretend_cuda.py).

A launch is a torch operation that is neither a view nor an allocation, a copy between host and card, or a
Triton launch. A wait is whatever makes the host wait for the card. Traffic is each launch's inputs and
outputs, once; a gather counts every value that it fetches.
"""

import sys
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import pretend_cuda

_FREE = {
    "empty",
    "empty_like",
    "empty_strided",
    "new_empty",
    "lift_fresh",
    "_unsafe_view",
    "_local_scalar_dense",
}
_GATHERS = {"gather", "index", "index_select", "take"}
_SCATTERS = {"scatter_", "scatter_add_", "index_put_", "index_copy_", "index_add_", "index_fill_", "put_"}
_OVERWRITES = {
    "copy_",
    "fill_",
    "zero_",
    "zeros_like",
    "ones_like",
    "full_like",
    "new_zeros",
    "new_ones",
    "new_full",
}
_WAITS = {"nonzero": 1, "masked_select": 1, "equal": 1, "bincount": 2, "_unique2": 1, "unique_consecutive": 1}
_WAITS |= {"unique_dim": 1, "masked_scatter": 1, "masked_scatter_": 1, "isin": 2}
_READS = {"item", "tolist", "numpy", "__bool__", "__int__", "__float__", "__index__"}
_FROM_HOST = {"tensor", "as_tensor", "new_tensor", "asarray"}


class Counts:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.launches, self.waits, self.bytes = Counter[str](), Counter[str](), Counter[str]()
        """Each by the line of torchknn that caused it."""

    def add(self, launches: int = 1, waits: int = 0, size: int = 0) -> None:
        frames = (
            frame for frame, _ in traceback.walk_stack(None) if "/torchknn/" in frame.f_code.co_filename
        )
        frame = next((frame for frame in frames if frame.f_code.co_name not in ("take", "cast")), None)
        line = f"{frame.f_code.co_filename.rsplit('/torchknn/')[-1]}:{frame.f_lineno}" if frame else "caller"
        self.launches[line] += launches
        self.waits[line] += waits
        self.bytes[line] += size

    def totals(self) -> dict[str, float]:
        gigabytes = round(self.bytes.total() / 1e9, 4)
        return {"launches": self.launches.total(), "waits": self.waits.total(), "gigabytes": gigabytes}

    def by_line(self) -> str:
        return "\n".join(
            f"{self.launches[line]:5} launches {self.waits[line]:3} waits {size / 1e9:8.3f} GB  {line}"
            for line, size in sorted(self.bytes.items())
        )


def size_of(*values: Any) -> int:
    """The bytes of the tensors among `values`. An expanded one counts its distinct elements."""
    tensors = (leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor))
    return sum(
        tensor.element_size()
        * torch.Size(
            size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride
        ).numel()
        for tensor in tensors
    )


class _Operations(TorchDispatchMode):
    def __init__(self, counts: Counts) -> None:
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result, name = operation(*args, **kwargs), operation.overloadpacket.__name__
        if name in _FREE or operation.is_view:
            return result
        waits = _WAITS.get(name, 0) + (name == "repeat_interleave" and kwargs.get("output_size") is None)
        if name in ("index", "index_put_"):
            waits += any(index is not None and index.dtype == torch.bool for index in args[1])
        if name in _GATHERS:
            size = size_of(args[1:]) + 2 * size_of(result)
        elif name in _SCATTERS:
            size = 2 * size_of(args[1:])
        else:
            size = size_of(args[name in _OVERWRITES :], result)
        self.counts.add(1, waits, size)
        return result


class _Card(pretend_cuda.PretendCuda):
    def __init__(self, counts: Counts) -> None:
        super().__init__()
        self.counts = counts

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, function.__name__
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        on_card = [pretend_cuda.on_gpu(tensor) for tensor in tensors]
        made_there = name != "device" and "cuda" in str(kwargs.get("device"))
        if name in ("to", "cpu", "cuda", *_FROM_HOST):
            result = super().__torch_function__(function, types, args, kwargs)
            if pretend_cuda.on_gpu(result) != any(on_card[:1]):
                self.counts.add(1, not kwargs.get("non_blocking"), size_of(result))
            elif any(on_card[:1]) and result is not tensors[0]:
                self.counts.add(1, 0, size_of(tensors[0], result))
            return result
        if name == "__get__" or not (any(on_card) or made_there):
            return super().__torch_function__(function, types, args, kwargs)
        if name in _READS or name == "sqrt" or "out_dtype" in kwargs:  # which the stand-in does its own way
            result = super().__torch_function__(function, types, args, kwargs)
            self.counts.add(1, name in _READS, size_of(args, result))
            return result
        if name in ("copy_", "__getitem__", "__setitem__") and not kwargs.get("non_blocking"):
            self.counts.add(0, not all(on_card))
        with _Operations(self.counts):
            return super().__torch_function__(function, types, args, kwargs)


class Patches(ExitStack):
    def setattr(self, owner: object, name: str, value: object) -> None:
        self.enter_context(mock.patch.object(owner, name, value))


@contextmanager
def counting() -> Iterator[tuple[Counts, Patches]]:
    """Inside this, `device="cuda"` is a card with 80 GB, and what is asked of it is counted."""
    counts = Counts()
    with Patches() as patch:
        pretend_cuda.install(patch)
        patch.setattr(torch.cuda, "mem_get_info", lambda device: (80 << 30, 80 << 30))
        with _Card(counts):
            yield counts, patch

"""A tensor that grows at its end in amortised linear time."""

from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from torchknn._util.one_thread import take, to_numpy

from .inputs import result_dtype

Edited = TypeVar("Edited")

_LEAST_ROOM = 32


class Stacked:
    """The rows of `head` and then those of `tail`, which are never joined whole. It reads like a tensor."""

    def __init__(self, head: Tensor, tail: Tensor) -> None:
        self.head, self.tail = head, tail
        self.shape = torch.Size((len(head) + len(tail), *head.shape[1:]))
        self.dtype = _holding(head, tail)
        self.nbytes = head.nbytes + tail.nbytes

    def __len__(self) -> int:
        return self.shape[0]

    def __getattr__(self, name: str) -> Any:
        """What depends only on the dtype and the device."""
        return getattr(self.head[:0].to(self.dtype), name)

    def __getitem__(self, which: Tensor | slice) -> Tensor:
        """A slice within one of the two shares its memory, and keeps its dtype."""
        first = len(self.head)
        if isinstance(which, slice):
            start, stop, _ = which.indices(len(self))
            if stop <= first or start >= first:
                return self.head[start:stop] if stop <= first else self.tail[start - first : stop - first]
            rows = self.head.new_empty((stop - start, *self.shape[1:]), dtype=self.dtype)
            rows[: first - start], rows[first - start :] = self.head[start:], self.tail[: stop - first]
            return rows
        rows, late = take(self.head, which.clamp(max=first - 1)).to(self.dtype), which >= first
        rows[late] = take(self.tail, which[late] - first).to(self.dtype)
        return rows


class Growing:
    """`values` is the start of a longer store. They never change: `extended` gives a new `Growing`.

    So a reader needs no lock, and a failure half way through a larger change spoils nothing.
    """

    def __init__(self, values: Any, store: Tensor | None = None, count: int | None = None) -> None:
        """With a `count` the values may be None: they are cut from the store when they are needed."""
        self._values, self._store, self.count = values, store, values.shape[0] if count is None else count
        self._room = [] if store is None else [store]  # the first `extended` takes it; any other must copy
        self._array: np.ndarray | None = None

    def __reduce__(self) -> tuple[type, tuple[Tensor]]:
        return Growing, (self.trimmed(),)

    @property
    def values(self) -> Tensor:
        if self._values is None:
            assert self._store is not None
            self._values = self._store[: self.count]
        return self._values

    @property
    def array(self) -> np.ndarray | None:
        """The whole store, if NumPy can hold it."""
        if self._array is None and isinstance(self._values, Tensor):
            self._array = _as_array(self._values if self._store is None else self._store)
        return self._array

    def trimmed(self) -> Tensor:
        """The values in a storage of their own, to be serialised.

        A view would bring the rest of the store along. And to send a storage to another process, torch moves
        it to shared memory, and frees the memory that the engines read.
        """
        values = self.values
        if isinstance(values, Stacked):
            return values[:]
        if not isinstance(values, Tensor):  # sparse rows trim themselves as they are saved
            return values
        if values.is_cpu and values.numel():
            return torch.from_numpy(to_numpy(values)).view(values.dtype)
        return values.clone() if values.untyped_storage().nbytes() > values.nbytes else values

    def appended(self, more: np.ndarray) -> "Growing | None":
        """`extended`, if these rows are just like the store's, and it has room for them."""
        array, count = self.array, self.count + len(more)
        if array is None or more.dtype != array.dtype or more.shape[1:] != array.shape[1:]:
            return None
        if count > len(array) or (store := self._take_room()) is None:
            return None
        array[self.count : count] = more
        grown = Growing(None, store, count)
        grown._array = array
        return grown

    def shares_store(self, other: "Growing") -> bool:
        return self._store is not None and self._store is other._store

    def extended(self, more: Tensor, *, apart: bool = False) -> "Growing":
        """These rows and then `more`, in a dtype that holds both. With `apart`, these are never copied."""
        array = _as_array(more) if self._room else None
        if array is not None and (grown := self.appended(array)) is not None:
            return grown
        values = self.values
        if not isinstance(more, Tensor):  # sparse rows keep their own stores
            return Growing((values if len(values) else more[:0]).extended(more))
        if isinstance(values, Stacked):
            store = self._take_room()
            tail = Growing(values.tail, store).extended(more)
            return Growing(Stacked(values.head, tail.values), tail._take_room())
        if apart and len(values):
            tail = Growing(more[:0]).extended(more)
            return Growing(Stacked(values, tail.values), tail._take_room())
        old, new, store = len(values), len(values) + len(more), self._take_room()
        dtype = _holding(values, more) if old else more.dtype
        with torch.inference_mode(False):  # an inference tensor could not be written to later
            if store is None or new > len(store) or dtype != store.dtype:
                store = more.new_empty(
                    (max(new, old * 3 // 2 + _LEAST_ROOM * (old > 0)), *more.shape[1:]), dtype=dtype
                )
                if old:  # with none, they may have been sparse
                    store[:old] = values
            store.data[old:new] = more  # .data: graphs that saved the earlier rows stay valid
            return Growing(store[:new], store)

    def _take_room(self) -> Tensor | None:
        try:
            return self._room.pop()
        except IndexError:
            return None


def take_rows(rows: Tensor, which: Tensor | slice) -> Tensor:
    """`rows[which]`, for a tensor or anything that reads like one."""
    if isinstance(which, slice):
        return rows[which]
    return take(rows, which.to(rows.device)) if isinstance(rows, Tensor) else rows[which.to(rows.device)]


def _as_array(values: Any) -> np.ndarray | None:
    plain = isinstance(values, Tensor) and values.is_cpu and not values.requires_grad
    return values.numpy() if plain and values.dtype != torch.bfloat16 else None


def _holding(first: Tensor, second: Tensor) -> torch.dtype:
    return first.dtype if first.dtype == second.dtype else result_dtype(first, second)


def shallow_copy(original: Edited) -> Edited:
    """`copy.copy` of a plain object, which is the start of each edit, in a fifth of the time."""
    twin = object.__new__(type(original))
    twin.__dict__ = original.__dict__.copy()
    return twin

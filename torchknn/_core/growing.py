"""A tensor that grows at its end in amortised linear time."""

import torch
from torch import Tensor

from .inputs import result_dtype


class Growing:
    """`values` is the start of a longer store. They never change: `extended` gives a new `Growing`.

    So a reader needs no lock, and a failure half way through a larger change spoils nothing.
    """

    def __init__(self, values: Tensor, store: Tensor | None = None) -> None:
        self.values = values
        self._room = [] if store is None else [store]  # the first `extended` takes it; any other must copy

    def __reduce__(self) -> tuple[type, tuple[Tensor]]:
        return Growing, (self.trimmed(),)

    def trimmed(self) -> Tensor:
        """The values without the rest of the store, which serialising a view would write out too."""
        return (
            self.values.clone()
            if self.values.untyped_storage().nbytes() > self.values.nbytes
            else self.values
        )

    def extended(self, more: Tensor) -> "Growing":
        """These rows and then `more`, in a dtype that holds both."""
        values = self.values
        old, new = len(values), len(values) + len(more)
        dtype = values.dtype if more.dtype == values.dtype else result_dtype(values, more)
        try:
            store = self._room.pop()
        except IndexError:
            store = None
        with torch.inference_mode(False):  # an inference tensor could not be written to later
            if store is None or new > len(store) or dtype != store.dtype:
                store = values.new_empty((max(new, old * 3 // 2), *more.shape[1:]), dtype=dtype)
                store[:old] = values
            store.data[old:new] = more  # .data: graphs that saved the earlier rows stay valid
            return Growing(store[:new], store)

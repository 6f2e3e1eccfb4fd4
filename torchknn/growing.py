"""A tensor that grows at its end in amortised linear time."""

import torch
from torch import Tensor

from .inputs import result_dtype


class Growing:
    """`values` is a view of a longer store. Appending never changes a view handed out earlier."""

    def __init__(self, values: Tensor) -> None:
        self._store = self.values = values

    def __reduce__(self) -> tuple[type, tuple[Tensor]]:
        return Growing, (self.trimmed(),)

    def trimmed(self) -> Tensor:
        """The values without the unused room, which serialising a view would write out too."""
        return self.values if self.values is self._store else self.values.clone()

    def append(self, more: Tensor) -> None:
        """Add rows, widening the dtype if they need it."""
        old, new = len(self.values), len(self.values) + len(more)
        dtype = self._store.dtype if more.dtype == self._store.dtype else result_dtype(self._store, more)
        store = self._store
        with torch.inference_mode(False):  # an inference tensor could not be written to later
            if new > len(store) or dtype != store.dtype:
                store = torch.empty(
                    (max(new, old * 3 // 2), *more.shape[1:]), dtype=dtype, device=store.device
                )
                store[:old] = self.values
            if new > old:
                store.data[old:new] = more  # .data: graphs that saved the earlier rows stay valid
            self._store, self.values = store, store[:new]

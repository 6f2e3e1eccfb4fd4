"""Laying tensors end to end as they come, without ever holding them twice."""

import numpy as np
import torch
from torch import Tensor

from torchknn._util.one_thread import to_numpy


class Appender:
    """Joins tensors of one dtype and device along their first dimension.

    On the CPU they go into one buffer, which the allocator lengthens where it lies.

    >>> joined = Appender()
    >>> joined.add(torch.tensor([1, 2])), joined.add(torch.tensor([3]))
    (None, None)
    >>> joined.take()
    tensor([1, 2, 3])
    """

    def __init__(self) -> None:
        self._parts: list[Tensor] = []
        self._buffer = np.empty(0, np.uint8)

    def add(self, part: Tensor) -> None:
        """The part may be kept, so it must not change."""
        self._parts.append(part)
        if part.is_cpu and len(self._parts) > 1:
            for each in filter(torch.numel, self._parts):
                content, start = to_numpy(each).ravel().view(np.uint8), len(self._buffer)
                self._buffer.resize(start + len(content), refcheck=False)
                self._buffer[start:] = content
            self._parts = [part.new_empty((0, *part.shape[1:]))]

    def take(self) -> Tensor:
        """All that was added, which must be something. The appender lets go of it."""
        parts, buffer = self._parts, self._buffer
        self._parts, self._buffer = [], np.empty(0, np.uint8)
        if len(buffer):
            return torch.from_numpy(buffer).view(parts[0].dtype).view(-1, *parts[0].shape[1:])
        return parts[0] if len(parts) == 1 else torch.cat(parts)

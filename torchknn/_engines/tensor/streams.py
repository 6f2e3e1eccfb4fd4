"""Sharing what an engine builds on first use among threads and CUDA streams."""

from collections.abc import Callable, Hashable
from typing import Any

import torch

from torchknn._util.threads import Once


class Shared:
    """Things that are built once, under a lock. Each search that uses them runs inside `with shared`.

    A build is published when its work is queued, not done. So a search on another stream makes that
    stream wait for the build, and itself waits for that stream as it ends: the allocator knows only the
    builder's stream, and could reuse the memory as soon as the engine is dropped.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device if device.type == "cuda" else None
        self._made = Once[Hashable, tuple[Any, Any, Any]]()
        self._streams: set[Any] = set()  # on which something was built

    def get(self, key: Hashable, build: Callable[[], Any]) -> Any:
        made, stream, done = self._made.get(key, lambda _: self._build(build))
        if stream is not None and (current := torch.cuda.current_stream(self._device)) != stream:
            current.wait_event(done)
        return made

    def forget(self, key: Hashable) -> None:
        self._made.forget(key)

    def clear(self) -> None:
        self._made = Once()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        if self._streams and self._streams != {current := torch.cuda.current_stream(self._device)}:
            current.synchronize()

    def _build(self, build: Callable[[], Any]) -> tuple[Any, Any, Any]:
        made = build()
        if self._device is None:
            return made, None, None
        stream = torch.cuda.current_stream(self._device)
        self._streams.add(stream)
        return made, stream, stream.record_event()

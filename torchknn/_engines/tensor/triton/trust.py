"""When Triton's kernels are used: once they are worth starting, and until one fails on that card."""

import logging
import os
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._util.threads import Once

from .fixture import shape_of

_NANOSECONDS_WORTH_STARTING = 2e7
"""Binaries are kept on disk, so a job or a loop that they would shorten by this much starts them."""


class KernelFailure(Exception):
    """A kernel could not be compiled or launched, or gave a wrong result."""


class Trust:
    def __init__(self) -> None:
        self._forgone: dict[Hashable, float] = {}
        self._failed: set[torch.device] = set()
        self._proved = Once[Hashable, None]()

    def trusted(self, device: torch.device) -> bool:
        return device not in self._failed

    def serves(self, rows: Tensor, queries: Tensor, metric: Metric, saving: float) -> bool:
        """Whether to use the kernels for a search that they would shorten by so many nanoseconds."""
        if not (rows.is_cuda and self.trusted(rows.device) and _present(rows.device)):
            return False
        kind = shape_of(rows, queries, metric)  # another kind needs other binaries
        forgone = self._forgone[kind] = self._forgone.get(kind, 0.0) + saving
        return forgone >= _NANOSECONDS_WORTH_STARTING

    def prove(self, device: torch.device, settings: Hashable, holds: Callable[[], bool], what: str) -> None:
        """Raise `KernelFailure` unless `holds`, which is asked once for each card and `settings`."""

        def attempt(_: Hashable) -> None:
            if not holds():
                raise KernelFailure(f"its {what} did not match torch's")

        self._proved.get((device, what, settings), attempt)

    def give_up(self, device: torch.device, failure: KernelFailure) -> None:
        if self.trusted(device):
            self._failed.add(device)
            cause = str(failure).strip().splitlines()[0]
            logging.getLogger("torchknn").warning(
                "Triton failed on %s (%s), so plain torch will search.", device, cause
            )


TRITON = Trust()


def interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def unavailable(device: torch.device) -> str | None:
    """What the kernels lack on this device, if anything."""
    if find_spec("triton") is None:
        return "the triton package, which is not installed"
    if device.type != "cuda":
        return None if interpreted() else f"a CUDA device, and the device is {device}"
    if torch.version.hip is not None:
        return "an NVIDIA card"
    capability = torch.cuda.get_device_capability(device)
    return None if capability >= (8, 0) else f"compute capability (8, 0), not {capability}"


@cache
def _present(device: torch.device) -> bool:
    return unavailable(device) is None


def launch(kernel: str, programs: int, device: torch.device, **arguments: Any) -> None:
    """Run the kernel at `module.name` in this package on a flat grid, which has no low limit."""
    module, name = kernel.split(".")
    try:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            getattr(import_module(f"{__package__}.{module}"), name)[(programs,)](**arguments)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise KernelFailure(f"{type(error).__name__} in {name}: {error}") from error

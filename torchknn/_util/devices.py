"""Choosing and checking the device that a job runs on."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from .errors import Argument, InputError

_WORTH_STARTING_CUDA = 4e11
"""Products (rows x queries x columns) that take the CPU engines about as long as CUDA takes to start."""

_PRODUCTS_PER_TERM = {2.0: 1, 1.0: 2, math.inf: 2}
"""What one column of one pair costs the CPU engines at each p, in products. Any other p costs 8."""

_TREE_COLUMNS = 6
_FRESH_SECONDS = 0.25
_working_bytes: dict[torch.device, tuple[float, int]] = {}


def resolve_device(name: str, *, rows: int, queries: int, columns: int, p: float = 2.0) -> torch.device:
    """The device for "cpu", "cuda", "cuda:N" or "auto": CUDA where it is present and the job gains."""
    if name != "auto":
        return check_device(name)
    products = rows * queries * max(columns, 32) * _PRODUCTS_PER_TERM.get(p, 8)
    gains = columns > _TREE_COLUMNS and products > _WORTH_STARTING_CUDA
    return torch.device("cuda" if gains and torch.cuda.is_available() else "cpu")


def check_device(name: str | int | torch.device) -> torch.device:
    """The device of that name, if searches can run on it."""
    try:
        device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(Argument("device"), f" must be cpu, cuda or cuda:N; got {name!r}")
    if device.type == "cuda":
        if not torch.cuda.is_available():
            cause = (
                "no CUDA device is available" if torch.version.cuda else "this torch was built without CUDA"
            )
            raise InputError(Argument("device"), f" is {device}, but {cause}; use cpu")
        if (device.index or 0) >= (count := torch.cuda.device_count()):
            raise InputError(
                Argument("device"), f" is {device}, but the last CUDA device here is cuda:{count - 1}"
            )
    return device


def working_bytes(device: torch.device) -> int:
    """The size of the largest temporary that a search may hold on `device`; it holds a few at a time."""
    if device.type == "cpu":
        return 32 << 20
    asked, size = _working_bytes.get(device, (-math.inf, 0))
    if (now := time.monotonic()) - asked > _FRESH_SECONDS:  # asking costs as much as a small search
        size = max(16 << 20, min(2 << 30, free_bytes(device) // 8))
        _working_bytes[device] = now, size
    return size


def free_bytes(device: torch.device) -> int:
    """What this process can still allocate on a CUDA device."""
    free, total = torch.cuda.mem_get_info(device)
    try:
        allowed = int(total * torch.cuda.get_per_process_memory_fraction(device))
        return min(free + torch.cuda.memory_reserved(device), allowed) - torch.cuda.memory_allocated(device)
    except RuntimeError:  # a pluggable allocator, such as RMM, keeps no such figures
        return free


def batch_elements(device: torch.device) -> int:
    """How many float64 values to work on at once: a cacheful on the CPU, on a GPU what there is room for."""
    return 1 << 17 if device.type == "cpu" else min(1 << 24, working_bytes(device) // 64)


@contextmanager
def room_for(rows: torch.Tensor, device: torch.device) -> Iterator[None]:
    """Explain an out-of-memory error that comes from holding or searching `rows`."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(
            f"{len(rows):,} rows of {rows.shape[1]:,} columns ({rows.nbytes / 2**30:.1f} GiB, and an index) "
            f"do not fit in the free memory of device {device}; use the cpu, "
            "or spread the rows over several GPUs with torchknn.distributed"
        ) from error


def move(rows: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`rows` on `device`."""
    if rows.device == device:
        return rows
    with room_for(rows, device):
        return rows.to(device)

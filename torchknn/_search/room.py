"""Refusing a result that would not fit in memory, before the time is spent on it."""

from contextlib import suppress
from pathlib import Path

import torch

from torchknn._util.devices import free_bytes
from torchknn._util.errors import Argument, InputError

SMALL_RESULT = 1 << 22
"""So many neighbours fit anywhere."""
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class ResultTooLarge(InputError, MemoryError):
    """A search would find more neighbours than memory holds."""


def check_room(
    neighbors: float, each: int, argument: str, value: float, device: torch.device, held: int = 0
) -> None:
    """Refuse so many neighbours of `each` bytes, which `argument` asks for. They hold `held` bytes now."""
    if neighbors <= SMALL_RESULT or not each:
        return
    size, room = neighbors * each, _free_bytes(device) + held
    if size > room:
        raise ResultTooLarge(
            Argument(argument),
            f" is {value:g}, which gives about {neighbors:,.0f} neighbours. ",
            f"They need {size / 2**30:,.1f} GiB, and {room / 2**30:,.1f} GiB of memory is free; ",
            "use a smaller one, or fewer queries at a time",
        )


def _free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return free_bytes(device)
    import psutil

    room, process = psutil.virtual_memory().available, psutil.Process()
    if hasattr(process, "rlimit"):
        for kind, field in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room = min(room, limit - getattr(process.memory_info(), field))
    with suppress(OSError, ValueError):  # a container's limit, which psutil does not see
        limit, used = int(_CONTAINER_LIMIT.read_text()), process.memory_info()
        room = min(room, max(0, limit - used.rss + used.shared))
    return room

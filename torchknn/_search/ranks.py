"""The collectives that a sharded search needs, on a `torch.distributed` group."""

import pickle
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from torchknn._util.devices import check_device
from torchknn._util.errors import Argument, InputError, InputTypeError

_recent: deque[Any] = deque(maxlen=4)
"""The last collectives. If gloo's own thread were the one to free their tensors, it would need the GIL, and
a program that ends just then would deadlock or abort."""

_SHORT_BYTES = 512


class Ranks:
    """A process group. Every method is collective: all the ranks call it, in the same order."""

    def __init__(self, group: Any, device: Any) -> None:
        """NCCL communicates through `device` if that names a GPU, and else through the current one."""
        if not (dist.is_available() and dist.is_initialized()):
            raise InputError(
                Argument("group"), " needs torch.distributed: call init_process_group first, under torchrun"
            )
        self.group, self.rank, self.size = group, dist.get_rank(group), dist.get_world_size(group)
        if self.rank < 0:
            raise InputError(Argument("group"), " does not include this process")
        self.device = torch.device("cpu")
        if "gloo" not in str(dist.get_backend(group)) and torch.cuda.is_available():
            self.device = torch.device("cuda", torch.cuda.current_device())
            with suppress(ValueError):  # a bad device is reported to all the ranks later, through this one
                if (named := check_device(device)).type == "cuda" and named.index is not None:
                    self.device = named

    def share(self, value: Any) -> list[Any]:
        """Every rank's small Python value, in rank order. Short ones take a single collective."""
        own = pickle.dumps(value)
        short = own if len(own) <= _SHORT_BYTES else b""
        rows = list(self.gather(_as_tensor(short.ljust(_SHORT_BYTES, b"\0"))))  # pickle ignores the padding
        if not all(row[0] for row in rows):  # no pickle starts with a zero
            rows = self.gather_uneven(_as_tensor(own))
        return [pickle.loads(row.numpy().tobytes()) for row in rows]

    def agree(self, **values: Any) -> None:
        """Raise on all the ranks if any of these differs between them."""
        first, *others = self.share(values)
        for rank, theirs in enumerate(others, 1):
            for name in values:
                if theirs[name] != first[name]:
                    found = f"rank 0 has {first[name]}, and rank {rank} has {theirs[name]}"
                    raise InputError(f"{name} must be the same on every rank; {found}")

    @contextmanager
    def together(self) -> Iterator[None]:
        """Run local work. If it fails on any rank it raises on all, so that none waits for ever."""
        try:
            yield
        except Exception as error:
            kinds = (InputTypeError, InputError, MemoryError, OSError, ValueError, TypeError)
            self.share((next((kind for kind in kinds if isinstance(error, kind)), RuntimeError), str(error)))
            raise
        for rank, failure in enumerate(self.share(None)):
            if failure is not None:
                raise failure[0](f"on rank {rank}: {failure[1]}")

    def gather(self, own: Tensor) -> Tensor:
        """Every rank's tensor of one shape, stacked in rank order on this one's device."""
        sent = own.to(self.device).contiguous()
        received = sent.new_empty((self.size, *sent.shape))
        work = dist.all_gather(list(received), sent, self.group, async_op=True)
        _recent.append(work)
        work.wait()
        return received.to(own.device)

    def gather_uneven(self, own: Tensor) -> list[Tensor]:
        """Every rank's flat tensor, of any length, in rank order."""
        lengths = self.gather(own.new_tensor([len(own)], dtype=torch.int64)).flatten().tolist()
        padded = self.gather(torch.nn.functional.pad(own, (0, max(1, *lengths) - len(own))))
        return [row[:length] for row, length in zip(padded, lengths, strict=True)]


def _as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)

"""One search over rows that are spread across the ranks of a `torch.distributed` group."""

import pickle
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from torchknn._core.ranking import NeighborLists, merge, renumbered
from torchknn._engines.interface import Request
from torchknn._util.devices import check_device
from torchknn._util.errors import Argument, InputError
from torchknn._util.options import check_k

from .chunks import Chunk
from .options import SearchOptions
from .searcher import Searcher

_recent: deque[Any] = deque(maxlen=4)
"""The last collectives. If gloo's own thread were the one to free their tensors, it would need the GIL, and
a program that ends just then would deadlock or abort."""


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
        """Every rank's small Python value, in rank order."""
        own = torch.frombuffer(bytearray(pickle.dumps(value)), dtype=torch.uint8)
        longest = int(self.gather(own.new_tensor([len(own)], dtype=torch.int64)).max())
        padded = self.gather(torch.nn.functional.pad(own, (0, longest - len(own))))
        return [pickle.loads(row.tobytes()) for row in padded.numpy()]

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
            kind = next(
                (k for k in (ValueError, TypeError, MemoryError) if isinstance(error, k)), RuntimeError
            )
            self.share((kind, str(error)))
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


class Shards:
    """Where this rank's rows stand among all the ranks', which are numbered in rank order."""

    def __init__(self, ranks: Ranks, rows: Tensor) -> None:
        ranks.agree(columns=rows.shape[1])
        counts, dtypes = zip(*ranks.share((len(rows), rows.dtype)), strict=True)
        self.ranks, self.first, self.total = ranks, sum(counts[: ranks.rank]), sum(counts)
        # One process would hold all the rows in the widest dtype, which also sets that of the distances.
        held = [dtype for count, dtype in zip(counts, dtypes, strict=True) if count]
        self.dtype = max(held or dtypes, key=lambda dtype: dtype.itemsize)

    def search(self, searcher: Searcher, queries: Tensor, k: int, options: SearchOptions) -> Iterator[Chunk]:
        """`Searcher.search` over all the shards. Only each rank's k best travel."""
        ranks, device, total = self.ranks, searcher.rows.device, len(queries)
        with ranks.together():
            options.check()
            k = check_k(k, self.total)
        checksum = zlib.crc32(queries.cpu().numpy().data)
        ranks.agree(k=k, metric=searcher.metric, queries=f"{total} rows with checksum {checksum:08x}")
        if not total:
            yield Chunk(0, NeighborLists.empty(0, k, device))
        size = min(ranks.share(options.chunk_for(total, k * ranks.size, searcher.rows)))
        for start in range(0, total, size):
            some, most = queries[start : start + size], min(k, len(searcher.rows))
            best = NeighborLists.empty(len(some), k, device)
            with ranks.together():
                if most:
                    whole = SearchOptions(options.engine, size)
                    (own,) = searcher.search(some, Request(most), whole, merge_repeats=False)
                    best = own.lists._replace(rows=renumbered(own.lists.rows, self.first)).first(k)
            lists = zip(*(ranks.gather(part) for part in best), strict=True)
            yield Chunk(start, merge([NeighborLists(*parts) for parts in lists], k))
            self._reporting(options.progress)(start + len(some), total)

    def of_neighbors(self, values: Tensor, found: NeighborLists) -> Tensor:
        """Each neighbour's value from the rank that has it, given one for each of this rank's rows."""
        local = found.rows - self.first
        mine = (local >= 0) & (local < len(values))
        known = values.new_zeros(local.shape).masked_scatter_(mine, values[local[mine]])
        return self.ranks.gather(known).sum(0) if known.numel() else known

    def _reporting(self, progress: Callable[[int, int], object] | None) -> Callable[[int, int], None]:
        def report(done: int, total: int) -> None:
            with self.ranks.together():
                if progress is not None:
                    progress(done, total)

        return report

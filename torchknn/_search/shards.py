"""One search over rows that are spread across the ranks of a `torch.distributed` group."""

import zlib
from collections.abc import Callable, Iterator

from torch import Tensor

from torchknn._core.ranking import NeighborLists, merge, renumbered
from torchknn._engines.interface import Request
from torchknn._util.options import check_k

from .chunks import Chunk
from .options import SearchOptions
from .ranks import Ranks
from .searcher import Searcher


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

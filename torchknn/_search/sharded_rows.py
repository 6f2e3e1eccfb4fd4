"""One search over rows that are spread across the ranks of a `torch.distributed` group."""

import copy
import os
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchknn._core import ragged
from torchknn._core.inputs import result_dtype
from torchknn._core.metric import Metric
from torchknn._core.ragged import RaggedLists
from torchknn._core.ranking import NeighborLists, merge, renumbered
from torchknn._core.sparse import to_saved
from torchknn._engines.interface import Request
from torchknn._util import tensor_file
from torchknn._util.atomic import replacing
from torchknn._util.errors import Argument, InputError
from torchknn._util.one_thread import to_numpy
from torchknn._util.options import check_count, check_k

from . import radius
from .chunks import Chunk
from .ids import as_ids
from .options import Progress, SearchOptions
from .ranks import Ranks
from .room import check_room
from .row_set import RowSet


class ShardedRows:
    """This rank's `RowSet`, and where its rows stand among all the ranks'. It never changes.

    The field `order` numbers all the rows as one process would have added them: each addition's in rank
    order. Searches give these numbers, and ties go by them. Every method is collective.
    """

    def __init__(self, ranks: Ranks, own: RowSet) -> None:
        """`own` already has its `order` and ids."""
        self.ranks, self.own = ranks, own
        order = self.order
        facts = ranks.share((len(own), int(order[-1]) + 1 if len(order) else 0, own.next_id, own.rows.dtype))
        counts, ends, next_ids, dtypes = zip(*facts, strict=True)
        self.total, self._next_order, self._next_id = sum(counts), max(ends), max(next_ids)
        held = [torch.empty(0, dtype=dtype) for count, dtype in zip(counts, dtypes, strict=True) if count]
        self.dtype = result_dtype(*held)
        """That of the distances, if the queries are no wider."""

    @staticmethod
    def of(ranks: Ranks, rows: Tensor, fields: Mapping[str, Tensor], ids: Any) -> "ShardedRows":
        """From each rank's checked rows and their fields, and a user's `ids` for them."""
        ranks.agree(columns=rows.shape[1], fields=sorted(fields))
        nothing = torch.empty(0, dtype=torch.int64, device=rows.device)
        order, new_ids = ShardedRows(ranks, RowSet(rows[:0], {"order": nothing}))._numbers(len(rows), ids)
        return ShardedRows(ranks, RowSet(rows, {**fields, "order": order}, new_ids))

    @property
    def order(self) -> Tensor:
        order = self.own.field("order")
        assert order is not None
        return order

    def extended(self, rows: Tensor, fields: Mapping[str, Tensor], ids: Any) -> "ShardedRows":
        """With further rows on each rank, of which there may be none."""
        order, new_ids = self._numbers(len(rows), ids)
        with self.ranks.together():
            own = self.own.extended(rows, {**fields, "order": order}, new_ids)
        return ShardedRows(self.ranks, own)

    def without(self, ids: Any) -> "ShardedRows":
        """Without the rows of these ids, which every rank names, wherever the rows are."""
        with self.ranks.together():
            wanted = as_ids(ids)
        self.ranks.agree(ids=_described(torch.from_numpy(wanted)))
        held = self.own.positions(wanted) >= 0
        if not (known := np.any(self.ranks.share(held), 0)).all():
            raise InputError(Argument("ids"), f" has {wanted[known.argmin()]}, which no row has")
        return ShardedRows(self.ranks, self.own.without(wanted[held]))

    def replaced(self, own: RowSet) -> "ShardedRows":
        """With the same rows in another form: moved, scaled, or with other fields. It is not collective."""
        changed = copy.copy(self)
        changed.own = own
        return changed

    def own_share(self, values: Tensor) -> Tensor:
        """This rank's share of values that there is one of for each live row of all the ranks, in order."""
        live = self.own.live
        order = (self.order if live is None else self.order[live]).cpu()
        places = torch.searchsorted(torch.cat(self.ranks.share(order)).sort().values, order)
        return values[places.to(values.device)]

    def search(
        self,
        metric: Metric,
        queries: Tensor,
        request: Request,
        options: SearchOptions,
        query_groups: Tensor | None = None,
        *,
        filtered: bool = False,
    ) -> Iterator[Chunk]:
        """`Searcher.search` of all the shards. Only each rank's k best travel.

        `request.allowed` is for this rank's positions. Unless `filtered`, k must not pass the rows. A
        chunk's lists hold `order` numbers; its `tied_rows(keys)` gives this rank's positions.
        """
        ranks, device, total = self.ranks, self.own.device, len(queries)
        with ranks.together():
            options.check()
            searcher = self.own.searcher(metric)
            k = check_count("k", request.k) if filtered else check_k(request.k, self.total)
        self._agree(metric, queries, query_groups, k=k, max_distance=request.max_distance)
        if not total:
            yield Chunk(0, NeighborLists.empty(0, k, device))
        size = min(ranks.share(options.chunk_for(total, k * ranks.size, searcher.rows)))
        for start in range(0, total, size):
            some, most = slice(start, start + size), min(k, len(searcher.rows))
            chunk = Chunk(0, NeighborLists.empty(len(queries[some]), k, device))
            with ranks.together():
                if most:
                    groups = None if query_groups is None else query_groups[some]
                    asked = (
                        queries[some],
                        request._replace(k=most),
                        SearchOptions(options.engine, size),
                        groups,
                    )
                    (chunk,) = searcher.search(*asked)
            places = None if chunk.repeats is None else chunk.repeats.places
            best = chunk.lists._replace(rows=renumbered(chunk.lists.rows, self.order)).first(k)
            lists = zip(*map(ranks.gather, best if places is None else best.take(places)), strict=True)
            yield Chunk(
                start, merge([NeighborLists(*parts) for parts in lists], k), None, chunk.findings, places
            )
            self._report(options.progress, min(start + size, total), total)

    def within(
        self,
        metric: Metric,
        queries: Tensor,
        request: Request,
        options: SearchOptions,
        query_groups: Tensor | None,
    ) -> RaggedLists:
        """The rows of all the shards within the request's distance, as `order` numbers."""
        self._agree(metric, queries, query_groups, r=request.max_distance)
        with self.ranks.together():
            chunks = radius.within(self.own.searcher(metric), queries, request, options, query_groups)
            own = RaggedLists.joined(list(chunks))
        found = sum(self.ranks.share(len(own.rows)))
        with self.ranks.together():  # merging takes several times the room of the result
            check_room(found, 8 * radius.NEIGHBOR_BYTES, "r", request.max_distance, self.own.device)
        own = own._replace(rows=renumbered(own.rows, self.order))
        parts = zip(*(self.ranks.gather_uneven(part) for part in own), strict=True)
        return ragged.merge([RaggedLists(*part) for part in parts])

    def of_neighbors(self, values: Tensor, numbers: Tensor) -> Tensor:
        """The value of each of the rows `numbers`, or 0 for none, given one for each position here."""
        if not numbers.numel():
            return values.new_zeros(*numbers.shape, *values.shape[1:])
        known, numbers = values.new_zeros(*numbers.shape, *values.shape[1:]), numbers.to(values.device)
        if len(self.order):
            positions = torch.searchsorted(self.order, numbers.contiguous()).clamp_(max=len(self.order) - 1)
            mine = self.order[positions] == numbers
            known[mine] = values[positions[mine]]
        return self.ranks.gather(known).sum(0, dtype=values.dtype)

    def ids_of(self, numbers: Tensor) -> Tensor:
        """The ids of the rows `numbers`; -1 for an empty place."""
        ids = torch.arange(len(self.order), device=self.own.device) if self.own.ids is None else self.own.ids
        return (self.of_neighbors(ids + 1, numbers) - 1).to(numbers.device)

    def _numbers(self, count: int, ids: Any) -> tuple[Tensor, np.ndarray]:
        """The `order` and the ids of this rank's next rows."""
        with self.ranks.together():
            given = None if ids is None else as_ids(ids, count)
        counts, all_given = zip(*self.ranks.share((count, given)), strict=True)
        places = np.arange(count) + sum(counts[: self.ranks.rank])
        if any(each is not None for each in all_given):
            if any(number and each is None for number, each in zip(counts, all_given, strict=True)):
                raise InputError(Argument("ids"), " must be given on every rank that has rows, or on none")
            wanted = as_ids(np.concatenate([each for each in all_given if each is not None]))
            if (taken := np.any(self.ranks.share(self.own.positions(wanted) >= 0), 0)).any():
                raise InputError(Argument("ids"), f" has {wanted[taken.argmax()]}, which is already in use")
        return torch.from_numpy(places + self._next_order), places + self._next_id if given is None else given

    def _agree(self, metric: Metric, queries: Tensor, groups: Tensor | None, **values: Any) -> None:
        described = {
            "queries": _described(queries),
            "query_groups": None if groups is None else _described(groups),
        }
        self.ranks.agree(**values, metric=metric, **described)

    def _report(self, progress: Progress | None, done: int, total: int) -> None:
        with self.ranks.together():
            if progress is not None:
                progress(done, total)


def write_shard(
    ranks: Ranks, folder: str | os.PathLike[str], header: dict[str, Any], tensors: Mapping[str, Tensor]
) -> None:
    """Write this rank's file in `folder`. No file takes an older one's place unless all were written."""
    stamp = ranks.share(uuid.uuid4().hex)[0]
    with ExitStack() as drafts, ranks.together():
        Path(folder).mkdir(exist_ok=True)
        draft = drafts.enter_context(replacing(_shard_file(ranks, folder)))
        tensor_file.write(draft, header | {"stamp": stamp}, tensors)
    ranks.share(None)  # all the files are there when any rank returns


def read_shard(ranks: Ranks, folder: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header and the tensors of this rank's file."""
    with ranks.together():
        path = _shard_file(ranks, folder)
        if not path.is_file():
            raise InputError(f"{folder} has no {path.name}; shards load on as many ranks as saved them")
        header, tensors = tensor_file.read(path)
    if len(set(ranks.share(header.get("stamp")))) > 1:
        raise InputError(f"the shards in {folder} were not saved together")
    return header, tensors


def _shard_file(ranks: Ranks, folder: str | os.PathLike[str]) -> Path:
    return Path(folder, f"shard-{ranks.rank}-of-{ranks.size}.safetensors")


def _described(values: Tensor) -> str:
    """What ranks compare, in place of the values themselves."""
    checksum = 0
    for part in to_saved("values", values).values():
        checksum = zlib.crc32(to_numpy(part.cpu().contiguous()).data, checksum)
    return f"{len(values)} with checksum {checksum:08x}"

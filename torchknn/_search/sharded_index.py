"""`ShardedIndex`: a `NeighborIndex` whose rows are spread over the ranks of a process group."""

import math
import os
from typing import Any, Self

import torch
from torch import Tensor

from torchknn._core.inputs import device_of, result_dtype
from torchknn._core.metric import Metric
from torchknn._util.eager import uncompiled
from torchknn._util.errors import Argument, InputError, InputTypeError
from torchknn._util.other_devices import from_any_device

from .filters import as_mask
from .neighbors import Neighbors, RadiusNeighbors, like_queries, neighbors_from, radius_neighbors_from
from .options import Progress, SearchOptions
from .ranks import Ranks
from .references import Checked, Question, References
from .searcher import Own
from .sharded_rows import ShardedRows, write_shard


class ShardedIndex:
    """An exact search of every rank's rows. Each call is collective, and gives all the ranks one answer.

    Args:
        local_rows: This rank's (rows, columns), of which there may be none.
        group: The process group; by default, all the ranks.
        p, metric: The distance, as in `knn`.
        ids, groups: For this rank's rows, as in `NeighborIndex`. Default ids count all the rows.
        engine, chunk_size, progress, device: How searches run, as in `knn`.

    Example:
        >>> from torchknn.distributed import ShardedIndex
        >>> ShardedIndex([[0.0], [10.0]]).search([[9.0]], k=1).indices  # after init_process_group
        tensor([[1]])
    """

    def __init__(
        self,
        local_rows: Any,
        group: Any = None,
        *,
        p: float = 2.0,
        metric: str = "minkowski",
        ids: Any = None,
        groups: Any = None,
        engine: str = "auto",
        chunk_size: int | None = None,
        progress: Progress | None = None,
        device: Any = None,
    ) -> None:
        ranks = Ranks(group, device_of(local_rows) if device is None else device)
        with ranks.together():
            distance = Metric.named(metric, p)
            own = References.of(local_rows, distance, device, copy=True, groups=groups, name="local_rows")
            if own.clouds is not None:
                raise InputError(
                    "local_rows must be 2-D (rows, columns); give clouds as ", Argument("groups")
                )
        ranks.agree(metric=own.metric, column_names=own.names)
        self._options, self._metric, self._names = (
            SearchOptions(engine, chunk_size, progress),
            distance,
            own.names,
        )
        self._shards = ShardedRows.of(ranks, own.rows.rows, _fields(ranks, own), ids)

    def __len__(self) -> int:
        return self._shards.total

    @uncompiled
    @from_any_device
    def search(
        self,
        queries: Any,
        k: int,
        *,
        max_distance: float = math.inf,
        mask: Any = None,
        query_groups: Any = None,
        engine: str | None = None,
        chunk_size: int | None = None,
        progress: Progress | None = None,
    ) -> Neighbors:
        """Find the k nearest of all the ranks' rows.

        Args:
            queries: (..., columns), the same on every rank.
            mask: A boolean for each of this rank's rows, or of all the rows, in the order of addition.
            k, max_distance, query_groups, engine, chunk_size, progress: As in `NeighborIndex.search`.

        Returns:
            `distances` and `indices` (the rows' ids), each (..., k). They carry no gradient.

        Example:
            >>> from torchknn.distributed import ShardedIndex
            >>> ShardedIndex([[0.0], [10.0]]).search([[9.0]], k=2, max_distance=5).indices
            tensor([[ 1, -1]])
        """
        asked, masked = self._checked(Question(queries, k, max_distance, mask, query_groups), "max_distance")
        assert not isinstance(asked.queries, Own) and isinstance(asked.groups, Tensor | None)
        filtered = masked or asked.request.max_distance < math.inf or asked.groups is not None
        options = self._options.overridden(engine, chunk_size, progress)
        chunks = self._shards.search(
            self._metric, asked.queries, asked.request, options, asked.groups, filtered=filtered
        )
        distances, numbers = neighbors_from(chunks, len(asked.queries), asked.dtype, asked.device, filtered)
        return Neighbors(
            *(like_queries(part, asked.batch) for part in (distances, self._shards.ids_of(numbers)))
        )

    @uncompiled
    @from_any_device
    def radius(
        self,
        queries: Any,
        r: float,
        *,
        mask: Any = None,
        query_groups: Any = None,
        engine: str | None = None,
        chunk_size: int | None = None,
        progress: Progress | None = None,
    ) -> RadiusNeighbors:
        """Find every rank's rows within a distance.

        Args:
            r: The greatest distance.
            queries, mask, query_groups, engine, chunk_size, progress: As in `search`.

        Returns:
            Flat `distances` and `indices`, and (queries + 1,) `offsets`, as from `torchknn.radius`.

        Example:
            >>> from torchknn.distributed import ShardedIndex
            >>> ShardedIndex([[0.0], [10.0]]).radius([[9.0]], r=1).indices
            tensor([1])
        """
        asked, _ = self._checked(Question(queries, None, r, mask, query_groups), "r")
        assert not isinstance(asked.queries, Own) and isinstance(asked.groups, Tensor | None)
        options = self._options.overridden(engine, chunk_size, progress)
        lists = self._shards.within(self._metric, asked.queries, asked.request, options, asked.groups)
        found = radius_neighbors_from([lists], asked.dtype, asked.device)
        return found._replace(indices=self._shards.ids_of(found.indices))

    def add(self, local_rows: Any, ids: Any = None, groups: Any = None) -> Self:
        """Add rows on each rank. They come after all those already here, in rank order.

        Args:
            local_rows: This rank's further (rows, columns), of which there may be none.
            ids, groups: For those rows, as in `NeighborIndex.add`.

        Returns:
            The index.

        Example:
            >>> from torchknn.distributed import ShardedIndex
            >>> len(ShardedIndex([[0.0]]).add([[1.0]]))
            2
        """
        shards = self._shards
        with shards.ranks.together():
            more = self._own().more(local_rows, groups, "local_rows")
        fields = _fields(shards.ranks, more)
        if fields and not shards.total:
            shards = shards.replaced(shards.own.compacted().replaced(groups=fields["groups"][:0]))
        with shards.ranks.together():
            self._own()._replace(rows=shards.own).check_groups(bool(fields))
        self._shards = shards.extended(more.rows.rows, fields, ids)
        return self

    def remove(self, ids: Any) -> Self:
        """Remove rows, on whichever ranks they are.

        Args:
            ids: The ids of rows in the index, the same on every rank.

        Returns:
            The index.

        Example:
            >>> from torchknn.distributed import ShardedIndex
            >>> len(ShardedIndex([[0.0], [1.0]]).remove([0]))
            1
        """
        self._shards = self._shards.without(ids)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for each rank, which `torchknn.distributed.load` opens on as many ranks.

        Args:
            path: A folder, which is made if it is absent. The ranks may share it, or each have their own.

        Example:
            >>> from torchknn import distributed
            >>> distributed.ShardedIndex([[0.0], [1.0]]).save("shards")
            >>> len(distributed.load("shards"))
            2
        """
        header, tensors = self._own().state()
        write_shard(self._shards.ranks, path, header | {"kind": "index shard"}, tensors)

    @classmethod
    def _loaded(cls, ranks: Ranks, header: dict[str, Any], tensors: dict[str, Tensor], device: Any) -> Self:
        with ranks.together():
            own = References.from_state(header, tensors, device)
        index = object.__new__(cls)
        index._options, index._metric, index._names = SearchOptions(), own.metric, own.names
        index._shards = ShardedRows(ranks, own.rows.replaced(order=tensors["order"]))
        return index

    def _own(self) -> References:
        return References(self._shards.own, self._metric, self._names)

    def _checked(self, question: Question, limit_name: str) -> tuple[Checked, bool]:
        """The question for this rank's rows, and whether any rank has a mask."""
        shards, mask = self._shards, question.mask
        with shards.ranks.together():
            if question.queries is None:
                raise InputTypeError(
                    Argument("queries"), " must be given: shards are not searched among themselves"
                )
            whole = mask is not None and len(mask) == shards.total != len(shards.own)
            mask = as_mask(mask, (shards.total,), shards.own.device) if whole else mask
        masked, wholes = zip(*shards.ranks.share((mask is not None, whole)), strict=True)
        if any(wholes):
            share = shards.own_share(mask if whole else shards.order.new_zeros(shards.total))
            mask = share if whole else mask
        with shards.ranks.together():
            asked = self._own().checked(question._replace(mask=mask), limit_name)
        assert not isinstance(asked.queries, Own)
        wide = torch.float64 in (shards.dtype, result_dtype(asked.queries))
        return asked._replace(dtype=torch.float64 if wide else torch.float32), any(masked)


def _fields(ranks: Ranks, own: References) -> dict[str, Tensor]:
    """The rows' groups, if any rank has them. A rank with no rows need not give any."""
    groups = own.rows.field("groups")
    given, lacking = zip(
        *ranks.share((groups is not None, groups is None and len(own.rows) > 0)), strict=True
    )
    if any(given) and any(lacking):
        raise InputError(Argument("groups"), " must be given on every rank that has rows, or on none")
    nothing = torch.empty(0, dtype=torch.int64, device=own.rows.device)
    return {"groups": nothing if groups is None else groups} if any(given) else {}

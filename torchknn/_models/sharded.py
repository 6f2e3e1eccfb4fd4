"""`ShardedClassifier`: the same model, on a training set whose rows are spread over the ranks."""

import os
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torchknn._core.inputs import device_of, result_dtype
from torchknn._core.metric import Metric
from torchknn._core.scaling import Scaling
from torchknn._core.tally import Tally
from torchknn._engines.interface import Request
from torchknn._search.chunks import Chunk
from torchknn._search.ids import as_ids
from torchknn._search.options import SearchOptions
from torchknn._search.ranks import Ranks
from torchknn._search.searcher import Own
from torchknn._search.sharded_rows import ShardedRows, write_shard
from torchknn._util.devices import check_device
from torchknn._util.errors import Argument, InputError, InputTypeError
from torchknn._util.tensor_file import Header, Tensors

from .class_weights import check_class_weight
from .classifier import KNNClassifier
from .inquiry import Inquiry, Queries
from .tied_rows import TooLarge
from .training_set import TrainingSet, fields_of, union
from .voters import Voters


class _ShardedVoters(Voters):
    """Only the listed rows' values, and the tallies of the tied rows, travel."""

    shards: ShardedRows

    def of_neighbors(self, values: Tensor, rows: Tensor) -> Tensor:
        return self.shards.of_neighbors(values, rows)

    def tallies(self, chunk: Chunk) -> list[Tally]:
        keys, ranks = chunk.lists.keys[:, -1].contiguous(), self.shards.ranks
        own: list[Tally] | None
        with ranks.together():
            try:
                own = [part.to("cpu") for part in self.tallier.tallies(chunk.tied_rows(keys), len(keys))]
            except TooLarge:
                own = None
        shared = ranks.share(own)
        if any(parts is None for parts in shared):
            raise TooLarge
        return [part.to(keys.device) for parts in shared for part in parts]


class _ShardedSet(TrainingSet):
    """`rows` are this rank's. The classes, the scale and every count are those of all the ranks' rows.

    The scale is learnt at each edit, so that nothing collective is left for later.
    """

    def __init__(self, shards: ShardedRows, like: TrainingSet, *scale: Any) -> None:
        super().__init__(shards.own, like.classes, like.names, like.target_names, *scale)
        self._shards, self.ranks, self.former_classes = shards, shards.ranks, like.former_classes

    def __len__(self) -> int:
        return self._shards.total

    @property
    def shards(self) -> ShardedRows:
        return self._shards.replaced(self.rows)

    @property
    def dtype(self) -> torch.dtype:
        return self._shards.dtype

    def search(
        self, metric: Metric, queries: Tensor | Own, request: Request, options: SearchOptions, merging: bool
    ) -> Iterator[Chunk]:
        assert not isinstance(queries, Own)
        return self.shards.search(metric, queries, request, options, filtered=True)

    def ids_of(self, rows: Tensor, short: bool) -> Tensor:
        return self._shards.ids_of(rows)

    def extended(self, more: TrainingSet, ids: Any = None) -> Self:
        more = _alike_on_every_rank(self.ranks, more)
        assert self.classes is not None and more.classes is not None
        classes, weighted = (
            union([self.classes, more.classes]),
            self.weights is not None or more.weights is not None,
        )
        rows, added = self.recoded(classes, weighted), more.recoded(classes, weighted)
        rows = rows if self.scale is None else rows.replaced(scaling=None)
        shards = self._shards.replaced(rows).extended(added.rows, fields_of(added), ids)
        grown = self._with(shards.own, classes, self.scale is not None)
        grown._shards = shards
        grown.scaled()
        return grown

    def without(self, ids: Any) -> Self:
        shards = self.shards.without(ids)
        positions = self.rows.positions(as_ids(ids))
        smaller = self._thinned(shards.own, positions[positions >= 0])
        smaller._shards = shards
        smaller.scaled()
        return smaller

    def has_any(self, mask: Tensor | None) -> bool:
        return any(self.ranks.share(len(self.rows) > 0 if mask is None else bool(mask.any())))

    def _pooled(self, counts: Tensor) -> Tensor:
        return self.ranks.gather(counts).sum(0) if len(counts) else counts

    def _learnt_scaling(self, kind: str) -> Scaling:
        """What counts as rounding noise depends on the dtype, so it must be the one that one process has."""
        rows = self.rows.rows
        with self.ranks.together():
            Scaling.learn(rows[:0], kind)  # which refuses sparse rows
        held = {dtype for count, dtype in self.ranks.share((len(rows), rows.dtype)) if count}
        dtype = held.pop() if len(held) == 1 else result_dtype(*(torch.empty(0, dtype=each) for each in held))
        return Scaling.learn(
            rows.to(dtype), kind, self.ranks.gather, unscaled=self.unscaled, live=self.counting
        )

    def _new_voters(self, classes: int | None, metric: Metric, **options: Any) -> Voters:
        voters = _ShardedVoters(self.targets, classes, metric, **options)
        voters.shards, voters.short = self._shards, any(self.ranks.share(voters.short))
        voters.tallier.sharded = True
        return voters


def _alike_on_every_rank(ranks: Ranks, own: TrainingSet) -> TrainingSet:
    """This rank's examples, with the classes of all, and with weights if any rank has them."""
    ranks.agree(column_names=own.names)
    every_classes, weighted = zip(*ranks.share((own.classes, own.weights is not None)), strict=True)
    classes = union(list(every_classes))
    return TrainingSet(own.recoded(classes, any(weighted)), classes, own.names)


class ShardedClassifier(KNNClassifier):
    """A `KNNClassifier` to which each rank fits its own rows, of which there may be none.

    Every call is collective, and gives the answer of one process that was given all the rows in rank order.
    `rows_`, `labels_` and `ids_` are this rank's. There is no leave-one-out and no gradient.

    Args:
        *options, **named_options: Those of `KNNClassifier`, the same on every rank.
        group: The process group; by default, all the ranks.

    Example:
        >>> from torchknn.distributed import ShardedClassifier
        >>> ShardedClassifier(k=1).fit([[0.0], [5.0]], ["a", "b"]).predict([[4.0]]).tolist()
        ['b']
    """

    def __init__(self, *options: Any, group: Any = None, **named_options: Any) -> None:
        super().__init__(*options, **named_options)
        self.group = group

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for each rank, which `torchknn.distributed.load` opens on as many ranks.

        Args:
            path: A folder, which is made if it is absent. The ranks may share it, or each have their own.

        Example:
            >>> from torchknn import distributed
            >>> distributed.ShardedClassifier(k=1).fit([[0.0], [5.0]], ["a", "b"]).save("shards")
            >>> distributed.load("shards").predict([[4.0]]).tolist()
            ['b']
        """
        data = self._sharded()
        with data.ranks.together():
            header, tensors = self._file_state()
        write_shard(data.ranks, path, header | {"kind": "classifier shard"}, tensors)

    @classmethod
    def _loaded(cls, ranks: Ranks, header: Header, tensors: Tensors, device: Any) -> Self:
        model = cls(group=ranks.group, device=device)
        with ranks.together():
            KNNClassifier._restore(model, header, tensors, "cpu" if device is None else device)
        own = model._fitted()
        model._data = _ShardedSet(ShardedRows(ranks, own.rows), own, own.scale, own.unscaled)
        model.metadata = header["metadata"]
        return model

    def __getstate__(self) -> dict[str, Any]:
        if self._data is not None:
            raise InputTypeError("a fitted ShardedClassifier cannot be pickled or deep-copied; use its save")
        return super().__getstate__()

    def _restore(self, header: Header, tensors: Tensors, device: Any) -> None:
        raise InputError("a ShardedClassifier cannot load a state_dict; use its save, and distributed.load")

    def _sharded(self) -> _ShardedSet:
        data = self._fitted()
        assert isinstance(data, _ShardedSet)
        return data

    def _examples(
        self, X: Any, y: Any, sample_weight: Any, ids: Any, like: TrainingSet | None
    ) -> TrainingSet:
        with Ranks(self.group, device_of(X) if self.device is None else self.device).together():
            own = super()._examples(X, y, sample_weight, ids, like)
            wanted = own.rows.device if self.device is None else self.device
            return own.to(check_device(wanted if like is None else like.rows.device))

    def _learnt(self, examples: TrainingSet, ids: Any) -> TrainingSet:
        ranks = Ranks(self.group, examples.rows.device)
        own = _alike_on_every_rank(ranks, examples)
        shards = ShardedRows.of(ranks, own.rows.rows, fields_of(own.rows), ids)
        if not shards.total:
            raise InputError(Argument("X"), " must have at least one row on some rank; got 0")
        with ranks.together():
            unscaled = self._unscaled(own)
        ranks.agree(scale=self.scale, unscaled=unscaled)
        data = _ShardedSet(shards, own, self.scale, unscaled)
        data.scaled()
        with ranks.together():
            return self._ready(data)

    def _inquiry(self, X: Any, **details: Any) -> Inquiry:
        data = self._sharded()
        with data.ranks.together():
            self._check_options()
            self._check_scale(data)
            if X is None:
                raise InputTypeError(Argument("X"), " must hold the queries: shards have no leave-one-out")
        options = {name: getattr(self, name) for name in self.saved_options if name != "unscaled"}
        options["weights"] = "a function" if callable(self.weights) else self.weights
        options["class_weight"] = check_class_weight(self.class_weight)
        data.ranks.agree(**options | {"k": self.k if details.get("k") is None else details["k"]})
        return super()._inquiry(X, **details)

    def _queries(self, X: Any, data: TrainingSet, gradients: bool) -> Queries:
        with self._sharded().ranks.together():
            return super()._queries(X, data, False)

    def _accuracy(self, data: TrainingSet, codes: np.ndarray, X: Any, y: Any, sample_weight: Any) -> float:
        with self._sharded().ranks.together():
            return super()._accuracy(data, codes, X, y, sample_weight)

"""Searching and classifying with rows spread over several GPUs or machines, on `torch.distributed`.

Every call is collective: all the ranks make it, with the same queries, and all get the answer that one
process holding all the rows would give. Bad input on one rank raises on all. Results carry no gradient.
"""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, Self

import numpy as np
import torch
from torch import Tensor

from torchknn._search.chunks import Chunk
from torchknn._search.options import SearchOptions
from torchknn._search.searcher import Searcher

from ._core.inputs import device_of
from ._core.labels import encode, joined
from ._core.metric import Metric
from ._core.ranking import NeighborLists
from ._core.scaling import Scaling
from ._models.classifier import KNNClassifier
from ._models.model import Answer
from ._models.training_set import TrainingSet
from ._search.ranks import Ranks
from ._search.sharded_index import ShardedIndex
from ._search.sharded_rows import read_shard
from ._search.shards import Shards
from ._util.devices import check_device
from ._util.eager import uncompiled

__all__ = ["ShardedClassifier", "ShardedIndex", "load"]


def load(path: str | os.PathLike[str], group: Any = None, *, device: Any = None) -> Any:
    """Open saved shards, on as many ranks as saved them.

    Args:
        path: The folder that `save` was given.
        group: The process group; by default, all the ranks.
        device: Where this rank keeps its rows; by default, the CPU.

    Returns:
        The `ShardedIndex` or `ShardedClassifier`.

    Example:
        >>> from torchknn import distributed
        >>> distributed.ShardedIndex([[0.0], [1.0]]).save("shards")
        >>> distributed.load("shards").search([[0.9]], k=1).indices
        tensor([[1]])
    """
    ranks = Ranks(group, device)
    header, tensors = read_shard(ranks, path)
    return ShardedIndex._loaded(ranks, header, tensors, device)


class ShardedClassifier(KNNClassifier):
    """A `KNNClassifier`, with its options, to which each rank fits its own rows.

    The ranks' classes may differ; `classes_`, the scale and balanced class weights are those of all the rows.
    """

    def __init__(self, *options: Any, group: Any = None, **named_options: Any) -> None:
        super().__init__(*options, **named_options)
        self.group = group

    @uncompiled
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Keep a copy of this rank's rows, of which there may be none."""
        ranks = Ranks(self.group, device_of(X) if self.device is None else self.device)
        with ranks.together():
            own = self._training_set(X, y, sample_weight, None)
            own = own.to(check_device(own.rows.device if self.device is None else self.device))
        shards = Shards(ranks, own.rows)
        ranks.agree(scale=self.scale, column_names=own.names)
        if not shards.total:
            raise ValueError("X must have at least one row on some rank; got 0")
        assert own.classes is not None
        classes = encode(joined([classes for classes in ranks.share(own.classes) if len(classes)]))[0]
        places = torch.from_numpy(np.searchsorted(classes, own.classes.astype(classes.dtype)))
        weights = own.weights_or_ones() if any(ranks.share(own.weights is not None)) else None
        rows = own.rows.to(shards.dtype)
        scaling = None if self.scale is None else Scaling.learn(rows, self.scale, ranks.gather)
        data = TrainingSet(rows, places.to(rows.device)[own.targets], weights, classes, own.names, scaling)
        with ranks.together():
            data.searcher(Metric.named(self.metric, self.p))
        self._data, self._shards, self._counts = data, shards, ranks.gather(data.counts).sum(0)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> NoReturn:
        raise TypeError(
            "a ShardedClassifier has no partial_fit, which would renumber the rows; call fit again"
        )

    def save(self, path: Any) -> NoReturn:
        raise TypeError(
            "a ShardedClassifier cannot be saved, as no rank has all its rows; keep each rank's data"
        )

    def _adopt(self, tensors: dict[str, Tensor], device: Any) -> NoReturn:
        raise ValueError("a ShardedClassifier cannot load a state; call fit on every rank")

    def _answer(self, data: TrainingSet, X: Any, answer: Answer, k: int | None = None) -> Sequence[Tensor]:
        ranks = self._shards.ranks
        with ranks.together():
            self._check_options()
            data.searcher(Metric.named(self.metric, self.p))
            if X is None:
                raise TypeError("X must hold the queries: a ShardedClassifier has no leave-one-out")
        weights = "a function" if callable(self.weights) else self.weights
        ranks.agree(weights=weights, temperature=self.temperature, tie_break=self.tie_break, scale=self.scale)
        return super()._answer(data, X.detach() if isinstance(X, Tensor) else X, answer, k)

    def _accuracy(self, data: TrainingSet, predicted: np.ndarray, y: Any, sample_weight: Any) -> float:
        with self._shards.ranks.together():
            return super()._accuracy(data, predicted, y, sample_weight)

    def _queries(self, data: TrainingSet, X: Any) -> tuple[Tensor, torch.Size]:
        with self._shards.ranks.together():
            return super()._queries(data, X)

    def _search(self, searcher: Searcher, queries: Tensor | None, k: int, merging: bool) -> Iterator[Chunk]:
        assert queries is not None
        options = SearchOptions(self.engine, self.chunk_size, self.progress)
        return self._shards.search(searcher, queries, k, options)

    def _of_neighbors(self, values: Tensor, found: NeighborLists) -> Tensor:
        return self._shards.of_neighbors(values, found)

    def _class_weights(self, data: TrainingSet) -> Tensor | None:
        self._shards.ranks.agree(class_weight=self.class_weight)
        return super()._class_weights(data)

    def _class_counts(self, data: TrainingSet) -> Tensor:
        return self._counts.to(data.rows.device)

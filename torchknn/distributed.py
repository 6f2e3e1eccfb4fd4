"""Searching and classifying with rows spread over several GPUs or machines, on `torch.distributed`.

Every call is collective: all the ranks make it, with the same queries, and all get the answer that one
process holding all the rows would give. Bad input on one rank raises on all. Results carry no gradient.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, Self

import numpy as np
import torch
from torch import Tensor

from torchknn._search.chunks import Chunk
from torchknn._search.options import Progress, SearchOptions
from torchknn._search.searcher import Searcher

from ._core.inputs import as_queries, column_names, device_of, match_columns, result_dtype
from ._core.labels import encode, joined
from ._core.metric import Metric
from ._core.ranking import NeighborLists
from ._core.scaling import Scaling
from ._models.classifier import KNNClassifier
from ._models.model import Answer
from ._models.training_set import TrainingSet
from ._search.neighbors import Neighbors, like_queries, neighbors_from
from ._search.references import References
from ._search.shards import Ranks, Shards
from ._util.devices import check_device
from ._util.eager import uncompiled

__all__ = ["ShardedClassifier", "ShardedIndex"]


class ShardedIndex:
    """A `NeighborIndex` of every rank's (rows, columns) `local_rows`, numbered in rank order.

    A shard may be of any size, also (0, columns).
    """

    def __init__(
        self,
        local_rows: Any,
        group: Any = None,
        *,
        p: float = 2.0,
        metric: str = "minkowski",
        engine: str = "auto",
        chunk_size: int | None = None,
        progress: Progress | None = None,
        device: Any = None,
    ) -> None:
        ranks = Ranks(group, device_of(local_rows) if device is None else device)
        with ranks.together():
            made = References.of(local_rows, Metric.named(metric, p), device, copy=True, name="local_rows")
            own = made.rows.searcher(made.metric)
        self._options, self._names = SearchOptions(engine, chunk_size, progress), column_names(local_rows)
        self._shards = Shards(ranks, own.rows)
        ranks.agree(metric=own.metric, column_names=self._names)
        self._searcher = Searcher(own.rows.to(self._shards.dtype), own.metric)

    def __len__(self) -> int:
        return self._shards.total

    @uncompiled
    def search(
        self,
        queries: Any,
        k: int,
        *,
        engine: str | None = None,
        chunk_size: int | None = None,
        progress: Progress | None = None,
    ) -> Neighbors:
        """The k nearest of all the ranks' rows to each of the (..., columns) `queries`."""
        rows, options = self._searcher.rows, self._options.overridden(engine, chunk_size, progress)
        with self._shards.ranks.together():
            points, batch = as_queries(
                "queries", match_columns("queries", queries, self._names), rows.shape[1]
            )
        chunks = self._shards.search(self._searcher, points, k, options)
        results = neighbors_from(chunks, len(points), result_dtype(points, rows), points.device, False)
        return Neighbors(*(like_queries(result, batch) for result in results))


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

"""What the classifier and the regressor share: options, fitting and the search."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from torchknn._core import gradient
from torchknn._core.inputs import (
    as_numbers,
    as_queries,
    as_rows,
    check_columns,
    column_names,
    match_columns,
    result_dtype,
)
from torchknn._core.metric import Kind, Metric
from torchknn._core.ranking import NeighborLists
from torchknn._core.scaling import SCALES, Scaling
from torchknn._core.vote import Weights, check_weights, neighbor_weights
from torchknn._engines.interface import Request
from torchknn._search.chunks import Chunk, Results, in_pieces
from torchknn._search.neighbors import Neighbors, like_queries
from torchknn._search.options import Progress, SearchOptions
from torchknn._search.searcher import Own, Searcher
from torchknn._util.devices import check_device
from torchknn._util.eager import uncompiled
from torchknn._util.errors import Argument, InputError
from torchknn._util.one_thread import take
from torchknn._util.options import check_choice, check_count, check_positive
from torchknn._util.threads import writing

from .loaders import row_batches
from .module import FittedModule
from .training_set import TrainingSet

Answer = Callable[[NeighborLists, torch.dtype], Sequence[Tensor]]
"""Turns lists into tensors with a row for each, given the dtype that its real results should have."""


class KNNModel(FittedModule):
    """The base of `KNNClassifier` and `KNNRegressor`. All options but `scale` may be set after `fit`."""

    saved_options: ClassVar[tuple[str, ...]] = ("k", "p", "metric", "weights", "temperature", "scale")

    def __init__(
        self,
        k: int = 5,
        p: float = 2.0,
        metric: str = "minkowski",
        weights: Weights = "uniform",
        temperature: float = 0.07,
        scale: str | None = None,
        device: Any = None,
        *,
        engine: str = "auto",
        chunk_size: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        super().__init__(scale, device)
        self.k, self.p, self.metric, self.weights, self.temperature = k, p, metric, weights, temperature
        self.engine, self.chunk_size, self.progress = engine, chunk_size, progress
        self.metadata: dict[str, Any] = {}

    @uncompiled
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Keep a copy of the (rows, columns) `X` and its targets `y`. `X` may be a DataLoader of (X, y)."""
        data = self._learn(self._training_set(X, y, sample_weight, None))
        with writing(self):
            self._data = data
        return self

    @uncompiled
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows, as if `fit` had been given them too; the scale stays as it was first learnt."""
        with writing(self):
            data = self._data
            more = self._training_set(X, y, sample_weight, data)
            self._data = self._learn(more) if data is None else data.extended(more)
        return self

    def kneighbors(self, X: Any = None, k: int | None = None) -> Neighbors:
        """The neighbours of (..., columns) `X`, or of each training row with that row left out."""
        return Neighbors(
            *self._answer(self._fitted(), X, lambda found, dtype: (found.distances.to(dtype), found.rows), k)
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the options, the data and `metadata` to one safetensors file, for `torchknn.load`."""
        from .saving import save

        save(self, path)

    @property
    def rows_(self) -> Tensor:
        """The training rows, unscaled. They are the model's own: do not write to them."""
        return self._fitted().rows

    @property
    def n_features_in_(self) -> int:
        return self._fitted().rows.shape[1]

    @property
    def feature_names_in_(self) -> list[str] | None:
        """The training DataFrame's columns, by which later DataFrames are matched."""
        names = self._fitted().names
        return None if names is None else list(names)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self.saved_options)

    def _targets(self, y: Any, count: int) -> tuple[Tensor, np.ndarray | None]:
        """A copy of `count` checked targets, and the classes if they are class codes."""
        raise NotImplementedError

    def _check_options(self) -> None:
        check_count("k", self.k)
        Metric.named(self.metric, self.p)
        check_weights(self.weights)
        check_positive("temperature", self.temperature)
        check_choice("scale", self.scale, SCALES)
        SearchOptions(self.engine, self.chunk_size, self.progress).check()

    def _training_set(self, X: Any, y: Any, sample_weight: Any, like: TrainingSet | None) -> TrainingSet:
        """A checked copy of a user's data, with the columns of `like` if that is given."""
        self._check_options()
        with torch.inference_mode(False):  # later gradients may need these rows
            if y is not None:
                data = self._batch(X, y, like)
            else:
                stream = row_batches("X", X)
                data = self._batch(*next(stream), like)
                for batch in stream:
                    data = data.extended(self._batch(*batch, data))
            if sample_weight is not None:
                data = data.weighted(as_sample_weight(sample_weight, len(data.rows)))
        return data

    def _batch(self, X: Any, y: Any, like: TrainingSet | None) -> TrainingSet:
        names = column_names(X) if like is None else like.names
        rows = as_rows("X", match_columns("X", X, names), copy=True)
        if like is not None:
            check_columns("X", rows.shape, like.rows.shape[1])
        target_names = _target_names(y) if like is None else like.target_names
        targets, classes = self._targets(match_columns("y", y, target_names), len(rows))
        return TrainingSet(rows, targets.to(rows.device), None, classes, names, None, target_names)

    def _learn(self, data: TrainingSet) -> TrainingSet:
        self._check_fit(data)
        with torch.inference_mode(False):
            data = data.to(check_device(data.rows.device if self.device is None else self.device))
            if self.scale is not None:
                data.scaling = Scaling.learn(data.rows, self.scale)
        if (metric := Metric.named(self.metric, self.p)).kind == Kind.COSINE:
            data.searcher(metric)  # it checks the rows, now and as they are added
        return data

    @uncompiled
    def _answer(self, data: TrainingSet, X: Any, answer: Answer, k: int | None = None) -> Sequence[Tensor]:
        """Search for `X`, and give the results of `answer` the queries' device and leading dimensions."""
        if self.scale != data.scale:
            raise InputError(
                Argument("scale"),
                f" is {self.scale!r}, but the model was fitted with {data.scale!r}; call fit again",
            )
        k = self.k if k is None else k
        searcher, rows = data.searcher(Metric.named(self.metric, self.p)), data.rows
        points, batch = (None, rows.shape[:1]) if X is None else self._queries(data, X)
        dtype = result_dtype(rows) if points is None else result_dtype(points, rows)
        results = Results(math.prod(batch), rows.device if points is None else points.device)
        followed = None
        if gradient.needs_gradient(X):
            followed = X.reshape(-1, rows.shape[1]).to(rows.device)
            followed = followed if data.scaling is None else data.scaling(followed)
        for chunk in in_pieces(self._search(searcher, points, k, followed is None)):
            found, metric = chunk.lists, searcher.metric
            if followed is not None:
                own = followed[chunk.start : chunk.start + len(found.rows)]
                distances = gradient.attach(*found[1:], own, searcher.rows, metric.name, metric.p)
                found = found._replace(distances=distances)
            results.add(chunk, *answer(found, dtype))
        return [like_queries(result, batch) for result in results.tensors]

    def _queries(self, data: TrainingSet, X: Any) -> tuple[Tensor, torch.Size]:
        return as_queries("X", match_columns("X", X, data.names), data.rows.shape[1])

    def _search(self, searcher: Searcher, queries: Tensor | None, k: int, merging: bool) -> Iterator[Chunk]:
        options = SearchOptions(self.engine, self.chunk_size, self.progress)
        return searcher.search(
            Own() if queries is None else queries, Request(k), options, merge_repeats=merging
        )

    def _of_neighbors(self, values: Tensor, found: NeighborLists) -> Tensor:
        """Each neighbour's value, given one for each training row."""
        return take(values, found.rows)

    def _weights_of(
        self, data: TrainingSet, found: NeighborLists, dtype: torch.dtype, *priors: Tensor
    ) -> Tensor | None:
        """The neighbours' weights in the vote; `priors` multiply their sample weights."""
        check_weights(self.weights)
        if data.weights is not None:
            priors = (self._of_neighbors(data.weights, found), *priors)
        elif not priors and self.weights == "uniform":
            return None
        metric, temperature = (
            Metric.named(self.metric, self.p),
            check_positive("temperature", self.temperature),
        )
        return neighbor_weights(found, metric, self.weights, dtype, temperature, priors)


def _target_names(y: Any) -> list[str] | None:
    """The columns of a DataFrame of several targets."""
    return column_names(y) if len(getattr(y, "columns", ())) > 1 else None


def as_sample_weight(sample_weight: Any, count: int) -> Tensor:
    """A float64 copy of `count` checked weights."""
    weights = as_numbers("sample_weight", sample_weight, copy=True).double()
    if weights.shape != (count,):
        raise InputError(
            f"sample_weight must have one number for each of the {count} rows; got {tuple(weights.shape)}"
        )
    if count and float(weights.min()) < 0:
        raise InputError(
            f"sample_weight must be at least 0; got {float(weights.min())} in row {int(weights.argmin())}"
        )
    return weights


def score_weights(sample_weight: Any, count: int) -> Tensor:
    """The checked weights of `count` scored queries, on the CPU."""
    if not count:
        raise InputError("X must have at least one row to score; got 0")
    weights = as_sample_weight(np.ones(count) if sample_weight is None else sample_weight, count).cpu()
    if not weights.numpy().any():
        raise InputError("sample_weight must be above 0 for some row; got only zeros")
    return weights

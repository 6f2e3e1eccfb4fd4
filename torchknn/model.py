"""What the classifier and the regressor share: options, fitting, the search, and being a module."""

import copy
import os
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from . import gradient
from .compiling import uncompiled
from .devices import check_device
from .index import Neighbors, like_queries
from .inputs import (
    as_numbers,
    as_queries,
    as_rows,
    check_columns,
    column_names,
    match_columns,
    result_dtype,
)
from .loaders import batches
from .metric import Metric
from .options import check_choice, check_count, check_positive, check_search_options
from .ranking import Found
from .scaling import SCALES, Scaling
from .searcher import Progress, SearchOptions, Summary, distances_and_rows, in_cache
from .serial import take
from .training import TrainingSet
from .vote import Weights, check_weights, neighbor_weights

Answer = Callable[[Found, torch.dtype], Sequence[Tensor]]
"""A `Summary` that is also told the dtype that its real results should have."""


class NotFittedError(ValueError, AttributeError):
    """A model was used before `fit`."""


class KNNModel(nn.Module):
    """The base of `KNNClassifier` and `KNNRegressor`. Options are plain attributes, read at each call."""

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
        super().__init__()
        self.k, self.p, self.metric, self.weights, self.temperature = k, p, metric, weights, temperature
        self.scale, self.device = scale, device
        self.engine, self.chunk_size, self.progress = engine, chunk_size, progress
        self.metadata: dict[str, Any] = {}
        self._data: TrainingSet | None = None

    @uncompiled
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Keep a copy of the (rows, columns) `X` and its targets `y`. `X` may be a DataLoader of (X, y)."""
        self._data = self._learn(self._training_set(X, y, sample_weight, None))
        return self

    @uncompiled
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows, as if `fit` had been given them too; the scale stays as it was first learnt."""
        if self._data is None:
            return self.fit(X, y, sample_weight)
        self._data.extend(self._training_set(X, y, sample_weight, self._data))
        return self

    def kneighbors(self, X: Any = None, k: int | None = None) -> Neighbors:
        """The neighbours of (..., columns) `X`, or of each training row with that row left out."""
        return Neighbors(*self._answer(X, lambda found, dtype: distances_and_rows(dtype)(found), k))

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
        return self._fitted().names

    def __copy__(self) -> Self:
        """A model that shares these rows, and grows apart from this one."""
        twin = type(self).__new__(type(self))
        twin.__dict__.update(self.__dict__, _data=copy.copy(self._data))
        return twin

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
        check_search_options(self.engine, self.chunk_size, self.progress)

    def _check_fit(self, data: TrainingSet) -> None:
        """Refuse a training set that this model cannot use."""
        if not len(data.rows):
            raise ValueError("X must have at least one row; got 0")

    def _fitted(self) -> TrainingSet:
        if self._data is None:
            raise NotFittedError(f"this {type(self).__name__} has no data yet; call fit first")
        return self._data

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and isinstance(getattr(type(self), name, None), property):
            self._fitted()  # nn.Module would hide the property's own error
        return super().__getattr__(name)

    def _training_set(self, X: Any, y: Any, sample_weight: Any, like: TrainingSet | None) -> TrainingSet:
        """A checked copy of a user's data, with the columns of `like` if that is given."""
        self._check_options()
        with torch.inference_mode(False):  # later gradients may need these rows
            if y is not None:
                data = self._batch(X, y, like)
            else:
                stream = batches("X", X)
                data = self._batch(*next(stream), like)
                for batch in stream:
                    data.extend(self._batch(*batch, data))
            return (
                data
                if sample_weight is None
                else data.weighted(as_sample_weight(sample_weight, len(data.rows)))
            )

    def _batch(self, X: Any, y: Any, like: TrainingSet | None) -> TrainingSet:
        names = column_names(X) if like is None else like.names
        rows = as_rows("X", match_columns("X", X, names), copy=True)
        if like is not None:
            check_columns("X", rows.shape, like.rows.shape[1])
        targets, classes = self._targets(y, len(rows))
        return TrainingSet(rows, targets.to(rows.device), None, classes, names, None)

    def _learn(self, data: TrainingSet) -> TrainingSet:
        self._check_fit(data)
        with torch.inference_mode(False):
            data = data.to(check_device(data.rows.device if self.device is None else self.device))
            if self.scale is not None:
                data.scaling = Scaling.learn(data.rows, self.scale)
        return data

    @uncompiled
    def _answer(self, X: Any, answer: Answer, k: int | None = None) -> list[Tensor]:
        """Search for `X`, and give the results of `answer` the queries' device and leading dimensions."""
        data = self._fitted()
        k = self.k if k is None else k
        metric, rows = Metric.named(self.metric, self.p), data.rows
        if X is None:
            return list(self._search(metric, None, k, lambda found: answer(found, result_dtype(rows))))
        points, batch, queries = self._queries(X)
        dtype = result_dtype(points, rows)
        if gradient.needs_gradient(X):
            found = Found(*self._search(metric, queries, k, lambda found: found))
            followed = X.reshape(points.shape).to(rows.device)
            followed = followed if data.scaling is None else data.scaling(followed)
            distances = gradient.attach(
                found.distances, found.rows, followed, data.searcher(metric).rows, metric
            )
            results = answer(found._replace(distances=distances), dtype)
        else:
            results = self._search(metric, queries, k, lambda found: answer(found, dtype))
        return [like_queries(result, points, batch) for result in results]

    def _queries(self, X: Any) -> tuple[Tensor, torch.Size, Tensor]:
        """A user's queries as checked rows, their leading dimensions, and the rows once scaled."""
        data = self._fitted()
        points, batch = as_queries("X", match_columns("X", X, data.names), data.rows.shape[1])
        return points, batch, data.scaled("X", points)

    def _search(self, metric: Metric, queries: Tensor | None, k: int, summary: Summary) -> Sequence[Tensor]:
        options = SearchOptions(self.engine, self.chunk_size, self.progress)
        return self._fitted().searcher(metric).search(queries, k, options, in_cache(summary))

    def _of_neighbors(self, values: Tensor, found: Found) -> Tensor:
        """Each neighbour's value, given one for each training row."""
        return take(values, found.rows)

    def _weights_of(self, found: Found, dtype: torch.dtype, priors: Tensor | None = None) -> Tensor | None:
        """The neighbours' weights in the vote; `priors` multiply their sample weights."""
        check_weights(self.weights)
        if (sample_weights := self._fitted().weights) is not None:
            own = self._of_neighbors(sample_weights, found)
            priors = own if priors is None else own * priors
        temperature = check_positive("temperature", self.temperature)
        return neighbor_weights(found.distances, self.weights, temperature, priors, dtype)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow a move to another device. A change of dtype would damage the rows, so it has no effect."""
        here = self._data.rows.device if self._data is not None else torch.device(self.device or "cpu")
        there = fn(torch.empty(0, dtype=torch.uint8, device=here)).device
        if there != here:
            self._data = None if self._data is None else self._data.to(there)
            self.device = there
        return super()._apply(fn, recurse)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if self._data is not None:
            destination.update({prefix + name: tensor for name, tensor in self._data.tensors().items()})

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        own = {key.removeprefix(prefix): value for key, value in state_dict.items() if key.startswith(prefix)}
        own = {name: value for name, value in own.items() if name.partition(".")[0] not in self._modules}
        unexpected_keys.extend(prefix + name for name in own if name not in TrainingSet.TENSORS)
        if "rows" not in own:
            missing_keys.extend([] if self._data is None else [prefix + "rows"])
            return
        device = self.device or (own["rows"] if self._data is None else self._data.rows).device
        try:
            with torch.inference_mode(False):
                self._adopt(
                    {name: own[name].detach().clone() for name in own if name in TrainingSet.TENSORS}, device
                )
        except ValueError as error:
            error_msgs.append(str(error))

    def _adopt(self, tensors: dict[str, Tensor], device: Any) -> None:
        """Take saved tensors as the training set."""
        data = TrainingSet.from_tensors(tensors)
        as_rows("the model's rows", data.rows)
        self._check_fit(data)
        self._data = data.to(check_device(device))


def as_sample_weight(sample_weight: Any, count: int) -> Tensor:
    """A float64 copy of `count` checked weights."""
    weights = as_numbers("sample_weight", sample_weight, copy=True).double()
    if weights.shape != (count,):
        raise ValueError(
            f"sample_weight must have one number for each of the {count} rows; got {tuple(weights.shape)}"
        )
    if count and float(weights.min()) < 0:
        raise ValueError(
            f"sample_weight must be at least 0; got {float(weights.min())} in row {int(weights.argmin())}"
        )
    return weights

"""`KNNClassifier`: the vote of the k nearest training rows."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchknn._core import vote
from torchknn._core.labels import Labels, as_labels, decode, encode, places_among
from torchknn._core.ranking import NeighborLists
from torchknn._search.options import Progress
from torchknn._util.eager import uncompiled
from torchknn._util.errors import Argument, InputError, InputTypeError
from torchknn._util.options import check_choice

from .model import KNNModel, score_weights
from .training_set import TrainingSet


class Explanation(NamedTuple):
    """Predictions with their grounds: the probabilities, and each neighbour's distance, row and label."""

    predictions: Labels
    probabilities: Tensor
    distances: Tensor
    indices: Tensor
    labels: Labels


class KNNClassifier(KNNModel):
    """An exact k-nearest-neighbour classifier. Calling it gives the probabilities.

    Queries are (..., columns). With none, each training row is answered with that row left out.

    >>> model = KNNClassifier(k=3).fit([[0.0], [1.0], [2.0], [9.0]], ["a", "a", "b", "b"])
    >>> model.predict([[0.5], [8.0]]).tolist()
    ['a', 'b']
    """

    saved_options = (*KNNModel.saved_options, "tie_break", "class_weight")

    def __init__(
        self,
        k: int = 5,
        p: float = 2.0,
        metric: str = "minkowski",
        weights: vote.Weights = "uniform",
        temperature: float = 0.07,
        tie_break: str = "smallest",
        class_weight: Mapping[Any, float] | str | None = None,
        scale: str | None = None,
        device: Any = None,
        *,
        engine: str = "auto",
        chunk_size: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        running: dict[str, Any] = {"engine": engine, "chunk_size": chunk_size, "progress": progress}
        super().__init__(k, p, metric, weights, temperature, scale, device, **running)
        self.tie_break, self.class_weight = tie_break, class_weight

    @property
    def classes_(self) -> Labels:
        """The classes in sorted order, which is that of the probabilities' columns."""
        labels = self._fitted().labels
        return labels.clone() if isinstance(labels, Tensor) else labels.copy()

    @property
    def labels_(self) -> Labels:
        """The label of each training row."""
        return self._fitted().labels_of_rows()

    def forward(self, X: Any) -> Tensor:
        return self.predict_proba(X)

    @uncompiled
    def predict(self, X: Any = None) -> Labels:
        """The winning label of each query: a tensor for numbers, a NumPy array for text."""
        data = self._fitted()
        return decode(data.labels, self._winning_codes(data, X))

    @uncompiled
    def predict_proba(self, X: Any = None) -> Tensor:
        """Each class's share of the vote, (..., classes); differentiable in `X` if weighted by distance."""
        data = self._fitted()
        ballots = self._ballots(data)
        return self._answer(
            data, X, lambda found, dtype: [vote.probabilities(*ballots(found, dtype), dtype)]
        )[0]

    @uncompiled
    def explain(self, X: Any = None) -> Explanation:
        """`predict`, `predict_proba` and `kneighbors` from one search, with the neighbours' labels."""
        data = self._fitted()
        ballots = self._ballots(data)

        def answer(found: NeighborLists, dtype: torch.dtype) -> list[Tensor]:
            cast = ballots(found, dtype)
            votes = vote.winners(*cast, self.tie_break), vote.probabilities(*cast, dtype)
            return [*votes, found.distances.to(dtype), found.rows, cast[0]]

        winners, shares, distances, rows, codes = self._answer(data, X, answer)
        return Explanation(decode(data.labels, winners), shares, distances, rows, decode(data.labels, codes))

    @uncompiled
    def score(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> float:
        """The share of `y` that is predicted rightly. With no arguments, the leave-one-out accuracy."""
        data = self._fitted()
        predicted = self._winning_codes(data, X).cpu().numpy()
        return self._accuracy(
            data, predicted, data.labels_of_rows() if X is None and y is None else y, sample_weight
        )

    def _accuracy(self, data: TrainingSet, predicted: np.ndarray, y: Any, sample_weight: Any) -> float:
        assert data.classes is not None
        if y is None:
            raise InputTypeError("y must hold the true label of each query; got None")
        weights = score_weights(sample_weight, predicted.size).numpy()
        y = y if predicted.ndim == 1 else y.reshape(-1) if hasattr(y, "reshape") else np.ravel(y)
        truth = places_among(data.classes, as_labels(y, predicted.size))
        return float(np.average(predicted.ravel() == truth, weights=weights))

    def _winning_codes(self, data: TrainingSet, X: Any) -> Tensor:
        ballots = self._ballots(data)
        X = X.detach() if isinstance(X, Tensor) else X
        return self._answer(
            data, X, lambda found, dtype: [vote.winners(*ballots(found, dtype), self.tie_break)]
        )[0]

    def _ballots(
        self, data: TrainingSet
    ) -> Callable[[NeighborLists, torch.dtype], tuple[Tensor, Tensor | None, int]]:
        """A function that gives the neighbours' class codes, their weights, and the number of classes."""
        by_class, classes = self._class_weights(data), data.labels.shape[0]

        def ballots(found: NeighborLists, dtype: torch.dtype) -> tuple[Tensor, Tensor | None, int]:
            codes = self._of_neighbors(data.targets, found)
            priors = () if by_class is None else (by_class[codes],)
            return codes, self._weights_of(data, found, dtype, *priors), classes

        return ballots

    def _class_weights(self, data: TrainingSet) -> Tensor | None:
        if self.class_weight is None:
            return None
        self._check_class_weight()
        if isinstance(self.class_weight, str):
            counts = self._class_counts(data).double()
            return counts.sum() / (counts * len(counts))
        assert data.classes is not None
        classes = data.classes.tolist()
        # A weight for a class still to come is fine, unless a class also lacks one: that is a misspelling.
        unknown, unweighted = self.class_weight.keys() - classes, set(classes) - self.class_weight.keys()
        if unknown and unweighted:
            found = f"{min(unknown, key=str)!r}, which is not a class"
            raise InputError(
                Argument("class_weight"), f" names {found}, and leaves out the class {min(unweighted)!r}"
            )
        weights = [float(self.class_weight.get(label, 1.0)) for label in classes]
        return torch.tensor(weights, dtype=torch.float64, device=data.rows.device)

    def _class_counts(self, data: TrainingSet) -> Tensor:
        return data.counts

    def _check_class_weight(self) -> None:
        if not isinstance(self.class_weight, Mapping):
            if not isinstance(self.class_weight, str | None) or self.class_weight not in (None, "balanced"):
                needed = "None, 'balanced' or a mapping from label to weight"
                raise InputError(Argument("class_weight"), f" must be {needed}; got {self.class_weight!r}")
            return
        for label, weight in self.class_weight.items():
            if not isinstance(label, str | Real | np.bool_):
                raise InputTypeError(
                    Argument("class_weight"), f" must have plain numbers or text as its keys; got {label!r}"
                )
            if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
                raise InputError(
                    Argument("class_weight"), f" must be finite and at least 0; got {weight!r} for {label!r}"
                )

    def _check_options(self) -> None:
        super()._check_options()
        check_choice("tie_break", self.tie_break, vote.TIE_BREAKS)
        self._check_class_weight()

    def _check_fit(self, data: TrainingSet) -> None:
        super()._check_fit(data)
        if data.classes is None:
            raise InputError("the state has no classes: it is a regressor's")

    def _targets(self, y: Any, count: int) -> tuple[Tensor, np.ndarray]:
        classes, codes = encode(as_labels(y, count))
        return torch.from_numpy(codes), classes

"""`KNNClassifier`: the vote of the k nearest training rows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchknn._core.count import NO_CLASS, TIE_BREAKS, Count
from torchknn._core.frames import check_aligned
from torchknn._core.labels import (
    Labels,
    as_label,
    as_labels,
    decode,
    encode,
    flat_labels,
    for_users,
    joined,
    places_among,
)
from torchknn._core.metric import Metric
from torchknn._core.vote import Poll
from torchknn._core.weighting import Weights
from torchknn._search.chunks import Chunk
from torchknn._search.options import Progress
from torchknn._util.eager import uncompiled
from torchknn._util.errors import Argument, InputError, InputTypeError
from torchknn._util.one_thread import cast
from torchknn._util.options import check_choice

from .class_weights import ClassWeights, check_class_weight, class_weights
from .examples import score_weights
from .explanation import Explanation
from .exporting import exportable
from .inquiry import Inquiry
from .model import KNNModel
from .training_set import TrainingSet

_MANY_LISTS = 64


class KNNClassifier(KNNModel):
    """An exact k-nearest-neighbour classifier. Calling it gives the probabilities.

    The options are attributes, and all but `scale` and `unscaled` may be set after `fit`.

    Args:
        k: The places in each vote.
        p, metric: The distance, as in `knn`.
        weights: "uniform", "distance" (1/d), "softmax" (exp(-d / `temperature`)), or a function from
            (queries, k) distances to their weights.
        temperature: For "softmax".
        tie_break: A tied vote goes to the "smallest" class, or to the one with the "nearest" neighbour.
        class_weight: A mapping from label to weight, or "balanced". A class of weight 0 has no neighbours.
        scale: "standard" or "minmax", to scale each column as the training rows suggest.
        device: Where the rows are kept and searched; by default, where they are given.
        ties: With "share", m rows that tie for the last j places each vote with j/m of their weight, so
            the order of the rows changes no prediction. With "first", the earliest of them take the places.
        max_distance: Rows beyond this have no vote.
        outlier_label: The prediction where no row votes. It is needed with a `max_distance`.
        unscaled: The names or positions of columns that `scale` leaves alone, such as one-hot ones.
        engine, chunk_size, progress: How searches run, as in `knn`.

    Example:
        >>> import torchknn
        >>> model = torchknn.KNNClassifier(k=3).fit([[0.0], [1.0], [2.0], [9.0]], ["a", "a", "b", "b"])
        >>> model.predict([[0.5], [8.0]]).tolist()
        ['a', 'b']
    """

    kind = "classifier"
    saved_options = (*KNNModel.saved_options, "tie_break", "class_weight", "outlier_label")

    def __init__(
        self,
        k: int = 5,
        p: float = 2.0,
        metric: str = "minkowski",
        weights: Weights = "uniform",
        temperature: float = 0.07,
        tie_break: str = "smallest",
        class_weight: Mapping[Any, float] | str | None = None,
        scale: str | None = None,
        device: Any = None,
        *,
        ties: str = "share",
        max_distance: float = math.inf,
        outlier_label: Any = None,
        unscaled: Any = (),
        engine: str = "auto",
        chunk_size: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        named: dict[str, Any] = {"ties": ties, "max_distance": max_distance, "unscaled": unscaled}
        named |= {"engine": engine, "chunk_size": chunk_size, "progress": progress}
        super().__init__(k, p, metric, weights, temperature, scale, device, **named)
        self.tie_break, self.class_weight, self.outlier_label = tie_break, class_weight, outlier_label

    @property
    def classes_(self) -> Labels:
        """The classes in sorted order, which is that of the probabilities' columns."""
        labels = self._fitted().labels
        return labels.clone() if isinstance(labels, Tensor) else labels.copy()

    @property
    def labels_(self) -> Labels:
        """The label of each training row."""
        data = self._fitted()
        return decode(data.labels, data.of_live(data.targets))

    def forward(self, X: Any) -> Tensor:
        return self.predict_proba(X)

    @exportable
    def predict(self, X: Any = None) -> Labels:
        """Find the class with the most votes.

        Args:
            X: (..., columns) queries. None asks for each training row, with that row left out.

        Returns:
            (...) labels as `fit` was given them: a tensor for numbers, a NumPy array for text.

        Example:
            >>> import torchknn
            >>> model = torchknn.KNNClassifier(k=1, max_distance=2, outlier_label=-1)
            >>> model.fit([[0.0], [5.0]], [0, 1]).predict([[4.0], [50.0]])
            tensor([ 1, -1])
        """
        inquiry = self._inquiry(X, gradients=False)
        return decode(self._answers(inquiry.data), self._winners(inquiry))

    @exportable
    def predict_proba(self, X: Any = None) -> Tensor:
        """Find each class's share of the vote.

        Args:
            X: (..., columns) queries. None asks for each training row, with that row left out.

        Returns:
            (..., classes), in the order of `classes_`; all 0 where no row votes. They are differentiable
            in `X`, unless the weights are uniform.

        Example:
            >>> import torchknn
            >>> model = torchknn.KNNClassifier(k=1).fit([[1.0], [1.0], [-1.0], [-1.0]], ["a", "b", "b", "b"])
            >>> model.predict_proba([[0.0]]).tolist()
            [[0.25, 0.75]]
        """
        inquiry = self._inquiry(X, gradients=self.weights != "uniform")
        results = inquiry.results()
        for chunk, poll in inquiry.polls():
            results.add(chunk, _count(inquiry, poll).probabilities(inquiry.queries.dtype))
        return inquiry.shaped(results)[0]

    @uncompiled
    def score(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> float:
        """Measure the accuracy. With no arguments, that of leave-one-out.

        Args:
            X: (..., columns) queries.
            y: (...) true labels. A query with no voter is right if its label is the `outlier_label`.
            sample_weight: How much each query counts.

        Returns:
            The share of the queries that are predicted rightly.

        Example:
            >>> import torchknn
            >>> torchknn.KNNClassifier(k=1).fit([[0.0], [5.0]], ["a", "b"]).score([[1], [2]], ["a", "b"])
            0.5
        """
        inquiry = self._inquiry(X, gradients=False)
        return self._accuracy(inquiry.data, self._winners(inquiry).cpu().numpy(), X, y, sample_weight)

    def _accuracy(self, data: TrainingSet, codes: np.ndarray, X: Any, y: Any, sample_weight: Any) -> float:
        assert data.classes is not None
        if y is None and X is not None:
            raise InputTypeError(Argument("y"), " must hold the true label of each query; got None")
        check_aligned(X, y=y, sample_weight=sample_weight)
        weights = score_weights(sample_weight, codes.size).numpy()
        y = decode(data.labels, data.of_live(data.targets)) if y is None else y
        y = y if codes.ndim == 1 else flat_labels(y)
        truth, codes = as_labels(y, codes.size), codes.ravel()
        right = codes == places_among(data.classes, truth)
        if (abstained := codes == NO_CLASS).any():
            right[abstained] = places_among(as_labels([self.outlier_label]), truth[abstained]) == 0
        return float(np.average(right, weights=weights))

    def _winners(self, inquiry: Inquiry) -> Tensor:
        results = inquiry.results()
        for chunk in inquiry.chunks():
            if (codes := self._mostly_by_majority(inquiry, chunk)) is not None:
                results.add(chunk, codes)
                continue
            for piece, poll in inquiry.voters.polls([chunk]):
                results.add(piece, _count(inquiry, poll).winners(self.tie_break))
        return self._decided(inquiry, inquiry.shaped(results)[0])

    def _mostly_by_majority(self, inquiry: Inquiry, chunk: Chunk) -> Tensor | None:
        """The winners of many lists, if the first places settle most of them; just the rest are counted."""
        keys, voters = chunk.lists.keys, inquiry.voters
        plain = voters.weights is None and inquiry.class_weights is None and not callable(self.weights)
        if not (keys.shape[0] >= _MANY_LISTS and keys.is_cpu and inquiry.k > 2 and plain):
            return None
        codes, settled = voters.majorities(chunk.lists)
        doubtful = np.flatnonzero(~settled)
        if 2 * len(doubtful) > len(codes):
            return None
        if len(doubtful):
            polls = voters.polls([chunk.some(torch.from_numpy(doubtful))])
            codes[doubtful] = torch.cat([_count(inquiry, poll).winners(self.tie_break) for _, poll in polls])
        return torch.from_numpy(codes)

    def _explanation(self, inquiry: Inquiry) -> Explanation:
        results, dtype = inquiry.results(), inquiry.queries.dtype
        for chunk, poll in inquiry.polls():
            count = _count(inquiry, poll)
            codes = poll.targets if poll.empty is None else poll.targets.masked_fill(poll.empty, NO_CLASS)
            outcome = count.winners(self.tie_break), count.probabilities(dtype)
            results.add(chunk, *outcome, cast(poll.lists.distances, dtype), inquiry.ids(chunk), codes)
        winners, shares, distances, ids, codes = inquiry.shaped(results)
        answers = self._answers(inquiry.data)
        predictions = decode(answers, self._decided(inquiry, winners))
        return Explanation(predictions, shares, distances, ids, decode(answers, codes))

    def _decided(self, inquiry: Inquiry, winners: Tensor) -> Tensor:
        if self.outlier_label is None and inquiry.voters.short and bool((winners == NO_CLASS).any()):
            raise InputError("a row has no other that can vote for it; give an ", Argument("outlier_label"))
        return winners

    def _answers(self, data: TrainingSet) -> Labels:
        """The label of each class code. The `outlier_label` comes last, where `NO_CLASS` points."""
        if self.outlier_label is None:
            return data.labels
        assert data.classes is not None
        known = data.remembered.get("outlier_label")
        if known is None or known[0] is not self.outlier_label:
            labels = for_users(_with_outlier(data.classes, self.outlier_label), data.rows.device)
            known = data.remembered["outlier_label"] = self.outlier_label, labels
        return known[1]

    def _class_weights(self, data: TrainingSet) -> ClassWeights:
        return class_weights(self.class_weight, data)

    def _check_options(self) -> None:
        super()._check_options()
        check_class_weight(self.class_weight)
        if self.outlier_label is not None:
            as_label("outlier_label", self.outlier_label)

    def _check_vote(self, metric: Metric) -> None:
        super()._check_vote(metric)
        check_choice("tie_break", self.tie_break, TIE_BREAKS)
        if self.outlier_label is None and self.max_distance != math.inf:
            raise InputError(
                Argument("max_distance"),
                " needs an ",
                Argument("outlier_label"),
                ", to predict where no row is near enough",
            )

    def _ready(self, data: TrainingSet) -> TrainingSet:
        self._answers(data)
        return super()._ready(data)

    def _targets(self, y: Any, count: int) -> tuple[Tensor, np.ndarray]:
        classes, codes = encode(as_labels(y, count))
        return torch.from_numpy(codes), classes


def _count(inquiry: Inquiry, poll: Poll) -> Count:
    assert inquiry.voters.classes is not None
    return poll.count(inquiry.weighting, inquiry.voters.classes, inquiry.class_weights)


def _with_outlier(classes: np.ndarray, outlier_label: Any) -> np.ndarray:
    """The classes and then this label, in the classes' own dtype if that holds it."""
    outlier = as_labels([as_label("outlier_label", outlier_label)])
    if (outlier.dtype.kind == "O") != (classes.dtype.kind == "O"):
        kind = "text" if classes.dtype.kind == "O" else "a number"
        raise InputTypeError(
            Argument("outlier_label"), f" must be {kind}, as the classes are; got {outlier_label!r}"
        )
    with np.errstate(invalid="ignore", over="ignore"):
        narrowed = outlier.astype(classes.dtype)
    return joined([classes, narrowed if narrowed.tolist() == outlier.tolist() else outlier])

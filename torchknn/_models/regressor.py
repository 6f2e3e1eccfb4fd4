"""`KNNRegressor`: the weighted mean of the k nearest training rows' targets."""

import math
from typing import Any

import torch
from torch import Tensor

from torchknn._core.frames import check_aligned, match_columns
from torchknn._core.inputs import as_numbers, result_dtype
from torchknn._util.eager import uncompiled
from torchknn._util.errors import Argument, InputError, InputTypeError
from torchknn._util.one_thread import cast

from .examples import score_weights
from .explanation import Explanation
from .exporting import exportable
from .inquiry import Inquiry
from .model import KNNModel


class KNNRegressor(KNNModel):
    """An exact k-nearest-neighbour regressor, of one target or several. Calling it gives the predictions.

    Args:
        k, p, metric, weights, temperature, scale, unscaled, ties: As in `KNNClassifier`.
        max_distance: Rows beyond this have no vote. Where no row votes, the prediction is NaN.
        device, engine, chunk_size, progress: How searches run, as in `knn`.

    Example:
        >>> import torchknn
        >>> torchknn.KNNRegressor(k=2).fit([[0.0], [1.0], [9.0]], [10.0, 20.0, 90.0]).predict([0.4]).item()
        15.0
    """

    kind = "regressor"

    @property
    def targets_(self) -> Tensor:
        """A copy of the training rows' targets."""
        data = self._fitted()
        return data.of_live(data.targets)

    def forward(self, X: Any) -> Tensor:
        return self.predict(X)

    @exportable
    def predict(self, X: Any = None) -> Tensor:
        """Find the weighted mean of the neighbours' targets.

        Args:
            X: (..., columns) queries. None asks for each training row, with that row left out.

        Returns:
            (...) or (..., targets). They are differentiable in `X`, unless the weights are uniform.

        Example:
            >>> import torchknn
            >>> model = torchknn.KNNRegressor(k=1, max_distance=2).fit([[0.0], [2.0]], [10.0, 20.0])
            >>> model.predict([[1.0], [9.0]]).tolist()
            [15.0, nan]
        """
        return _means(self._inquiry(X, gradients=self.weights != "uniform"))

    @uncompiled
    def score(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> float:
        """Measure R², averaged over the targets. With no arguments, that of leave-one-out.

        Args:
            X: (..., columns) queries.
            y: Their true targets, in the shape of the predictions.
            sample_weight: How much each query counts.

        Returns:
            R². It is NaN for fewer than two queries, or if one of them has no voter.

        Example:
            >>> import torchknn
            >>> torchknn.KNNRegressor(k=1).fit([[0.0], [5.0]], [0.0, 4.0]).score([[1.0], [4.0]], [1.0, 5.0])
            0.75
        """
        inquiry = self._inquiry(X, gradients=False)
        data = inquiry.data
        if y is None and X is not None:
            raise InputTypeError(Argument("y"), " must hold the true targets of each query; got None")
        check_aligned(X, y=y, sample_weight=sample_weight)
        given = data.of_live(data.targets) if y is None else match_columns("y", y, data.target_names)
        truth, predicted = as_numbers("y", given).cpu().double(), _means(inquiry).cpu().double()
        if truth.squeeze().shape != predicted.squeeze().shape:
            shapes = f"{tuple(predicted.shape)}; got {tuple(truth.shape)}"
            raise InputError(Argument("y"), f" must have the shape of the predictions, {shapes}")
        truth, predicted = (each.reshape(-1, data.targets.shape[1:].numel()) for each in (truth, predicted))
        return _r2(truth, predicted, score_weights(sample_weight, len(truth)))

    def _explanation(self, inquiry: Inquiry) -> Explanation:
        results = inquiry.results()
        for chunk, poll in inquiry.polls():
            means, distances = poll.mean(inquiry.weighting, _dtype(inquiry)), poll.lists.distances
            targets = poll.targets.to(means.dtype)
            if poll.empty is not None:
                targets[poll.empty] = math.nan
            results.add(chunk, means, cast(distances, inquiry.queries.dtype), inquiry.ids(chunk), targets)
        means, distances, ids, targets = inquiry.shaped(results)
        return Explanation(means, None, distances, ids, targets)

    def _targets(self, y: Any, count: int) -> tuple[Tensor, None]:
        targets = as_numbers("y", y, copy=True)
        if targets.ndim not in (1, 2) or len(targets) != count or 0 in targets.shape[1:]:
            needed = f"({count},) or ({count}, targets)"
            raise InputError(Argument("y"), f" must have the shape {needed}; got {tuple(targets.shape)}")
        return targets, None


def _means(inquiry: Inquiry) -> Tensor:
    results, dtype = inquiry.results(), _dtype(inquiry)
    for chunk, poll in inquiry.polls():
        results.add(chunk, poll.mean(inquiry.weighting, dtype))
    return inquiry.shaped(results)[0]


def _dtype(inquiry: Inquiry) -> torch.dtype:
    return torch.promote_types(inquiry.queries.dtype, result_dtype(inquiry.data.targets))


def _r2(truth: Tensor, predicted: Tensor, weights: Tensor) -> float:
    """The mean R² of (rows, targets) values. A constant target scores 1 if it is met, and else 0."""
    truth, predicted, weights = (each[weights > 0] for each in (truth, predicted, weights / weights.max()))
    if len(truth) < 2 or bool(predicted.isnan().any()):
        return math.nan
    unit = truth.abs().amax(0).clamp(min=1e-300)  # so that no square overflows
    errors, offsets = (truth - predicted) / unit, (truth - truth[0]) / unit
    missed = weights @ errors**2
    varied = weights @ (offsets - weights @ offsets / weights.sum()) ** 2
    return float(torch.where(varied > 0, 1 - missed / varied, (missed == 0).double()).mean())

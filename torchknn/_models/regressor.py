"""`KNNRegressor`: the weighted mean of the k nearest training rows' targets."""

from typing import Any

import torch
from torch import Tensor

from torchknn._core.inputs import as_numbers, match_columns, result_dtype
from torchknn._core.ranking import NeighborLists
from torchknn._core.vote import weighted_mean
from torchknn._util.eager import uncompiled
from torchknn._util.errors import InputError, InputTypeError

from .model import KNNModel, score_weights
from .training_set import TrainingSet


class KNNRegressor(KNNModel):
    """An exact k-nearest-neighbour regressor, for `y` of shape (rows,) or (rows, targets).

    >>> KNNRegressor(k=2).fit([[0.0], [1.0], [9.0]], [10.0, 20.0, 90.0]).predict([[0.4]]).tolist()
    [15.0]
    """

    def forward(self, X: Any) -> Tensor:
        return self.predict(X)

    @uncompiled
    def predict(self, X: Any = None) -> Tensor:
        """The estimate for (..., columns) `X`, or for each training row with that row left out."""
        return self._estimates(self._fitted(), X)

    def _estimates(self, data: TrainingSet, X: Any) -> Tensor:
        def answer(found: NeighborLists, dtype: torch.dtype) -> list[Tensor]:
            wider = torch.promote_types(dtype, result_dtype(data.targets))
            return [weighted_mean(data.targets, found.rows, self._weights_of(data, found, dtype), wider)]

        return self._answer(data, X, answer)[0]

    @uncompiled
    def score(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> float:
        """R², averaged over the targets. With no arguments, that of leave-one-out."""
        data = self._fitted()
        targets = data.targets
        if y is None and X is not None:
            raise InputTypeError("y must hold the true targets of each query; got None")
        predicted = self._estimates(data, X).detach().cpu().double()
        truth = (
            (targets if y is None else as_numbers("y", match_columns("y", y, data.target_names)))
            .cpu()
            .double()
        )
        if truth.squeeze().shape != predicted.squeeze().shape:
            shapes = f"{tuple(predicted.shape)}; got {tuple(truth.shape)}"
            raise InputError(f"y must have the shape of the predictions, {shapes}")
        truth, predicted = (values.reshape(-1, targets[0].numel()) for values in (truth, predicted))
        weights = score_weights(sample_weight, len(truth))
        missed = weights @ (truth - predicted) ** 2
        varied = weights @ (truth - weights @ truth / weights.sum()) ** 2
        return float(torch.where(varied > 0, 1 - missed / varied, (missed == 0).double()).mean())

    def _check_fit(self, data: TrainingSet) -> None:
        super()._check_fit(data)
        if data.classes is not None:
            raise InputError("the state has classes: it is a classifier's")

    def _targets(self, y: Any, count: int) -> tuple[Tensor, None]:
        targets = as_numbers("y", y, copy=True)
        if targets.ndim not in (1, 2) or len(targets) != count or 0 in targets.shape[1:]:
            raise InputError(
                f"y must have the shape ({count},) or ({count}, targets); got {tuple(targets.shape)}"
            )
        return targets, None

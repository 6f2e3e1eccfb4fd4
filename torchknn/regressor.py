"""`KNNRegressor`: the weighted mean of the k nearest training rows' targets."""

from typing import Any

import torch
from torch import Tensor

from .compiling import uncompiled
from .inputs import as_numbers, result_dtype
from .model import KNNModel, as_sample_weight
from .ranking import Found
from .training import TrainingSet
from .vote import weighted_mean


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
        targets = self._fitted().targets

        def answer(found: Found, dtype: torch.dtype) -> list[Tensor]:
            weights = self._weights_of(found, dtype)
            return [
                weighted_mean(targets, found.rows, weights, torch.promote_types(dtype, result_dtype(targets)))
            ]

        return self._answer(X, answer)[0]

    @uncompiled
    def score(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> float:
        """R², averaged over the targets. With no arguments, that of leave-one-out."""
        targets = self._fitted().targets
        if y is None and X is not None:
            raise TypeError("y must hold the true targets of each query; got None")
        predicted = self.predict(X).detach().cpu().double()
        truth = (targets if y is None else as_numbers("y", y)).cpu().double()
        if truth.squeeze().shape != predicted.squeeze().shape or not truth.numel():
            shapes = f"{tuple(predicted.shape)}, and not be empty; got {tuple(truth.shape)}"
            raise ValueError(f"y must have the shape of the predictions, {shapes}")
        truth, predicted = (values.reshape(-1, targets[0].numel()) for values in (truth, predicted))
        given = torch.ones(len(truth)) if sample_weight is None else sample_weight
        weights = as_sample_weight(given, len(truth)).cpu()
        missed = weights @ (truth - predicted) ** 2
        varied = weights @ (truth - weights @ truth / weights.sum()) ** 2
        return float(torch.where(varied > 0, 1 - missed / varied, (missed == 0).double()).mean())

    def _check_fit(self, data: TrainingSet) -> None:
        super()._check_fit(data)
        if data.classes is not None:
            raise ValueError("the state has classes: it is a classifier's")

    def _targets(self, y: Any, count: int) -> tuple[Tensor, None]:
        targets = as_numbers("y", y, copy=True)
        if targets.ndim not in (1, 2) or len(targets) != count or 0 in targets.shape[1:]:
            raise ValueError(
                f"y must have the shape ({count},) or ({count}, targets); got {tuple(targets.shape)}"
            )
        return targets, None

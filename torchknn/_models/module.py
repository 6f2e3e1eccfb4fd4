"""Holding a training set as a `torch.nn.Module` should: through moves, copies and `state_dict`."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from torchknn._core.inputs import as_rows
from torchknn._util.devices import check_device
from torchknn._util.errors import InputError

from .training_set import TrainingSet


class NotFittedError(ValueError, AttributeError):
    """A model was used before `fit`."""


class FittedModule(nn.Module):
    """The training set is no buffer: its shapes vary, and a parent's `.half()` would damage it.

    It is replaced whole and never changed, so a call that reads it once is safe from other threads.
    """

    def __init__(self, scale: str | None, device: Any) -> None:
        super().__init__()
        self.scale, self.device = scale, device
        self._data: TrainingSet | None = None

    def _check_fit(self, data: TrainingSet) -> None:
        """Refuse a training set that this model cannot use."""
        if not len(data.rows):
            raise InputError("X must have at least one row; got 0")

    def _fitted(self) -> TrainingSet:
        data = self._data
        if data is None:
            raise NotFittedError(f"this {type(self).__name__} has no data yet; call fit first")
        return data

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and isinstance(getattr(type(self), name, None), property):
            self._fitted()  # nn.Module would hide the property's own error
        return super().__getattr__(name)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow a move to another device. A change of dtype would damage the rows, so it has no effect."""
        unfitted = "cpu" if self.device is None else self.device
        here = torch.device(unfitted) if self._data is None else self._data.rows.device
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
        rows = own["rows"] if self._data is None else self._data.rows
        device = rows.device if self.device is None else self.device
        try:
            with torch.inference_mode(False):
                self._adopt(
                    {name: own[name].detach().clone() for name in own if name in TrainingSet.TENSORS}, device
                )
        except ValueError as error:
            error_msgs.append(str(error))

    def _adopt(self, tensors: dict[str, Tensor], device: Any) -> None:
        """Take saved tensors as the training set, with the scale that it was fitted with."""
        data = TrainingSet.from_tensors(tensors)
        as_rows("the model's rows", data.rows)
        self._check_fit(data)
        self._data, self.scale = data.to(check_device(device)), data.scale

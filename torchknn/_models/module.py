"""Holding a training set as a `torch.nn.Module` should: through moves, copies, checkpoints and files."""

import copy
import os
from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from torchknn._util import tensor_file
from torchknn._util.devices import check_device
from torchknn._util.errors import Argument, InputError
from torchknn._util.other_devices import is_searched
from torchknn._util.tensor_file import Header, Tensors

from . import saved_state
from .training_set import TrainingSet


class NotFittedError(ValueError, AttributeError):
    """A model was used before `fit`."""


class FittedModule(nn.Module):
    """The training set is no buffer: its shapes vary, and a parent's `.half()` would damage it.

    It is replaced whole and never changed, so a call that reads it once is safe from other threads.
    """

    kind: ClassVar[str]
    saved_options: ClassVar[tuple[str, ...]]

    def __init__(self, device: Any) -> None:
        super().__init__()
        self.device = device
        self.metadata: dict[str, Any] = {}
        self._data: TrainingSet | None = None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the options, the training rows and `metadata` to one file, whole or not at all.

        Args:
            path: The file, which `torchknn.load` opens.

        Example:
            >>> import torchknn
            >>> torchknn.KNNRegressor(k=1).fit([[0.0], [1.0]], [5.0, 7.0]).save("model.knn")
            >>> torchknn.load("model.knn").predict([[0.9]]).tolist()
            [7.0]
        """
        tensor_file.write(path, *self._file_state())

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self.saved_options)

    def _check_options(self) -> None:
        raise NotImplementedError

    def _fitted(self) -> TrainingSet:
        data = self._data
        if data is None:
            raise NotFittedError(f"this {type(self).__name__} has no data yet; call fit first")
        return data

    def _state(self, data: TrainingSet | None) -> tuple[Header, Tensors]:
        """The saved state, with the options."""
        self._check_options()
        header, tensors = saved_state.state_of(data, getattr(self, "class_weight", None))
        options = saved_state.saved_options({name: getattr(self, name) for name in self.saved_options})
        return header | {"kind": self.kind, "options": options}, tensors

    def _file_state(self) -> tuple[Header, Tensors]:
        header, tensors = self._state(self._fitted())
        if header["options"]["weights"] is None:
            advice = "save with a named weighting, and set the function again after load"
            raise InputError(Argument("weights"), f" is a function, which a file cannot hold; {advice}")
        return header | {"metadata": self.metadata}, tensors

    def _restore(self, header: Header, tensors: Tensors, device: Any) -> None:
        """Take a saved state of any version, with its options. If it is refused, nothing changes."""
        classifies = self.kind == "classifier"
        header, tensors = saved_state.upgraded(header, tensors, classifies)
        with torch.inference_mode(False):
            data = saved_state.training_set_of(header, tensors)
            data = None if data is None else data.to(check_device(device))
        kind = (
            header.get("kind", self.kind)
            if data is None
            else ("classifier", "regressor")[data.classes is None]
        )
        if kind != self.kind:
            raise InputError(f"the state is a {kind}'s, and this is a {self.kind}")
        options = saved_state.restored_options(header["options"])
        if options.get("weights", "") is None and not callable(options.pop("weights") or self.weights):
            raise InputError(
                Argument("weights"),
                " was a function, which the state cannot hold; give it to this model first",
            )
        trial = copy.copy(self)
        vars(trial).update({name: options[name] for name in self.saved_options if name in options})
        trial._check_options()
        vars(self).update(vars(trial), _data=data)

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and isinstance(getattr(type(self), name, None), property):
            self._fitted()  # nn.Module would hide the property's own error
        return super().__getattr__(name)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(super().__getstate__())
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """A module's attributes, with the saved state in place of the training set."""
        saved = saved_state.state_of(self._data, getattr(self, "class_weight", None))
        return super().__getstate__() | {"_data": saved}

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = state["_data"]  # in version 1: None, or just the tensors
        header, tensors = saved if isinstance(saved, tuple) else ({"version": 1}, saved or {})
        header, tensors = saved_state.upgraded(header, tensors, self.kind == "classifier")
        with torch.inference_mode(False):
            data = saved_state.training_set_of(header, tensors)
        super().__setstate__(header.get("options", {}) | state | {"_data": data})

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow a move to another device. A change of dtype would damage the rows, so it has no effect."""
        unfitted = "cpu" if self.device is None else self.device
        here = torch.device(unfitted) if self._data is None else self._data.rows.device
        there = fn(torch.empty(0, dtype=torch.uint8, device=here)).device
        there = there if is_searched(there) else torch.device("cpu")
        if there != here:
            self._data = None if self._data is None else self._data.to(there)
            self.device = there
        return super()._apply(fn, recurse)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """The tensors are copies: writing to the model's own would leave its index stale."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        data = self._data
        header, tensors = self._state(data)
        destination.update({prefix + name: tensor.clone() for name, tensor in tensors.items()})
        device = torch.device("cpu") if data is None else data.rows.device
        destination[prefix + "text"] = saved_state.header_tensor(header, device)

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
        ours = {prefix + name: name for name in (*saved_state.TENSORS, "text")}
        others = {key: value for key, value in state_dict.items() if key not in ours}
        reports = missing_keys, unexpected_keys, error_msgs
        super()._load_from_state_dict(others, prefix, local_metadata, strict, *reports)
        own = {name: state_dict[key] for key, name in ours.items() if key in state_dict}
        rows = own.get("rows", own.get("rows_values"))
        if (rows is None and self._data is not None) or (own and "text" not in own):
            missing_keys.append(prefix + ("rows" if rows is None else "text"))
            return
        if not own:
            return
        held = (own["text"] if rows is None else rows) if self._data is None else self._data.rows
        device = (
            self.device if self.device is not None else held.device if is_searched(held.device) else "cpu"
        )
        try:
            with torch.inference_mode(False):
                tensors = {name: tensor.detach().clone() for name, tensor in own.items()}
            header = saved_state.header_in(own["text"])
            if "version" in header:
                del tensors["text"]
            self._restore(header if "version" in header else {"version": 1}, tensors, device)
        except (TypeError, ValueError) as error:
            error_msgs.append(str(error))

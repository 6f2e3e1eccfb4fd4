"""Model files: one safetensors file, with the options and a format version as JSON in its header."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.torch

from torchknn._util.atomic import replacing
from torchknn._util.devices import check_device
from torchknn._util.errors import Argument, InputError, InputTypeError

from .classifier import KNNClassifier
from .model import KNNModel
from .regressor import KNNRegressor

FORMAT_VERSION = 1
_KINDS: dict[str, type[KNNModel]] = {"classifier": KNNClassifier, "regressor": KNNRegressor}


def is_model(path: str | os.PathLike[str]) -> bool:
    """Whether `path` starts as a safetensors file does: a 64-bit header length, then a JSON object."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = file.read(9)
    return start[4:] == b"\0\0\0\0{"


def save(model: KNNModel, path: str | os.PathLike[str]) -> None:
    """Write `model` to `path`, whole or not at all."""
    model._check_options()
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model._fitted().tensors().items()}
    options = {name: getattr(model, name) for name in model.saved_options}
    if callable(options["weights"]):
        raise InputError(
            Argument("weights"), " is a function, which a model file cannot hold; set it again after load"
        )
    if isinstance(options.get("class_weight"), Mapping):  # as pairs: JSON would turn number keys into text
        options["class_weight"] = list(options["class_weight"].items())
    if options["p"] == math.inf:
        options["p"] = "inf"
    kind = next(name for name, known in _KINDS.items() if isinstance(model, known))
    header = {"version": FORMAT_VERSION, "kind": kind, "options": options, "metadata": model.metadata}
    text = json.dumps(header, default=_plain)
    with replacing(path) as draft:
        mode = draft.stat().st_mode
        try:
            safetensors.torch.save_file(tensors, draft, {"torchknn": text})
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error
        draft.chmod(mode)  # safetensors makes a new, private file


def load(path: str | os.PathLike[str], device: Any = None) -> Any:
    """The `KNNClassifier` or `KNNRegressor` saved at `path`, on `device` (by default the CPU)."""
    target = check_device("cpu" if device is None else device)
    with open(path, "rb"):  # the usual errors for a missing or unreadable file
        if not is_model(path):
            raise InputError(f"{path} is not a torchknn model: it is not a safetensors file")
    try:
        with safetensors.safe_open(os.fspath(path), "pt") as file:
            header = _header(path, file.metadata())
            # Copied, as they are mapped from the file, which may be overwritten while the model is in use.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is truncated or damaged: {error}") from None
    try:
        options = header["options"] | {"p": float(header["options"]["p"])}
        if isinstance(options.get("class_weight"), list):
            options["class_weight"] = dict(options["class_weight"])
        model = _KINDS[header["kind"]](**options, device=device)
        model.metadata = header["metadata"]
        model._check_options()
        model._adopt(tensors, target)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    return model


def _header(path: str | os.PathLike[str], metadata: dict[str, str] | None) -> dict[str, Any]:
    try:
        header = json.loads((metadata or {})["torchknn"])
        newer = header["version"] > FORMAT_VERSION
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} is a safetensors file, but not a torchknn model") from None
    if newer:
        raise InputError(
            f"{path} has the newer format version {header['version']}, and this torchknn reads up to "
            f"{FORMAT_VERSION}; upgrade torchknn"
        )
    return header


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise InputTypeError(f"metadata must hold only what JSON can; got {value!r}")

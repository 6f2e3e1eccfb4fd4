"""A model's saved state, which files, checkpoints and pickles all hold: a JSON header, and plain tensors."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchknn._core.inputs import STORED, as_rows
from torchknn._core.scaling import SCALES, Scaling
from torchknn._core.sparse import from_saved
from torchknn._search.row_set import RowSet
from torchknn._util.errors import InputError
from torchknn._util.tensor_file import FORMAT_VERSION, Header, Tensors, as_json, check_version

from .class_weights import check_class_weight
from .training_set import TrainingSet

SPARSE_ROWS = ("rows_offsets", "rows_columns", "rows_values", "rows_width")
TENSORS = ("rows", *SPARSE_ROWS, "targets", "weights", "ids", "classes", "shift", "spread")

_OPTIONS_OF_VERSION_1 = {"ties": "first", "max_distance": math.inf, "unscaled": ()}
"""What the options that came later must be, for a model of format version 1 to answer as it did."""


def state_of(data: TrainingSet | None, class_weight: Any = None) -> tuple[Header, Tensors]:
    """The state of a training set, sharing its memory where it can.

    Nothing of a removed row is in it, but for a class's name where `class_weight` still has that.
    """
    header: Header = {"version": FORMAT_VERSION}
    if data is None:
        return header, {}
    rows, classes = data.scaled(), data.classes
    tensors = rows.tensors()
    header |= {"names": data.names, "target_names": data.target_names, "next_id": rows.next_id}
    header |= {"scale": data.scale, "unscaled": list(data.unscaled)}
    named = class_weight if isinstance(class_weight, Mapping) else ()
    header["former_classes"] = sorted((label for label in data.former_classes if label in named), key=str)
    if rows.scaling is not None and not data.stale:
        tensors |= {"shift": rows.scaling.shift, "spread": rows.scaling.spread}
    if classes is not None and classes.dtype.kind == "O":
        header["classes"] = classes.tolist()
    elif classes is not None:
        tensors["classes"] = torch.from_numpy(classes).to(rows.device)
    return header, tensors


def training_set_of(header: Header, tensors: Mapping[str, Tensor]) -> TrainingSet | None:
    """The inverse of `state_of`, sharing the tensors' memory. It refuses parts that do not fit together."""
    if not tensors:
        return None
    try:
        rows, targets, weights = from_saved("rows", tensors), tensors["targets"], tensors.get("weights")
        classes = np.array(header["classes"], dtype=object) if "classes" in header else None
        classes = tensors["classes"].cpu().numpy() if "classes" in tensors else classes
        scale, names = header["scale"], (header["names"], header["target_names"])
        scaling = Scaling(scale, tensors["shift"], tensors["spread"]) if "shift" in tensors else None
        unscaled, next_id = tuple(header["unscaled"]), header["next_id"]
    except KeyError as error:
        raise InputError(f"the model's state lacks {error}") from None
    consistent = (
        rows.ndim == 2
        and rows.dtype in STORED
        and scale in SCALES
        and targets.shape[:1] == rows.shape[:1]
        and (weights is None or (weights.shape == rows.shape[:1] and weights.dtype == torch.float64))
        and all(part.shape == rows.shape[1:] for part in (scaling or ())[1:])
        and (classes is None or (targets.ndim == 1 and targets.dtype == torch.int64))
        and (classes is None or bool(((targets >= 0) & (targets < len(classes))).all()))
    )
    if not consistent:
        raise InputError("the model's rows, targets, weights and scale do not fit together")
    fields = {name: tensors[name] for name in ("targets", "weights", "order") if name in tensors}
    rows = as_rows("the model's rows", rows)
    held = RowSet(rows, fields, tensors.get("ids"), scaling=scaling, next_id=next_id)
    data = TrainingSet(held, classes, *names, scale, unscaled)
    data.former_classes = frozenset(header.get("former_classes", ()))
    return data


def upgraded(header: Header, tensors: Mapping[str, Tensor], classifies: bool) -> tuple[Header, Tensors]:
    """The one migration: a state of any format version as one of the current version.

    Version 1 kept the names, the kind of scale and text classes as JSON in the tensor `text`.
    """
    check_version("the model's state", header["version"])
    if header["version"] == FORMAT_VERSION:
        return header, dict(tensors)
    text = header_in(tensors["text"]) if "text" in tensors else {}
    options = _OPTIONS_OF_VERSION_1 | ({"outlier_label": None} if classifies else {})
    options |= {"scale": text.get("scale")} if text else {}
    fitted: Header = {"target_names": None, "scale": None, "unscaled": [], "next_id": 0} | text
    header = fitted | header | {"version": FORMAT_VERSION, "options": header.get("options", {}) | options}
    return header, {name: tensor for name, tensor in tensors.items() if name != "text"}


def saved_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Checked options as JSON can hold them. A function for `weights` becomes None."""
    saved = {name: _plain(value) for name, value in options.items()}
    saved |= {name: str(saved[name]) for name in ("p", "max_distance") if abs(saved[name]) == math.inf}
    saved["weights"] = None if callable(saved["weights"]) else saved["weights"]
    unscaled = saved["unscaled"]
    saved["unscaled"] = [unscaled] if isinstance(unscaled, str | int) else list(unscaled or ())
    if "class_weight" in saved:  # as pairs: JSON would turn number keys into text
        saved["class_weight"] = check_class_weight(saved["class_weight"])
    return saved


def restored_options(saved: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `saved_options`, for those that are there."""
    kinds: dict[str, Any] = {"p": float, "max_distance": float, "unscaled": tuple, "class_weight": dict}
    return {
        name: value if name not in kinds or value in (None, "balanced") else kinds[name](value)
        for name, value in saved.items()
    }


def header_tensor(header: Header, device: torch.device) -> Tensor:
    """A header as the bytes of its JSON, for a `state_dict`."""
    return torch.frombuffer(bytearray(as_json(header).encode()), dtype=torch.uint8).to(device)


def header_in(text: Tensor) -> Header:
    """The inverse of `header_tensor`."""
    return json.loads(text.cpu().numpy().tobytes())


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value

"""Class labels: numbers or text in, sorted classes and a code for each row out."""

from enum import Enum
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchknn._util.errors import Argument, InputError, InputTypeError
from torchknn._util.one_thread import take

from .arrays import Source, as_array, reaches_whole

Labels = Tensor | np.ndarray
"""Labels as users get them: a tensor for numbers, a NumPy array for text."""


def as_labels(y: Any, count: int | None = None, name: str = "y") -> np.ndarray:
    """Check `count` labels that are all numbers or all text; text comes back as an object array of `str`."""
    argument, labels = Argument(name), _label_array(Argument(name), y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1 or count not in (None, len(labels)):
        wanted = "each row" if count is None else f"each of the {count} rows"
        raise InputError(argument, f" must have one label for {wanted}; got shape {labels.shape}")
    if labels.dtype.kind == "S":
        try:
            labels = np.char.decode(labels, "utf-8")
        except UnicodeDecodeError as error:
            raise InputError(argument, f" has bytes that are not text: {error}") from None
    if labels.dtype.kind == "U":
        return labels.astype(object)
    if labels.dtype.kind in "OT":
        labels = _from_objects(argument, labels.astype(object, copy=False))
        if labels.dtype.kind == "O":
            return labels
    if labels.dtype.kind not in "biuf" or labels.dtype.itemsize > 8:
        raise InputTypeError(argument, f" must be text, or numbers of at most 64 bits; got {labels.dtype}")
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        row = int(np.argmin(np.isfinite(labels)))
        raise InputError(
            argument, f" has {labels[row]} in row {row}; labels must be finite, with none missing"
        )
    if labels.dtype.kind == "u" and labels.dtype.itemsize > 1:  # torch cannot index these
        if labels.max(initial=0) >= 2**63:
            raise InputError(argument, f" has {labels.max()}; whole-number labels must be below 2**63")
        return labels.astype(np.int64)
    return labels.astype(labels.dtype.newbyteorder("="), copy=False)


def as_label(name: str, value: Any) -> str | int | float | bool:
    """One checked label, as a plain Python value. A narrow float's fraction is the one that it prints as."""
    value = _label_array(Argument(name), value)[()] if getattr(value, "shape", None) == () else value
    if not isinstance(value, str | Real | np.bool_):
        raise InputTypeError(Argument(name), f" must be a number or text; got {value!r}")
    if isinstance(value, float | np.floating):
        if not np.isfinite(value):
            raise InputError(Argument(name), f" must be finite; got {value}")
        value = float(str(value)) if value % 1 else float(value)
    return as_labels([value], name=name).tolist()[0]


def flat_labels(y: Any) -> np.ndarray:
    """Labels of any shape in row-major order, still to be checked."""
    return _label_array(Argument("y"), y).ravel()


def _label_array(name: Argument, y: Any) -> np.ndarray:
    if isinstance(y, Tensor):
        return (y.float() if y.dtype == torch.bfloat16 else y).detach().cpu().numpy()
    listed = isinstance(y, list | tuple)
    if listed and y and isinstance(y[0], str):
        return np.fromiter(y, object, len(y))
    labels = as_array(Source(name.name), y)
    # From a mixed list, NumPy would make text of the numbers, or round the large whole ones.
    if listed and (labels.dtype.kind in "US" or (labels.dtype == np.float64 and reaches_whole(labels))):
        return np.asarray(y, dtype=object)
    return labels


def _from_objects(name: Argument, labels: np.ndarray) -> np.ndarray:
    """Plain text, or an array of numbers. A member of a `(str, Enum)` or an `IntEnum` counts as its value."""
    values = labels.tolist()
    kinds = set(map(type, values))
    if kinds <= {str}:
        return labels
    if all(issubclass(kind, str) for kind in kinds):
        return np.array([str.__str__(value) for value in values], dtype=object)
    kind = str if any(issubclass(kind, str) for kind in kinds) else Real | np.bool_
    for row, value in enumerate(values):
        if not isinstance(value, kind):
            advice = "; pass each member's .value" if isinstance(value, Enum) else ""
            found = f"{value!r:.80} in row {row}{advice}"
            raise InputTypeError(name, f" must be all numbers or all text, with none missing; got {found}")
    numbers = np.array(values)
    if numbers.dtype.kind == "O" or (numbers.dtype.kind == "f" and _changed(values, numbers.tolist())):
        raise InputError(name, " has numbers that no one 64-bit type holds; use text for these labels")
    return numbers


def _changed(given: list[Any], converted: list[Any]) -> bool:
    return any(old == old and old != new for old, new in zip(given, converted, strict=True))


def encode(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes of checked labels, and each label's place among them."""
    if labels.dtype.kind == "O":
        values = labels.tolist()
        places = {label: place for place, label in enumerate(sorted(set(values)))}
        codes = np.fromiter(map(places.__getitem__, values), np.int64, len(values))
        return np.array(list(places), dtype=object), codes
    if (
        labels.dtype.kind != "f"
        and len(labels)
        and int(labels.max()) - (low := int(labels.min())) <= len(labels)
    ):
        codes = np.subtract(labels, low, dtype=np.int64)  # a small range is counted, which beats sorting
        present = np.bincount(codes) > 0
        classes = (np.flatnonzero(present) + low).astype(labels.dtype)
        return classes, codes if present.all() else (np.cumsum(present) - 1).take(codes)
    classes = np.unique(labels)
    return classes, np.searchsorted(classes, labels)


def places_among(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The place of each checked label among sorted `classes`, or -1 if it is not one of them.

    A fraction also meets its own rounding to fewer bits: float32's 0.1 is the class of float64's.
    """
    _check_same_kind(classes, labels)
    distinct, codes = encode(labels)
    if not len(classes) or not len(distinct):
        return np.full(len(labels), -1)
    places = _find(classes, distinct)
    if classes.dtype != distinct.dtype and classes.dtype.kind == distinct.dtype.kind == "f":
        narrow = min(classes.dtype, distinct.dtype, key=lambda dtype: dtype.itemsize)
        with np.errstate(over="ignore"):
            near = _find(classes.astype(narrow), distinct.astype(narrow))
        fractions = (distinct % 1 != 0) & (classes[near] % 1 != 0)
        places = np.where((places < 0) & fractions, near, places)
    return places.take(codes)


def _find(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    places = np.searchsorted(ordered, values).clip(max=len(ordered) - 1)
    return np.where(ordered[places] == values, places, -1)


def joined(parts: list[np.ndarray]) -> np.ndarray:
    """Checked labels one after another, in one dtype. Those that `places_among` matches become equal."""
    parts = [part for part in parts if len(part)] or parts[:1]
    for part in parts:
        _check_same_kind(parts[0], part)
    whole = np.concatenate(parts)
    if any(
        part.dtype != whole.dtype and part.tolist() != part.astype(whole.dtype).tolist() for part in parts
    ):
        mixed = "both fractions and whole numbers too large for float64"
        raise InputError(Argument("y"), f" has {mixed}; use one kind of label")
    widest = [part for part in parts if part.dtype == whole.dtype]
    if whole.dtype.kind != "f" or len(widest) in (0, len(parts)):
        return whole
    known = np.unique(np.concatenate(widest))
    places = np.concatenate([places_among(known, part) for part in parts])
    return np.where(places < 0, whole, known[places])


def _check_same_kind(classes: np.ndarray, labels: np.ndarray) -> None:
    """Refuse text labels beside number classes, and the reverse."""
    if len(labels) and len(classes) and (classes.dtype.kind == "O") != (labels.dtype.kind == "O"):
        known, found = classes[:1].tolist()[0], labels[:1].tolist()[0]
        mixed = f"{found!r} beside the class {known!r}"
        raise InputTypeError(Argument("y"), f" must be all numbers or all text; got {mixed}")


def for_users(classes: np.ndarray, device: torch.device) -> Labels:
    """Classes as `Labels`. Text has NumPy's string dtype, unless padding to the longest would be wasteful."""
    if classes.dtype.kind != "O":
        return torch.from_numpy(classes).to(device, non_blocking=True)
    plain = all(len(label) <= 64 and not label.endswith("\0") for label in classes)
    return classes.astype(str) if plain else classes


def decode(classes: Labels, codes: Tensor) -> Labels:
    """The labels that `codes` stand for."""
    if isinstance(classes, np.ndarray):
        return classes.take(codes.cpu().numpy().ravel()).reshape(codes.shape)
    return take(classes, codes)

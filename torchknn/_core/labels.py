"""Class labels: numbers or text in, sorted classes and a code for each row out."""

from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchknn._util.errors import InputError, InputTypeError
from torchknn._util.one_thread import take

Labels = Tensor | np.ndarray
"""Labels as users get them: a tensor for numbers, a NumPy array for text."""


def as_labels(y: Any, count: int | None = None) -> np.ndarray:
    """Check `count` labels that are all numbers or all text; text comes back as an object array."""
    if isinstance(y, Tensor):
        y = (y.float() if y.dtype == torch.bfloat16 else y).detach().cpu().numpy()
    labels = np.asarray(y)
    if labels.dtype.kind in "US" and not isinstance(y, np.ndarray):
        labels = np.asarray(y, dtype=object)  # NumPy would turn the numbers in a mixed list into text
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1 or count not in (None, len(labels)):
        wanted = "each row" if count is None else f"each of the {count} rows"
        raise InputError(f"y must have one label for {wanted}; got shape {labels.shape}")
    if labels.dtype.kind in "UST":
        return (labels.astype(str) if labels.dtype.kind == "S" else labels).astype(object)
    if labels.dtype.kind == "O":
        values = labels.tolist()
        if all(issubclass(kind, str) for kind in set(map(type, values))):
            return labels
        kind = str if any(isinstance(value, str) for value in values) else Real | np.bool_
        for row, value in enumerate(values):
            if not isinstance(value, kind):
                raise InputTypeError(
                    f"y must be all numbers or all text, with none missing; got {value!r} in row {row}"
                )
        labels = np.array(values)
    if labels.dtype.kind not in "biuf" or labels.dtype.itemsize > 8:
        raise InputTypeError(f"y must be text, or numbers of at most 64 bits; got {labels.dtype}")
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        row = int(np.argmin(np.isfinite(labels)))
        raise InputError(f"y has {labels[row]} in row {row}; labels must be finite")
    if labels.dtype.kind == "u" and labels.dtype.itemsize > 1:  # torch cannot index these
        if labels.max(initial=0) >= 2**63:
            raise InputError(f"y has {labels.max()}; whole-number labels must be below 2**63")
        return labels.astype(np.int64)
    return labels.astype(labels.dtype.newbyteorder("="), copy=False)


def encode(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes of checked labels, and each label's place among them."""
    if labels.dtype.kind == "O":
        values = labels.tolist()
        places = {label: place for place, label in enumerate(sorted(set(values)))}
        codes = np.fromiter(map(places.__getitem__, values), np.int64, len(values))
        return np.array([str(label) for label in places], dtype=object), codes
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
    """The place of each checked label among sorted `classes`, or -1 if it is not one of them."""
    _check_same_kind(classes, labels)
    distinct, codes = encode(labels)
    places = np.searchsorted(classes, distinct).clip(max=len(classes) - 1)
    return np.where(classes[places] == distinct, places, -1).take(codes)


def joined(parts: list[np.ndarray]) -> np.ndarray:
    """Checked labels one after another, in a dtype that changes none of them."""
    for part in parts:
        _check_same_kind(parts[0], part)
    whole = np.concatenate(parts)
    if any(
        part.dtype != whole.dtype and part.tolist() != part.astype(whole.dtype).tolist() for part in parts
    ):
        raise InputError(
            "y has both fractions and whole numbers too large for float64; use one kind of label"
        )
    return whole


def _check_same_kind(classes: np.ndarray, labels: np.ndarray) -> None:
    """Refuse text labels beside number classes, and the reverse."""
    if len(labels) and (classes.dtype.kind == "O") != (labels.dtype.kind == "O"):
        known, found = classes[:1].tolist()[0], labels[:1].tolist()[0]
        raise InputTypeError(f"y must be all numbers or all text; got {found!r} beside the class {known!r}")


def for_users(classes: np.ndarray, device: torch.device) -> Labels:
    """Classes as `Labels`. Text has NumPy's string dtype, unless padding to the longest would be wasteful."""
    if classes.dtype.kind != "O":
        return torch.from_numpy(classes).to(device)
    plain = all(len(label) <= 64 and not label.endswith("\0") for label in classes)
    return classes.astype(str) if plain else classes


def decode(classes: Labels, codes: Tensor) -> Labels:
    """The labels that `codes` stand for."""
    if isinstance(classes, np.ndarray):
        return classes.take(codes.cpu().numpy().ravel()).reshape(codes.shape)
    return take(classes, codes)

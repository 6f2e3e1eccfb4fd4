"""The option `class_weight`: checking it, and turning it into a weight for each class."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchknn._core.labels import as_label, as_labels, places_among
from torchknn._util.errors import Argument, InputError

from .training_set import TrainingSet
from .voters import balanced

_NAME = Argument("class_weight")


class ClassWeights(NamedTuple):
    """The weight of each class, unless all are 1, and the classes whose weight is 0."""

    weights: Tensor | None = None
    barred: tuple[int, ...] = ()


def check_class_weight(class_weight: Any) -> Any:
    """None, "balanced", or a mapping as a tuple of plain (label, weight) pairs."""
    if not isinstance(class_weight, Mapping):
        if not isinstance(class_weight, str | None) or class_weight not in (None, "balanced"):
            needed = "None, 'balanced' or a mapping from label to weight"
            raise InputError(_NAME, f" must be {needed}; got {class_weight!r}")
        return class_weight
    for label, weight in class_weight.items():
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise InputError(_NAME, f" must be finite and at least 0; got {weight!r} for {label!r}")
    return tuple((as_label("class_weight", label), float(weight)) for label, weight in class_weight.items())


def class_weights(class_weight: Any, data: TrainingSet) -> ClassWeights:
    """What a user's option means for the classes of `data`."""
    if class_weight is None:
        return ClassWeights()
    given = list(class_weight.items()) if isinstance(class_weight, Mapping) else class_weight
    known = data.remembered.get("class_weight")
    if known is None or not isinstance(given, list | str) or known[0] != given:
        with torch.inference_mode(False):  # later gradients may need them
            known = given, _of_classes(check_class_weight(class_weight), data)
        data.remembered["class_weight"] = known
    return known[1]


def _of_classes(pairs: Any, data: TrainingSet) -> ClassWeights:
    if pairs == "balanced":
        return ClassWeights(balanced(data.class_sizes))
    assert data.classes is not None
    classes, is_text = data.classes, data.classes.dtype.kind == "O"
    alike = [(label, weight) for label, weight in pairs if isinstance(label, str) == is_text]
    places = places_among(classes, as_labels([label for label, _ in alike], name="class_weight"))
    weights = np.full(len(classes), np.nan)
    weights[places[places >= 0]] = np.array([weight for _, weight in alike])[places >= 0]
    # A weight for a class still to come is fine, unless a class also lacks one: that is a misspelling.
    met = {label for (label, _), place in zip(alike, places, strict=True) if place >= 0}
    unknown = [label for label, _ in pairs if label not in met and label not in data.former_classes]
    if unknown and (lacking := classes[np.isnan(weights)].tolist()):
        found = f"{min(unknown, key=str)!r}, which is not a class"
        raise InputError(_NAME, f" names {found}, and leaves out the class {lacking[0]!r}")
    barred = tuple(np.flatnonzero(weights == 0).tolist())
    return ClassWeights(torch.from_numpy(np.nan_to_num(weights, nan=1.0)).to(data.rows.device), barred)

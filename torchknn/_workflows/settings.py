"""The commands' settings, which are the models' options, and the models that they make."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from torchknn._core.metric import Metric
from torchknn._models.classifier import KNNClassifier
from torchknn._models.regressor import KNNRegressor
from torchknn._util.devices import resolve_device
from torchknn._util.errors import Argument, InputError
from torchknn._util.options import check_choice

Settings = Mapping[str, Any]
"""Only those that the user gave. `device` and `scale` may be `auto`; `none` is a word, not None."""

Model = KNNClassifier | KNNRegressor

_SHOWN = ("k", "p", "metric", "weights", "temperature", "ties", "max_distance", "scale", "engine")
_FOR_CLASSES = ("tie_break", "class_weight")
_WORDS = {"scale": ("auto", "none", "standard", "minmax"), "class_weight": ("none", "balanced")}


def option_named(name: str, value: Any) -> Any:
    """A setting's value as the models take it."""
    if name not in _WORDS:
        return value
    check_choice(name, value, _WORDS[name])
    return None if value == "none" else value


def model_options(settings: Settings, task: str) -> dict[str, Any]:
    """The settings as a model for that task takes them, but for `auto`."""
    if task == "regress" and settings.get("class_weight") == "none":
        settings = {name: value for name, value in settings.items() if name != "class_weight"}
    for name in _FOR_CLASSES:
        if task == "regress" and name in settings:
            raise InputError(
                Argument(name),
                " is for classes, and the label is taken as a measurement. Leave it out, or use ",
                Argument("task", "classify"),
            )
    return {name: option_named(name, value) for name, value in settings.items()}


def new_model(task: str, options: Mapping[str, Any]) -> Model:
    return KNNRegressor(**options) if task == "regress" else KNNClassifier(**options)


def device_for(options: Mapping[str, Any], shape: tuple[int, ...], queries: int) -> torch.device:
    """The device that the options name; for `auto`, the one that suits a job of this size."""
    p = Metric.named(options.get("metric", "minkowski"), options.get("p", 2)).p
    return resolve_device(
        options.get("device", "auto"), rows=shape[0], queries=queries, columns=shape[1], p=p
    )


def may_abstain(options: Mapping[str, Any]) -> bool:
    return options.get("max_distance", math.inf) != math.inf


def settings_of(model: Model) -> dict[str, Any]:
    return {name: getattr(model, name) for name in (*_SHOWN, *_FOR_CLASSES) if hasattr(model, name)}

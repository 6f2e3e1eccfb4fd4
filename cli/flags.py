"""The library's arguments as flags. Only the command line knows how they are spelt."""

import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchknn._util.errors import Argument

_PLURALS = {"ks": "k", "ps": "p", "scales": "scale", "class_weights": "class_weight"}
_WITHOUT_A_FLAG = {"X": "the table", "y": "the label", "outlier_label": "an outlier label"}


def flag(name: str) -> str:
    name = _PLURALS.get(name, name)
    return f"-{name}" if len(name) == 1 else "--" + name.replace("_", "-")


def as_arguments(values: Mapping[str, Any]) -> list[str]:
    """The words that give these option values on a command line."""
    words = []
    for name, value in values.items():
        if isinstance(value, bool):
            words += [flag(name)] if value else ["--no-header"] if name == "header" else []
        elif value is not None:
            for item in value if isinstance(value, list) else [value]:
                words += [flag(name), str(item).removesuffix(".0") if isinstance(item, float) else str(item)]
    return words


def spelt(text: str) -> str:
    """A `Message` of the library with flags for its arguments. Other text stays as it is."""
    return text.spelt(_spell) if hasattr(text, "spelt") else text


def _spell(argument: "Argument") -> str:
    if argument.name in _WITHOUT_A_FLAG:
        return _WITHOUT_A_FLAG[argument.name]
    return shlex.join(as_arguments({argument.name: argument.value})) or flag(argument.name)

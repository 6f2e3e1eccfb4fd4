"""The three header rows of Orange's .tab files: names, types and roles."""

import re

from torchknn._util.errors import InputError

from .layout import Layout
from .records import split_line

_TYPE = re.compile(r"c|continuous|numeric|d|discrete|categorical|s|string|text|t|time")
_FLAG = re.compile(r"c|class|m|meta|i|ignore|w|weight|\S+=\S*")


def orange_layout(name: str, lines: list[str]) -> Layout | None:
    """The layout of a file that starts with these lines, if it is Orange's."""
    if len(lines) < 3 or "\t" not in lines[0]:
        return None
    names, types, flags = (split_line(line, "\t") for line in lines[:3])
    types, flags = (cells + [""] * (len(names) - len(cells)) for cells in (types, flags))
    roles = [cell.split() for cell in flags]
    if not (
        (any(map(_TYPE.fullmatch, types)) or "class" in flags)
        and all(not cell or " " in cell or _TYPE.fullmatch(cell) for cell in types)  # or a list of values
        and all(_FLAG.fullmatch(flag) for role in roles for flag in role)
    ):
        return None

    def flagged(*wanted: str) -> set[int]:
        return {at for at, role in enumerate(roles) if not set(wanted).isdisjoint(role)}

    if flagged("w", "weight"):
        raise InputError(f"{name} is an Orange table with row weights, which cannot be read. Remove them")
    discrete = {
        at for at, cell in enumerate(types) if " " in cell or cell in ("d", "discrete", "categorical")
    }
    strings = {at for at, cell in enumerate(types) if cell in ("s", "string", "text")}
    labels = flagged("c", "class")
    label = min(labels, default=None)
    return Layout(
        names,
        3,
        "\t",
        text_columns=discrete | strings,
        categorical=frozenset(discrete),
        ignored=frozenset((strings | labels | flagged("m", "meta", "i", "ignore")) - {label}),
        label=label,
    )

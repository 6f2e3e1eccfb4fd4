"""The colours and labels that the plots share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D

from torchknn._tables.infer.schema import Schema
from torchknn._tables.wording import shortened

from ..terminal import printable

COLOURS = [colormaps["tab10"](at) for at in (0, 1, 2, 3, 4, 5, 6, 8, 9)]
STAR: dict[str, Any] = {"marker": "*", "markerfacecolor": "gold", "markeredgecolor": "black", "linestyle": ""}
_OTHERS = (0.7, 0.7, 0.7, 1.0)


def text(words: str, most: int = 28) -> str:
    return shortened(printable(words), most)


def dots(count: int) -> dict[str, Any]:
    """How to scatter that many rows. Thousands go into a vector picture as one image."""
    many = count >= 1000
    return {"s": 5 if many else 16, "linewidths": 0, "rasterized": many}


def coloured_classes(codes: np.ndarray, first: Sequence[int] = ()) -> list[int]:
    """The classes that get a colour of their own: the `first` ones, then the largest."""
    counts = np.bincount(codes)
    largest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), len(COLOURS))]
    return sorted(list(dict.fromkeys([*first, *largest.tolist()]))[: len(COLOURS)])


class Palette:
    """A colour for each of the main classes or, in a regression, a scale of colours."""

    def __init__(self, schema: Schema, targets: np.ndarray, first: Sequence[int] = ()) -> None:
        self._schema, self._scale = schema, None
        self._legend: list[tuple[Any, str]] = []
        if not schema.classes:
            self._scale = ScalarMappable(Normalize(targets.min(), targets.max()), "viridis")
            return
        self._table = np.tile(_OTHERS, (len(schema.classes) + 1, 1))
        self._table[-1] = 1  # white, for no answer
        coloured = coloured_classes(targets, first)
        for code, colour in zip(coloured, COLOURS, strict=False):
            self._table[code] = colour
            self.add_key(text(schema.classes[code]), marker="o", color=colour)
        if len(coloured) < len(np.unique(targets)):
            self.add_key("other classes", marker="o", color=_OTHERS)

    def __call__(self, targets: np.ndarray) -> np.ndarray:
        """Red, green, blue and opacity for each class code or value."""
        return self._table[targets] if self._scale is None else self._scale.to_rgba(targets)

    def add_key(self, name: str, **look: Any) -> None:
        self._legend.append((Line2D([], [], **{"linestyle": "", **look}), name))

    def explain(self, figure: Any, axes: Any) -> None:
        """Add the legend, and any colour bar."""
        if self._scale is not None:
            figure.colorbar(self._scale, ax=axes, label=text(self._schema.label), shrink=0.7)
        if self._legend:
            handles, names = zip(*self._legend, strict=True)
            across = min(len(names), 3 if max(map(len, names)) > 18 else 6)
            figure.legend(handles, names, loc="outside lower center", ncols=across, frameon=False)

"""The most telling features, each against the label."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from torchknn._tables.infer.columns import Column
from torchknn._tables.infer.examples import Examples
from torchknn._workflows.features import most_telling

from .style import COLOURS, coloured_classes, dots, text

_MOST_FEATURES = 9
_MOST_ROWS = 2000  # in a scatter
_MOST_NAMED = 12  # categories along an axis


def draw(examples: Examples, figure: Figure | SubFigure) -> None:
    """Each feature's distribution by class; or in a regression, the label against it."""
    columns = examples.only(most_telling(examples, _MOST_FEATURES)).columns
    across = math.ceil(math.sqrt(len(columns)))
    down = math.ceil(len(columns) / across)
    if isinstance(figure, Figure):
        figure.set_size_inches(9, 1 + 2 * down)
    schema, total = examples.schema, len(examples.schema.features)
    coloured = coloured_classes(examples.targets) if schema.classes else []
    for at, column in enumerate(columns):
        axes = figure.add_subplot(down, across, at + 1)
        if coloured:
            _histograms(axes, column, [examples.targets == code for code in coloured])
        else:
            _scatter(axes, column, examples.targets)
            axes.set_ylabel(text(schema.label, 20) if at % across == 0 else "")
            axes.tick_params(labelleft=at % across == 0)
        _label(axes, column)
    title = (
        "The features, most telling first"
        if total == len(columns)
        else f"The {len(columns)} most telling of {total:,} features"
    )
    if coloured:
        names = [text(schema.classes[code], 18) for code in coloured]
        figure.legend(
            list(axes.patches), names, loc="outside lower center", ncols=min(len(names), 5), frameon=False
        )
        title += f", for the {len(coloured)} largest classes" if len(coloured) < len(schema.classes) else ""
    figure.suptitle(title)


def _histograms(axes: Axes, column: Column, members: list[np.ndarray]) -> None:
    known, values = ~column.missing, column.values.astype(np.float64)
    if column.words is not None or _is_few_whole_numbers(values[known]):
        edges = np.arange(values[known].min() - 0.5, values[known].max() + 1)
    else:
        edges = np.histogram_bin_edges(values[known], min(math.isqrt(len(values)), 32))
    for rows, colour in zip(members, COLOURS, strict=False):
        counts = np.histogram(values[rows & known], edges)[0]
        shares = counts / max(counts.sum(), 1)
        axes.stairs(shares, edges, fill=True, facecolor=(colour, 0.3), edgecolor=colour, linewidth=1)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)


def _scatter(axes: Axes, column: Column, targets: np.ndarray) -> None:
    random = np.random.default_rng(0)
    shown = random.permutation(np.flatnonzero(~column.missing))[:_MOST_ROWS]
    jitter: Any = 0 if column.words is None else random.uniform(-0.25, 0.25, len(shown))
    axes.scatter(
        column.values[shown] + jitter, targets[shown], color=COLOURS[0], alpha=0.4, **dots(len(shown))
    )


def _label(axes: Axes, column: Column) -> None:
    if column.words is not None:
        named = column.words if len(column.words) <= _MOST_NAMED else []
        slant: dict[str, Any] = {"rotation": 40, "ha": "right", "size": 7} if len(named) > 3 else {}
        axes.set_xticks(range(len(named)), [text(word, 12) for word in named], **slant)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=_is_few_whole_numbers(column.present)))
    many = f" ({len(column.words)} kinds)" if column.words and len(column.words) > _MOST_NAMED else ""
    axes.set_xlabel(text(column.name) + many)
    axes.spines[["top", "right"]].set_visible(False)


def _is_few_whole_numbers(values: np.ndarray) -> bool:
    low, high = float(values.min()), float(values.max())
    return bool((values % 1 == 0).all()) and high - low <= 40 and abs(high) < 1e9

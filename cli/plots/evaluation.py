"""The result of a test: predicted against true, and what the model relies on."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchknn._tables.infer.examples import Examples
from torchknn._workflows.results import Evaluation, Importance

from ..views.wording import PERCENTAGES, SCORE_NAMES, capitalised, describe, figures
from . import distributions
from .style import COLOURS, dots, text

_MOST_CLASSES = 40  # with their names beside a confusion matrix
_MOST_ROWS = 10_000  # in a scatter
_MOST_BARS = 15


def draw(result: Evaluation, examples: Examples, figure: Figure) -> None:
    """Predicted against true, beside the most telling features and any importances."""
    widths = (5, 7, 4) if result.importance else (5, 7)
    figure.set_size_inches(sum(widths), 5.8)
    score = capitalised(figures(result.scores, [result.score]))
    figure.suptitle(f"{score}: {text(result.method, 50)}; {describe(result.settings)}", size=11)
    grid = figure.add_gridspec(1, len(widths), width_ratios=widths)
    parts = [figure.add_subfigure(grid[at]) for at in range(len(widths))]
    _outcome(parts[0].add_subplot(), result)
    distributions.draw(examples, parts[1])
    if result.importance:
        _bars(parts[2].add_subplot(), result.importance)


def draw_outcome(result: Evaluation, figure: Figure) -> None:
    side = 7.5 if len(result.classes) > 12 else 4.8
    figure.set_size_inches(side, side)
    _outcome(figure.add_subplot(), result)


def draw_importance(importance: Importance, figure: Figure) -> None:
    figure.set_size_inches(7, 1.2 + 0.25 * min(len(importance.falls), _MOST_BARS))
    _bars(figure.add_subplot(), importance)


def _outcome(axes: Axes, result: Evaluation) -> None:
    confusion = result.confusion()
    if not result.classes:
        _estimates(axes, result)
    elif confusion is None:
        axes.hist(result.class_figures().f1, bins=20, range=(0, 1))
        axes.set(xlabel="F1", ylabel="classes", title="Too many classes for a confusion matrix")
    else:
        _confusion(axes, confusion if confusion[:, -1].any() else confusion[:, :-1], result.classes)


def _estimates(axes: Axes, result: Evaluation) -> None:
    shown = np.random.default_rng(0).permutation(np.flatnonzero(~result.abstained))[:_MOST_ROWS]
    truth, predicted = result.tested.truth[shown], result.tested.predicted[shown]
    ends = [end(np.append(result.tested.truth, predicted)) for end in (np.min, np.max)]
    axes.plot(ends, ends, color="0.4", linewidth=0.8, label="a perfect prediction")
    axes.scatter(truth, predicted, color=COLOURS[0], alpha=0.5, **dots(len(shown)))
    label = text(result.examples.schema.label)
    axes.set(
        xlabel=f"true {label}", ylabel=f"predicted {label}", title="Predicted against true", aspect="equal"
    )
    axes.locator_params(nbins=6)
    axes.legend(loc="upper left", frameon=False)


def _confusion(axes: Axes, confusion: np.ndarray, classes: list[str]) -> None:
    shares = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted", ylabel="true", title="Confusion matrix")
    count = confusion.shape[1]
    if count > _MOST_CLASSES:
        return
    names = [text(name, 18) for name in [*classes, "no answer"][:count]]
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if count * max(map(len, names)) > 45 else {}
    axes.set_xticks(range(count), names, **slant)
    axes.set_yticks(range(len(classes)), names[: len(classes)])
    size = min(10, 330 / (count * max(len(str(confusion.max())), 2.5)))
    for true, guess in np.argwhere(confusion > (0 if count > 6 else -1)):
        colour = "white" if shares[true, guess] > 0.55 else "black"
        axes.text(guess, true, str(confusion[true, guess]), ha="center", va="center", color=colour, size=size)


def _bars(axes: Axes, importance: Importance) -> None:
    names, falls = zip(*list(importance.falls.items())[:_MOST_BARS], strict=True)
    in_points = importance.score in PERCENTAGES
    axes.barh(range(len(names)), np.array(falls) * (100 if in_points else 1), color=COLOURS[0])
    axes.set_yticks(range(len(names)), [text(name, 22) for name in names])
    axes.invert_yaxis()
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set(
        xlabel=f"fall in {SCORE_NAMES[importance.score]}" + " (points)" * in_points, title="When shuffled"
    )
    axes.spines[["top", "right"]].set_visible(False)

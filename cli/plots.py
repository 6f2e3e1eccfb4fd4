"""What the plots show."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from torchknn._tables.infer.examples import Examples
from torchknn._tables.wording import shortened
from torchknn._workflows.evaluation import Evaluation
from torchknn._workflows.predictor import Answer, Predictor, settings_of
from torchknn._workflows.projection import project

from .terminal import printable
from .views import describe, describe_vote

if TYPE_CHECKING:
    from torchknn._models.tuning import Trial

_COLOURS = [colormaps["tab10"](at) for at in (0, 1, 2, 3, 4, 5, 6, 8, 9)]
_OTHERS = (0.7, 0.7, 0.7, 1.0)
_MOST_POINTS = 12
_MOST_FEATURES = 9
_MOST_CLASSES = 40  # with their names beside a confusion matrix


def _text(text: str, most: int = 28) -> str:
    return shortened(printable(text), most)


def _coloured_classes(codes: np.ndarray, first: Sequence[int] = ()) -> list[int]:
    """The classes that get a colour of their own: the `first` ones, then the largest."""
    counts = np.bincount(codes)
    largest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), len(_COLOURS))]
    return sorted(list(dict.fromkeys([*first, *largest.tolist()]))[: len(_COLOURS)])


def draw_answers(figure: Figure, predictor: Predictor, answers: Sequence[Answer]) -> None:
    """The training rows by class, with each new point joined to its neighbours."""
    asked, answers = len(answers), answers[:_MOST_POINTS]
    view = project(predictor, answers)
    solid = view.rows.shape[1] == 3
    figure.set_size_inches(7.5, 6)
    axes: Any = figure.add_subplot(projection="3d", computed_zorder=False) if solid else figure.add_subplot()
    flat = {"depthshade": False} if solid else {}
    coloured = _coloured_classes(
        view.codes, [code for near in view.neighbors for code in view.codes[near].tolist()]
    )
    colours = np.tile(_OTHERS, (len(view.codes), 1))
    handles, names = [], []
    for code, colour in zip(coloured, _COLOURS, strict=False):
        colours[view.codes == code] = colour
        handles += axes.plot([], [], "o", color=colour)
        names.append(_text(predictor.schema.classes[code]))
    if len(coloured) < len(np.unique(view.codes)):
        handles += axes.plot([], [], "o", color=_OTHERS)
        names.append("other classes")
    axes.scatter(
        *view.rows.T, c=colours, s=16 if len(colours) < 1000 else 5, alpha=0.55, linewidths=0, **flat
    )
    for point, near in zip(view.points, view.neighbors, strict=True):
        spokes = np.stack([np.broadcast_to(point, view.rows[near].shape), view.rows[near]], axis=1)
        axes.plot(*spokes.reshape(-1, len(point)).T, color="0.25", linewidth=0.6, zorder=3)
        axes.scatter(
            *view.rows[near].T, c=colours[near], s=42, edgecolors="black", linewidths=0.9, zorder=4, **flat
        )
        axes.scatter(*point[:, None], marker="*", s=300, c="gold", edgecolors="black", zorder=5, **flat)
    star = axes.plot([], [], "*", color="gold", markeredgecolor="black", markersize=13)
    handles += star * len(answers)
    if asked == 1:
        names.append("new point")
    else:
        for number, (answer, point) in enumerate(zip(answers, view.points, strict=True), 1):
            axes.text(*point, str(number), zorder=6, size=6, weight="bold", ha="center", va="center")
            vote = f"{answer.votes[answer.prediction]} of {len(answer.neighbors)} votes"
            names.append(f"{number}: {_text(answer.prediction)}, {vote}")
    handles += axes.plot([], [], "o", color="white", markeredgecolor="black")
    figure.legend(handles, [*names, "neighbours"], loc="outside right center", frameon=False)
    axes.set(**{f"{axis}label": _text(name, 40) for axis, name in zip("xyz", view.axes, strict=False)})
    if solid:
        axes.set_box_aspect(None, zoom=0.9)
    if asked == 1:
        title = f"{_text(answers[0].prediction)} (votes: {_text(describe_vote(answers[0], 4), 70)})"
    else:
        title = f"{asked} new points" + (f", the first {len(answers)} shown" if asked > len(answers) else "")
    total = len(predictor.rows)
    sample = f"; {len(view.rows):,} of {total:,} rows shown" if len(view.rows) < total else ""
    figure.suptitle(f"{title}\n{describe(settings_of(predictor.model))}{sample}", size=11)


def draw_evaluation(figure: Figure, result: Evaluation, examples: Examples | None) -> None:
    """The confusion matrix, beside the features' distributions by class."""
    figure.set_size_inches(12 if examples else 6.5, 5.8)
    figure.suptitle(
        f"Accuracy {result.accuracy:.2%}: {_text(result.method, 50)}; {describe(result.settings)}", size=11
    )
    if examples is None:
        _draw_confusion(figure.add_subplot(), result)
        return
    halves = figure.add_gridspec(1, 2, width_ratios=(5, 7))
    left, right = (figure.add_subfigure(halves[side]) for side in (0, 1))
    _draw_confusion(left.add_subplot(), result)
    _draw_distributions(right, examples)


def _draw_confusion(axes: Axes, result: Evaluation) -> None:
    confusion = result.confusion()
    if confusion is None:
        axes.hist(result.class_figures().f1, bins=20, range=(0, 1))
        axes.set(xlabel="F1", ylabel="classes", title="Too many classes for a confusion matrix")
        return
    shares = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted", ylabel="true", title="Confusion matrix")
    count = len(confusion)
    if count > _MOST_CLASSES:
        return
    names = [_text(name, 18) for name in result.classes]
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if count * max(map(len, names)) > 45 else {}
    axes.set_xticks(range(count), names, **slant)
    axes.set_yticks(range(count), names)
    size = min(10, 330 / (count * max(len(str(confusion.max())), 2.5)))
    for true, guess in np.argwhere(confusion > (0 if count > 6 else -1)):
        colour = "white" if shares[true, guess] > 0.55 else "black"
        axes.text(guess, true, str(confusion[true, guess]), ha="center", va="center", color=colour, size=size)


def _draw_distributions(figure: SubFigure, examples: Examples) -> None:
    columns = examples.columns[:_MOST_FEATURES]
    coloured = _coloured_classes(examples.codes)
    members = [examples.codes == code for code in coloured]
    bins = min(math.isqrt(len(examples)), 32)
    across = math.ceil(math.sqrt(len(columns)))
    for at, column in enumerate(columns, 1):
        axes = figure.add_subplot(math.ceil(len(columns) / across), across, at)
        known = ~column.missing
        values = column.values.astype(np.float64)
        low, high = values[known].min(), values[known].max()
        whole = (values[known] % 1 == 0).all() and high - low <= 40 and abs(high) < 1e9
        edges = np.arange(low - 0.5, high + 1) if whole else np.histogram_bin_edges(values[known], bins)
        for rows, colour in zip(members, _COLOURS, strict=False):
            counts = np.histogram(values[rows & known], edges)[0]
            axes.stairs(
                counts / max(counts.sum(), 1),
                edges,
                fill=True,
                facecolor=(colour, 0.3),
                edgecolor=colour,
                linewidth=1,
            )
        if column.words is not None:
            named = column.words if len(column.words) <= 8 else []
            axes.set_xticks(
                range(len(named)), [_text(word, 10) for word in named], rotation=30 * (len(named) > 3)
            )
        else:
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=bool(whole)))
        axes.set(xlabel=_text(column.name), yticks=[])
        axes.spines[["left", "top", "right"]].set_visible(False)
    names = [_text(examples.schema.classes[code], 18) for code in coloured]
    figure.legend(
        list(axes.patches), names, loc="outside lower center", ncols=min(len(names), 5), frameon=False
    )
    which = "Features" if len(columns) == len(examples.columns) else f"The first {len(columns)} features"
    fewer = (
        f", for the {len(coloured)} largest classes" if len(coloured) < len(examples.schema.classes) else ""
    )
    figure.suptitle(f"{which} by class{fewer}")


def draw_trials(figure: Figure, trials: Sequence["Trial"], method: str) -> None:
    """Accuracy against k, with a line for each p, scale and weighting."""
    figure.set_size_inches(9, 5)
    axes = figure.add_subplot()
    lines: dict[tuple[str, str], list[Trial]] = {}
    for trial in sorted(
        trials, key=lambda trial: (trial.scale or "", trial.p, trial.weights != "uniform", trial.k)
    ):
        lines.setdefault((f"p={trial.p:g}, {trial.scale or 'no'} scale", str(trial.weights)), []).append(
            trial
        )
    searches = list(dict.fromkeys(search for search, _ in lines))
    for (search, weights), line in lines.items():
        axes.plot(
            [trial.k for trial in line],
            [100 * trial.accuracy for trial in line],
            {"uniform": ".-", "distance": ".--"}.get(weights, ".:"),
            color=_COLOURS[searches.index(search) % len(_COLOURS)],
            linewidth=1.2,
            markersize=4,
            label=f"{search}, {weights}",
        )
    best = trials[0]
    axes.plot(
        best.k,
        100 * best.accuracy,
        "*",
        color="gold",
        markeredgecolor="black",
        markersize=15,
        label=f"best: k={best.k}",
    )
    axes.set(xlabel="k", ylabel="accuracy (%)", title=f"Accuracy against k ({method})")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)

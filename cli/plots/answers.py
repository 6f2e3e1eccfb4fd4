"""The training rows, with each new point joined to its neighbours."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from torchknn._workflows.answers import Answer
from torchknn._workflows.predictor import Predictor
from torchknn._workflows.projection import Projection, project
from torchknn._workflows.settings import settings_of

from ..views.wording import describe, describe_vote, value
from .style import STAR, Palette, dots, text

_MOST_POINTS = 12


def draw(predictor: Predictor, answers: Sequence[Answer], figure: Figure) -> None:
    """All the rows; and for a single point, its neighbours close up beside them."""
    asked, answers = len(answers), answers[:_MOST_POINTS]
    view = project(predictor, answers)
    palette = Palette(predictor.schema, view.targets, view.targets[np.concatenate(view.neighbors)].tolist())
    colours = palette(view.targets)
    close_up = asked == 1 and len(view.neighbors[0]) > 0
    figure.set_size_inches(11 if close_up else 7.5, 6)

    whole = _axes(figure, view, 1, 1 + close_up)
    whole.scatter(*view.rows.T, c=colours, alpha=0.55, **dots(len(colours)), **_flat(view))
    _draw_neighbors(whole, view, colours, 24)
    last = whole
    if close_up:
        last = _axes(figure, view, 2, 2)
        _draw_neighbors(last, view, colours, 80)
        last.margins(0.1)
        whole.set_title("All the rows")
        last.set_title("The neighbours, close up")

    if asked == 1:
        palette.add_key("new point", **STAR, markersize=13)
        votes = f" (votes: {text(describe_vote(answers[0], 4), 70)})" if answers[0].votes else ""
        title = f"{text(predictor.schema.label)}: {_prediction(answers[0])}{votes}"
    else:
        for number, (answer, point) in enumerate(zip(answers, view.points, strict=True), 1):
            whole.text(*point, f"   {number}", zorder=6, weight="bold", va="bottom")
            palette.add_key(f"{number}: {_prediction(answer)}", **STAR, markersize=13)
        title = f"{asked} new points" + (f", the first {len(answers)} shown" if asked > len(answers) else "")
    palette.add_key("neighbours", marker="o", color="white", markeredgecolor="black")
    palette.explain(figure, last)
    total = len(predictor.rows)
    sample = f"; {len(view.rows):,} of {total:,} rows shown" if len(view.rows) < total else ""
    figure.suptitle(f"{title}\n{describe(settings_of(predictor.model))}{sample}", size=11)


def _axes(figure: Figure, view: Projection, place: int, across: int) -> Any:
    solid: dict[str, Any] = {"projection": "3d", "computed_zorder": False} if len(view.axes) == 3 else {}
    axes: Any = figure.add_subplot(1, across, place, **solid)
    for letter, name in zip("xyz", view.axes, strict=False):
        axis = getattr(axes, f"{letter}axis")
        axis.set_label_text(text(name, 40))
        axis.set_major_locator(MaxNLocator(5))
        axis.labelpad = 8
    if solid:
        axes.set_box_aspect(None, zoom=0.88)
    return axes


def _draw_neighbors(axes: Any, view: Projection, colours: np.ndarray, size: float) -> None:
    """The neighbours lie on top of the star, which would hide the nearest."""
    for point, near in zip(view.points, view.neighbors, strict=True):
        spokes = np.stack([np.broadcast_to(point, view.rows[near].shape), view.rows[near]], axis=1)
        axes.plot(*spokes.reshape(-1, len(point)).T, color="0.25", linewidth=0.6, zorder=3)
        axes.plot(*point[:, None], **STAR, markersize=20, zorder=4)
        axes.scatter(
            *view.rows[near].T,
            c=colours[near],
            s=size,
            edgecolors="black",
            linewidths=0.8,
            zorder=5,
            **_flat(view),
        )


def _flat(view: Projection) -> dict[str, Any]:
    return {"depthshade": False} if len(view.axes) == 3 else {}


def _prediction(answer: Answer) -> str:
    return "no answer" if answer.prediction is None else text(value(answer.prediction))

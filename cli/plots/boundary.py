"""The decision regions of a model on two features."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from torchknn._workflows.boundary import Regions
from torchknn._workflows.predictor import is_unanswered

from ..views.wording import describe, figures
from .style import STAR, Palette, dots, text


def draw(regions: Regions, figure: Figure) -> None:
    figure.set_size_inches(7.5, 6)
    axes, schema = figure.add_subplot(), regions.schema
    palette = Palette(schema, regions.targets)
    colours = palette(regions.predicted.ravel()).reshape(*regions.predicted.shape, 4)
    unanswered = is_unanswered(regions.predicted)
    colours[..., 3] = np.where(unanswered, 0, 0.3 if schema.classes else 0.7)
    extent = (regions.xs[0], regions.xs[-1], regions.ys[0], regions.ys[-1])
    axes.imshow(colours, origin="lower", extent=extent, aspect="auto", interpolation="nearest")
    look = dots(len(regions.rows))
    edges: dict[str, Any] = {} if look["rasterized"] else {"edgecolors": "white", "linewidths": 0.4, "s": 24}
    axes.scatter(regions.rows[:, 0], regions.rows[:, 1], c=palette(regions.targets), **look | edges)
    if unanswered.any():
        palette.add_key("no answer", marker="s", color="white", markeredgecolor="0.5")
    if len(regions.points):
        axes.plot(*regions.points.T, **STAR, markersize=16)
        palette.add_key("new point", **STAR, markersize=13)
    axes.set(xlabel=text(schema.feature_names[0], 50), ylabel=text(schema.feature_names[1], 50))
    palette.explain(figure, axes)
    title = f"{text(schema.label)} from these two features alone"
    if regions.scores:
        title += f": leave-one-out {figures(regions.scores, ['accuracy' if schema.classes else 'r2'])}"
    figure.suptitle(f"{title}\n{describe(regions.settings)}", size=11)

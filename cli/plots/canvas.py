"""Where a plot goes: a file, a window, or the report."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from torchknn._util.atomic import replacing

from .. import terminal
from ..command import Refusal
from ..options import Picture

Plot = Callable[[Figure], None]

# Users' text must stay text: no formula between dollar signs.
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 9, "svg.fonttype": "none"}
_DPI = 120


def check(picture: Picture) -> None:
    formats = set(FigureCanvasBase.get_supported_filetypes()) - {"pgf"}
    if picture.plot and picture.plot.suffix[1:].lower() not in formats:
        raise Refusal(f"--plot {picture.plot} must end in a picture's suffix, such as .png, .svg or .pdf")
    if picture.show and not _has_window():
        raise Refusal(
            "--show found no display or no window toolkit (such as Tk or Qt). Use --plot FILE instead"
        )


def _has_window() -> bool:
    from matplotlib import pyplot

    figure = pyplot.figure()
    pyplot.close(figure)
    return figure.canvas.required_interactive_framework is not None


def present(picture: Picture, plot: Plot) -> None:
    """Draw the plot, then save it and show it as asked."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(record=True) as complaints:
        if picture.show:
            from matplotlib import pyplot

            figure = pyplot.figure(layout="constrained")
        else:
            figure = Figure(layout="constrained")
        plot(figure)
        if picture.plot:
            with replacing(picture.plot) as draft:
                figure.savefig(draft, dpi=_DPI, format=picture.plot.suffix[1:].lower())
            terminal.tell(f"Saved the plot as {picture.plot}")
        if picture.show:
            pyplot.show()
            pyplot.close(figure)
    if any("missing from" in str(complaint.message) for complaint in complaints):
        terminal.notes(["the plot's font lacks some characters. An .svg plot leaves the font to its viewer"])


def as_svg(plot: Plot) -> bytes:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"), io.BytesIO() as file:
        plot(figure := Figure(layout="constrained"))
        figure.savefig(file, dpi=2 * _DPI, format="svg", metadata={"Date": None})
        return file.getvalue()

"""The options that commands share, each declared once."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .command import Refusal

if TYPE_CHECKING:
    from torchknn._tables.infer.options import Reading
    from torchknn._tables.io.table import Hints


# The library cannot be imported for `--help`, so a test holds these to its own lists.
ENGINES = (
    "auto",
    "direct",
    "scan",
    "tree",
    "screen",
    "cells",
    "torch-tree",
    "torch-screen",
    "cuda-screen",
    "triton",
    "sparse",
    "sparse-direct",
)
METRICS = ("minkowski", "euclidean", "manhattan", "chebyshev", "cosine", "dot", "haversine")


def option(*flags: str, panel: str | None = None, default: str | bool = False, **details: Any) -> Any:
    """An option whose help shows `default`, where the value itself is None until the user gives one."""
    details.setdefault("metavar", "")  # Typer would show a switch as taking a `<bool>`.
    return typer.Option(*flags, rich_help_panel=panel, show_default=default, **details)


def model_option(default: str, metavar: str, help: str) -> Any:
    return option(panel="Model", default=default, metavar=metavar, help=help)


def one_of(names: tuple[str, ...]) -> str:
    return f"{', '.join(names[:-1])} or {names[-1]}."


def given(*groups: Any) -> dict[str, Any]:
    """The options that the user gave. The rest are left to the library, or to a saved model."""
    values = {field.name: getattr(group, field.name) for group in groups for field in fields(group)}
    return {name: value for name, value in values.items() if value is not None}


Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA", help="iris, skin, a table (CSV, Excel and more), or - for standard input."
    ),
]
DataOrModel = Annotated[
    str,
    typer.Argument(
        metavar="DATA", help="iris, skin, a table, - for standard input, or a model saved by fit."
    ),
]
Json = Annotated[bool, option("--json", help="Write the result as JSON alone.")]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="Seed of the shuffle.")]
Folds = Annotated[int | None, option(min=2, metavar="N", help="Cross-validate in N folds.")]
Boundary = Annotated[
    str | None,
    option(panel="Plot", metavar="X,Y", help="Plot the decision regions of a model on these two features."),
]
Report = Annotated[
    Path | None, option(panel="Plot", metavar="FILE.html", help="Save one page with the tables and plots.")
]


@dataclass
class Vote:
    """The model options that `tune` ranks."""

    k: Annotated[
        int | None, option("-k", panel="Model", default="5", min=1, metavar="K", help="Neighbours that vote.")
    ] = None
    p: Annotated[
        float | None,
        option(
            "-p",
            panel="Model",
            default="2",
            metavar="P",
            help="Minkowski power: 1 Manhattan, 2 Euclidean, any p > 0, or inf.",
        ),
    ] = None
    weights: Annotated[str | None, model_option("uniform", "NAME", "uniform, distance or softmax.")] = None
    scale: Annotated[
        str | None,
        model_option(
            "auto", "NAME", "none, standard or minmax; auto is standard where that does clearly better."
        ),
    ] = None
    class_weight: Annotated[
        str | None, model_option("none", "NAME", "balanced gives a rare class as much say as a common one.")
    ] = None


@dataclass
class Search:
    """The other model options."""

    metric: Annotated[str | None, model_option("minkowski", "NAME", one_of(METRICS))] = None
    max_distance: Annotated[
        float | None, model_option("inf", "D", "Farther rows have no vote; with none nearer, give no answer.")
    ] = None
    temperature: Annotated[
        float | None, model_option("0.07", "T", "Softmax weights are exp(-distance / T).")
    ] = None
    ties: Annotated[
        str | None,
        model_option(
            "share", "NAME", "Rows tied for the last places share them, or the first rows take them."
        ),
    ] = None
    tie_break: Annotated[
        str | None,
        model_option(
            "smallest", "NAME", "Who wins a tied vote: smallest (the first class in order) or nearest."
        ),
    ] = None
    engine: Annotated[
        str | None, model_option("auto", "NAME", f"{one_of(ENGINES)} All give the same answer.")
    ] = None
    device: Annotated[str | None, model_option("auto", "NAME", "auto, cpu, cuda or cuda:N.")] = None


@dataclass
class Columns:
    """How to read a table."""

    label: Annotated[
        str | None,
        option(panel="Table", metavar="COLUMN", help="The column to predict: a name, or a number from 1."),
    ] = None
    task: Annotated[
        str | None,
        option(
            panel="Table",
            default="auto",
            metavar="NAME",
            help="classify or regress; auto regresses a label that is a measurement.",
        ),
    ] = None
    features: Annotated[
        list[str] | None, option(panel="Table", metavar="COLUMN", help="Use just these columns. Repeatable.")
    ] = None
    ignore: Annotated[
        list[str] | None, option(panel="Table", metavar="COLUMN", help="Leave a column out. Repeatable.")
    ] = None
    categorical: Annotated[
        list[str] | None,
        option(
            panel="Table",
            metavar="COLUMN",
            help="Take a column as categories, even if it has numbers. Repeatable.",
        ),
    ] = None
    header: Annotated[
        bool | None,
        option(
            "--header/--no-header",
            panel="Table",
            default="detected",
            help="Whether the first row names the columns.",
        ),
    ] = None
    decimal: Annotated[
        str | None,
        option(
            panel="Table",
            default="detected",
            metavar="MARK",
            help="The decimal mark, point or comma, where numbers such as 1.234 leave a doubt.",
        ),
    ] = None
    encoding: Annotated[
        str | None,
        option(panel="Table", metavar="NAME", help="For text that is not UTF-8, UTF-16 or Windows-1252."),
    ] = None
    sheet: Annotated[
        str | None,
        option(panel="Table", metavar="NAME", help="The sheet of a workbook: a name, or a number from 1."),
    ] = None
    rows: Annotated[
        str | None,
        option(panel="Table", metavar="START:STOP", help="Use only these rows: a Python slice, from 0."),
    ] = None
    impute: Annotated[
        bool,
        option(
            "--impute",
            panel="Table",
            help="Fill missing values from the training rows, rather than drop rows.",
        ),
    ] = False

    def reading(self) -> "Reading":
        from torchknn._tables.infer.options import Reading

        values = given(self)
        if self.rows is not None:
            values["rows"] = _parse_slice(self.rows)
        return Reading(**values)

    def hints(self, sheet: str | None) -> "Hints":
        """For a second table, which has its own sheet."""
        from torchknn._tables.io.table import Hints

        return Hints(header=self.header, decimal=self.decimal, encoding=self.encoding, sheet=sheet)


@dataclass
class Picture:
    plot: Annotated[
        Path | None, option(panel="Plot", metavar="FILE", help="Save a plot, as .png, .svg or .pdf.")
    ] = None
    show: Annotated[bool, option("--show", panel="Plot", help="Show the plot in a window.")] = False

    @property
    def wanted(self) -> bool:
        return self.show or self.plot is not None

    def check(self) -> None:
        """Refuse, before any work, a plot that could not be saved or shown."""
        if self.wanted:
            from .plots.canvas import check

            check(self)


def _parse_slice(text: str) -> slice:
    try:
        bounds = [int(part) if part.strip() else None for part in text.split(":")]
    except ValueError:
        bounds = []
    if len(bounds) not in (2, 3) or bounds[2:] == [0]:
        raise Refusal(f"--rows needs START:STOP, such as 0:100, 50: or :-10, but got {text!r}")
    return slice(*bounds)

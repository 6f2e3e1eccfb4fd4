"""The options that commands share, each declared once."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .command import Refusal

if TYPE_CHECKING:
    from torchknn._tables.infer.selection import Reading
    from torchknn._tables.io.table import Hints


def option(*flags: str, panel: str | None = None, default: str | bool = False, **details: Any) -> Any:
    """An option whose help shows `default`, where the value itself is None until the user gives one."""
    return typer.Option(*flags, rich_help_panel=panel, show_default=default, **details)


def given(*groups: Any) -> dict[str, Any]:
    """The options that the user gave. The rest are left to the library, or to a saved model."""
    values = {field.name: getattr(group, field.name) for group in groups for field in fields(group)}
    return {
        name: scale_named(value) if name == "scale" else value
        for name, value in values.items()
        if value is not None
    }


def scale_named(value: Any) -> Any:
    return None if value == "none" else value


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
Json = Annotated[bool, typer.Option("--json", help="Write the result as JSON alone.")]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="Seed of the shuffle.")]
Folds = Annotated[int | None, option(min=2, metavar="N", help="Cross-validate in N stratified folds.")]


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
    weights: Annotated[
        str | None,
        option(panel="Model", default="uniform", metavar="NAME", help="uniform, distance or softmax."),
    ] = None
    scale: Annotated[
        str | None,
        option(
            panel="Model",
            default="none",
            metavar="NAME",
            help="Put the columns on one scale: none, standard or minmax.",
        ),
    ] = None


@dataclass
class Search:
    """The other model options."""

    metric: Annotated[
        str | None, option(panel="Model", default="minkowski", metavar="NAME", help="minkowski or cosine.")
    ] = None
    temperature: Annotated[
        float | None,
        option(panel="Model", default="0.07", metavar="T", help="Softmax weights are exp(-distance / T)."),
    ] = None
    tie_break: Annotated[
        str | None,
        option(
            panel="Model",
            default="smallest",
            metavar="NAME",
            help="Who wins a tied vote: smallest (the first class in order) or nearest.",
        ),
    ] = None
    engine: Annotated[
        str | None,
        option(
            panel="Model",
            default="auto",
            metavar="NAME",
            help="auto, direct, tree, screen, torch-screen or triton. All give the same answer.",
        ),
    ] = None
    device: Annotated[
        str | None, option(panel="Model", default="auto", metavar="NAME", help="auto, cpu, cuda or cuda:N.")
    ] = None


@dataclass
class Columns:
    """How to read a table."""

    label: Annotated[
        str | None,
        option(panel="Table", metavar="COLUMN", help="The column to predict: a name, or a number from 1."),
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
        from torchknn._tables.infer.selection import Reading

        values = given(self)
        if self.rows is not None:
            values["rows"] = _parse_slice(self.rows)
        return Reading(**values)

    def hints(self, sheet: str | None) -> "Hints":
        """For a second table, which has its own sheet."""
        from torchknn._tables.io.table import Hints

        return Hints(header=self.header, decimal=self.decimal, sheet=sheet)


@dataclass
class Picture:
    plot: Annotated[
        Path | None, option(panel="Plot", metavar="FILE", help="Save a plot, as .png, .svg or .pdf.")
    ] = None
    show: Annotated[bool, option("--show", panel="Plot", help="Show the plot in a window.")] = False

    @property
    def wanted(self) -> bool:
        return self.show or self.plot is not None


def _parse_slice(text: str) -> slice:
    try:
        bounds = [int(part) if part.strip() else None for part in text.split(":")]
    except ValueError:
        bounds = []
    if len(bounds) not in (2, 3) or bounds[2:] == [0]:
        raise Refusal(f"--rows needs START:STOP, such as 0:100, 50: or :-10, but got {text!r}")
    return slice(*bounds)

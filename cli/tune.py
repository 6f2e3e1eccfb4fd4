"""`torchknn tune`."""

import re
import shlex
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from .command import Refusal
from .flags import as_arguments
from .options import (
    Columns,
    Data,
    Folds,
    Json,
    Picture,
    Search,
    Seed,
    given,
    option,
    scale_named,
)

EXAMPLES = [
    "torchknn tune",
    "torchknn tune wines.csv --label quality --folds 5 --plot k.png",
    "torchknn tune skin -k 1-15,25 -p 2 --scale none",
]

_MOST_KS = 10_000


def _values(flag: str, default: str, meaning: str) -> Any:
    return option(flag, panel="Model", default=default, metavar="LIST", help=f"{meaning} to try.")


@dataclass
class Grid:
    """The options of `Vote`, each taking several values."""

    ks: Annotated[list[str] | None, _values("-k", "1-30", "Numbers of neighbours, and ranges of them,")] = (
        None
    )
    ps: Annotated[list[str] | None, _values("-p", "1,2", "Minkowski powers")] = None
    weights: Annotated[list[str] | None, _values("--weights", "uniform,distance", "Weightings")] = None
    scales: Annotated[list[str] | None, _values("--scale", "none,standard", "Scalings")] = None

    def parsed(self) -> dict[str, list[Any]]:
        parsers: dict[str, Callable[[str], Any]] = {
            "ks": _parse_ks,
            "ps": _parse_p,
            "weights": lambda name: [name],
            "scales": lambda name: [scale_named(name)],
        }
        return {
            name: [
                value
                for entry in entries
                for part in entry.split(",")
                for value in parsers[name](part.strip())
            ]
            for name, entries in given(self).items()
        }


def tune(
    data: Data = "iris",
    *,
    folds: Folds = None,
    seed: Seed = 0,
    top: Annotated[int, option(min=1, default=True, metavar="N", help="How many settings to list.")] = 10,
    as_json: Json = False,
    grid: Grid,
    search: Search,
    columns: Columns,
    picture: Picture,
) -> None:
    """Rank k, p, weights and scaling by leave-one-out accuracy, or with --folds."""
    options = {**grid.parsed(), **given(search)}

    from torchknn._workflows.evaluation import tune_examples

    from . import sources, terminal, views

    sources.check_files([data], picture=picture)
    examples = sources.examples_from(data, columns)
    with terminal.progress("Tuning") as progress:
        tuning = tune_examples(examples, folds=folds, seed=seed, progress=progress, **options)
    best = asdict(tuning.best)
    arguments = as_arguments({**best, "accuracy": None, **vars(search), **vars(columns)})
    fit = shlex.join(["torchknn", "fit", data, *arguments, "--output", "model.knn"])
    method = f"{folds} stratified folds, seed {seed}" if folds else "leave-one-out"
    if as_json:
        results = [asdict(trial) for trial in tuning.results]
        terminal.print_json({"best": best, "results": results, "method": method, "command": fit})
    else:
        views.show_trials(tuning.results, top, method, fit)
    if picture.wanted:
        from . import figures, plots

        with figures.drawing(picture) as figure:
            plots.draw_trials(figure, tuning.results, method)


def _parse_ks(text: str) -> range:
    found = re.fullmatch(r"([0-9]+)(?:(?:-|\.\.)([0-9]+))?", text)
    first, last = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if not 1 <= first <= last < first + _MOST_KS:
        raise Refusal(
            f"-k needs numbers from 1, or ranges of up to {_MOST_KS:,}, such as 1-15,25, but got {text!r}"
        )
    return range(first, last + 1)


def _parse_p(text: str) -> list[float]:
    try:
        return [float(text)]
    except ValueError:
        raise Refusal(f"-p needs numbers, such as 1,2,inf, but got {text!r}") from None

"""`torchknn tune`."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from .command import Refusal
from .flags import as_arguments
from .options import (
    Columns,
    Data,
    Folds,
    Json,
    Picture,
    Report,
    Search,
    Seed,
    given,
    option,
)

EXAMPLES = [
    "torchknn tune",
    "torchknn tune wines.csv --label quality --folds 5 --plot k.png",
    "torchknn tune buyers.csv --score auc --report buyers.html",
    "torchknn tune skin -k 1-15,25 -p 2 --scale none",
]

_MOST_KS = 10_000


def _values(flag: str, default: str, meaning: str) -> Any:
    return option(flag, panel="Model", default=default, metavar="LIST", help=f"{meaning} to try.")


@dataclass
class Grid:
    """The options of `Vote`, each taking several values."""

    k: Annotated[list[str] | None, _values("-k", "1-30", "Numbers of neighbours, and ranges of them,")] = None
    p: Annotated[list[str] | None, _values("-p", "1,2", "Minkowski powers")] = None
    weights: Annotated[list[str] | None, _values("--weights", "uniform,distance", "Weightings")] = None
    scale: Annotated[list[str] | None, _values("--scale", "none,standard", "Scalings")] = None
    class_weight: Annotated[
        list[str] | None,
        _values("--class-weight", "none; also balanced if a class dominates", "Class weights"),
    ] = None

    def parsed(self) -> dict[str, list[Any]]:
        parsers: dict[str, Callable[[str], Any]] = {"k": _parse_ks, "p": _parse_p}
        return {
            name: [
                value
                for part in ",".join(entries).split(",")
                for value in (parsers[name](part.strip()) if name in parsers else [part.strip()])
            ]
            for name, entries in given(self).items()
        }


def tune(
    data: Data = "iris",
    *,
    score: Annotated[
        str | None,
        option(
            default="accuracy; balanced if a class dominates; r2",
            metavar="NAME",
            help="Rank by accuracy, balanced, f1 or auc; or a regression by r2, rmse or mae.",
        ),
    ] = None,
    folds: Folds = None,
    seed: Seed = 0,
    top: Annotated[int, option(min=1, default=True, metavar="N", help="How many settings to list.")] = 10,
    as_json: Json = False,
    grid: Grid,
    search: Search,
    columns: Columns,
    picture: Picture,
    report: Report = None,
) -> None:
    """Rank k, p, weights and scaling by leave-one-out, or with --folds."""
    lists = grid.parsed()

    from torchknn._workflows.evaluation import method_of
    from torchknn._workflows.features import giveaways
    from torchknn._workflows.tuning import tune_examples

    from . import sources, terminal
    from .views import as_json as json_view
    from .views import tuning as view
    from .views.wording import giveaway_note

    sources.check_files([data], plot=picture.plot, report=report)
    picture.check()
    examples = sources.examples_from(data, columns)
    with terminal.Progress("Tuning") as progress:
        tuning = tune_examples(examples, lists, given(search), score, folds, seed, progress)
    notes = view.lopsided_notes(tuning, examples, score is not None) + view.copy_notes(examples)
    if names := giveaways(examples):
        notes.append(giveaway_note(names))
    terminal.notes(notes)

    best = {name: getattr(tuning.best, name) for name in vars(grid)} | {"scale": tuning.best.scale or "none"}
    if search.metric not in (None, "minkowski"):
        del best["p"]
    arguments = as_arguments({**best, **vars(search), **vars(columns)})
    fit = shlex.join(["torchknn", "fit", data, *arguments, "--output", "model.knn"])
    method = method_of(examples.task, folds, seed)
    blocks = list(view.blocks(tuning, examples, top, method, fit, with_p="p" in best))
    if as_json:
        terminal.notes([view.OPTIMISTIC] * (len(tuning.results) > 1))
        terminal.print_json(json_view.tuning(tuning, examples, method, fit))
    else:
        terminal.show(blocks)
    if picture.wanted or report:
        from .plots import canvas
        from .plots.tuning import draw
        from .views import page

        plot = partial(draw, tuning, method)
        if picture.wanted:
            canvas.present(picture, plot)
        if report:
            title = f"Choosing the settings to predict {examples.schema.label} in {Path(examples.name).name}"
            page.write(
                report, title, [examples.summary, *examples.notes, *notes], blocks, {"Every setting": plot}
            )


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

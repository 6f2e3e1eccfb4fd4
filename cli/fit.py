"""`torchknn fit`."""

from pathlib import Path
from typing import Annotated

from .command import Refusal
from .options import Columns, Data, Json, Search, Vote, given, option

EXAMPLES = [
    "torchknn fit iris -k 12 --output iris.knn",
    "torchknn fit wines.csv --label quality --scale standard --output wines.knn",
]


def fit(
    data: Data,
    *,
    output: Annotated[Path, option("--output", "-o", metavar="MODEL", help="The file to save the model in.")],
    as_json: Json = False,
    vote: Vote,
    search: Search,
    columns: Columns,
) -> None:
    """Save a model with its rows, columns and settings, for predict."""
    if str(output) == "-":
        raise Refusal("--output needs a file name: a model cannot go to standard output")

    from torchknn._workflows.predictor import Predictor, settings_of

    from . import reports, sources, terminal, views

    sources.check_files([data], output)
    predictor = Predictor.train(sources.examples_from(data, columns), given(vote, search), keep_names=True)
    predictor.save(output)
    if as_json:
        terminal.print_json(reports.saved(predictor, str(output)))
    else:
        terminal.say(
            f"Saved {output}: {len(predictor.rows):,} rows, {views.describe(settings_of(predictor.model))}"
        )

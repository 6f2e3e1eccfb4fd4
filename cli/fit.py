"""`torchknn fit`."""

from pathlib import Path
from typing import Annotated

from .command import Refusal
from .options import Columns, Data, Json, Search, Vote, given, option

EXAMPLES = [
    "torchknn fit iris -k 12 --output iris.knn",
    "torchknn fit wines.csv --label quality -k 9 --output wines.knn",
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

    from torchknn._workflows.features import giveaways
    from torchknn._workflows.settings import settings_of

    from . import sources, terminal
    from .views import as_json as json_view
    from .views.wording import describe, giveaway_note

    sources.check_files([data], output=output)
    sources.check_model_file(output)
    examples = sources.examples_from(data, columns)
    predictor = sources.trained(examples, given(vote, search), to_save=True)
    if names := giveaways(examples):
        terminal.notes([giveaway_note(names)])
    predictor.save(output)
    if as_json:
        terminal.print_json(json_view.saved(predictor, str(output)))
    else:
        terminal.say(
            f"Saved {output}: {len(predictor.rows):,} rows, {describe(settings_of(predictor.model))}"
        )

"""`torchknn predict`."""

import sys
from contextlib import nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated

from .command import Refusal
from .options import Boundary, Columns, DataOrModel, Json, Picture, Search, Vote, given, option

if TYPE_CHECKING:
    from torchknn._tables.io.table import Hints
    from torchknn._workflows.answers import Answer
    from torchknn._workflows.predictor import Predictor

EXAMPLES = [
    "torchknn predict",
    "torchknn predict --point 6.0,2.9,4.9,1.6 -k 7 --plot flower.png",
    "torchknn predict skin --rows 50300:51000 -k 17 -p 1 --point 183,124,264",
    "torchknn predict wines.knn --input new.csv --output predictions.csv",
]


def predict(
    data: DataOrModel = "iris",
    *,
    points: Annotated[
        list[str] | None,
        option(
            "--point", metavar="VALUES", help="A point's values, with commas or spaces between. Repeatable."
        ),
    ] = None,
    source: Annotated[
        str | None,
        option(
            "--input", "-i", metavar="FILE", help="Predict for each row of this table; - is standard input."
        ),
    ] = None,
    input_sheet: Annotated[
        str | None, option(metavar="NAME", help="The sheet of --input's workbook.")
    ] = None,
    output: Annotated[
        str | None,
        option(
            "--output",
            "-o",
            metavar="FILE",
            default="standard output",
            help="Where --input's rows and predictions go: .csv or .tsv.",
        ),
    ] = None,
    as_json: Json = False,
    vote: Vote,
    search: Search,
    columns: Columns,
    picture: Picture,
    boundary: Boundary = None,
) -> None:
    """Predict for new points: typed at a prompt, given with --point, or in a file."""
    for flag, value in {"--output": output, "--input-sheet": input_sheet}.items():
        if value is not None and source is None:
            raise Refusal(f"{flag} needs --input, the table to classify")
    if source is not None and (points or picture.wanted):
        raise Refusal("--input cannot go with --point, --plot or --show, which are for single points")
    if source is not None and as_json and output in (None, "-"):
        raise Refusal("--json with --input needs --output FILE, as the table cannot share standard output")
    if boundary is not None and not picture.wanted:
        raise Refusal("--boundary needs --plot FILE or --show")
    if data == "-" and not points and source is None:
        raise Refusal("standard input holds the data, so give the new points with --point or --input")

    from . import sources

    sources.check_files([data, source], output=output or (source and "-"), plot=picture.plot)
    picture.check()
    settings = given(vote, search)
    queries = 1 if source is None else sources.MANY_QUERIES
    if sources.is_saved_model(data):
        predictor = sources.saved_model(data, columns, settings, queries)
    else:
        predictor = sources.trained(sources.examples_from(data, columns), settings, queries)
    if source is None:
        _predict_points(predictor, points, columns.decimal, as_json, picture, boundary)
    else:
        _predict_file(predictor, source, output or "-", columns.hints(input_sheet), as_json)


def _predict_file(predictor: "Predictor", source: str, output: str, hints: "Hints", as_json: bool) -> None:
    from torchknn._workflows.batch import predict_file

    from . import terminal

    with terminal.Progress("Predicting") as progress:
        shown = progress if output != "-" or not sys.stdout.isatty() else None
        outcome = predict_file(predictor, source, output, hints=hints, progress=shown)
    terminal.notes(outcome.notes)
    done = "Classified" if predictor.schema.classes else "Predicted"
    parts = [f"{done} {outcome.classified:,} of {outcome.rows:,} rows"]
    if outcome.abstained:
        parts.append(f"no answer for {outcome.abstained:,} with no neighbour within --max-distance")
    terminal.tell("; ".join(parts + [f"wrote {output}"] * (output != "-")))
    if as_json:
        abstained = {"abstained": outcome.abstained} if outcome.abstained else {}
        terminal.print_json(
            {"rows": outcome.rows, "classified": outcome.classified, **abstained, "output": output}
        )


def _predict_points(
    predictor: "Predictor",
    texts: list[str] | None,
    decimal: str | None,
    as_json: bool,
    picture: Picture,
    boundary: str | None,
) -> None:
    from torchknn._tables.infer.points import parse_point
    from torchknn._util.errors import Argument, BadInput, InputError
    from torchknn._workflows.answers import answer, outside, ranges_of
    from torchknn._workflows.boundary import two_features

    from . import prompt, terminal
    from .views import answers as view
    from .views import as_json as json_view
    from .views.blocks import Line

    schema, ranges = predictor.schema, ranges_of(predictor)
    pair = None if boundary is None else two_features(schema, boundary)
    try:
        given_points = [parse_point(schema, text, decimal) for text in texts or []]
    except BadInput as error:
        raise InputError(Argument("point"), ": ", error.message) from None
    at_prompt = not texts and sys.stdin.isatty()
    to_draw = []
    with nullcontext() if texts else suppress(KeyboardInterrupt):  # Ctrl-C is one way to leave the prompt.
        for point in given_points or prompt.typed_points(schema, ranges, decimal):
            found = answer(predictor, point)
            terminal.notes(outside(predictor, ranges, found.point))
            if as_json:
                terminal.notes([view.tie_note(found, predictor.model.ties)] if found.unlisted else [])
                terminal.print_json(json_view.answer(found))
            else:
                terminal.show([*view.blocks(found, predictor, terminal.out.width), Line()])
            if picture.wanted and at_prompt:
                _draw(picture, predictor, [found], pair)
            elif picture.wanted:
                to_draw.append(found)
    if to_draw:
        _draw(picture, predictor, to_draw, pair)


def _draw(picture: Picture, predictor: "Predictor", found: "list[Answer]", pair: list[int] | None) -> None:
    from torchknn._workflows.boundary import regions
    from torchknn._workflows.settings import settings_of

    from .plots import answers, boundary, canvas

    if pair is None:
        canvas.present(picture, partial(answers.draw, predictor, found))
    else:
        settings, points = settings_of(predictor.model), [answer.point for answer in found]
        drawn = regions(predictor.schema, predictor.matrix, predictor.targets, pair, settings, points)
        canvas.present(picture, partial(boundary.draw, drawn))

"""`torchknn predict`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from .command import Refusal
from .options import Columns, DataOrModel, Json, Picture, Search, Vote, given, option

if TYPE_CHECKING:
    from torchknn._tables.io.table import Hints
    from torchknn._workflows.predictor import Answer, Predictor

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
        option("--input", "-i", metavar="FILE", help="Classify each row of this table; - is standard input."),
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
) -> None:
    """Classify new points: typed at a prompt, given with --point, or in a file."""
    for flag, value in {"--output": output, "--input-sheet": input_sheet}.items():
        if value is not None and source is None:
            raise Refusal(f"{flag} needs --input, the table to classify")
    if source is not None and (points or picture.wanted):
        raise Refusal("--input cannot go with --point, --plot or --show, which are for single points")
    if source is not None and as_json and output in (None, "-"):
        raise Refusal("--json with --input needs --output FILE, as the table cannot share standard output")
    if data == "-" and not points and source is None:
        raise Refusal("standard input holds the data, so give the new points with --point or --input")

    from torchknn._workflows.predictor import Predictor

    from . import sources

    sources.check_files([data, source], output, picture)
    settings = given(vote, search)
    queries = 1 if source is None else sources.MANY_QUERIES
    if sources.is_saved_model(data):
        predictor = sources.saved_model(data, columns, settings, queries)
    else:
        predictor = Predictor.train(sources.examples_from(data, columns), settings, queries)
    if source is None:
        _predict_points(predictor, points, columns.hints(None), as_json, picture)
    else:
        _predict_file(predictor, source, output or "-", columns.hints(input_sheet), as_json)


def _predict_file(predictor: "Predictor", source: str, output: str, hints: "Hints", as_json: bool) -> None:
    from torchknn._workflows.batch import predict_file

    from . import terminal

    with terminal.progress("Classifying") as progress:
        outcome = predict_file(
            predictor,
            source,
            output,
            hints=hints,
            progress=progress if output != "-" or not sys.stdout.isatty() else None,
        )
    terminal.notes(outcome.notes)
    written = "" if output == "-" else f"; wrote {output}"
    terminal.tell(f"Classified {outcome.classified:,} of {outcome.rows:,} rows{written}")
    if as_json:
        terminal.print_json({"rows": outcome.rows, "classified": outcome.classified, "output": output})


def _predict_points(
    predictor: "Predictor", points: list[str] | None, hints: "Hints", as_json: bool, picture: Picture
) -> None:
    from torchknn._tables.infer.queries import parse_point
    from torchknn._util.errors import Argument, InputError

    from . import reports, terminal, views

    def present(answer: "Answer") -> None:
        terminal.notes(answer.notes)
        if as_json:
            terminal.print_json(reports.answer(answer))
        else:
            views.show_answer(answer, predictor.model.weights != "uniform")

    def draw(answers: "list[Answer]") -> None:
        if picture.wanted and answers:
            from . import figures, plots

            with figures.drawing(picture) as figure:
                plots.draw_answers(figure, predictor, answers)

    if points:
        try:
            parsed = [parse_point(predictor.schema, text, hints.decimal) for text in points]
        except ValueError as error:
            raise InputError(Argument("point"), ": ", error.args[0]) from None
        answers = [predictor.answer(point) for point in parsed]
        for answer in answers:
            present(answer)
        draw(answers)
        return

    interactive = sys.stdin.isatty()
    views.show_features(predictor)
    answers = []
    with suppress(KeyboardInterrupt):
        for line in _prompted_lines() if interactive else iter(sys.stdin.readline, ""):
            if not line.strip():
                break
            try:
                answer = predictor.answer(parse_point(predictor.schema, line, hints.decimal))
            except ValueError as error:
                terminal.error(error.args[0])
                continue
            present(answer)
            if interactive:
                draw([answer])
            elif picture.wanted:
                answers.append(answer)
    draw(answers)


def _prompted_lines() -> Iterator[str]:
    # `input` can edit lines but prompts on standard output, so it prompts only if that is the terminal.
    on_screen = sys.stdout.isatty()
    if on_screen:
        with suppress(ImportError):
            import readline  # noqa: F401
    try:
        while True:
            if not on_screen:
                typer.echo("point> ", nl=False, err=True)
            yield input("point> " if on_screen else "")
    except (EOFError, KeyboardInterrupt):
        typer.echo(err=True)

"""`torchknn eval`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from .command import Refusal
from .options import (
    Boundary,
    Columns,
    DataOrModel,
    Folds,
    Json,
    Picture,
    Report,
    Search,
    Seed,
    Vote,
    given,
    option,
)

if TYPE_CHECKING:
    from torchknn._tables.infer.examples import Examples
    from torchknn._workflows.boundary import Regions
    from torchknn._workflows.results import Evaluation

EXAMPLES = [
    "torchknn eval -k 12 --train-fraction 0.8",
    "torchknn eval skin -k 17 --plot skin.png",
    "torchknn eval wines.csv --label quality --folds 5 --importance --report wines.html",
    "torchknn eval --boundary petal_length,petal_width --plot regions.png",
    "torchknn eval train.csv --test test.csv --predictions tested.csv --json",
]

_PAGE_WIDTH = 160  # characters


def evaluate(
    data: DataOrModel = "iris",
    *,
    train_fraction: Annotated[
        float | None, option(default="0.8", metavar="SHARE", help="Train on this share of the shuffled rows.")
    ] = None,
    seed: Seed = 0,
    test: Annotated[
        str | None, option(metavar="FILE", help="Train on all of DATA, and test on this table.")
    ] = None,
    test_sheet: Annotated[str | None, option(metavar="NAME", help="The sheet of --test's workbook.")] = None,
    folds: Folds = None,
    loo: Annotated[
        bool, option("--loo", help="Leave one out: test each row against all the others.")
    ] = False,
    importance: Annotated[
        bool, option("--importance", help="Show how much the score falls when each feature is shuffled.")
    ] = False,
    predictions: Annotated[
        Path | None,
        option(metavar="FILE", help="Save each tested row with its truth, prediction and nearest rows."),
    ] = None,
    as_json: Json = False,
    vote: Vote,
    search: Search,
    columns: Columns,
    picture: Picture,
    boundary: Boundary = None,
    report: Report = None,
) -> None:
    """Measure a model on held-out rows, beside the baseline and with figures for each class."""
    methods = {"--train-fraction": train_fraction, "--test": test, "--folds": folds, "--loo": loo or None}
    if len(chosen := [flag for flag, value in methods.items() if value is not None]) > 1:
        raise Refusal(f"{' and '.join(chosen)} are different ways to test. Choose one")
    if test_sheet is not None and test is None:
        raise Refusal("--test-sheet needs --test, the workbook")
    if boundary is not None and not (picture.wanted or report):
        raise Refusal("--boundary needs --plot FILE, --show or --report FILE.html")
    if str(predictions) == "-":
        raise Refusal("--predictions needs a file name, as standard output has the result")

    from torchknn._tables.infer.queries import read_test
    from torchknn._workflows import batch, evaluation, features
    from torchknn._workflows.boundary import regions, two_features
    from torchknn._workflows.predictor import Predictor

    from . import sources, terminal
    from .views import as_json as json_view
    from .views import evaluation as view
    from .views import wording

    sources.check_files([data, test], plot=picture.plot, report=report, predictions=predictions)
    picture.check()
    if predictions:
        batch.check_tested_output(predictions)
    settings, extras = given(vote, search), evaluation.Extras(predictions is not None, importance)
    if test and sources.is_saved_model(data):
        examples, predictor = None, sources.saved_model(data, columns, settings, sources.MANY_QUERIES)
        schema = predictor.schema
    else:
        examples = sources.examples_from(data, columns)
        schema = examples.schema
    pair = None if boundary is None else two_features(schema, boundary)
    with terminal.Progress("Testing") as progress:
        if examples is None or test is not None:
            tested = read_test(str(test), schema, columns.hints(test_sheet), progress)
            predictor = predictor if examples is None else Predictor.train(examples, settings, len(tested))
            dropped = 0 if examples is None else examples.dropped
            result = evaluation.evaluate_on(predictor, tested, dropped, seed, extras, progress)
        elif loo or folds:
            result = evaluation.evaluate_folds(examples, settings, folds, seed, extras, progress)
        else:
            share = 0.8 if train_fraction is None else train_fraction
            result = evaluation.evaluate_split(examples, settings, share, seed, extras, progress)

    notes = [*(result.examples.notes if test else []), *wording.scale_notes(result.gains, result.scales)]
    terminal.notes(notes)
    giveaways = features.giveaways(examples or result.examples)
    if as_json:
        terminal.notes(view.warnings(result, giveaways))
        terminal.print_json(json_view.evaluation(result, giveaways, seed))
    else:
        terminal.show(view.blocks(result, giveaways, terminal.out.width))
    if predictions:
        batch.write_tested(result, predictions)
        terminal.tell(f"Saved the predictions as {predictions}")

    found = None
    if pair is not None:
        rows = (
            (predictor.matrix, predictor.targets)
            if examples is None
            else (examples.matrix(), examples.targets)
        )
        found = regions(schema, *rows, pair, result.settings)
    if picture.wanted:
        _draw(picture, result, examples or result.examples, found)
    if report:
        source = examples or result.examples
        notes = [source.summary, *(examples.notes if examples else []), *notes]
        _write_report(report, result, source, notes, giveaways, found)


def _draw(picture: Picture, result: "Evaluation", examples: "Examples", regions: "Regions | None") -> None:
    from .plots import boundary, canvas, evaluation

    if regions is None:
        canvas.present(picture, partial(evaluation.draw, result, examples))
    else:
        canvas.present(picture, partial(boundary.draw, regions))


def _write_report(
    path: Path,
    result: "Evaluation",
    examples: "Examples",
    notes: list[str],
    giveaways: list[str],
    regions: "Regions | None",
) -> None:
    from .plots import boundary, distributions, evaluation
    from .plots.canvas import Plot
    from .views import evaluation as view
    from .views import page

    plots: dict[str, Plot] = {"Predicted against true": partial(evaluation.draw_outcome, result)}
    plots["The features"] = partial(distributions.draw, examples)
    if result.importance:
        plots["What the model relies on"] = partial(evaluation.draw_importance, result.importance)
    if regions:
        plots["A model on two features"] = partial(boundary.draw, regions)
    title = f"Predicting {examples.schema.label} in {Path(examples.name).name} from the nearest neighbours"
    page.write(path, title, notes, view.blocks(result, giveaways, _PAGE_WIDTH), plots)

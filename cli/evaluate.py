"""`torchknn eval`."""

from typing import Annotated

from .command import Refusal
from .options import Columns, DataOrModel, Folds, Json, Picture, Search, Seed, Vote, given, option

EXAMPLES = [
    "torchknn eval -k 12 --train-fraction 0.8",
    "torchknn eval skin -k 17 --plot skin.png",
    "torchknn eval wines.csv --label quality --scale standard --folds 5",
    "torchknn eval train.csv --test test.csv --json",
]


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
    as_json: Json = False,
    vote: Vote,
    search: Search,
    columns: Columns,
    picture: Picture,
) -> None:
    """Measure accuracy on held-out rows, with a confusion matrix and per-class figures."""
    methods = {"--train-fraction": train_fraction, "--test": test, "--folds": folds, "--loo": loo or None}
    if len(chosen := [flag for flag, value in methods.items() if value is not None]) > 1:
        raise Refusal(f"{' and '.join(chosen)} are different ways to test. Choose one")
    if test_sheet is not None and test is None:
        raise Refusal("--test-sheet needs --test, the workbook")

    from torchknn._workflows import evaluation
    from torchknn._workflows.predictor import Predictor

    from . import reports, sources, terminal, views

    sources.check_files([data, test], picture=picture)
    settings = given(vote, search)
    examples = None if test and sources.is_saved_model(data) else sources.examples_from(data, columns)
    with terminal.progress("Classifying") as progress:
        if examples is None or test is not None:
            if examples is None:
                predictor = sources.saved_model(data, columns, settings, sources.MANY_QUERIES)
            else:
                predictor = Predictor.train(examples, settings, sources.MANY_QUERIES)
            result = evaluation.evaluate_file(predictor, str(test), columns.hints(test_sheet), progress)
        elif loo:
            result = evaluation.evaluate_leave_one_out(examples, settings, progress)
        elif folds:
            result = evaluation.evaluate_folds(examples, settings, folds, seed, progress)
        else:
            share = 0.8 if train_fraction is None else train_fraction
            result = evaluation.evaluate_split(examples, settings, share, seed, progress)
    schema = predictor.schema if examples is None else examples.schema

    terminal.notes(result.notes)
    if examples and result.settings["scale"] is None and (swamping := examples.swamping_feature()):
        name, factor = swamping
        advice = "so it swamps the others. Try --scale standard"
        terminal.notes([f"{name} has {factor:,.0f} times the range of a typical feature, {advice}"])
    if as_json:
        terminal.print_json(reports.evaluation(result, schema, seed))
    else:
        views.show_evaluation(result)
    if picture.wanted:
        from . import figures, plots

        with figures.drawing(picture) as figure:
            plots.draw_evaluation(figure, result, examples)

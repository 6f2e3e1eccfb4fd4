"""Results as tables for people."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from torchknn._tables.wording import counted, listed
from torchknn._workflows.evaluation import Evaluation
from torchknn._workflows.predictor import Answer, Predictor

from .terminal import err, literal, out, say, tell

if TYPE_CHECKING:
    from torchknn._models.tuning import Trial

_MOST_ROWS = 50  # of classes or features


def describe(settings: Mapping[str, Any]) -> str:
    distance = f"p={settings['p']:g}" if settings["metric"] == "minkowski" else settings["metric"]
    scale = f", {settings['scale']} scale" if settings["scale"] else ""
    return f"k={settings['k']}, {distance}, {settings['weights']} weights{scale}"


def describe_vote(answer: Answer, most: int = 8) -> str:
    return listed([f"{name} {count}" for name, count in answer.votes.items()], most)


def show_evaluation(result: Evaluation) -> None:
    accuracy = Text.assemble("Accuracy ", (f"{result.accuracy:.2%}", "bold green"))
    out.print(accuracy, f"({result.correct:,} of {result.n_test:,} test rows)", soft_wrap=True)
    say(f"{result.method}; {counted(result.n_train, 'training row')}; {describe(result.settings)}")
    say(f"{result.seconds:.3f} s on {result.device}", "dim")
    confusion = result.confusion() if len(result.classes) <= _MOST_ROWS else None
    if confusion is None or not _show_confusion(result.classes, confusion.tolist()):
        _show_mistakes(result)
    figures = result.class_figures()
    title, shown = "Per class", list(range(len(result.classes)))
    if len(shown) > _MOST_ROWS:
        title = f"The {_MOST_ROWS} weakest of {len(shown):,} classes (--json has all)"
        shown = sorted(shown, key=lambda at: (not figures.support[at], figures.f1[at]))[:_MOST_ROWS]
    rows = (
        [result.classes[at], *(f"{values[at]:.3f}" for values in figures[:3]), f"{figures.support[at]:,}"]
        for at in shown
    )
    _show_table(title, ["class", "precision", "recall", "F1", "rows"], rows)


def _show_confusion(classes: list[str], confusion: list[list[int]]) -> bool:
    """Show the matrix if it fits the screen, with numbers for its columns if their names are too long."""
    cells = [
        [_count(count, true == guess) for guess, count in enumerate(row)]
        for true, row in enumerate(confusion)
    ]
    numbers = [f"({at})" for at in range(1, len(classes) + 1)]
    numbered = [f"{number} {name}" for number, name in zip(numbers, classes, strict=True)]
    for across, down in ((classes, classes), (numbers, numbered)):
        columns = zip(map(literal, across), *cells, strict=True)
        width = sum(3 + max(cell.cell_len for cell in column) for column in columns)
        if width + min(max(map(len, down)), 30) <= out.width:
            title = "Confusion matrix (a row is a true class, a column a predicted one)"
            _show_table(
                title, ["", *across], ([literal(name), *row] for name, row in zip(down, cells, strict=True))
            )
            return True
    return False


def _show_mistakes(result: Evaluation) -> None:
    if mistakes := result.commonest_mistakes(10):
        title = "Commonest mistakes (the confusion matrix is too wide to show)"
        rows = ([true, guess, f"{count:,}"] for true, guess, count in mistakes)
        _show_table(title, ["true", "predicted", "rows"], rows, left={0, 1})


def _count(count: int, right: bool) -> Text:
    return Text(str(count), "green" if right else "red" if count else "dim")


def show_features(predictor: Predictor) -> None:
    """What the prompt asks for."""
    features = predictor.schema.features
    rows = (
        [
            feature.name,
            listed(feature.categories)
            if feature.categories is not None
            else "{:g} to {:g}".format(*predictor.ranges[feature.name]),
        ]
        for feature in features[:_MOST_ROWS]
    )
    title = "Features" if len(features) <= _MOST_ROWS else f"The first {_MOST_ROWS} features"
    _show_table(title, ["name", "range"], rows, left={0, 1}, console=err)
    err.print()
    tell(f"Type {counted(len(features), 'value')}, separated by commas or spaces. A blank line ends.")


def show_answer(answer: Answer, weighted: bool) -> None:
    out.print("Prediction:", literal(answer.prediction, "bold green"), soft_wrap=True)
    say(f"Votes: {describe_vote(answer)}")
    if weighted:
        say("Weighted: " + listed([f"{name} {answer.probabilities[name]:.1%}" for name in answer.votes]))
    rows = (
        [str(rank), str(neighbor.row), neighbor.label, f"{neighbor.distance:.6g}"]
        for rank, neighbor in enumerate(answer.neighbors, 1)
    )
    _show_table(None, ["neighbour", "row", "label", "distance"], rows, left={2})
    out.print()


def show_trials(trials: Sequence["Trial"], top: int, method: str, fit: str) -> None:
    rows = (
        [
            str(rank),
            str(trial.k),
            f"{trial.p:g}",
            str(trial.weights),
            trial.scale or "none",
            f"{trial.accuracy:.2%}",
        ]
        for rank, trial in enumerate(trials[:top], 1)
    )
    title = f"The best {min(top, len(trials))} of {counted(len(trials), 'setting')} ({method})"
    _show_table(title, ["rank", "k", "p", "weights", "scale", "accuracy"], rows, left={3, 4})
    say("")
    say("To save the best model:")
    say(f"  {fit}", "bold")


def _show_table(
    title: str | None,
    header: Sequence[str],
    rows: Iterable[Sequence[str | Text]],
    left: Iterable[int] = (0,),
    console: Console = out,
) -> None:
    """Columns are set to the right, as numbers are, except those in `left`."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for at, name in enumerate(header):
        table.add_column(literal(name), justify="left" if at in left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else literal(cell) for cell in row))
    console.print()
    if title:
        console.print(Text(title, "bold"))
    console.print(table)

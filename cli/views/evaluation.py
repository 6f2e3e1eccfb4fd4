"""What `eval` says."""

import math
from collections.abc import Iterator

import numpy as np
from rich.cells import cell_len

from torchknn._tables.wording import counted, shortened
from torchknn._workflows.features import dominant_class
from torchknn._workflows.results import Evaluation, Importance

from .blocks import Block, Cell, Grid, Line, Toned, warning
from .wording import (
    MANY_COPIES,
    PERCENTAGES,
    SCORE_NAMES,
    amount,
    capitalised,
    describe,
    figure,
    figures,
    giveaway_note,
    no_answer,
)

_MOST_ROWS = 50  # of classes or features
_MANY_DROPPED = 0.05


def blocks(result: Evaluation, giveaways: list[str], width: int) -> list[Block]:
    """The whole result, for a screen of that many characters."""
    tables = [*_confusion(result, width), _per_class(result)] if result.classes else []
    if result.importance:
        tables.append(_importance(result.importance))
    return [*_scores(result), *_fine_print(result), *map(warning, warnings(result, giveaways)), *tables]


def _scores(result: Evaluation) -> Iterator[Line]:
    score, scores = result.score, {**result.scores, "auc": result.auc}
    rows = counted(result.n_test, "test row")
    rows = f"{result.correct:,} of {rows}" if result.classes else rows
    low, high = result.interval
    interval = "" if math.isnan(low) else f"; 95% interval {figure(score, low)} to {figure(score, high)}"
    headline = Toned(figure(score, scores[score]), "good")
    yield Line(f"{capitalised(SCORE_NAMES[score])} ", headline, f" ({rows}{interval})")
    usual = np.unique(result.tested.usual).tolist()
    if result.classes:
        others = ["balanced", "f1", "kappa", "auc"]
        yield Line(capitalised(figures(scores, [name for name in others if not math.isnan(scores[name])])))
        answer = shortened(result.classes[usual[0]]) if len(usual) == 1 else "the commonest class"
        yield Line(f"Baseline {figure(score, result.baseline[score])} (always answering {answer})")
    else:
        yield Line(f"{figures(scores, ['rmse', 'mae'])} (in the units of {result.examples.schema.label})")
        mean = f"the mean, {amount(usual[0], 4)}" if len(usual) == 1 else "the mean"
        yield Line(f"Baseline {figures(result.baseline, ['r2', 'rmse', 'mae'])} (always answering {mean})")
    if len(result.scales) > 1 and np.isfinite(folds := result.fold_scores).all():
        spread = f"{100 * folds.std(ddof=1):.2f} points" if result.classes else f"{folds.std(ddof=1):.3f}"
        ends = f"{figure(score, folds.min())} to {figure(score, folds.max())}"
        yield Line(f"The folds range from {ends}, with a standard deviation of {spread}")
    copied = result.tested.copied
    if copied.mean() >= MANY_COPIES:
        others_text = _score_on(result, ~copied) or "The score says nothing about new rows"
        yield Line(f"{copied.mean():.0%} of the test rows have a copy among the training rows. {others_text}")
    if result.abstained.any():
        unanswered = no_answer(counted(int(result.abstained.sum()), "test row"), result.task)
        yield Line(f"{unanswered}. {_score_on(result, ~result.abstained)}".rstrip())


def _score_on(result: Evaluation, some: np.ndarray) -> str:
    if not some.any():
        return ""
    return f"On the other {int(some.sum()):,}: {figures(result.scores_on(some), [result.score])}"


def _fine_print(result: Evaluation) -> Iterator[Line]:
    yield Line(f"{result.method}; {counted(result.n_train, 'training row')}; {describe(result.settings)}")
    dropped = (
        f"{counted(result.dropped, 'row')} dropped; " if 0 < _dropped_share(result) < _MANY_DROPPED else ""
    )
    yield Line(Toned(f"{dropped}{result.seconds:.3f} s on {result.device}", "faint"))


def _dropped_share(result: Evaluation) -> float:
    return result.dropped / (result.dropped + result.n_rows)


def warnings(result: Evaluation, giveaways: list[str]) -> Iterator[str]:
    """What would mislead a reader of the score alone."""
    if giveaways:
        yield giveaway_note(giveaways)
    if (share := _dropped_share(result)) >= _MANY_DROPPED:
        yield (
            f"{counted(result.dropped, 'row')} ({share:.0%}) dropped for a missing value or label, "
            "and the score holds only for rows like the rest. --impute fills gaps in the features"
        )
    if result.scores[result.score] <= result.baseline[result.score] and len(result.classes) != 1:
        usual = "the commonest class" if result.classes else "the mean"
        text = f"The model does not beat the baseline: always answering {usual} does at least as well"
        if dominant_class(result.examples) and result.settings["class_weight"]:
            text += " by accuracy. With class weights, judge by balanced accuracy"
        elif dominant_class(result.examples):
            text += ". To find the rarer classes, try --class-weight balanced, or torchknn tune"
        yield text


def _confusion(result: Evaluation, width: int) -> Iterator[Grid]:
    """The matrix if it fits, with numbers for its columns if their names are too long; or its worst cells."""
    classes = result.classes
    confusion = result.confusion() if len(classes) <= _MOST_ROWS else None
    if confusion is not None:
        unanswered = ["no answer"] * bool(result.abstained.any())
        counts = confusion[:, : len(classes) + len(unanswered)]
        cells = [
            [_count(n, true == at) for at, n in enumerate(row)] for true, row in enumerate(counts.tolist())
        ]
        numbers = [f"({at})" for at in range(1, len(classes) + 1)]
        numbered = [f"{number} {name}" for number, name in zip(numbers, classes, strict=True)]
        for across, down in ((classes + unanswered, classes), (numbers + unanswered, numbered)):
            widths = [max(cell_len(name), len(str(n))) for name, n in zip(across, counts.max(0), strict=True)]
            if sum(widths) + 3 * len(widths) + min(max(map(cell_len, down)), 30) <= width:
                title = "Confusion matrix (a row is a true class, a column a predicted one)"
                yield Grid(
                    title, ["", *across], [[name, *row] for name, row in zip(down, cells, strict=True)]
                )
                return
    if mistakes := result.commonest_mistakes(10):
        title = "Commonest mistakes (the confusion matrix is too wide to show)"
        rows = [[true, guess, f"{count:,}"] for true, guess, count in mistakes]
        yield Grid(title, ["true", "predicted", "rows"], rows, left={0, 1})


def _count(count: int, right: bool) -> Cell:
    return Toned(str(count), "faint" if not count else "good" if right else "bad")


def _per_class(result: Evaluation) -> Grid:
    found = result.class_figures()
    title, shown = "Per class", list(range(len(result.classes)))
    if len(shown) > _MOST_ROWS:
        title = f"The {_MOST_ROWS} weakest of {len(shown):,} classes (--json has all)"
        shown = sorted(shown, key=lambda at: (not found.support[at], found.f1[at]))[:_MOST_ROWS]
    rows = [
        [result.classes[at], *(f"{values[at]:.3f}" for values in found[:3]), f"{found.support[at]:,}"]
        for at in shown
    ]
    return Grid(title, ["class", "precision", "recall", "F1", "rows"], rows)


def _importance(importance: Importance) -> Grid:
    falls = list(importance.falls.items())
    title = f"Importance: the fall in {SCORE_NAMES[importance.score]} when a feature is shuffled"
    title += f" ({importance.folds} folds)" if importance.folds else ""
    title += f"; the first {_MOST_ROWS} of {len(falls):,}" if len(falls) > _MOST_ROWS else ""
    in_points = importance.score in PERCENTAGES
    rows = [
        [name, f"{100 * fall:z.2f}" if in_points else f"{fall:z.3f}"] for name, fall in falls[:_MOST_ROWS]
    ]
    return Grid(title, ["feature", "points" if in_points else "fall"], rows)

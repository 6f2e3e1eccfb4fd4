"""Phrases that the tables, the notes and the plots share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from torchknn._tables.wording import counted, listed
from torchknn._workflows.answers import Answer
from torchknn._workflows.scale_choice import Gain

SCORE_NAMES = {
    "accuracy": "accuracy",
    "balanced": "balanced accuracy",
    "f1": "macro F1",
    "kappa": "kappa",
    "auc": "AUC",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
}
MANY_COPIES = 0.1  # of the rows that are tested
PERCENTAGES = ("accuracy", "balanced")


def figure(score: str, value: float) -> str:
    """A score's value in its usual form."""
    if math.isnan(value):
        return "undefined"
    if score in ("rmse", "mae"):
        return amount(value, 4)
    return f"{value:z.2%}" if score in PERCENTAGES else f"{value:z.3f}"


def figures(scores: Mapping[str, float], names: Sequence[str]) -> str:
    return ", ".join(f"{SCORE_NAMES[name]} {figure(name, scores[name])}" for name in names)


def amount(value: float, digits: int = 7) -> str:
    """A measurement to that many digits, with no exponent unless it is vast or tiny."""
    return f"{value:.0f}" if 10**digits - 1 <= abs(value) < 1e15 else f"{value:z.{digits}g}"


def value(cell: str | float) -> str:
    return cell if isinstance(cell, str) else amount(cell)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def describe(settings: Mapping[str, Any]) -> str:
    """A model's settings, less those that are as usual."""
    parts = [
        f"k={settings['k']}",
        f"p={settings['p']:g}" if settings["metric"] == "minkowski" else settings["metric"],
        f"{settings['weights']} weights",
        f"{settings['scale']} scale" if settings["scale"] else "unscaled",
    ]
    if weight := settings.get("class_weight"):
        parts.append("balanced classes" if weight == "balanced" else "weighted classes")
    if settings["max_distance"] != math.inf:
        parts.append(f"within {settings['max_distance']:g}")
    if settings["ties"] == "first":
        parts.append("ties to the first rows")
    return ", ".join(parts)


def describe_vote(answer: Answer, most: int = 8) -> str:
    """`setosa 3, virginica 2`; or where that would run numbers together, `3 for class 0, 2 for class 1`."""
    counts = {
        name: f"{count:.3g}" if count < 100 else amount(count, 4) for name, count in answer.votes.items()
    }
    return by_class(counts, most)


def by_class(amounts: Mapping[str, str], most: int = 8) -> str:
    numbers = any(letter.isdigit() for name in amounts for letter in name)
    return listed(
        [f"{n} for class {name}" if numbers else f"{name} {n}" for name, n in amounts.items()], most
    )


def scale_notes(gains: Sequence[Gain | None], scales: Sequence[str | None]) -> list[str]:
    """What `--scale auto` found, given each fold's gain and scale."""
    clear = [gain for gain in gains if gain]
    if not clear:
        return []
    score = clear[0].score
    unscaled, scaled = (
        figure(score, sum(values) / len(clear))
        for values in ([gain.unscaled for gain in clear], [gain.scaled for gain in clear])
    )
    trial = f"leave-one-out on {counted(clear[0].rows, 'training row')}"
    grounds = f"{trial} gives {SCORE_NAMES[score]} {scaled}, against {unscaled}"
    if not any(scales):
        return [f"--max-distance keeps the data's units. With --scale standard, {grounds} unscaled"]
    where = f" in {len(clear)} of {counted(len(gains), 'fold')}" if len(gains) > 1 else ""
    return [f"the columns were put on a standard scale{where}, since {grounds} with --scale none"]


def no_answer(rows: str, task: str) -> str:
    scored = "scored as the baseline" if task == "regress" else "counted as wrong"
    return f"No answer for {rows} with no neighbour within --max-distance ({scored})"


def giveaway_note(names: Sequence[str]) -> str:
    gives, it_is, it = ("gives", "it is", "it") if len(names) == 1 else ("each give", "they are", "them")
    return (
        f"{listed(names, 4)} {gives} the label away, with no other feature. "
        f"If {it_is} not known before the label is, leave {it} out with --ignore"
    )

"""The result of a test, and the figures that follow from it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from torchknn._models.scores import ClassFigures, ClassTotals, ErrorTotals, magnitude
from torchknn._tables import limits
from torchknn._tables.infer.examples import Examples

from .predictor import is_unanswered
from .scale_choice import Gain

_Z = 1.959964  # standard errors on each side of a 95% interval


class Tested(NamedTuple):
    """A value for each tested row."""

    places: np.ndarray  # among the examples that were tested
    fold: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray  # as in `Verdicts`
    usual: np.ndarray  # the baseline's answer
    copied: np.ndarray  # whether a training row has the same features


class Grounds(NamedTuple):
    """For each tested row: the classes' probabilities, and the source's numbers of its nearest rows."""

    probabilities: np.ndarray
    nearest: np.ndarray  # -1 for none


class Importance(NamedTuple):
    score: str
    falls: dict[str, float]  # by feature, greatest first
    folds: int | None = None  # if it was measured on folds of its own


def scores_of(truth: np.ndarray, predicted: np.ndarray, usual: Any, classes: int) -> dict[str, float]:
    """The scores by name. With no voter a class is wrong, and an estimate is the `usual` one."""
    totals = ClassTotals(classes) if classes else ErrorTotals()
    answers = predicted if classes else np.where(np.isnan(predicted), usual, predicted)
    totals.add(truth, answers[:, None])
    return {name: float(values[0]) for name, values in totals.scores().items()}


@dataclass(frozen=True)
class Evaluation:
    method: str
    examples: Examples  # that the tested rows are among
    tested: Tested
    n_train: int  # rows that served for training, in any fold
    n_rows: int  # that served for training or testing
    dropped: int  # rows of the training and test tables
    settings: dict[str, Any]  # with the scale of most folds
    scales: list[str | None]  # of each fold
    gains: list[Gain | None]
    auc: float
    device: str
    seconds: float
    grounds: Grounds | None = None
    importance: Importance | None = None

    @property
    def task(self) -> str:
        return self.examples.task

    @property
    def classes(self) -> list[str]:
        return self.examples.schema.classes

    @property
    def score(self) -> str:
        """The name of the score that leads."""
        return "r2" if self.task == "regress" else "accuracy"

    @property
    def n_test(self) -> int:
        return len(self.tested.truth)

    @cached_property
    def correct(self) -> int:
        return int(np.count_nonzero(self.tested.truth == self.tested.predicted))

    @cached_property
    def abstained(self) -> np.ndarray:
        return is_unanswered(self.tested.predicted)

    @cached_property
    def scores(self) -> dict[str, float]:
        return self.scores_on(slice(None))

    def scores_on(self, some: np.ndarray | slice) -> dict[str, float]:
        """The scores of some of the tested rows, which may be none."""
        truth, predicted, usual = (
            self.tested.truth[some],
            self.tested.predicted[some],
            self.tested.usual[some],
        )
        if not len(truth):
            return dict.fromkeys(self.scores, math.nan)
        return scores_of(truth, predicted, usual, len(self.classes))

    @cached_property
    def baseline(self) -> dict[str, float]:
        """The scores of always giving the training rows' commonest class, or their mean."""
        return scores_of(self.tested.truth, self.tested.usual, self.tested.usual, len(self.classes))

    @cached_property
    def fold_scores(self) -> np.ndarray:
        """The leading score of each fold."""
        ends = np.cumsum(np.bincount(self.tested.fold)).tolist()
        parts = map(slice, [0, *ends], ends)
        return np.array([self.scores_on(part)[self.score] for part in parts])

    @property
    def interval(self) -> tuple[float, float]:
        """A 95% interval of the leading score: Wilson's for accuracy, and the delta method's for R²."""
        score, count = self.scores[self.score], self.n_test
        if self.task == "classify":
            centre = score + _Z**2 / (2 * count)
            half = _Z * math.sqrt(score * (1 - score) / count + (_Z / (2 * count)) ** 2)
            low, high = (end / (1 + _Z**2 / count) for end in (centre - half, centre + half))
            return max(low, 0.0), min(high, 1.0)
        truth = self.tested.truth
        if truth.min() == truth.max():
            return math.nan, math.nan
        answers, unit = np.where(self.abstained, self.tested.usual, self.tested.predicted), magnitude(truth)
        missed, varied = np.square((answers - truth) / unit), np.square((truth - truth.mean()) / unit)
        half = _Z * float(((missed - (1 - score) * varied) / varied.mean()).std()) / math.sqrt(count)
        return score - half, min(score + half, 1.0)

    def confusion(self) -> np.ndarray | None:
        """A row for each true class, and a last column for no answer. None for too many classes."""
        count = len(self.classes)
        if not 0 < count <= limits.CLASSES_IN_FULL:
            return None
        cells = self.tested.truth * (count + 1) + self.tested.predicted % (count + 1)
        return np.bincount(cells, minlength=count * (count + 1)).reshape(count, count + 1)

    def commonest_mistakes(self, most: int) -> list[tuple[str, str, int]]:
        """The true class, the predicted one, and how often."""
        truth, predicted, count = self.tested.truth, self.tested.predicted, len(self.classes)
        wrong = (truth != predicted) & ~self.abstained
        pairs, times = np.unique(truth[wrong] * count + predicted[wrong], return_counts=True)
        return [
            (self.classes[pairs[at] // count], self.classes[pairs[at] % count], int(times[at]))
            for at in np.argsort(-times, kind="stable")[:most]
        ]

    def class_figures(self) -> ClassFigures:
        """A value for each class."""
        totals = ClassTotals(len(self.classes))
        totals.add(self.tested.truth, self.tested.predicted[:, None])
        return ClassFigures(*(values.ravel() for values in totals.by_class()))

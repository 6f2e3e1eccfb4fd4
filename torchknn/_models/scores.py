"""Scores from running totals, for one setting or for many at once. Their definitions are scikit-learn's.

>>> totals = ClassTotals(classes=2)
>>> totals.add(np.array([0, 0, 0, 1]), np.array([[0], [0], [0], [0]]))
>>> {name: float(values[0]) for name, values in totals.scores().items() if name != "f1"}
{'accuracy': 0.75, 'balanced': 0.5, 'kappa': 0.0}
"""

import math
import sys
from typing import NamedTuple

import numpy as np

CLASS_SCORES = ("accuracy", "balanced", "f1", "auc")
REGRESSION_SCORES = ("r2", "rmse", "mae")
LOWER_IS_BETTER = ("rmse", "mae")


class ClassFigures(NamedTuple):
    """(settings, classes) ratios, which are 0 with nothing to divide by; and each class's rows."""

    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray
    support: np.ndarray


class ClassTotals:
    """Counts of right and wrong classes. `NO_CLASS` is wrong, and no class is blamed for it."""

    def __init__(self, classes: int, settings: int = 1) -> None:
        self.support = np.zeros(classes, np.int64)
        self._missed = np.zeros((settings, classes), np.int64)
        self._falsely_claimed = np.zeros((settings, classes + 1), np.int64)  # NO_CLASS is the last

    def add(self, truth: np.ndarray, predicted: np.ndarray) -> None:
        """Count (queries,) true class codes against (queries, settings) predicted ones."""
        np.add.at(self.support, truth, 1)
        queries, settings = np.divmod(np.flatnonzero(predicted != truth[:, None]), predicted.shape[1])
        classes = len(self.support)
        np.add.at(self._missed.ravel(), settings * classes + truth[queries], 1)
        claims = predicted[queries, settings] % (classes + 1)
        np.add.at(self._falsely_claimed.ravel(), settings * (classes + 1) + claims, 1)

    @property
    def _hits(self) -> np.ndarray:
        return self.support - self._missed

    @property
    def _claimed(self) -> np.ndarray:
        return self._hits + self._falsely_claimed[:, :-1]

    def by_class(self) -> ClassFigures:
        hits, claimed, support = self._hits, self._claimed, self.support
        f1 = 2 * hits / np.maximum(support + claimed, 1)
        return ClassFigures(hits / np.maximum(claimed, 1), hits / np.maximum(support, 1), f1, support)

    def scores(self) -> dict[str, np.ndarray]:
        """Each setting's accuracy, balanced accuracy, macro F1 and Cohen's kappa."""
        figures, count, claimed = self.by_class(), self.support.sum(), self._claimed
        accuracy = self._hits.sum(1) / count
        chance = (claimed / count * (self.support / count)).sum(1)
        return {
            "accuracy": accuracy,
            "balanced": figures.recall.sum(1) / np.count_nonzero(self.support),
            "f1": figures.f1.sum(1) / np.count_nonzero(self.support + claimed, axis=1),
            "kappa": (accuracy - chance) / np.where(chance < 1, 1 - chance, np.nan),
        }


def magnitude(values: np.ndarray) -> float:
    """A power of two near the greatest absolute value. Dividing by it is exact, and keeps squares finite."""
    return math.ldexp(0.5, math.frexp(max(np.abs(values).max(initial=0), sys.float_info.min))[1])


class ErrorTotals:
    """Sums of a regression's errors."""

    def __init__(self, settings: int = 1) -> None:
        self._truth: list[np.ndarray] = []
        self._unit = sys.float_info.min  # of the sums
        self._squared, self._absolute = np.zeros(settings), np.zeros(settings)

    def add(self, truth: np.ndarray, predicted: np.ndarray) -> None:
        """Add the errors of (queries, settings) estimates of (queries,) true values."""
        errors = np.abs(predicted - truth[:, None])
        self._truth.append(truth)
        unit = max(self._unit, magnitude(errors))
        errors, shrink, self._unit = errors / unit, self._unit / unit, unit
        self._absolute = self._absolute * shrink + errors.sum(0)
        self._squared = self._squared * shrink**2 + np.square(errors).sum(0)

    def scores(self) -> dict[str, np.ndarray]:
        """Each setting's R², root mean squared error and mean absolute error. R² of one row is NaN."""
        truth = np.concatenate(self._truth)
        squared = self._squared / len(truth)
        if truth.min() < truth.max():
            own = magnitude(truth)
            ratio = self._unit / own
            r2 = 1 - squared / (truth / own).var() * ratio * ratio
        else:
            r2 = (squared == 0) * (1.0 if len(truth) > 1 else math.nan)
        rmse, mae = np.sqrt(squared) * self._unit, self._absolute / len(truth) * self._unit
        return {"r2": r2, "rmse": rmse, "mae": mae}


class AreaUnderCurve:
    """The area under the ROC curve of each class against the rest, averaged over the classes.

    A vote gives most classes a probability of 0 and the others few distinct ones, so only the counts of
    those are kept. Probabilities are compared as float32.
    """

    def __init__(self, classes: int) -> None:
        self._support = np.zeros(classes, np.int64)
        # A key has the bits of the class, the probability, and whether it is the truth. Lists of many
        # small arrays would pin twice their size in the heap.
        self._keys, self._counts = bytearray(), bytearray()

    def add(self, truth: np.ndarray, probabilities: np.ndarray) -> None:
        """Add (queries,) true class codes and their (queries, classes) probabilities."""
        np.add.at(self._support, truth, 1)
        shares = probabilities.astype(np.float32, copy=False).ravel()
        cells = np.flatnonzero(shares != 0)
        queries, classes = np.divmod(cells, probabilities.shape[1])
        order = shares[cells].view(np.int32).astype(np.int64)  # positive floats sort as their bits do
        keys, counts = np.unique(classes << 32 | order << 1 | (classes == truth[queries]), return_counts=True)
        self._keys += keys.data
        self._counts += counts.astype(np.uint32).data

    def score(self) -> float:
        """NaN if the rows are all of one class."""
        keys, counts = np.frombuffer(self._keys, np.int64), np.frombuffer(self._counts, np.uint32)
        levels, level_of = np.unique(keys >> 1, return_inverse=True)
        own = np.bincount(level_of, counts * (keys & 1))
        others = np.bincount(level_of, counts) - own
        class_of, size = levels >> 31, len(self._support)
        positives, negatives = self._support, self._support.sum() - self._support
        # A pair is lost when the other row has the higher probability, and half lost when they are equal.
        voted_own, voted_others = np.bincount(class_of, own, size), np.bincount(class_of, others, size)
        higher = voted_others.cumsum()[class_of] - others.cumsum()
        lost = np.bincount(class_of, own * (higher + others / 2), size)
        lost = lost + (positives - voted_own) * (voted_others + (negatives - voted_others) / 2)
        pairs = positives * negatives
        return float(1 - (lost[pairs > 0] / pairs[pairs > 0]).mean()) if pairs.any() else math.nan

"""Permutation importance: how much the score falls when one feature no longer belongs to its row."""

import math

import numpy as np

from torchknn._search.options import Progress
from torchknn._tables.infer.examples import Examples
from torchknn._util.errors import Argument, InputError

from .features import usual_score
from .matrices import Matrix, dense
from .predictor import Predictor
from .results import Importance, scores_of

MOST_FEATURES = 1000
_QUERIES = 2000  # for each feature, over all the folds
_MOST_REPEATS = 10


class Shuffling:
    """Gathers, fold by fold, the predictions for test rows with each feature in turn shuffled.

    The new values come from random training rows, so a fold of a few rows is shuffled as well as any.
    """

    def __init__(self, examples: Examples, n_test: int, seed: int) -> None:
        self._names, self._classes = examples.schema.feature_names, len(examples.schema.classes)
        if len(self._names) > MOST_FEATURES:
            raise InputError(
                Argument("importance"),
                f" tests once for each feature, and takes {MOST_FEATURES:,} at most; there are "
                f"{len(self._names):,}",
            )
        self._score = usual_score(examples)
        self._queries_a_row = min(_QUERIES / n_test, _MOST_REPEATS)
        self._random = np.random.default_rng(seed)
        self._folds: list[np.ndarray] = []  # rows: truth, usual, as predicted, then one for each feature

    def add(
        self,
        predictor: Predictor,
        queries: Matrix,
        truth: np.ndarray,
        predicted: np.ndarray,
        progress: Progress | None,
    ) -> None:
        count = len(truth)
        some = np.resize(self._random.permutation(count), math.ceil(count * self._queries_a_row))
        donors = dense(predictor.matrix[self._random.integers(len(predictor.rows), size=len(some))])
        asked, offsets = dense(queries[some]), predictor.schema.offsets
        answers = [truth[some], np.full(len(some), predictor.usual), predicted[some]]
        for at, columns in enumerate(map(slice, offsets, offsets[1:])):
            changed = asked.copy()
            changed[:, columns] = donors[:, columns]
            answers.append(predictor.predict(changed))
            if progress:
                progress(count * at // len(self._names), count)
        self._folds.append(np.stack(answers))

    def result(self) -> Importance:
        truth, usual, *answers = np.concatenate(self._folds, axis=1)
        whole, *shuffled = (scores_of(truth, each, usual, self._classes)[self._score] for each in answers)
        falls = {name: whole - score for name, score in zip(self._names, shuffled, strict=True)}
        return Importance(self._score, dict(sorted(falls.items(), key=lambda pair: -pair[1])))

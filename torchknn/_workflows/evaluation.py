"""Testing a model on rows that it was not trained on.

>>> from torchknn._tables.infer.reading import read_examples
>>> evaluate_split(read_examples("iris"), {"k": 12}).n_test
30
"""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from torchknn._models.folds import Fold, Split, each_fold, splits_of
from torchknn._models.scores import AreaUnderCurve
from torchknn._search.options import Progress
from torchknn._tables import limits
from torchknn._tables.infer.examples import Examples
from torchknn._tables.wording import counted
from torchknn._util.errors import Argument, InputError

from .fingerprints import have_copies
from .importance import Shuffling
from .matrices import Matrix
from .predictor import Predictor
from .results import Evaluation, Grounds, Tested
from .settings import Settings, settings_of

_IMPORTANCE_FOLDS = 10

Trial = Fold[tuple[Predictor, Matrix | None]]
"""A fitted model, and the matrix of the rows to test it on."""


class Extras(NamedTuple):
    """What to gather beside the scores."""

    grounds: bool = False
    importance: bool = False


_NO_EXTRAS = Extras()


def evaluate_split(
    examples: Examples,
    settings: Settings,
    train_fraction: float = 0.8,
    seed: int = 0,
    extras: Extras = _NO_EXTRAS,
    progress: Progress | None = None,
) -> Evaluation:
    """Shuffle the rows, train on the first share of them, and test on the rest."""
    count = int(train_fraction * len(examples) + 1e-6) if 0 < train_fraction < 1 else 0
    if not 0 < count < len(examples):
        raise InputError(
            Argument("train_fraction"),
            " must be between 0 and 1 and leave rows on both sides, "
            f"but it is {train_fraction:g} of {counted(len(examples), 'row')}",
        )
    order = np.random.default_rng(seed).permutation(len(examples))
    n_test = len(examples) - count
    trials = _trials(examples, settings, [(order[:count], order[count:])], n_test, progress)
    return _test(trials, examples, f"shuffled split, seed {seed}", n_test, seed, extras)


def evaluate_folds(
    examples: Examples,
    settings: Settings,
    folds: int | None,
    seed: int = 0,
    extras: Extras = _NO_EXTRAS,
    progress: Progress | None = None,
) -> Evaluation:
    """Cross-validation, which tests each row once: in that many folds, or with None by leave-one-out.

    Leave-one-out learns the scale, categories and fill values once, from all the rows.
    """
    count = len(examples)
    if folds is None and extras.importance:  # A row with one value changed would find its old self.
        own = min(_IMPORTANCE_FOLDS, count)
        found = evaluate_folds(examples, settings, own, seed, Extras(importance=True), progress).importance
        result = evaluate_folds(examples, settings, None, seed, Extras(extras.grounds), progress)
        return replace(result, importance=found and found._replace(folds=own))
    strata = examples.targets if examples.task == "classify" else np.zeros(count)
    trials = _trials(examples, settings, splits_of(strata, folds, seed), count, progress)
    result = _test(trials, examples, method_of(examples.task, folds, seed), count, seed, extras)
    return replace(result, n_train=count)


def evaluate_on(
    predictor: Predictor,
    test: Examples,
    dropped: int = 0,
    seed: int = 0,
    extras: Extras = _NO_EXTRAS,
    progress: Progress | None = None,
) -> Evaluation:
    """Test on the examples of another table. `dropped` counts the rows that the training table lost."""
    features = predictor.with_classes(test.schema.classes).meeting(test.matrix(), test.unseen)
    trial = Fold(np.arange(len(predictor.rows)), np.arange(len(test)), features, progress)
    result = _test([trial], test, f"test file {test.name}", len(test), seed, extras)
    return replace(result, n_rows=result.n_train + len(test), dropped=dropped + test.dropped)


def method_of(task: str, folds: int | None, seed: int) -> str:
    kind = "stratified folds" if task == "classify" else "folds"
    return "leave-one-out" if folds is None else f"{folds} {kind}, seed {seed}"


def divided(examples: Examples, train: np.ndarray, test: np.ndarray | None) -> tuple[Examples, Matrix | None]:
    """The training examples and the test rows' matrix, with categories and fills learnt from the former."""
    if test is None:
        return examples, None
    learnt = replace(examples, schema=examples.learn(train))
    return learnt.take(train), learnt.matrix(test)


def _trials(
    examples: Examples, settings: Settings, splits: Iterable[Split], n_test: int, progress: Progress | None
) -> Iterator[Trial]:
    for fold in each_fold(splits, partial(divided, examples), progress, n_test):
        training, queries = fold.features
        yield Fold(
            fold.train,
            fold.tested,
            (Predictor.train(training, settings, len(fold.tested)), queries),
            fold.progress,
        )


def _test(
    trials: Iterable[Trial], examples: Examples, method: str, n_test: int, seed: int, extras: Extras
) -> Evaluation:
    started = time.perf_counter()
    classes = len(examples.schema.classes)
    auc = AreaUnderCurve(classes) if 0 < classes <= limits.CLASSES_IN_FULL else None
    shuffling = Shuffling(examples, n_test, seed) if extras.importance else None
    grounds: list[Grounds] | None = [] if extras.grounds else None
    tested, scales, gains = [], [], []
    for number, trial in enumerate(trials):
        predictor, queries = trial.features
        truth = examples.targets[trial.tested]
        predictor.model.progress = trial.progress
        predicted = _predict(predictor, queries, truth, auc, grounds)
        fold, usual = (np.full(len(truth), value) for value in (number, predictor.usual))
        tested.append(
            Tested(trial.tested, fold, truth, predicted, usual, have_copies(predictor.matrix, queries))
        )
        scales.append(predictor.model.scale)
        gains.append(predictor.gain)
        if shuffling:
            predictor.model.progress = None
            shuffling.add(predictor, queries, truth, predicted, trial.progress)
    return Evaluation(
        method,
        examples,
        Tested(*map(np.concatenate, zip(*tested, strict=True))),
        len(predictor.rows),
        len(examples),
        examples.dropped,
        settings_of(predictor.model) | {"scale": max(dict.fromkeys(scales), key=scales.count)},
        scales,
        gains,
        auc.score() if auc else math.nan,
        str(predictor.model.device_),
        time.perf_counter() - started,
        Grounds(*map(np.concatenate, zip(*grounds, strict=True))) if grounds else None,
        shuffling.result() if shuffling else None,
    )


def _predict(
    predictor: Predictor,
    queries: Matrix | None,
    truth: np.ndarray,
    auc: AreaUnderCurve | None,
    grounds: list[Grounds] | None,
) -> np.ndarray:
    """The predictions. Their probabilities go to `auc` and `grounds` a chunk at a time."""
    if auc is None and grounds is None:
        return predictor.predict(queries)
    predicted, done = np.empty_like(truth), 0
    for found in predictor.verdicts(queries):
        part = slice(done, done := done + len(found.predicted))
        predicted[part] = found.predicted
        shares = np.empty((len(found.predicted), 0))
        if auc is not None and found.probabilities is not None:
            auc.add(truth[part], shares := found.probabilities)
        if grounds is not None:
            grounds.append(Grounds(shares, np.where(found.nearest < 0, -1, predictor.rows[found.nearest])))
    return predicted

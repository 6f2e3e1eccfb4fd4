"""`tune`: ranking settings by cross-validation."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchknn._core.count import TIE_BREAKS
from torchknn._core.frames import check_aligned, column_names, column_positions
from torchknn._core.inputs import as_numbers, as_rows, device_of
from torchknn._core.labels import as_labels, encode
from torchknn._core.metric import Metric
from torchknn._core.scaling import SCALES
from torchknn._core.weighting import Weights, check_weights
from torchknn._search.options import Progress, SearchOptions
from torchknn._util.devices import check_device, move
from torchknn._util.errors import Argument, InputError
from torchknn._util.one_thread import take
from torchknn._util.options import check_choice, check_count, check_grid, check_k, check_positive

from .folds import each_fold, part_of, splits_of
from .scores import CLASS_SCORES, LOWER_IS_BETTER, REGRESSION_SCORES
from .trials import Features, Scoreboard, Votes
from .voters import TIES

Prepare = Callable[[np.ndarray, np.ndarray | None], tuple[Any, ...]]


@dataclass(frozen=True)
class Trial:
    """One combination of settings, and how it did on all the rows.

    Attributes:
        k, p, weights, scale, class_weight: The settings, as the models take them.
        score: The value of the score that `tune` ranked by.
        accuracy: The share of the rows that were predicted rightly; NaN in a regression.
        abstained: The number of rows with no neighbour within `max_distance`.

    >>> trial = tune([[0.0], [1.0], [8.0], [9.0]], ["a", "a", "b", "b"], ks=[3], weights=["uniform"]).best
    >>> trial.k, trial.accuracy
    (3, 0.0)
    """

    k: int
    p: float
    weights: Weights
    scale: str | None
    accuracy: float
    class_weight: str | None
    score: float
    abstained: int

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The first release's pickles have the first five fields alone."""
        vars(self).update({"class_weight": None, "score": state["accuracy"], "abstained": 0} | state)


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`.

    Attributes:
        results: Every `Trial`, best first. Among equals the smaller k comes first, then the order of the
            arguments.
        score: The name of the score that ranks them.

    >>> tuning = tune([[0.0], [1.0], [8.0], [9.0]], ["a", "a", "b", "b"], ks=[1, 3], ps=[2], scales=[None])
    >>> tuning.score, [(trial.k, trial.weights) for trial in tuning.results[:3]]
    ('accuracy', [(1, 'uniform'), (1, 'distance'), (3, 'distance')])
    """

    results: list[Trial]
    score: str = "accuracy"

    @property
    def best(self) -> Trial:
        """The first of the `results`. Its score is optimistic, since it was chosen on the same rows."""
        return self.results[0]


def tune(
    X: Any,
    y: Any,
    ks: Iterable[int] = range(1, 31),
    ps: Iterable[float] = (1, 2),
    weights: Iterable[Weights] = ("uniform", "distance"),
    scales: Iterable[str | None] = (None, "standard"),
    folds: int | None = None,
    *,
    score: str = "accuracy",
    class_weights: Iterable[str | None] = (None,),
    seed: int = 0,
    metric: str = "minkowski",
    temperature: float = 0.07,
    ties: str = "share",
    tie_break: str = "smallest",
    max_distance: float = math.inf,
    unscaled: Sequence[int | str] = (),
    engine: str = "auto",
    chunk_size: int | None = None,
    progress: Progress | None = None,
    device: Any = None,
    prepare: Prepare | None = None,
) -> Tuning:
    """Score every combination of the settings. One search serves every k, weighting and class weight.

    A value that cannot apply is left out, if others remain: a k above the number of training rows, a scale
    for sparse rows or `haversine`, and `distance` weights for `dot`.

    Args:
        X: (rows, columns) features; or None, with `prepare`.
        y: (rows,) labels; or numbers, if the `score` is a regression's.
        ks, ps, weights, scales, class_weights: The values to try of the models' `k`, `p`, `weights`, `scale`
            and `class_weight` (None or "balanced"). A scale is learnt from each fold's training rows.
        folds: A number of folds, stratified for classes; or None for leave-one-out.
        score: What to rank by: "accuracy", "balanced" (accuracy), "f1" (macro) or "auc"; or for a
            regression "r2", "rmse" or "mae".
        seed: Seeds the folds.
        metric, temperature, ties, tie_break, unscaled: As in `KNNClassifier`, for every trial.
        max_distance: A row with no neighbour this near counts as wrong, or as the training rows' mean.
        engine, chunk_size, progress, device: How the searches run, as in `KNNClassifier`.
        prepare: Stands in for `X` where features are learnt from the training rows. `prepare(train, test)`
            takes a fold's row numbers, and returns the features of both, and optionally their `unscaled`
            columns. `test` is None for leave-one-out.

    Returns:
        A `Tuning`, with its `results` ranked and the `best` of them.

    >>> best = tune([[0.0], [1.0], [2.0], [8.0], [9.0], [10.0]], [0, 0, 0, 1, 1, 1]).best
    >>> best.k, best.p, best.weights, best.scale, best.accuracy
    (1, 1.0, 'uniform', None, 1.0)
    >>> tune([[0.0], [1.0], [2.0], [3.0]], [0.0, 10.0, 20.0, 30.0], score="mae").best.score
    5.0
    """
    check_choice("score", score, (*CLASS_SCORES, *REGRESSION_SCORES))
    check_choice("ties", ties, TIES)
    check_choice("tie_break", tie_break, TIE_BREAKS)
    (options := SearchOptions(engine, chunk_size, progress)).check()
    metrics = list(dict.fromkeys(Metric.named(metric, p) for p in check_grid("ps", ps)))
    target = check_device(device_of(X) if device is None else device)
    table = None if prepare is not None else move(as_rows("X", X), target)
    check_aligned(X, y=y)
    targets, classes = _targets(y, None if table is None else len(table), score)
    strata, count = targets if classes else np.zeros(len(targets)), len(targets)
    splits_of(strata, folds, seed)  # checks them
    votes = Votes(
        _class_weights(class_weights, score),
        _weightings(weights, metrics[0]),
        _sizes(ks, count, folds),
        check_positive("temperature", temperature),
        ties,
        tie_break,
        metrics[0].check_limit("max_distance", max_distance),
    )
    searches = list(product(_scales(scales, metrics[0], table), metrics))
    features = partial(_features, table, prepare, unscaled, column_names(X), target)

    trials = []
    for number, (scale, distance) in enumerate(searches):
        board = Scoreboard(votes, targets, classes, with_auc=score == "auc")
        so_far = part_of(progress, number * count, len(searches) * count)
        board.test(
            each_fold(splits_of(strata, folds, seed), features, so_far, count), distance, scale, options
        )
        scores = board.scores()
        trials += [
            Trial(k, distance.p, weighting, scale, accuracy, class_weight, value, board.abstained)
            for (class_weight, weighting, k), accuracy, value in zip(
                votes.settings(), scores["accuracy"].tolist(), scores[score].tolist(), strict=True
            )
        ]
    sign = 1 if score in LOWER_IS_BETTER else -1
    return Tuning(sorted(trials, key=lambda trial: (sign * trial.score, trial.k)), score)


def _targets(y: Any, count: int | None, score: str) -> tuple[np.ndarray, int | None]:
    """Class codes and the number of classes; or for a regression, float64 values and None."""
    if score in CLASS_SCORES:
        classes, codes = encode(as_labels(y, count))
        if score == "auc" and len(classes) < 2:
            raise InputError(Argument("score", "auc"), " needs two classes or more, and there is only one")
        return codes, len(classes)
    values = as_numbers("y", y).detach().cpu().double().numpy()
    if values.shape[1:] not in ((), (1,)) or not values.ndim or count not in (None, len(values)):
        raise InputError(Argument("y"), f" must have one number for each row; got shape {values.shape}")
    return values.ravel(), None


def _sizes(ks: Any, count: int, folds: int | None) -> list[int]:
    sizes = sorted(check_grid("ks", ks, partial(check_count, "ks")))
    fewest = count if folds is None else count - math.ceil(count / folds)
    check_k(sizes[0], fewest, leave_one_out=folds is None)
    return [int(k) for k in sizes if k <= fewest - (folds is None)]


def _weightings(weights: Any, metric: Metric) -> list[Weights]:
    asked = check_grid("weights", weights, check_weights)
    usable = [each for each in asked if metric.follows_norm or each != "distance"] or asked
    check_weights(usable[0], metric)
    return usable


def _scales(scales: Any, metric: Metric, table: Any) -> list[str | None]:
    asked = check_grid("scales", scales, lambda scale: check_choice("scales", scale, SCALES))
    if metric.name != "haversine" and isinstance(table, Tensor | None):
        return asked
    if None not in asked:
        raise InputError(Argument("scales"), " cannot apply to sparse rows, or to latitude and longitude")
    return [None]


def _class_weights(class_weights: Any, score: str) -> list[str | None]:
    choices = (None, "balanced") if score in CLASS_SCORES else (None,)
    return check_grid(
        "class_weights", class_weights, lambda each: check_choice("class_weights", each, choices)
    )


def _features(
    table: Tensor | None,
    prepare: Prepare | None,
    unscaled: Sequence[int | str],
    names: list[str] | None,
    device: torch.device,
    train: np.ndarray,
    test: np.ndarray | None,
) -> Features:
    if prepare is not None:
        rows, queries, *own = prepare(train, test)
        unscaled, names = own[0] if own else unscaled, column_names(rows)
        rows, queries = (
            move(as_rows("X", rows), device),
            None if test is None else move(as_rows("X", queries), device),
        )
    elif test is None:
        rows, queries = table, None
    else:
        assert table is not None
        rows, queries = (take(table, torch.from_numpy(some).to(table.device)) for some in (train, test))
    return Features(rows, queries, column_positions("unscaled", unscaled, names, rows.shape[1]))

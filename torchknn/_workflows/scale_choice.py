"""Whether to scale the columns, judged by leave-one-out on the training rows."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .fingerprints import sample_of
from .matrices import Matrix, as_array, is_sparse
from .settings import new_model

_FEWEST_ROWS = 2000  # With half as many, a gain of five points on a noisy table is sometimes missed.
_FEWEST_WIDE_ROWS = 500
_MOST_ROWS = 3000
_MOST_CELLS = 1 << 18
_LARGE_JOB = 1_000_000  # pairs of a row and a query
_MOST_NEIGHBORS = 25
_NOISE = 1.645  # standard errors: the usual one-sided 5% level
_FEWEST_WINS = 5  # Four wins and no loss do not reach that level.
_ALIKE = 1.25  # Columns whose spreads are within this factor are on one scale already.
_COMPARED = ("p", "metric", "weights", "temperature", "ties", "tie_break", "class_weight")


class Gain(NamedTuple):
    """A score's name, and its values without and with scaling."""

    score: str
    unscaled: float
    scaled: float
    rows: int  # in the sample


def gain_by_scaling(
    rows: Matrix,
    targets: np.ndarray,
    task: str,
    one_hot: np.ndarray,
    options: Mapping[str, Any],
    queries: int = 1,
) -> Gain | None:
    """What `standard` gains on a sample of the rows, if that is more than noise.

    The sample depends on the rows' values alone, so their order changes nothing. The number of `queries`
    that will follow bears only on the speed.
    """
    # Centring would fill a sparse matrix, and latitude and longitude have their own unit.
    if is_sparse(rows) or options.get("metric") == "haversine" or one_hot.all() or len(rows) < 3:
        return None
    # A compiled engine is not worth starting for the sample alone.
    compiles = len(rows) * queries >= _LARGE_JOB and options.get("engine", "auto") == "auto"
    sample = sample_of(rows, targets, _sample_size(*rows.shape))
    rows, targets = rows[sample], targets[sample]
    if _on_one_scale(rows, one_hot):
        return None
    compared = {name: options[name] for name in _COMPARED if name in options}
    compared["k"] = min(options.get("k", 5), _MOST_NEIGHBORS, len(rows) - 1)
    # Other powers are far slower, and need a scale as 2 does.
    if compared.get("p") not in (None, 1, math.inf):
        compared["p"] = 2
    compared["unscaled"] = np.flatnonzero(one_hot).tolist()
    compared["engine"] = "auto" if compiles or len(rows) ** 2 < _LARGE_JOB else "torch-screen"
    guesses = [
        as_array(new_model(task, {**compared, "scale": scale}).fit(rows, targets).predict())
        for scale in (None, "standard")
    ]
    if task == "regress":
        unscaled, scaled = (np.abs(guess - targets) for guess in guesses)
        score, wins = "mae", unscaled - scaled
    else:
        score = "balanced" if options.get("class_weight") == "balanced" else "accuracy"
        worth = 1 / np.bincount(targets)[targets] if score == "balanced" else np.ones(len(rows))
        unscaled, scaled = ((guess == targets) * worth / worth.mean() for guess in guesses)
        wins = scaled - unscaled
    # If neither were better, each row's win would be as likely to be a loss: McNemar's test, for classes.
    if wins.sum() > _NOISE * math.hypot(*wins.tolist()) and np.count_nonzero(wins > 0) >= _FEWEST_WINS:
        return Gain(score, float(unscaled.mean()), float(scaled.mean()), len(rows))
    return None


def _sample_size(count: int, width: int) -> int:
    """More rows for a long table, whose command takes longer anyway, and fewer for a wide one."""
    size = min(max(count // 20, _FEWEST_ROWS), _MOST_ROWS)
    return min(size, max(_MOST_CELLS // width, _FEWEST_WIDE_ROWS))


def _on_one_scale(rows: np.ndarray, one_hot: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        spreads = np.where(one_hot, 1.0, rows.std(axis=0, dtype=np.float64))
    spreads = spreads[spreads > 0]
    return not len(spreads) or bool(spreads.max() <= _ALIKE * spreads.min())

"""What the label and each feature say by themselves, with no model."""

import numpy as np

from torchknn._models.scores import magnitude
from torchknn._tables.infer.columns import Column
from torchknn._tables.infer.examples import Examples

from .fingerprints import have_copies
from .matrices import busiest_columns

_LOPSIDED = 2 / 3  # of the rows, in one class
_FEWEST_ROWS = 20
_MOST_ROWS = 5000
_MOST_CELLS = 1 << 19
_GIVEN_AWAY = 0.02  # of the disagreement between two random rows
_GIVEN_AWAY_VALUE = 0.002
_MOST_SPARSE_COLUMNS = 500
_BINS = 10


def dominant_class(examples: Examples) -> tuple[str, float] | None:
    """The class with over two thirds of the rows, if there is one, and its share."""
    if len(examples.schema.classes) < 2:
        return None
    counts = np.bincount(examples.targets)
    share = float(counts.max() / len(examples))
    return (examples.schema.classes[counts.argmax()], share) if share > _LOPSIDED else None


def usual_score(examples: Examples) -> str:
    """The score to compare models by. Accuracy would reward ignoring a rare class."""
    return "r2" if examples.task == "regress" else "balanced" if dominant_class(examples) else "accuracy"


def share_with_copies(examples: Examples) -> float:
    """The share of the rows that have the same features as another."""
    return float(have_copies(examples.matrix(), None).mean())


def giveaways(examples: Examples) -> list[str]:
    """The features that each all but settle the label. A lone feature is meant to, and is not named."""
    places = _candidates(examples)
    if len(examples) < _FEWEST_ROWS or not 1 < len(places) <= _MOST_CELLS // 100:
        return []
    sample = _sample(examples, max(_MOST_CELLS // len(places), 100)).only(places)
    targets = sample.targets
    if examples.task == "regress":
        # Ranks, since the gaps between a few large values would outweigh the rest.
        targets = np.searchsorted(np.sort(targets), targets)
    return [column.name for column in sample.columns if _gives_away(column, targets, examples.task)]


def _gives_away(column: Column, targets: np.ndarray, task: str) -> bool:
    """In the order of the feature, do rows agree with the next one, where two random rows would not?"""
    order = np.argsort(column.values, kind="stable")
    labels = targets[order]
    paired = ~column.missing[order[1:]]
    if column.words is not None:
        paired &= np.diff(column.values[order]) == 0
    steps = np.diff(labels)[paired]
    if 2 * len(steps) < len(labels):
        return False
    if task == "regress":
        return bool(np.square(steps).mean() < _GIVEN_AWAY_VALUE * 2 * labels.var())
    counts = np.bincount(labels)
    borders = 0 if column.words is not None else np.count_nonzero(counts) - 1  # which even a perfect one has
    by_chance = len(steps) * (1 - np.square(counts / len(labels)).sum()) - borders
    return by_chance >= _FEWEST_ROWS / 3 and np.count_nonzero(steps) - borders <= _GIVEN_AWAY * by_chance


def most_telling(examples: Examples, most: int) -> list[int]:
    """The places of the features that by themselves explain most of the label, best first."""
    places = _candidates(examples)
    sample = _sample(examples, max(8 * _MOST_CELLS // len(places), 200)).only(places)
    explained = [_explained(column, sample.targets, examples.task) for column in sample.columns]
    return [places[at] for at in np.argsort(np.negative(explained), kind="stable")[:most]]


def _explained(column: Column, targets: np.ndarray, task: str) -> float:
    """The share of the label's variance, or Gini impurity, that lies between the column's bins."""
    bins = column.values
    if column.words is None:
        edges = np.unique(np.sort(bins)[np.arange(1, _BINS) * len(bins) // _BINS])
        bins = np.searchsorted(edges, bins)
    _, bins, sizes = np.unique(bins, return_inverse=True, return_counts=True)
    if task == "regress":
        centred = (targets - targets.mean()) / magnitude(targets)
        within = np.square(centred).sum() - (np.bincount(bins, centred) ** 2 / sizes).sum()
    else:
        cells, counts = np.unique(targets * len(sizes) + bins, return_counts=True)
        within = len(targets) - (counts**2 / sizes[cells % len(sizes)]).sum()
    # Each bin explains a little by chance alone, as in adjusted R².
    return float(-within / (len(targets) - len(sizes))) if len(sizes) < len(targets) else -np.inf


def _candidates(examples: Examples) -> list[int]:
    if examples.schema.sparse:
        return busiest_columns(examples.matrix(), _MOST_SPARSE_COLUMNS).tolist()
    return list(range(len(examples.columns)))


def _sample(examples: Examples, size: int) -> Examples:
    """Some of the rows, in a random order."""
    size = min(size, _MOST_ROWS, len(examples))
    return examples.take(np.random.default_rng(0).choice(len(examples), size, replace=False))

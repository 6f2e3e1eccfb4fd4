"""`tune`: ranking settings by cross-validation. One search serves every k and weighting."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchknn._core import vote
from torchknn._core.inputs import as_rows, device_of, result_dtype
from torchknn._core.labels import as_labels, encode
from torchknn._core.metric import Metric
from torchknn._core.ranking import NeighborLists
from torchknn._core.scaling import SCALES, Scaling
from torchknn._engines.interface import Request
from torchknn._search.chunks import Results, in_pieces
from torchknn._search.options import Progress, SearchOptions
from torchknn._search.searcher import Own, Searcher
from torchknn._util.devices import check_device, move
from torchknn._util.one_thread import take
from torchknn._util.options import (
    check_choice,
    check_count,
    check_grid,
    check_k,
    check_positive,
)

from .folds import stratified_folds

Prepare = Callable[[np.ndarray, np.ndarray | None], tuple[Any, Any]]


@dataclass(frozen=True)
class Trial:
    """Settings, and the share of all rows that they predicted rightly."""

    k: int
    p: float
    weights: vote.Weights
    scale: str | None
    accuracy: float


@dataclass(frozen=True)
class Tuning:
    """Every trial, best first. Among equals the smaller k comes first, then the order of the arguments."""

    results: list[Trial]

    @property
    def best(self) -> Trial:
        return self.results[0]


def tune(
    X: Any,
    y: Any,
    ks: Iterable[int] = range(1, 31),
    ps: Iterable[float] = (1, 2),
    weights: Iterable[vote.Weights] = ("uniform", "distance"),
    scales: Iterable[str | None] = (None, "standard"),
    folds: int | None = None,
    *,
    seed: int = 0,
    metric: str = "minkowski",
    temperature: float = 0.07,
    tie_break: str = "smallest",
    engine: str = "auto",
    chunk_size: int | None = None,
    progress: Progress | None = None,
    device: Any = None,
    prepare: Prepare | None = None,
) -> Tuning:
    """Score every combination of the settings: by leave-one-out, or on seeded stratified `folds`.

    Each fold's scale is learnt from its training rows; leave-one-out learns it once. A k larger than
    the training rows allow is left out. `prepare(train_rows, test_rows)` may stand in for `X`: it
    returns each fold's two feature tables, so that it too can learn from the training rows alone.
    For leave-one-out, `test_rows` is None.

    >>> tune([[0.0], [1.0], [2.0], [8.0], [9.0], [10.0]], [0, 0, 0, 1, 1, 1]).best
    Trial(k=1, p=1.0, weights='uniform', scale=None, accuracy=1.0)
    """
    sizes = sorted(check_grid("ks", ks, lambda k: check_count("ks", k)))
    metrics = list(dict.fromkeys(Metric.named(metric, p) for p in check_grid("ps", ps)))
    weightings = check_grid("weights", weights, vote.check_weights)
    scalings = check_grid("scales", scales, lambda scale: check_choice("scales", scale, SCALES))
    check_choice("tie_break", tie_break, vote.TIE_BREAKS)
    check_positive("temperature", temperature)
    SearchOptions(engine, chunk_size, progress).check()
    target = check_device(device_of(X) if device is None else device)
    table = None if prepare is not None else move(as_rows("X", X), target)
    classes, codes = encode(as_labels(y, None if table is None else len(table)))
    count = len(codes)
    splits = [(np.arange(count), None)] if folds is None else stratified_folds(codes, folds, seed)
    fewest = count if folds is None else count - math.ceil(count / folds)
    check_k(sizes[0], fewest, leave_one_out=folds is None)
    sizes = [int(k) for k in sizes if k <= fewest - (folds is None)]

    def guesses(found: NeighborLists, distance: Metric, labels: Tensor, dtype: torch.dtype) -> list[Tensor]:
        """The (queries, settings) classes that each weighting and k predicts."""
        neighbors, winners = take(labels, found.rows), []
        for weighting in weightings:
            # The built-in weight of a neighbour does not depend on those behind it; a function's may.
            for k in reversed(sizes):
                if callable(weighting) or k == sizes[-1]:
                    shares = vote.neighbor_weights(
                        NeighborLists(*(part[:, :k] for part in found)),
                        distance,
                        weighting,
                        dtype,
                        temperature,
                    )
                ballots = neighbors[:, :k], None if shares is None else shares[:, :k]
                winners.append(vote.winners(*ballots, len(classes), tie_break).int())
        return [torch.stack(winners, 1)]

    def report(answered: int, _: int) -> None:
        if progress is not None:
            progress(done + answered, count * len(scalings) * len(metrics))

    options = SearchOptions(engine, chunk_size, None if progress is None else report)
    right, done = np.zeros((len(scalings), len(metrics), len(weightings) * len(sizes)), np.int64), 0
    for train, test in splits:
        rows, queries = _features(table, prepare, train, test, target)
        labels, truth = torch.from_numpy(codes[train]).to(target), codes[train if test is None else test]
        for s, scale in enumerate(scalings):
            scaling = None if scale is None else Scaling.learn(rows, scale)
            for m, distance in enumerate(metrics):
                results, searcher = Results(len(truth), target), Searcher(rows, distance, scaling)
                for chunk in in_pieces(
                    searcher.search(Own() if queries is None else queries, Request(sizes[-1]), options)
                ):
                    results.add(chunk, *guesses(chunk.lists, distance, labels, result_dtype(rows)))
                (predictions,) = results.tensors
                right[s, m] += (predictions.cpu().numpy() == truth[:, None]).sum(0)
                done += len(truth)
    settings = product(scalings, metrics, weightings, reversed(sizes))
    trials = [
        Trial(k, distance.p, weighting, scale, hits / count)
        for (scale, distance, weighting, k), hits in zip(settings, right.ravel().tolist(), strict=True)
    ]
    return Tuning(sorted(trials, key=lambda trial: (-trial.accuracy, trial.k)))


def _features(
    table: Tensor | None,
    prepare: Prepare | None,
    train: np.ndarray,
    test: np.ndarray | None,
    device: torch.device,
) -> tuple[Tensor, Tensor | None]:
    if prepare is not None:
        rows, queries = prepare(train, test)
        return move(as_rows("X", rows), device), None if test is None else move(as_rows("X", queries), device)
    assert table is not None

    def some(rows: np.ndarray) -> Tensor:
        return take(table, torch.from_numpy(rows).to(device))

    return (table, None) if test is None else (some(train), some(test))

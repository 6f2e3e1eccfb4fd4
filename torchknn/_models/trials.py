"""Scoring every k, weighting and class weight from one search in each fold."""

import math
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchknn._core.count import NO_CLASS
from torchknn._core.inputs import result_dtype
from torchknn._core.metric import Metric
from torchknn._core.scaling import Scaling
from torchknn._core.weighting import Weighting, Weights
from torchknn._search.options import SearchOptions
from torchknn._search.searcher import Own, Searcher

from .folds import Fold
from .scores import AreaUnderCurve, ClassTotals, ErrorTotals
from .sweep import Sweep
from .voters import Voters, balanced


class Features(NamedTuple):
    """A fold's checked rows and queries, and the columns that no scale touches."""

    rows: Tensor
    queries: Tensor | None
    unscaled: Sequence[int]


class Votes(NamedTuple):
    """The ways to vote that share a search, and the options that they have in common."""

    class_weights: list[str | None]
    weights: list[Weights]
    ks: list[int]
    temperature: float
    ties: str
    tie_break: str
    max_distance: float

    def settings(self) -> list[tuple[str | None, Weights, int]]:
        return list(product(self.class_weights, self.weights, self.ks))


class Scoreboard:
    """Running totals for each of `Votes.settings`. `classes` is None in a regression."""

    def __init__(self, votes: Votes, targets: np.ndarray, classes: int | None, with_auc: bool) -> None:
        self.votes, self.targets, self.classes = votes, targets, classes
        count = len(votes.settings())
        self.totals = ErrorTotals(count) if classes is None else ClassTotals(classes, count)
        self.areas = [AreaUnderCurve(classes) for _ in range(count)] if classes and with_auc else []
        self.abstained = 0  # the same at every k: it is the nearest row that is too far

    def test(
        self, folds: Iterable[Fold[Features]], metric: Metric, scale: str | None, options: SearchOptions
    ) -> None:
        """Search in each fold, and count every setting's answers."""
        votes = self.votes
        for fold in folds:
            rows, queries, unscaled = fold.features
            scaling = None if scale is None else Scaling.learn(rows, scale, unscaled=unscaled)
            known, truth = self.targets[fold.train], self.targets[fold.tested]
            targets = torch.from_numpy(known).to(rows.device)
            voters = Voters(
                targets, self.classes, metric, share=votes.ties == "share", max_distance=votes.max_distance
            )
            dtype = result_dtype(rows) if queries is None else result_dtype(queries, rows)
            weightings = [Weighting(weights, votes.temperature, dtype) for weights in votes.weights]
            by_class = [self._class_weights(name, known, rows.device) for name in votes.class_weights]
            chunks = Searcher(rows, metric, scaling).search(
                Own() if queries is None else queries,
                voters.request(max(votes.ks)),
                options._replace(progress=fold.progress),
                merge_repeats=False,
            )
            usual = known.mean()
            for chunk, poll in voters.polls(chunks):
                sweep, true = Sweep(voters, poll, votes.ks), truth[chunk.start :][: len(chunk.lists.rows)]
                if self.classes is None:
                    self._add_estimates(sweep, weightings, true, usual)
                else:
                    self._add_classes(sweep, list(product(by_class, weightings)), true)

    def scores(self) -> dict[str, np.ndarray]:
        """Each setting's scores, by their names."""
        unknown = np.full(len(self.votes.settings()), math.nan)
        areas = np.array([area.score() for area in self.areas])
        return {"accuracy": unknown, "auc": areas, **self.totals.scores()}

    def _class_weights(self, name: str | None, codes: np.ndarray, device: torch.device) -> Tensor | None:
        if name is None:
            return None
        return balanced(torch.from_numpy(np.bincount(codes, minlength=self.classes or 0))).to(device)

    def _add_classes(self, sweep: Sweep, ways: list[tuple[Any, Weighting]], truth: np.ndarray) -> None:
        winners = [sweep.winners(weighting, by_class, self.votes.tie_break) for by_class, weighting in ways]
        predicted = np.hstack([part.cpu().numpy() for part in winners])
        self.totals.add(truth, predicted)
        self.abstained += int(np.count_nonzero(predicted[:, 0] == NO_CLASS))
        areas = iter(self.areas)
        for by_class, weighting in ways if self.areas else ():
            for shares in sweep.probabilities(weighting, by_class, weighting.dtype):
                next(areas).add(truth, shares.cpu().numpy())

    def _add_estimates(
        self, sweep: Sweep, weightings: list[Weighting], truth: np.ndarray, usual: float
    ) -> None:
        predicted = np.hstack([sweep.means(each, torch.float64).cpu().numpy() for each in weightings])
        unanswered = np.isnan(predicted[:, 0])
        predicted[unanswered] = usual
        self.totals.add(truth, predicted)
        self.abstained += int(unanswered.sum())

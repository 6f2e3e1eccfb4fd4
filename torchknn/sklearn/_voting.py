"""Votes under scikit-learn's rule: exactly the listed rows take part, and are added up nearest first."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._core.ragged import RaggedLists
from torchknn._core.vote import Poll
from torchknn._core.weighting import Weighting
from torchknn._search.chunks import Chunk, Results, in_pieces
from torchknn._util.one_thread import take


def outcomes(
    search: tuple[Iterable[Chunk], int],
    metric: Metric,
    weights: str | None,
    targets: list[np.ndarray],
    outcome: Callable[[int, Poll, Weighting], Tensor],
) -> list[np.ndarray]:
    """For each output, its `outcome` for every query. `search` is the chunks and the number of queries."""
    chunks, total = search
    results, weighting = Results(total, torch.device("cpu")), Weighting(weights or "uniform")
    known = [torch.from_numpy(np.require(values, requirements=["C", "W"])) for values in targets]
    for chunk in in_pieces(chunks):
        known = [values.to(chunk.lists.rows.device) for values in known]
        polls = (Poll(chunk.lists, metric, take(values, chunk.lists.rows)) for values in known)
        results.add(chunk, *(outcome(output, poll, weighting) for output, poll in enumerate(polls)))
    return [part.numpy() for part in results.tensors]


class Ballots(NamedTuple):
    """The rows within a radius of some queries. Padding them for a `Poll` would cost more than the search."""

    queries: int
    owners: np.ndarray
    rows: np.ndarray
    weights: np.ndarray | None

    def shares(self, codes: np.ndarray, classes: int) -> np.ndarray:
        """Each class's share, (queries, classes); all 0 where nobody votes."""
        cells = self.owners * classes + codes.take(self.rows)
        totals = np.bincount(cells, self.weights, self.queries * classes).reshape(-1, classes)
        whole = totals.sum(1, keepdims=True)
        return totals / np.where(whole == 0, 1, whole)

    def means(self, targets: np.ndarray) -> np.ndarray:
        """The mean of the (rows, targets) values, (queries, targets); NaN where nobody votes."""
        weights, whole = self.weights, np.bincount(self.owners, self.weights, self.queries)
        terms = (
            column[self.rows] if weights is None else column[self.rows] * weights for column in targets.T
        )
        totals = np.stack([np.bincount(self.owners, each, self.queries) for each in terms], 1)
        return totals / np.where(whole == 0, np.nan, whole)[:, None]


def ballots(found: Iterable[RaggedLists], weights: str | None) -> Iterator[Ballots]:
    """Under "distance", a query's rows at distance 0 outvote all the others."""
    for lists in found:
        counts, distances = lists.counts.cpu().numpy(), lists.distances.cpu().numpy()
        owners, inverse = np.repeat(np.arange(len(counts)), counts), None
        if weights == "distance":
            inverse, touching = 1 / np.maximum(distances, 1e-290), distances == 0
            if touching.any():
                inverse = np.where(np.bincount(owners, touching).take(owners) > 0, touching, inverse)
        yield Ballots(len(counts), owners, lists.rows.cpu().numpy(), inverse)

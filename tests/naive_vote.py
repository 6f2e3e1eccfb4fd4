"""The vote as it is defined, from the full table of distances."""

import numpy as np
import oracle

WEIGHINGS = {
    "uniform": np.ones_like,
    "distance": lambda d: np.where((d == 0).any(), d == 0, 1 / np.where(d == 0, 1, d)),
    "softmax": lambda d: np.exp(d.min() - d),
}


def shares(queries, rows, k, weights="uniform", priors=None, max_distance=np.inf, ties="share", **metric):
    """The (queries, rows) share that each row has in each vote. No queries: each row, left out."""
    table = oracle.distances(rows if queries is None else queries, rows, **metric)
    priors = np.ones(len(rows)) if priors is None else np.asarray(priors, float)
    result = np.zeros_like(table)
    for query, distances in enumerate(table):
        able = (priors > 0) & (distances <= max_distance + 1e-12)
        if queries is None:
            able[query] = False
        order = np.flatnonzero(able)[distances[able].round(11).argsort(kind="stable")]
        places = (np.arange(len(order)) < k).astype(float)
        if ties == "share" and len(order) > k:
            tied = np.abs(distances[order] - distances[order[k - 1]]) < 1e-11
            places[tied] = places[tied].mean()
        voters = order[places > 0]
        if len(voters):
            votes = places[places > 0] * WEIGHINGS.get(weights, weights)(distances[voters]) * priors[voters]
            result[query, voters] = votes / votes.sum()
    return result


def grid(count, columns=3, side=4, seed=0):
    """Points with few distinct values, so that there are many copies and ties."""
    return np.random.default_rng(seed).integers(side, size=(count, columns)).astype(np.float64)

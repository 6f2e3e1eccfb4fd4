"""Checking a sample of a large job's answers in float64, with no code of torchknn's."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .comparing import Search, true_distances

_CHECKED = 6
_BLOCK_VALUES = 1 << 20


def sample(count: int) -> list[int]:
    """Some of so many queries, the first and the last among them."""
    return np.linspace(0, count - 1, _CHECKED).astype(int).tolist()


def distances_of(search: Search, query: int) -> np.ndarray:
    """To each row; infinite if the query may not find it. With no queries, the rows ask for the others."""
    rows, own = search.rows, search.queries is None
    point = (rows if own else search.queries)[query : query + 1]
    if isinstance(rows, np.ndarray):
        one, step = Search(rows, point, p=search.p, metric=search.metric), _BLOCK_VALUES // rows.shape[1]
        blocks = (rows[start : start + step].astype(np.float64) for start in range(0, len(rows), step))
        distances = np.concatenate([true_distances(one, block, 0) for block in blocks])
    else:  # sparse rows of unit length, under cosine
        distances = 1 - rows @ point.toarray()[0]
    if search.mask is not None:
        distances[~search.mask] = np.inf
    if search.groups is not None:
        wanted = search.groups if search.query_groups is None else search.query_groups
        distances[search.groups != wanted[query]] = np.inf
    if own:
        distances[query] = np.inf
    distances[distances > search.radius] = np.inf
    return distances


def lists_are_right(search: Search, found: Callable[[int], Any]) -> bool:
    """Whether `found(query)` has the nearest k rows within the radius, in order; any tied row will do."""

    def is_right(query: int) -> bool:
        distances, chosen = distances_of(search, query), np.asarray(found(query))
        chosen, size = chosen[chosen >= 0], min(search.k, np.isfinite(distances).sum())
        true = np.sort(np.partition(distances, size - 1)[:size])
        whole = len(np.unique(chosen)) == len(chosen) == size
        return whole and np.allclose(distances[chosen], true, rtol=1e-9, atol=1e-14)

    return all(map(is_right, _queries(search)))


def means_are_right(search: Search, targets: np.ndarray, found: Callable[[int], Any]) -> bool:
    """Whether `found(query)` is the mean of the nearest rows' targets. Tied rows share the last places."""

    def is_right(query: int) -> bool:
        distances = distances_of(search, query)
        k = min(search.k, np.isfinite(distances).sum())
        last = np.partition(distances, k - 1)[k - 1] if k else -math.inf
        tied = np.isclose(distances, last, rtol=1e-9, atol=0)
        ahead = (distances < last) & ~tied
        mean = (targets[ahead].sum() + targets[tied].mean() * (k - ahead.sum())) / k if k else math.nan
        return bool(np.isclose(float(found(query)), mean, rtol=1e-5, equal_nan=True))

    return all(map(is_right, _queries(search)))


def _queries(search: Search) -> list[int]:
    return sample((search.rows if search.queries is None else search.queries).shape[0])

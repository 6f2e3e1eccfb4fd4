"""Distances that need no measuring, because both codes hold whole numbers exactly.

Counts, pixels, ratings, one-hot rows and tags tie in thousands, and no bound can rule a tie out. But their
totals are integers under 2^24. So are the sums of the exact measure, which therefore rounds nowhere before
its square root: the distance follows from the total, to the last bit.

Under cosine the measure does round. One less the scaled total is within (columns + 64) / 2^52 of it, which
nearly always settles the key. Lists are made from such estimates, and `measure_lists` then replaces them.
"""

from typing import Any

import numpy as np
import torch
from numba import types

from torchknn._core.arithmetic import signed_key
from torchknn._core.metric import Kind
from torchknn._core.ranking import EMPTY_SLOT
from torchknn._engines.compiled.codegen.jit import inline, kernel
from torchknn._engines.compiled.codegen.simd import Value, choose, constant
from torchknn._engines.compiled.copies import Searched
from torchknn._engines.compiled.lists import Results
from torchknn._engines.compiled.measure import Rows, measure

KINDS = (Kind.EUCLIDEAN, Kind.MANHATTAN, Kind.CHEBYSHEV, Kind.COSINE, Kind.DOT)


def whole_distance(
    searched: Any, row: Value, queries: Any, query: Value, squares: tuple[Value, Value], total: Value
) -> Value:
    """The distance of a pair, given their WHOLE terms; NaN if it must be measured."""
    kind, total = searched.space.kind, total.to(torch.float64)
    first, second = (term.to(torch.float64) for term in squares)

    def cosine() -> Value:
        estimate = -(total * queries.scales[query] * searched.rows.scales[row]) + 1.0
        doubt = (queries.columns + 64).to(torch.float64) * 2.0**-52
        return estimate.where(signed_key(estimate - doubt) == signed_key(estimate + doubt), torch.nan)

    return choose(
        (first.minimum(second) < 0.0, lambda: constant(torch.nan, torch.float64)),
        (kind == Kind.EUCLIDEAN, lambda: (first + second - total * 2.0).sqrt()),
        ((kind == Kind.COSINE) & (total == 0.0), lambda: constant(1, torch.float64)),
        (kind == Kind.COSINE, cosine),
        (None, lambda: (-total).where(kind == Kind.DOT, total)),
    )


@kernel
def measure_lists(searched: Searched, queries: Rows, numbers: np.ndarray, results: Results) -> None:
    """Give the finished lists of these queries their measured distances."""
    for query in numbers:
        key, distance = EMPTY_SLOT, np.inf
        for place in range(results.keys.shape[1]):
            if results.keys[query, place] == EMPTY_SLOT:
                break
            if results.keys[query, place] != key:
                key = results.keys[query, place]
                distance = _distance(searched, results.rows[query, place], queries, query)
            results.distances[query, place] = distance


@inline(types.float64)
def _distance(searched: Any, row: Value, queries: Any, query: Value) -> Value:
    return measure(searched.space, queries, query, searched.rows, row)[1]

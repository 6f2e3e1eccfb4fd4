"""A query's first radius, read off the byte codes of some rows, so that few rows are measured in vain.

It is a guess: a query whose k-th distance ends up above it is searched again without one.
"""

from typing import Any

import numpy as np
import torch
from numba import types

from torchknn._engines.compiled.codegen.jit import aligned, inline, kernel, outlined
from torchknn._engines.compiled.codegen.simd import Memory, Value, constant, loop

from .codes import ERROR, NORM, TERMS, Codes
from .panels import BAND, PANEL
from .products import Product, totals
from .selecting import WIDTH, kth_least
from .state import Screen
from .sweep import relative_squares

_MOST_ROWS = 1024
"""Of a longer range, only so many are read."""


def guess_distances(screen: Screen, codes: Codes, ranges: np.ndarray, rank: int, cosine: bool) -> np.ndarray:
    """For each coded query, about the distance of this rank among the rows of its `Visits.ranges`."""
    radii, scores = np.empty(ranges[-1, 3]), aligned(BAND * _MOST_ROWS, np.float32)
    _guess_radii(screen, codes, ranges, rank, scores, radii)
    with np.errstate(over="ignore", under="ignore"):
        chords = radii / screen.coding.gain
        return chords * chords / 2 if cosine else chords


@inline()
@outlined
def score_band(
    coding: Any, rows: Any, first: Value, size: Value, codes: Any, begin: Value, end: Value, scores: Memory
) -> tuple[Value, ...]:
    """Write NORM(C) - 2 Z.C, for a band of points Z from `begin`, and `size` rows C from `first`."""
    members = [(begin + member).minimum(end - 1) for member in range(BAND)]
    band = [codes.words + member * coding.query_words for member in members]
    with loop(0, size, PANEL) as row:
        panel, terms = rows.words + (first + row) * coding.words, rows.terms + (first + row) * TERMS
        for place, products in enumerate(totals(Product.BYTE_DOT, panel, band, coding.words)):
            scores[size * place + row] = relative_squares(
                products, terms, codes.terms + members[place] * TERMS
            )
    return ()


@kernel
def _guess_radii(
    screen: Screen, codes: Codes, ranges: np.ndarray, k: int, scores: np.ndarray, radii: np.ndarray
) -> None:
    """Write a framed radius for each query of the `Visits.ranges`: infinite if its rows are too few."""
    coding = screen.coding
    # A code's error has no preferred direction, so little of it lies along the line between a pair.
    margin = min(3.0, 6 / np.sqrt(4 * coding.words))
    for visit in range(len(ranges)):
        first, end = ranges[visit, 0], ranges[visit, 3]
        size = min(_MOST_ROWS, (ranges[visit, 1] - first + PANEL - 1) & -PANEL)
        for begin in range(ranges[visit, 2], end, BAND):
            score_band(coding, screen.codes, first, size, codes, begin, end, scores)
            for slot in range(begin, min(begin + BAND, end)):
                kth = _kth_score(screen, first, size, scores, slot - begin, k)
                norm, error = codes.terms[slot * TERMS + NORM], codes.terms[slot * TERMS + ERROR]
                lowered = 4 * coding.epsilon * (abs(kth) + abs(norm)) + 8 * error * error
                radii[slot] = np.sqrt(max(kth + norm + lowered, 0.0)) + margin * error


@inline(types.float32)
def _kth_score(screen: Any, first: Value, size: Value, scores: Memory, member: Value, k: Value) -> Value:
    """`kth_least` of a query's scores for the rows that are present."""
    scores, bits = scores + member * size, constant([1 << lane for lane in range(WIDTH)], torch.int32, WIDTH)
    with loop(0, size, WIDTH) as place:
        flags = screen.present[(first + place) >> (PANEL.bit_length() - 1)] >> (place & (PANEL - 1))
        scores[place] = scores.load(place, WIDTH).where((bits & flags.to(torch.int32)) != 0, torch.inf)
    return kth_least(scores, size, k)

"""A query's first radius, read off the codes of its home cell, so that few rows there are measured in vain.

It is a guess: a query whose k-th distance ends up above it is searched again without one.
"""

from typing import Any

import numpy as np
import torch
from numba import types

from torchknn._engines.compiled.codegen.jit import inline, kernel
from torchknn._engines.compiled.codegen.simd import Memory, Value, constant, loop
from torchknn._engines.compiled.screen.codes import ERROR, NORM, TERMS, Codes
from torchknn._engines.compiled.screen.panels import BAND, PANEL
from torchknn._engines.compiled.screen.selecting import WIDTH, kth_least
from torchknn._engines.compiled.screen.state import Screen

from .centres import score_band

MOST_ROWS = 1024
"""Of a larger cell, only so many are read."""


@kernel
def guess_radii(
    screen: Screen, codes: Codes, ranges: np.ndarray, k: int, scores: np.ndarray, radii: np.ndarray
) -> None:
    """Write a framed radius for each query of the `Visits.ranges`: infinite if its cell is too small."""
    coding = screen.coding
    # A code's error has no preferred direction, so little of it lies along the line between a pair.
    margin = min(3.0, 6 / np.sqrt(4 * coding.words))
    for visit in range(len(ranges)):
        first, end = ranges[visit, 0], ranges[visit, 3]
        size = min(MOST_ROWS, (ranges[visit, 1] - first + PANEL - 1) & -PANEL)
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

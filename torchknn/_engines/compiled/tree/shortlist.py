"""The k least bounds that a walk of the tree has met, without their rows.

Only the upper half of each float64 is kept, sorted, so a whole insertion is a few vector operations.
"""

import numpy as np
import torch
from numba import types

from torchknn._engines.compiled.codegen.jit import aligned, inline
from torchknn._engines.compiled.codegen.simd import Memory, Value, Variable, constant, loop, while_

MOST_COPIES = 64
"""The most places that one insertion may fill. That many zeros come before the list."""

_WIDTH = 16
_INFINITY = 0x7FF00000


def empty(k: int) -> np.ndarray:
    """The array for a shortlist of k."""
    return aligned(MOST_COPIES + k + _WIDTH, np.int32, zeroed=True)


@inline()
def clear(shortlist: Memory, k: Value) -> None:
    """Make every bound infinite."""
    with loop(0, k, _WIDTH) as place:
        shortlist[place + MOST_COPIES] = constant(_INFINITY, torch.int32, _WIDTH)


@inline()
def insert(shortlist: Memory, k: Value, bound: Value, copies: Value) -> None:
    """Add a bound, rounded up, `copies` times."""
    value = ((bound >> 32) + 1).to(torch.int32)
    place, going = Variable((k - 1) & -_WIDTH), Variable(constant(1, torch.bool))
    with while_(lambda: going.value):
        here = shortlist + (place.value + MOST_COPIES)
        earlier = here.load(-copies, _WIDTH)
        here[0] = here.load(0, _WIDTH).minimum(value).maximum(earlier)
        going.value = (place.value > 0) & ((place.value <= 2 * _WIDTH) | (here[-1] > value))
        place.value = place.value - _WIDTH


@inline(types.int64)
def kth(shortlist: Memory, k: Value) -> Value:
    """The bits of a float64 that at least k bounds do not exceed."""
    return shortlist[k + (MOST_COPIES - 1)].to(torch.int64) << 32

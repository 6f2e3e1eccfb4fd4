"""The k least bounds that a walk of the tree has met, without their rows.

Only the upper half of each float64 is kept, sorted, so a whole insertion is a few vector operations.
"""

from collections.abc import Callable

import numpy as np
import torch
from numba import types

from torchknn._engines.compiled.codegen.jit import aligned, inline
from torchknn._engines.compiled.codegen.simd import (
    Memory,
    Value,
    Variable,
    constant,
    first_lanes,
    loop,
    while_,
)
from torchknn._engines.compiled.copies import MOST_COPIES

LONGEST = 64
"""For a larger k, `kth_of` the rows noted is quicker, from time to time, than keeping a list."""

_WIDTH = 16
_INFINITY = 0x7FF00000


def empty() -> np.ndarray:
    """The array for a shortlist. Zeros come before it, one for each place that an insertion may fill."""
    return aligned(MOST_COPIES + LONGEST + _WIDTH, np.int32, zeroed=True)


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


@inline(types.int64)
def kth_of(bounds: Memory, count: Value, k: Value) -> Value:
    """`kth` of more than k unsorted bounds, by bisection: within 1%, if it is above 1/256 of the greatest."""

    def over_bounds(step: Callable[[Value, Value], Value]) -> Value:
        state = Variable(constant(0, torch.int64, 8))
        with loop(0, count, 8) as place:
            state.value = step(state.value, bounds.load(place, 8).where(first_lanes(count - place, 8), 0))
        return state.value

    high, step = (
        Variable(over_bounds(Value.maximum).fold(Value.maximum)),
        Variable(constant(4 << 52, torch.int64)),
    )
    with loop(0, 10):
        lower = (high.value - step.value).maximum(0)
        above = over_bounds(lambda total, some: (total + 1).where(some > lower, total)).fold()
        high.value, step.value = lower.where(count - above >= k, high.value), step.value >> 1
    return high.value

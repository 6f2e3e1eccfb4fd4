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
    leading_zeros,
    loop,
)
from torchknn._engines.compiled.copies import MOST_COPIES

from .build import LEAF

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
def insert(shortlist: Memory, k: Value, bound: Value) -> None:
    """Add a bound, rounded up."""
    value = _upper_half(bound)
    with loop(-((k - 1) & -_WIDTH), 1, _WIDTH) as back:
        here = shortlist + (-back + MOST_COPIES)
        current = here.load(0, _WIDTH)  # loads that straddle the last insertion's stores would stall
        earlier = here.load(-_WIDTH, _WIDTH).pick(range(_WIDTH - 1, 2 * _WIDTH - 1), current)
        here[0] = current.minimum(value).maximum(earlier)


@inline()
def insert_copies(shortlist: Memory, k: Value, bound: Value, copies: Value) -> None:
    """`insert` a bound up to MOST_COPIES times."""
    with loop(-((k - 1) & -_WIDTH), 1, _WIDTH) as back:
        here = shortlist + (-back + MOST_COPIES)
        here[0] = here.load(0, _WIDTH).minimum(_upper_half(bound)).maximum(here.load(-copies, _WIDTH))


def _upper_half(bound: Value) -> Value:
    return ((bound >> 32) + 1).to(torch.int32)


@inline(types.int64)
def kth_in_leaf(bounds: Memory, chosen: Value, k: Value) -> Value:
    """`kth` of a leaf's bounds that have a bit in `chosen`, which are more than k."""
    present = (
        chosen.to(torch.int32).spread(LEAF) & constant([1 << lane for lane in range(LEAF)], torch.int32, LEAF)
    ) != 0
    own = _upper_half(bounds.load(0, LEAF)).where(present, _INFINITY)
    values, ranks = Variable(own).memory, Variable(constant(0, torch.int32, LEAF))
    with loop(0, -leading_zeros(chosen) + 64) as lane:
        ranks.value = (ranks.value + 1).where(values[lane] <= own, ranks.value)
    return own.where(ranks.value >= k.to(torch.int32), _INFINITY).fold(Value.minimum).to(torch.int64) << 32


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

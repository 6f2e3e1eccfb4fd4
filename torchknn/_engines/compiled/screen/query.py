"""One query of a block, as vector code: its radius, its list, and the survivors that it has put off."""

from typing import Any

import torch

from torchknn._engines.compiled import lists as kept
from torchknn._engines.compiled.codegen.simd import (
    Memory,
    Value,
    Variable,
    constant,
    loop,
    when,
)
from torchknn._engines.compiled.measure import prefetch

from .bounds import LIMIT, WEIGHT, framed, limits_for
from .codes import TERMS
from .state import (
    COUNTS,
    GAVE_UP,
    GUESS,
    OWN_ERROR,
    OWN_SCALE,
    RADIUS,
    SHIFT,
    SHORTFALL,
    STATE,
)

_WAITING, _HURRIED = range(2)


class Query:
    """A slot of a block, while a kernel is being emitted."""

    def __init__(self, screen: Any, searched: Any, block: Any, lists: Any, slot: Value) -> None:
        self.screen, self.searched, self.block, self.lists, self.slot = screen, searched, block, lists, slot
        self.state, self.terms = block.state + slot * STATE, block.codes.terms + slot * TERMS
        self.counts = (self.state + COUNTS).view(torch.int32)
        self.waiting = block.waiting + slot * block.room * 2

    def framed(self, distance: Value) -> Value:
        return framed(self.screen, self.searched.space, self.state[OWN_SCALE], self.state[SHIFT], distance)

    def set_radius(self, distance: Value) -> None:
        radius = self.framed(distance)
        limits = limits_for(self.screen, self.terms, radius, self.state[OWN_ERROR])
        self.state[GUESS], self.state[RADIUS] = distance, radius
        self.block.radii[self.slot] = radius.minimum(2.0**62).to(torch.float32)
        for place, value in zip((LIMIT, WEIGHT), limits, strict=True):
            self.block.limits[self.slot * 2 + place] = value.to(torch.float32)

    def tighten(self, rank: Value) -> None:
        guess = kept.nth_distance.emit(self.lists, self.slot, rank)
        with when(guess < self.state[GUESS]):
            self.set_radius(guess)
            with when(rank < self.lists.k):
                kept.trim.emit(self.lists, self.slot, guess + guess.abs() * (self.searched.space.slack - 1.0))

    def is_urgent(self, lower: Value) -> Value:
        """Whether a survivor with this lower bound will probably enter the list."""
        return lower <= self.state[RADIUS] - self.state[SHORTFALL]

    def give_up(self) -> None:
        """No test passes with NaN."""
        self.block.outcomes[self.slot] = constant(GAVE_UP, torch.int8)
        self.state[GUESS], self.state[RADIUS] = (constant(x, torch.float64) for x in (-torch.inf, torch.nan))
        self.block.radii[self.slot] = self.block.limits[self.slot * 2 + LIMIT] = constant(
            torch.nan, torch.float32
        )

    def prefetch(self, queries: Any) -> None:
        """Start to bring in its values and the beginning of its list."""
        prefetch.emit(queries, self.block.numbers[self.slot])
        with loop(0, self.lists.size.minimum(128), 8) as word:
            self.lists.data.prefetch(self.slot * self.lists.size + word)

    def measure(self, queries: Any, row: Value) -> Value:
        return kept.offer.emit(
            self.searched, row, queries, self.block.numbers[self.slot], self.lists, self.slot
        )

    def put_off(self, survivor: Memory) -> Value:
        """Let a survivor wait. Returns whether there was room."""
        counts, room = self.counts, self.block.room.to(torch.int32)
        with when((counts[_WAITING] == room) & (counts[_HURRIED] == 0), likely=False):
            self.drop_beyond_radius()
            counts[_HURRIED] = (room >> 2).where(counts[_WAITING] > room - (room >> 2), 0)
        has_room = counts[_HURRIED] == 0
        counts[_HURRIED] = (counts[_HURRIED] - 1).maximum(0)
        with when(has_room):
            self.waiting[counts[_WAITING] * 2] = survivor.load(0, 2)
            counts[_WAITING] = counts[_WAITING] + 1
        return has_room

    def drop_beyond_radius(self) -> Value:
        """Returns how many survivors still wait."""
        left = Variable(constant(0, torch.int32))
        with loop(0, self.counts[_WAITING]) as place:
            within = survivor_at(self.waiting + place * 2)[1] <= self.state[RADIUS]
            self.waiting[left.value * 2] = self.waiting.load(place * 2, 2)
            left.value = left.value + within.to(torch.int32)
        self.counts[_WAITING] = left.value
        return left.value.to(torch.int64)


def survivor_at(survivor: Memory) -> tuple[Value, Value]:
    """A survivor's row and lower bound."""
    return survivor[0].to(torch.int64), survivor.view(torch.float32)[1].to(torch.float64)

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

from .bounds import LIMIT, WEIGHT, framed, limits_for
from .codes import TERMS
from .selecting import WIDTH, kth_least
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
_MARGIN = 1.25
"""A bound seldom falls short by more than this many times what is usual."""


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

    def learn_shortfall(self, shortfall: Value) -> None:
        usual = self.state[SHORTFALL]
        self.state[SHORTFALL] = (usual + (shortfall - usual) * 0.25).where(shortfall.abs() < 1e30, usual)

    def foresee(self, rank: Value, spare: Memory) -> None:
        """Guess the distance of this rank from the lower bounds that wait, if it is nearer than the guess."""
        count = self.counts[_WAITING].to(torch.int64)
        with loop(0, count) as place:
            spare[place] = self.waiting.view(torch.float32)[place * 2 + 1]
        spare[count] = constant(torch.inf, torch.float32, WIDTH)
        lower = kth_least(spare, (count + WIDTH - 1) & -WIDTH, rank).to(torch.float64)
        chord = (lower + self.state[SHORTFALL] * _MARGIN).maximum(0.0) / self.screen.coding.gain
        guess = (chord * chord * 0.5).where(self.searched.rows.cosine, chord)
        with when(guess < self.state[GUESS]):
            self.set_radius(guess)

    def is_urgent(self, lower: Value) -> Value:
        """Whether a survivor with this lower bound will probably enter the list, and should now."""
        return (lower <= self.state[RADIUS] - self.state[SHORTFALL]) & ~self.block.patient

    def give_up(self) -> None:
        """No test passes with NaN."""
        self.block.outcomes[self.slot] = constant(GAVE_UP, torch.int8)
        self.state[GUESS], self.state[RADIUS] = (constant(x, torch.float64) for x in (-torch.inf, torch.nan))
        self.block.radii[self.slot] = self.block.limits[self.slot * 2 + LIMIT] = constant(
            torch.nan, torch.float32
        )

    def measure(self, queries: Any, row: Value) -> Value:
        return kept.offer.emit(
            self.searched, row, queries, self.block.numbers[self.slot], self.lists, self.slot
        )

    def put_off(self, survivor: Memory, rank: Value, spare: Memory) -> Value:
        """Let a survivor wait. Returns whether there was room."""
        counts, room = self.counts, self.block.room.to(torch.int32)
        full, patient = counts[_WAITING] == room, self.block.patient
        due = full | (patient & ((counts[_WAITING] & 31) == 31))
        with when(due & (counts[_HURRIED] == 0), likely=False):
            with when(patient):
                self.foresee(rank, spare)
            self.drop_beyond_radius()
            counts[_HURRIED] = (room >> 2).where(full & (counts[_WAITING] > room - (room >> 2)), 0)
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

"""Which survivors of a sweep to measure, and when.

A survivor that will probably enter the k best is measured soon, as that tightens the radius.
The others wait, and by the end most lie beyond it and are never measured.
"""

from typing import Any

import torch
from numba import types

from torchknn._engines.compiled import lists as kept
from torchknn._engines.compiled.codegen.jit import inline
from torchknn._engines.compiled.codegen.simd import (
    Memory,
    Value,
    Variable,
    choose,
    constant,
    loop,
    trailing_zeros,
    when,
    while_,
)
from torchknn._engines.compiled.measure import prefetch

from .bounds import LIMIT, WEIGHT, framed, limits_for, lower_bound, query_error, row_terms
from .codes import TERMS, WHOLE
from .panels import PANEL
from .state import (
    COUNTS,
    EXCESS,
    GAVE_UP,
    GUESS,
    GUESSED_WRONG,
    OWN_ERROR,
    OWN_SCALE,
    PROVED,
    QUEUE,
    RADIUS,
    SHIFT,
    SHORTFALL,
    SPENT,
    STATE,
    WORK,
)
from .whole import whole_distance

_PER_HIT = 1 / 8
"""Dealing with a survivor, as a share of measuring it."""
_WAITING, _HURRIED = range(2)
_AHEAD = 3


class _Query:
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

    def drop_beyond_radius(self) -> None:
        left = Variable(constant(0, torch.int32))
        with loop(0, self.counts[_WAITING]) as place:
            within = _read(self.waiting + place * 2)[1] <= self.state[RADIUS]
            self.waiting[left.value * 2] = self.waiting.load(place * 2, 2)
            left.value = left.value + within.to(torch.int32)
        self.counts[_WAITING] = left.value


def _read(survivor: Memory) -> tuple[Value, Value]:
    """A survivor's row and lower bound."""
    return survivor[0].to(torch.int64), survivor.view(torch.float32)[1].to(torch.float64)


@inline()
def start(screen: Any, searched: Any, block: Any, lists: Any, slot: Value) -> None:
    """Give a query an empty list, and as its radius its first guess or the request's greatest distance."""
    query = _Query(screen, searched, block, lists, slot)
    kept.clear.emit(lists, slot)
    query.state[OWN_ERROR] = query_error(screen, query.terms)
    query.set_radius(query.state[GUESS].minimum(lists.max_distance))


@inline()
def collect(
    screen: Any,
    searched: Any,
    queries: Any,
    block: Any,
    lists: Any,
    rank: Value,
    panel: Value,
    count: Value,
    scratch: Any,
) -> None:
    """Queue the pairs of `count` hits. Those whose distance the codes give are entered at once."""
    hits, queued = scratch.hits, Variable(scratch.cursor[QUEUE])
    fetched, pairs = (Variable(constant(0, torch.int64)) for _ in range(2))
    with loop(0, count * 2) as entry:
        swept, mask, back = (
            hits.slots[entry >> 1].to(torch.int64),
            Variable(hits.masks[entry]),
            (entry & 1) != 0,
        )
        with while_(lambda: mask.value != 0):
            lane, bit = trailing_zeros(mask.value), (mask.value & -mask.value).masked_fill(back, 0)
            mask.value, pairs.value = mask.value & (mask.value - 1), pairs.value + 1
            query = _Query(screen, searched, block, lists, (panel + lane).where(back, swept))
            row, total = (
                screen.order[swept.where(back, panel + lane)],
                hits.totals[(entry >> 1) * PANEL + lane],
            )
            terms = row_terms(screen, panel + lane), block.codes.terms + swept * TERMS

            def enter(distance: Value) -> None:
                kept.enter.emit(searched, row, distance, block.numbers[query.slot], lists, query.slot)
                query.tighten(rank)

            def queue() -> None:
                lower = lower_bound(screen, *terms, block.state[swept * STATE + OWN_ERROR], total)
                survivor, queued.value = scratch.queue + queued.value * 3, queued.value + 1
                survivor[0], survivor[2] = row.to(torch.int32), query.slot.to(torch.int32)
                survivor.view(torch.float32)[1] = lower.to(torch.float32)
                with when(
                    ((fetched.value & bit) == 0) & (lower <= query.state[RADIUS] - query.state[SHORTFALL])
                ):
                    prefetch.emit(searched.rows, row)
                    fetched.value = fetched.value | bit

            squares = terms[0][WHOLE * PANEL], terms[1][WHOLE]
            distance = choose(
                (
                    block.whole,
                    lambda: whole_distance(searched, row, queries, block.numbers[query.slot], squares, total),
                ),
                (None, lambda: constant(torch.nan, torch.float64)),
            )
            choose((distance == distance, lambda: enter(distance)), (None, queue))
    scratch.cursor[QUEUE] = queued.value
    scratch.done[WORK] = scratch.done[WORK] + pairs.value.to(torch.float64) * _PER_HIT


@inline(types.boolean)
def take_up(
    screen: Any,
    searched: Any,
    queries: Any,
    block: Any,
    lists: Any,
    rank: Value,
    allowance: Value,
    credit: Value,
    scratch: Any,
) -> Value:
    """Measure each queued survivor, or put it off. Returns whether some query gave up."""
    done, gave_up = scratch.done, Variable(constant(0, torch.bool))
    with loop(0, scratch.cursor[QUEUE]) as place:
        survivor = scratch.queue + place * 3
        query, (row, lower) = (
            _Query(screen, searched, block, lists, survivor[2].to(torch.int64)),
            _read(survivor),
        )
        state, due = query.state, Variable(lower <= query.state[RADIUS])
        state[SPENT] = state[SPENT] + _PER_HIT
        with when(due.value & (lower > state[RADIUS] - state[SHORTFALL])):
            due.value = ~query.put_off(survivor)
        with when(due.value & (state[SPENT] > allowance), likely=False):
            due.value = done[EXCESS] < credit
            done[EXCESS] = done[EXCESS] + 1.0
            with when(~due.value):
                query.give_up()
                gave_up.value = constant(1, torch.bool)
        with when(due.value):
            distance = query.measure(queries, row)
            state[SPENT], done[WORK] = state[SPENT] + 1.0, done[WORK] + 1.0
            with when(lists.k > 0):  # the radius of a radius search never shrinks, so nothing is put off
                shortfall, usual = query.framed(distance) - lower, state[SHORTFALL]
                state[SHORTFALL] = (usual + (shortfall * 0.9 - usual) * 0.25).where(
                    shortfall.abs() < 1e30, usual
                )
                query.tighten(rank)
    scratch.cursor[QUEUE] = constant(0, torch.int64)
    return gave_up.value


@inline(types.int64)
def end(screen: Any, searched: Any, queries: Any, block: Any, lists: Any, slot: Value, results: Any) -> Value:
    """Measure what a query has put off, and write its list if that is proved. Returns the pairs measured."""
    query, work = _Query(screen, searched, block, lists, slot), Variable(constant(0, torch.int64))
    with when(block.outcomes[slot] != GAVE_UP):
        kept.prefetch_results.emit(lists, results, block.numbers[slot])
        query.drop_beyond_radius()
        count = query.counts[_WAITING].to(torch.int64)
        with loop(-_AHEAD, count) as place:
            with when(place + _AHEAD < count):
                prefetch.emit(searched.rows, _read(query.waiting + (place + _AHEAD) * 2)[0])
            with when(place >= 0):
                row, lower = _read(query.waiting + place * 2)
                with when(lower <= query.state[RADIUS]):
                    query.measure(queries, row)
                    query.tighten(lists.k)
                    work.value = work.value + 1
        kept.settle.emit(lists, slot)
        covered = query.state[GUESS] + query.state[GUESS].abs() * 2.0**-31  # a tie may be a little farther
        wrong = block.guessing & (kept.nth_distance.emit(lists, slot, lists.k) > covered)
        block.outcomes[slot] = constant(GUESSED_WRONG, torch.int8).where(wrong, PROVED)
        with when(~wrong):
            kept.write_out.emit(lists, slot, results, block.numbers[slot])
    return work.value

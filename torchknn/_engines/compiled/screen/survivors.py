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
    constant,
    loop,
    trailing_zeros,
    when,
    while_,
)
from torchknn._engines.compiled.measure import prefetch

from .bounds import lower_bound, query_error, row_terms
from .codes import ERROR, TERMS, WHOLE
from .panels import PANEL
from .query import Query, survivor_at
from .state import (
    EXCESS,
    GAVE_UP,
    GUESS,
    GUESSED_WRONG,
    OWN_ERROR,
    PROVED,
    QUEUE,
    RADIUS,
    SPENT,
    STATE,
    WORK,
)
from .whole import whole_distance

_PER_HIT = 1 / 8
"""Dealing with a survivor, as a share of measuring it."""
_AHEAD = 3
"""How far ahead of the row being measured another is fetched."""


@inline()
def start(screen: Any, searched: Any, block: Any, lists: Any, slot: Value) -> None:
    """Give a query an empty list, and as its radius its first guess or the request's greatest distance."""
    query = Query(screen, searched, block, lists, slot)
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

    def queue(query: Query, row: Value, lower: Value, bit: Value) -> None:
        survivor, queued.value = scratch.queue + queued.value * 3, queued.value + 1
        survivor[0], survivor[2] = row.to(torch.int32), query.slot.to(torch.int32)
        survivor.view(torch.float32)[1] = lower.to(torch.float32)
        with when(query.is_urgent(lower) & ((fetched.value & bit) == 0)):
            fetched.value = fetched.value | bit
            prefetch.emit(searched.rows, row)

    with loop(0, count * 2) as entry:
        hit, mask, mirrored = entry >> 1, Variable(hits.masks[entry]), (entry & 1) != 0
        swept = hits.slots[hit].to(torch.int64)
        with while_(lambda: mask.value != 0):
            lane, bit = trailing_zeros(mask.value), mask.value & -mask.value
            mask.value, pairs.value = mask.value ^ bit, pairs.value + 1
            position, total = panel + lane, hits.totals[hit * PANEL + lane]
            query = Query(screen, searched, block, lists, position.where(mirrored, swept))
            row, number = screen.order[swept.where(mirrored, position)], block.numbers[query.slot]
            one, other = row_terms(screen, position), block.codes.terms + swept * TERMS
            distance = Variable(constant(torch.nan, torch.float64))
            with when(block.whole):
                squares = one[WHOLE * PANEL], other[WHOLE]
                distance.value = whole_distance(searched, row, queries, number, squares, total)
            known = distance.value == distance.value
            with when(known):
                kept.enter.emit(searched, row, distance.value, number, lists, query.slot)
                query.tighten(rank)
            with when(~known):
                error = block.state[swept * STATE + OWN_ERROR]
                lower = lower_bound(screen, one, other, error, total)
                with when(block.patient):
                    query.learn_shortfall(error + one[ERROR * PANEL].to(torch.float64))
                queue(query, row, lower, bit.masked_fill(mirrored, 0))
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
        query = Query(screen, searched, block, lists, survivor[2].to(torch.int64))
        row, lower = survivor_at(survivor)
        state, due = query.state, Variable(lower <= query.state[RADIUS])
        state[SPENT] = state[SPENT] + _PER_HIT
        with when(due.value & ~query.is_urgent(lower)):
            due.value = ~query.put_off(survivor, rank, scratch.hits.totals)
        with when(due.value & (state[SPENT] > allowance), likely=False):
            due.value = done[EXCESS] < credit
            done[EXCESS] = done[EXCESS] + 1.0
            with when(~due.value):
                query.give_up()
                gave_up.value = constant(1, torch.bool)
        with when(due.value):
            distance = query.measure(queries, row)
            found = (lists.k == 0) & (distance <= lists.max_distance)  # no screen could have saved that
            state[SPENT] = (state[SPENT] - _PER_HIT).where(found, state[SPENT] + 1.0)
            done[WORK] = done[WORK] + 1.0
            with when(lists.k > 0):  # in a radius search, nothing is put off
                query.learn_shortfall((query.framed(distance) - lower) * 0.9)
                query.tighten(rank)
    scratch.cursor[QUEUE] = constant(0, torch.int64)
    return gave_up.value


@inline(types.int64)
def finish(
    screen: Any, searched: Any, queries: Any, block: Any, lists: Any, slot: Value, results: Any, spare: Memory
) -> Value:
    """Measure what a query has put off, and write its list if that is proved. Returns the pairs measured."""
    query, work = Query(screen, searched, block, lists, slot), Variable(constant(0, torch.int64))
    with when(block.outcomes[slot] != GAVE_UP):
        kept.prefetch_results.emit(lists, results, block.numbers[slot])
        with when(block.patient):
            prefetch.emit(queries, block.numbers[slot])
            query.foresee(lists.k, spare)
        count = query.drop_beyond_radius()
        with loop(-_AHEAD, count) as place:
            with when(place + _AHEAD < count):
                prefetch.emit(searched.rows, survivor_at(query.waiting + (place + _AHEAD) * 2)[0])
            with when(place >= 0):
                row, lower = survivor_at(query.waiting + place * 2)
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

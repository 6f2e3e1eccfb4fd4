"""A screen's pass over the rows: which survivors of the sweep to measure, and when.

A survivor that will probably enter the k best is measured soon, as that tightens the radius.
The others wait, and by the end most lie beyond it and are never measured.

Where rows come in a scattered order, the best of those seen foretell the final radius. A query may
run on such a guess; if its k-th distance ends up above the guess, it is reported as GUESSED_WRONG.
"""

import math

import numpy as np

from torchknn._engines.compiled.codegen.jit import kernel, lowest_bit, part
from torchknn._engines.compiled.copies import Searched
from torchknn._engines.compiled.lists import (
    Lists,
    Results,
    clear,
    enter,
    nth_distance,
    offer,
    room,
    settle,
    trim,
    write_out,
)
from torchknn._engines.compiled.measure import Rows, prefetch

from .bounds import LIMIT, framed, lower_bound, query_error, set_limit
from .codes import TERMS, WHOLE
from .panels import PANEL
from .state import GAVE_UP, GUESSED_WRONG, PROVED, QUEUED, Block, Budget, Scratch, Screen, Visits
from .sweep import sweep
from .whole import whole_distance

_HITS_PER_MEASURE = 8


@kernel
def start(screen: Screen, searched: Searched, block: Block, lists: Lists) -> None:
    """Give each query an empty list, and its guess or the request's greatest distance as its radius."""
    for slot in range(len(block.numbers)):
        clear(lists, slot)
        block.state[slot].error = query_error(screen.coding, screen.bound, block.codes, slot)
        _set_radius(screen, searched, block, slot, min(block.state[slot].guess, lists.max_distance))


@kernel
def advance(
    screen: Screen,
    searched: Searched,
    queries: Rows,
    block: Block,
    lists: Lists,
    visits: Visits,
    budget: Budget,
    scratch: Scratch,
) -> bool:
    """Go on with the visits from `scratch.progress`. Returns True at their end, and False for a pause."""
    progress, rows = scratch.progress[0], len(screen.order)
    pause = progress.pairs * budget.pair + progress.work + budget.pause
    while progress.visit < len(visits.ranges):
        visit = visits.ranges[progress.visit]
        first, stop, begin, end = visit[0], visit[1], visit[2], visit[3]
        mirrored, active = visits.mirrored and first != begin, -1
        for panel in range(first + progress.swept, stop, PANEL):
            if active < 0:
                active = _gather_active(block, visits, begin, end, scratch.active)
            if active == 0 and progress.queued == 0:
                break
            crowded = room(lists) < active * PANEL + QUEUED
            if crowded or progress.pairs * budget.pair + progress.work > pause:
                progress.swept = panel - first
                return False
            progress.pairs += active * min(PANEL, stop - panel)
            hits = sweep(
                screen,
                panel,
                block.codes,
                block.limits,
                block.radii,
                mirrored,
                scratch.active,
                active,
                scratch.hits,
            )
            if hits == 0 and panel + PANEL < stop:
                continue
            seen = visits.seen + ((stop if visits.mirrored else panel + PANEL) - first) / rows
            rank = _guessed_rank(lists.k, seen) if block.guessing else lists.k
            _collect(screen, searched, queries, block, lists, rank, panel, hits, scratch)
            if progress.queued >= QUEUED or panel + PANEL >= stop:
                allowance = budget.usual + budget.extra * math.sqrt(seen)
                if _take_up(screen, searched, queries, block, lists, rank, allowance, budget.credit, scratch):
                    active = -1
        progress.visit, progress.swept = progress.visit + 1, 0
    return True


@kernel
def finish(
    screen: Screen,
    searched: Searched,
    queries: Rows,
    block: Block,
    lists: Lists,
    first: int,
    stop: int,
    results: Results,
) -> int:
    """Measure what these slots have put off, and write the lists that are proved. Returns the work done."""
    work = 0
    for slot in range(first, stop):
        state, number = block.state[slot], block.numbers[slot]
        if state.outcome == GAVE_UP:
            continue
        waiting = _drop_beyond_radius(block, slot)
        for place in range(waiting):
            prefetch(searched.rows, block.waiting[slot, min(place + 2, waiting - 1)].row)
            if block.waiting[slot, place].lower <= state.radius:
                offer(searched, block.waiting[slot, place].row, queries, number, lists, slot)
                _tighten(screen, searched, block, lists, slot, lists.k)
                work += 1
        settle(lists, slot)
        covered = state.guess + abs(state.guess) * 2.0**-31  # a tie may be a little farther
        wrong = block.guessing and nth_distance(lists, slot, lists.k) > covered
        state.outcome = GUESSED_WRONG if wrong else PROVED
        if not wrong:
            write_out(lists, slot, results, number)
    return work


@part
def _gather_active(block: Block, visits: Visits, begin: int, end: int, active: np.ndarray) -> int:
    """The slots of a visit that may still find something in it."""
    count = 0
    for place in range(begin, end):
        slot = active[count] = visits.slots[place]
        gap = visits.gaps[place] if len(visits.gaps) else -np.inf
        count += visits.mirrored or gap <= block.state[slot].radius
    return count


@part
def _guessed_rank(k: int, seen: float) -> int:
    """A rank that, among this share of the rows, very seldom lies within the final k."""
    expected = k * min(seen, 1.0)
    return min(k, int(expected + 3.2 * math.sqrt(expected * max(1 - seen, 0.0)) + 3))


@part
def _collect(
    screen: Screen,
    searched: Searched,
    queries: Rows,
    block: Block,
    lists: Lists,
    rank: int,
    panel: int,
    count: int,
    scratch: Scratch,
) -> None:
    """Queue the pairs that a sweep has passed. Those whose distance the codes give are entered at once."""
    hits, progress, terms, fetched = scratch.hits, scratch.progress[0], screen.codes.terms, 0
    queued = before = progress.queued
    for entry in range(2 * count):
        mask, swept = hits.masks[entry], np.int64(hits.slots[entry >> 1])
        while mask:
            lane = lowest_bit(mask)
            mask &= mask - 1
            total = hits.totals[(entry >> 1) * PANEL + lane]
            slot, position = (panel + lane, swept) if entry & 1 else (swept, panel + lane)
            state, row = block.state[slot], screen.order[position]
            if block.whole:
                one, other = (
                    terms[panel * TERMS + WHOLE * PANEL + lane],
                    block.codes.terms[swept * TERMS + WHOLE],
                )
                if min(one, other) >= 0:
                    number = block.numbers[slot]
                    distance = whole_distance(searched, row, queries, number, np.float64(one) + other, total)
                    if not np.isnan(distance):
                        enter(searched, row, distance, number, lists, slot)
                        _tighten(screen, searched, block, lists, slot, rank)
                        progress.work += 1 / _HITS_PER_MEASURE
                        continue
            error = block.state[swept].error
            lower = lower_bound(
                screen.coding, screen.bound, screen.codes, panel + lane, block.codes, swept, error, total
            )
            if lower <= state.radius - state.shortfall and (entry & 1 or not fetched >> lane & 1):
                prefetch(searched.rows, row)
                fetched |= (1 - (entry & 1)) << lane
            survivor = scratch.queue[queued]
            survivor.lower, survivor.row, scratch.queued_slots[queued] = lower, row, slot
            queued += 1
    progress.queued = queued
    progress.work += (queued - before) / _HITS_PER_MEASURE


@part
def _take_up(
    screen: Screen,
    searched: Searched,
    queries: Rows,
    block: Block,
    lists: Lists,
    rank: int,
    allowance: float,
    credit: float,
    scratch: Scratch,
) -> bool:
    """Measure each queued survivor, or put it off. Returns whether some query gave up."""
    progress, gave_up = scratch.progress[0], False
    for place in range(progress.queued):
        lower, row, slot = scratch.queue[place].lower, scratch.queue[place].row, scratch.queued_slots[place]
        state = block.state[slot]
        state.spent += 1 / _HITS_PER_MEASURE
        if not lower <= state.radius:
            continue
        if lower > state.radius - state.shortfall and _put_off(block, slot, lower, row):
            continue
        if state.spent > allowance:
            if progress.excess >= credit:
                state.outcome, state.guess, gave_up = GAVE_UP, -np.inf, True
                state.radius = block.radii[slot] = block.limits[2 * slot + LIMIT] = np.nan
                continue
            progress.excess += 1
        distance = offer(searched, row, queries, block.numbers[slot], lists, slot)
        state.spent += 1
        progress.work += 1
        if lists.k:  # the radius of a radius search never shrinks, so nothing is put off
            shortfall = (
                framed(screen.coding, screen.bound, searched.space, state.scale, state.shift, distance)
                - lower
            )
            if abs(shortfall) < 1e30:
                state.shortfall += (0.9 * shortfall - state.shortfall) * 0.25
            _tighten(screen, searched, block, lists, slot, rank)
    progress.queued = 0
    return gave_up


@part
def _put_off(block: Block, slot: int, lower: float, row: int) -> bool:
    """Let a survivor wait, if there is room."""
    state, size = block.state[slot], block.waiting.shape[1]
    if state.hurried:
        state.hurried -= 1
        return False
    if state.waiting == size and _drop_beyond_radius(block, slot) > size - size // 4:
        state.hurried = size // 4
        return False
    survivor = block.waiting[slot, state.waiting]
    survivor.lower, survivor.row = lower, row
    state.waiting += 1
    return True


@part
def _drop_beyond_radius(block: Block, slot: int) -> int:
    state, kept = block.state[slot], 0
    for place in range(state.waiting):
        lower = block.waiting[slot, place].lower
        block.waiting[slot, kept] = block.waiting[slot, place]
        kept += lower <= state.radius
    state.waiting = kept
    return kept


@part
def _tighten(screen: Screen, searched: Searched, block: Block, lists: Lists, slot: int, rank: int) -> None:
    guess = nth_distance(lists, slot, rank)
    if guess < block.state[slot].guess:
        _set_radius(screen, searched, block, slot, guess)
        if block.guessing:
            trim(lists, slot, guess + abs(guess) * (searched.space.slack - 1))


@part
def _set_radius(screen: Screen, searched: Searched, block: Block, slot: int, distance: float) -> None:
    state = block.state[slot]
    radius = framed(screen.coding, screen.bound, searched.space, state.scale, state.shift, distance)
    state.guess, state.radius, block.radii[slot] = distance, radius, min(radius, 2.0**62)
    set_limit(screen.coding, screen.bound, block.codes, slot, radius, state.error, block.limits)

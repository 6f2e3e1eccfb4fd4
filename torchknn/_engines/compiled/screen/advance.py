"""The screen's kernel: it takes a block of queries through a schedule of visits, a panel at a time.

Where rows come in a scattered order, the best of those seen foretell the final radius. A query may
run on such a guess; if its k-th distance ends up above the guess, it is reported as GUESSED_WRONG.
"""

import math
from typing import Any

import numpy as np
import torch
from numba import types

from torchknn._engines.compiled.codegen.jit import inline, kernel, part
from torchknn._engines.compiled.codegen.simd import Memory, Value, Variable, choose, constant, loop
from torchknn._engines.compiled.copies import Searched
from torchknn._engines.compiled.lists import Lists, Results, room
from torchknn._engines.compiled.measure import Rows

from .panels import PANEL
from .state import (
    ENDED,
    PAIRS,
    QUEUE,
    QUEUED,
    RADIUS,
    STATE,
    SWEPT,
    VISIT,
    WORK,
    Block,
    Budget,
    Scratch,
    Screen,
    Visits,
)
from .survivors import collect, finish, start, take_up
from .sweep import sweep


def safe_rank(k: int, seen: float) -> int:
    """A rank that, in this share of the rows, very seldom lies within the final k."""
    return min(k, int(k * seen + 3.2 * math.sqrt(k * seen * (1 - seen)) + 3)) if seen < 1 else k


_safe_rank = part(safe_rank)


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
    results: Results,
) -> bool:
    """Go on from `scratch.cursor`, and count what is `scratch.done`. Returns False for a pause."""
    cursor, done, k = scratch.cursor, scratch.done, lists.k
    for slot in range(*visits.starting):
        start(screen, searched, block, lists, slot)
    for visit in range(cursor[VISIT], len(visits.ranges)):
        first, stop = visits.ranges[visit, 0], visits.ranges[visit, 1]
        begin, end = visits.ranges[visit, 2], visits.ranges[visit, 3]
        mirrored, active = visits.mirrored and first != begin, -1
        for panel in range(first + cursor[SWEPT], stop, PANEL):
            if active < 0:
                active = _gather_active(
                    block, visits.slots, visits.gaps, visits.mirrored, begin, end, scratch.active
                )
            if active == 0 and cursor[QUEUE] == 0:
                break
            if room(lists) < active * PANEL + QUEUED or done[PAIRS] * budget.pair + done[WORK] > budget.pause:
                cursor[SWEPT] = panel - first
                return False
            done[PAIRS] += active * min(PANEL, stop - panel)
            hits, last = sweep(screen, panel, block, mirrored, scratch, active), panel + PANEL >= stop
            if hits == 0 and not last:
                continue
            seen = visits.seen + ((stop if visits.mirrored else panel + PANEL) - first) / len(screen.order)
            rank = _safe_rank(k, seen) if block.guessing else k
            collect(screen, searched, queries, block, lists, rank, panel, hits, scratch)
            if last or cursor[QUEUE] >= QUEUED:
                allowance = budget.usual + budget.extra * math.sqrt(seen)
                if take_up(screen, searched, queries, block, lists, rank, allowance, budget.credit, scratch):
                    active = -1
        cursor[VISIT], cursor[SWEPT] = visit + 1, 0
    for slot in range(visits.ending[0] + cursor[ENDED], visits.ending[1]):
        if done[WORK] > budget.pause:
            return False
        done[WORK] += finish(screen, searched, queries, block, lists, slot, results, scratch.hits.totals)
        cursor[ENDED] += 1
    return True


@inline(types.int64)
def _gather_active(
    block: Any, slots: Memory, gaps: Any, mirrored: Value, begin: Value, end: Value, active: Memory
) -> Value:
    """The slots of a visit that may still find something in it, or that its rows may find."""
    count = Variable(constant(0, torch.int64))
    with loop(begin, end) as place:
        slot = active[count.value] = slots[place]
        gap = choose((gaps.size > 0, lambda: gaps[place]), (None, lambda: constant(-np.inf, torch.float32)))
        radius = block.state[slot.to(torch.int64) * STATE + RADIUS]
        count.value = count.value + (mirrored | (gap.to(torch.float64) <= radius)).to(torch.int64)
    return count.value

"""A screen's pass over the rows: which survivors of the sweep to measure, and when.

A survivor that will probably enter the k best is measured at once, as that tightens the radius.
The others wait, and by the end most lie beyond it and are never measured.

Rows come in a scattered order, so the best of those seen foretell the final radius. A query may
run on such a guess; if its k-th distance ends up above the guess, it is reported as unproved.
"""

import math
from typing import NamedTuple

import numpy as np

from torchknn._engines.compiled.best import Results, clear, list_size, nth_distance, offer, trim, write_out
from torchknn._engines.compiled.codegen.jit import aligned, kernel, lowest_bit, part
from torchknn._engines.compiled.copies import Searched
from torchknn._engines.compiled.measure import Rows, prefetch, reach

from .codes import NORM, TERMS, Codes, Coding
from .products import PANEL
from .sweep import Bound, Hits, framed, lower_bound, query_error, set_limit, sweep

_RADIUS, _GUESS, _ERROR, _GAP = range(4)
_HITS_PER_MEASURE = 8


class Screen(NamedTuple):
    """Coded rows. Position i holds the row `order[i]`."""

    coding: Coding
    bound: Bound
    codes: Codes
    order: np.ndarray


class Block(NamedTuple):
    """Queries that go through the rows together, and all that is known of them so far."""

    numbers: np.ndarray
    codes: Codes
    hits: Hits
    guessing: bool
    lists: np.ndarray
    state: np.ndarray  # RADIUS (framed, with ERROR), GUESS, ERROR, and GAP, the usual shortfall of a bound
    waiting: np.ndarray  # how many survivors each query has put off
    bounds: np.ndarray  # their lower bounds
    rows: np.ndarray
    unproved: np.ndarray

    @staticmethod
    def of(numbers: np.ndarray, codes: Codes, k: int, guessing: bool) -> "Block":
        count, room = len(numbers), waiting_room(k)
        return Block(
            numbers,
            codes,
            Hits.empty(count),
            guessing,
            aligned(count * list_size(k), np.int64),
            np.empty((count, 4)),
            np.zeros(count, np.int64),
            np.empty((count, room), np.float32),
            np.empty((count, room), np.int32),
            np.zeros(count, np.bool_),
        )


def waiting_room(k: int) -> int:
    """How many survivors a query may put off."""
    return 520 + 2 * k


@kernel
def advance(
    screen: Screen,
    searched: Searched,
    queries: Rows,
    block: Block,
    first: int,
    stop: int,
    allowance: float,
    results: Results,
) -> float:
    """Take a block through positions `first` to `stop`, and write its results if those are the last.

    Returns the work spent on survivors, in measured pairs. It gives up once that passes `allowance`.
    """
    coding, bound, hits, k = screen.coding, screen.bound, block.hits, results.k
    count, rows, room = len(block.numbers), len(screen.order), block.rows.shape[1]
    size, work = len(block.lists) // count, 0.0
    for query in range(count if first == 0 else 0):
        clear(block.lists, query * size, k)
        block.state[query, _RADIUS] = block.state[query, _GUESS] = np.inf
        block.state[query, _ERROR] = query_error(coding, bound, block.codes, query)
        block.state[query, _GAP] = 0.0
        set_limit(coding, bound, block.codes, query, np.inf, hits)
    # The rows end with one more round, in which each query takes up what it put off.
    for panel in range(first, stop + (PANEL if stop == rows else 0), PANEL):
        last = panel >= rows
        rank = _guessed_rank(k, (panel + PANEL) / rows) if block.guessing else k
        present = 0 if last else -1 if rows - panel >= 64 else (1 << (rows - panel)) - 1
        found = count if last else sweep(coding, bound, screen.codes, panel, block.codes, count, hits)
        for hit in range(found):  # all of a panel's rows are on their way to the cache before any is measured
            if last:
                hits.queries[hit], hits.masks[hit] = hit, 0
            survivors = _set_aside(screen, searched, block, panel, hit, hits.masks[hit] & present)
            work += survivors / _HITS_PER_MEASURE
        for hit in range(found):
            query, due = hits.queries[hit], hits.masks[hit]
            waiting = block.waiting[query]
            if last or waiting > room - PANEL:
                waiting = _drop_beyond_radius(block, query, waiting)
                due = 0 if last or waiting > room // 2 else waiting
            for place in range(due, waiting):
                lower = block.bounds[query, place]
                if last:
                    prefetch(searched.rows, block.rows[query, min(place + 2, waiting - 1)])
                if lower <= block.state[query, _RADIUS]:
                    row, number = block.rows[query, place], block.numbers[query]
                    distance = offer(searched, row, queries, number, block.lists, query * size, k)
                    _tighten(screen, searched, block, query, size, rank, lower, distance)
                    work += 1
            block.waiting[query] = due
            if work > allowance:
                return work
            if last:
                covered = block.state[query, _GUESS] * (1 + 2.0**-31)  # a tie may be a little farther
                kth = nth_distance(block.lists, query * size, k)
                block.unproved[query] = block.guessing and kth > covered
                write_out(block.lists, query * size, results, block.numbers[query])
    return work


@part
def _guessed_rank(k: int, seen: float) -> int:
    """A rank that, among this share of the rows, very seldom lies within the final k."""
    expected = k * min(seen, 1.0)
    return min(k, int(expected + 3.2 * math.sqrt(expected * max(1 - seen, 0.0)) + 3))


@part
def _tighten(
    screen: Screen,
    searched: Searched,
    block: Block,
    query: int,
    size: int,
    rank: int,
    lower: float,
    distance: float,
) -> None:
    """Learn from a measured survivor, whose bound was `lower`."""
    error, widen = block.state[query, _ERROR], 1 + screen.coding.epsilon
    gap = framed(screen.bound, reach(searched.space, distance)) + error - lower
    if gap < 1e30:
        block.state[query, _GAP] += (0.9 * gap - block.state[query, _GAP]) * 0.25
    guess = nth_distance(block.lists, query * size, rank)
    if guess < block.state[query, _GUESS]:
        radius = (framed(screen.bound, reach(searched.space, guess)) + error) * widen
        block.state[query, _GUESS], block.state[query, _RADIUS] = guess, radius
        set_limit(screen.coding, screen.bound, block.codes, query, radius, block.hits)
        trim(block.lists, query * size, guess * searched.space.slack)


@part
def _set_aside(screen: Screen, searched: Searched, block: Block, panel: int, hit: int, mask: int) -> int:
    """Add a hit's rows to those waiting, the urgent ones last; its mask becomes where those start."""
    hits, query = block.hits, block.hits.queries[hit]
    before = waiting = due = block.waiting[query]
    norm = block.codes.terms[query * TERMS + NORM]
    urgent = block.state[query, _RADIUS] - block.state[query, _GAP]
    while mask:
        lane = lowest_bit(mask)
        mask &= mask - 1
        value, row = hits.values[hit * PANEL + lane], screen.order[panel + lane]
        lower = lower_bound(screen.coding, screen.bound, screen.codes, panel + lane, norm, value)
        place = waiting
        if lower > urgent:
            block.bounds[query, place] = block.bounds[query, due]
            block.rows[query, place] = block.rows[query, due]
            place, due = due, due + 1
        else:
            prefetch(searched.rows, row)
        block.bounds[query, place], block.rows[query, place] = lower, row
        waiting += 1
    block.waiting[query], hits.masks[hit] = waiting, due
    return waiting - before


@part
def _drop_beyond_radius(block: Block, query: int, waiting: int) -> int:
    kept = 0
    for place in range(waiting):
        lower = block.bounds[query, place]
        block.bounds[query, kept], block.rows[query, kept] = lower, block.rows[query, place]
        kept += lower <= block.state[query, _RADIUS]
    return kept

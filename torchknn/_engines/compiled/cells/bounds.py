"""Why a query may pass a cell by.

Give each centre C the score g(z) = NORM(C) - 2 z.C. For two cells a and b, f = g_a - g_b is linear in z,
and changes by at most the `width` w = 2 |C_a - C_b| for a step of length 1. Let the `floor` be the least f
of any row of b: how far b reaches towards a. Then every row x of b has

    |q - x| >= (floor - f(q)) / w.

That holds for any q, any centres and any assignment of rows; it is tight when q's home is a. The scores are
taken of codes, so a row lowers the floor by a further w ex, and a query's bound is lowered by its eq.

Products of bytes are exact. Float32 then moves f(Z) by less than 14 / 2^24 of |Z|^2 + |C_a|^2 + |C_b|^2,
and over twice that is taken off, for the row and for the query.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types

from torchknn._engines.compiled.codegen.jit import inline, kernel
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
from torchknn._engines.compiled.screen.codes import ERROR, NORM, TERMS, Codes
from torchknn._engines.compiled.screen.panels import BAND, PANEL
from torchknn._engines.compiled.screen.seeds import score_band
from torchknn._util.threads import parallel_for

from .centres import Centres

_ROUNDING = 2.0**-19
_USUALLY_WANTED = 192
_VALUES_AT_ONCE = 1 << 24


class Table(NamedTuple):
    """Two float32 (cells, padded cells) arrays."""

    floors: np.ndarray
    widths: np.ndarray

    @staticmethod
    def empty(centres: Centres) -> "Table":
        """The table before any row is in it. Until it is `finished`, `floors` has a row for each b."""
        points, widths = centres.points(), np.ones((centres.cells, centres.padded), np.float32)
        step = 1 + _VALUES_AT_ONCE // points.size
        parallel_for(lambda start, stop: _measure_widths(points, start, stop, widths), len(points), step)
        return Table(np.full_like(widths, np.inf), widths)

    def finished(self, centres: Centres) -> "Table":
        """The table with a row for each a, and with the centres' share of the rounding taken off."""
        count, floors = centres.cells, np.full_like(self.floors, np.inf)
        doubts = (np.square(centres.points()).sum(1) * 2 * _ROUNDING + 2.0**-90).astype(np.float32)
        floors[:, :count] = self.floors[:, :count].T - (doubts[:, None] + doubts)
        return Table(floors, self.widths)


class Wanted(NamedTuple):
    """Pairs of a query and a cell in which it may find something, with the bound on their distance."""

    counts: np.ndarray  # for each cell
    gap_sums: np.ndarray
    cells: np.ndarray  # for each pair
    slots: np.ndarray
    gaps: np.ndarray

    @staticmethod
    def empty(cells: int, queries: int) -> "Wanted":
        """With room for what so many queries usually want, and for all that a band can."""
        size = min(cells, _USUALLY_WANTED) * queries + BAND * cells
        pairs = *np.empty((2, size), np.int32), np.empty(size, np.float32)
        return Wanted(np.zeros(cells, np.int64), np.zeros(cells, np.float32), *pairs)

    def by_cell(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where each cell's pairs end, and the pairs' slots and gaps in that order."""
        ends, total = self.counts.cumsum() - self.counts, self.counts.sum()
        slots, gaps = np.empty(total, np.int32), np.empty(total, np.float32)
        _sort_by_cell(self, ends, slots, gaps)
        return ends, slots, gaps


@kernel
def _measure_widths(points: np.ndarray, start: int, stop: int, widths: np.ndarray) -> None:
    for one in range(start, stop):
        for other in range(one + 1):
            apart = np.sqrt(_squared_distance(points, points.shape[1], one, other))
            widths[one, other] = widths[other, one] = apart * (2 + 2.0**-20) + 2.0**-60


@inline(types.float64)
def _squared_distance(points: Memory, size: Value, one: Value, other: Value) -> Value:
    total = Variable(constant(0, torch.float64, 16))
    with loop(0, size, 16) as column:
        difference = points.load(one * size + column, 16) - points.load(other * size + column, 16)
        total.value = total.value.addcmul(difference, difference)
    return total.value.fold()


@kernel
def lower_floors(centres: Centres, codes: Codes, homes: np.ndarray, scores: np.ndarray, table: Table) -> None:
    """Take some coded rows into the table."""
    for first in range(0, len(homes), BAND):
        score_band(centres.coding, centres.codes, 0, centres.padded, codes, first, len(homes), scores)
        for row in range(first, min(first + BAND, len(homes))):
            _lower(centres, codes, row, homes[row], scores, row - first, table)


@kernel
def find_wanted(
    centres: Centres,
    codes: Codes,
    homes: np.ndarray,
    radii: np.ndarray,
    scores: np.ndarray,
    table: Table,
    start: int,
    wanted: Wanted,
) -> int:
    """Pair the coded queries from `start` on with the cells, besides their homes, that their radii may reach.

    Returns the first query for which there was no room.
    """
    used = 0
    for first in range(start, len(homes), BAND):
        if used + BAND * centres.cells > len(wanted.cells):
            return first
        score_band(centres.coding, centres.codes, 0, centres.padded, codes, first, len(homes), scores)
        for slot in range(first, min(first + BAND, len(homes))):
            used = _list(
                centres, codes, slot, homes[slot], radii[slot], scores, slot - first, table, wanted, used
            )
    return len(homes)


@kernel
def _sort_by_cell(wanted: Wanted, places: np.ndarray, slots: np.ndarray, gaps: np.ndarray) -> None:
    for pair in range(len(slots)):
        cell = wanted.cells[pair]
        slots[places[cell]], gaps[places[cell]] = wanted.slots[pair], wanted.gaps[pair]
        places[cell] += 1


@inline()
def _lower(
    centres: Any, codes: Any, row: Value, home: Value, scores: Memory, member: Value, table: Any
) -> None:
    scores, terms = scores + member * centres.padded, codes.terms + row * TERMS
    floors, widths = table.floors + home * centres.padded, table.widths + home * centres.padded
    own, error = scores[home] + _doubt(terms), terms[ERROR]
    with loop(0, centres.padded, PANEL) as cell:
        reach = (scores.load(cell, PANEL) - own).addcmul(widths.load(cell, PANEL), -error)
        floors[cell] = floors.load(cell, PANEL).minimum(reach)


@inline(types.int64)
def _list(
    centres: Any,
    codes: Any,
    slot: Value,
    home: Value,
    radius: Value,
    scores: Memory,
    member: Value,
    table: Any,
    wanted: Any,
    used: Value,
) -> Value:
    pair = Variable(used)
    scores, terms = scores + member * centres.padded, codes.terms + slot * TERMS
    floors, widths = table.floors + home * centres.padded, table.widths + home * centres.padded
    own, error = scores[home] + _doubt(terms), terms[ERROR]
    with loop(0, centres.padded, PANEL) as first:
        rises = floors.load(first, PANEL) - (own - scores.load(first, PANEL))
        near = Variable((rises <= widths.load(first, PANEL) * (radius + error)).bitmask())
        with while_(lambda: near.value != 0):
            cell = first + trailing_zeros(near.value)
            near.value = near.value & (near.value - 1)
            with when(cell != home):
                gap = (floors[cell] - (own - scores[cell])) / widths[cell] - error
                wanted.cells[pair.value], wanted.slots[pair.value] = (
                    cell.to(torch.int32),
                    slot.to(torch.int32),
                )
                wanted.gaps[pair.value], pair.value = gap, pair.value + 1
                wanted.counts[cell], wanted.gap_sums[cell] = (
                    wanted.counts[cell] + 1,
                    wanted.gap_sums[cell] + gap,
                )
    return pair.value


def _doubt(terms: Memory) -> Value:
    """A point's share of the rounding. NORM lacks the square of ERROR, and a little more."""
    return (terms[NORM] + terms[ERROR] * terms[ERROR] * 2.0) * (2 * _ROUNDING)

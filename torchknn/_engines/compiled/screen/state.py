"""What the kernel of advance.py works on."""

from typing import NamedTuple

import numpy as np

from torchknn._engines.compiled.codegen.jit import aligned

from .bounds import Bound
from .codes import Codes, Coding
from .panels import PANEL
from .sweep import Hits

PROVED, GUESSED_WRONG, GAVE_UP = range(3)
QUEUED = 16
"""Survivors are taken up once there are this many, so that their rows have had time to reach the cache."""

GUESS, RADIUS, OWN_ERROR, OWN_SCALE, SHIFT, SHORTFALL, SPENT, COUNTS = range(8)
"""A query's state is one cache line of float64:

* GUESS, a distance that its k-th is taken to be within;
* RADIUS, the same `framed`, or NaN once it has given up;
* OWN_ERROR, its `query_error`; and for `dot`, its OWN_SCALE and SHIFT;
* SHORTFALL, how far its lower bounds tend to fall short;
* SPENT, its work on survivors, in measured pairs;
* COUNTS, two int32: the survivors that it has put off, and how many more it will not, for lack of room.
"""
STATE = 8
VISIT, SWEPT, QUEUE, ENDED = range(4)
"""Where a kernel has paused: in which visit, how far in, with how many survivors queued and slots ended."""
PAIRS, WORK, EXCESS = range(3)
"""What it has done: pairs swept, pairs measured, and those of them measured on credit."""


class Screen(NamedTuple):
    """Coded rows. Position i holds the row `order[i]`, if its bit in its panel's `present` is set."""

    coding: Coding
    bound: Bound
    codes: Codes
    order: np.ndarray
    present: np.ndarray


class Block(NamedTuple):
    """Queries that go through the rows together, each in a slot, and all that is known of them so far."""

    numbers: np.ndarray
    codes: Codes
    guessing: bool
    whole: bool  # whether `whole_distance` may stand in for measuring
    state: np.ndarray
    limits: np.ndarray  # float32 LIMIT and WEIGHT
    radii: np.ndarray  # float32 copies, to the end of a panel
    outcomes: np.ndarray
    waiting: np.ndarray  # `room` for each query: a row, and the bits of its float32 lower bound
    room: int
    patient: bool = False
    """Whether all survivors wait, and guesses come from their bounds: for more queries than a cache holds."""

    @staticmethod
    def of(numbers: np.ndarray, codes: Codes, guessing: bool, whole: bool, room: int) -> "Block":
        count = len(numbers)
        state = aligned(count * STATE, np.float64, zeroed=True).reshape(count, STATE)
        limits, radii = np.empty(2 * count, np.float32), np.zeros(count + PANEL, np.float32)
        outcomes, waiting = np.zeros(count, np.int8), np.empty(2 * count * room, np.int32)
        return Block(numbers, codes, guessing, whole, state, limits, radii, outcomes, waiting, room)


class Visits(NamedTuple):
    """A schedule. In visit i, the queries `slots[begin:end]` sweep the positions `first` to `stop`."""

    ranges: np.ndarray  # (visits, 4): first, stop, begin, end
    slots: np.ndarray  # int32
    gaps: np.ndarray = np.empty(0, np.float32)
    """Beside each slot, a framed distance that no row of the visit is within; or empty."""
    starting: tuple[int, int] = (0, 0)
    """The range of slots that are new, and get their empty lists and first radii before the visits."""
    ending: tuple[int, int] = (0, 0)
    """The range of slots that have seen all that they need after them, and are written out."""
    seen: float = 0.0
    """At most this share of the rows comes before any visit, for the queries and the rows in it."""
    mirrored: bool = False
    """Whether slots are positions, and the rows of a visit meet its queries in turn, if they differ."""

    @staticmethod
    def through_all(positions: int, queries: int) -> "Visits":
        """One visit, in which new queries sweep every position and end."""
        ranges, slots = np.array([[0, positions, 0, queries]]), np.arange(queries, dtype=np.int32)
        return Visits(ranges, slots, starting=(0, queries), ending=(0, queries))


class Budget(NamedTuple):
    """When a query gives up, in measured pairs: beyond `usual + extra * sqrt(share seen)`, it is in excess.

    Queries in excess go on until the excess of all of them has used up the `credit`.
    """

    usual: float
    extra: float
    credit: float
    pair: float  # what sweeping a pair takes
    pause: float  # how much a kernel does before it returns to Python


class Scratch(NamedTuple):
    """One thread's working memory."""

    cursor: np.ndarray
    done: np.ndarray
    active: np.ndarray
    hits: Hits
    queue: np.ndarray  # for each survivor: its row, the bits of its float32 lower bound, and its slot

    @staticmethod
    def of(queries: int) -> "Scratch":
        """For visits of so many queries."""
        size, active = queries + 1, np.empty(queries, np.int32)  # a sweep may write one hit that it disowns
        hits = Hits(
            np.empty(size, np.int32), np.empty(2 * size, np.int64), np.empty(size * PANEL, np.float32)
        )
        queue = np.empty(3 * (QUEUED + 2 * queries * PANEL), np.int32)
        return Scratch(np.zeros(4, np.int64), np.zeros(3), active, hits, queue)


NO_VISITS = Visits(np.empty((0, 4), np.int64), np.empty(0, np.int32))

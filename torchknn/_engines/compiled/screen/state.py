"""What the kernels of survivors.py work on."""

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

_QUERY = np.dtype(
    [
        ("guess", "f8"),  # a distance that the k-th is taken to be within
        ("radius", "f8"),  # the same, `framed`; NaN once the query has given up
        ("error", "f8"),  # its `query_error`
        ("scale", "f8"),  # these two are for `dot`
        ("shift", "f8"),
        ("shortfall", "f4"),  # how far its lower bounds tend to fall short
        ("spent", "f4"),  # its work on survivors, in measured pairs
        ("waiting", "i4"),  # the survivors that it has put off
        ("hurried", "i4"),  # how many more it will not put off, for lack of room
        ("outcome", "i8"),
    ]
)
_PROGRESS = np.dtype(
    [("visit", "i8"), ("swept", "i8"), ("queued", "i8"), ("pairs", "f8"), ("work", "f8"), ("excess", "f8")]
)
_SURVIVOR = np.dtype([("lower", "f4"), ("row", "i4")])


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
    waiting: np.ndarray

    @staticmethod
    def of(numbers: np.ndarray, codes: Codes, guessing: bool, whole: bool, room: int) -> "Block":
        """Each query has `room` to put off so many survivors."""
        count = len(numbers)
        state = aligned(count * _QUERY.itemsize, np.uint8, zeroed=True).view(_QUERY)
        limits, radii = np.empty(2 * count, np.float32), np.zeros(count + PANEL, np.float32)
        return Block(
            numbers, codes, guessing, whole, state, limits, radii, np.empty((count, room), _SURVIVOR)
        )


class Visits(NamedTuple):
    """A schedule. In visit i, the queries `slots[begin:end]` sweep the positions `first` to `stop`."""

    ranges: np.ndarray  # (visits, 4): first, stop, begin, end
    slots: np.ndarray  # int32
    gaps: np.ndarray  # beside each slot, a framed distance that no row of the visit is within; or empty
    seen: float = 0.0
    """At most this share of the rows comes before any visit, for the queries and the rows in it."""
    mirrored: bool = False
    """Whether slots are positions, and the rows of a visit meet its queries in turn, if they differ."""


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

    progress: np.ndarray
    active: np.ndarray
    hits: Hits
    queue: np.ndarray
    queued_slots: np.ndarray

    @staticmethod
    def of(queries: int) -> "Scratch":
        """For visits of so many queries."""
        slots, active = np.empty((2, queries), np.int32)
        hits = Hits(slots, np.empty(2 * queries, np.int64), aligned(queries * PANEL, np.float32))
        most = QUEUED + 2 * queries * PANEL
        return Scratch(
            np.zeros(1, _PROGRESS), active, hits, np.empty(most, _SURVIVOR), np.empty(most, np.int32)
        )

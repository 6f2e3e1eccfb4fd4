"""Rows searched among themselves: each pair is swept once, and tested against the radius of both.

The positions are cut into tiles. In round r, tile i meets tile r - i (modulo their number), so the visits
of a round share no query, and threads can share them. After each round, every query has seen the same
share of the rows.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from torchknn._util.threads import even_step, parallel_for

from .costs import symmetric_nanoseconds
from .panels import PANEL
from .passes import Pass
from .products import Product
from .state import GAVE_UP, NO_VISITS, Scratch, Visits

_TILE_BYTES = 1 << 18
_LARGEST_TILE = 1536
_LEAST_TILES = 16
_STATE_BYTES = 128 << 20


def pays(work: Pass, row_bytes: int) -> bool:
    """Whether the sweep outweighs the survivors, and the lists of all queries at once are affordable."""
    count, each = len(work.screen.order), work.answers.list_bytes + 8 * work.short_room + 96
    return (
        work.screen.coding.product == Product.BYTE_DOT
        and not work.screen.coding.inner
        and not len(work.screen.coding.axes)  # a projection's bounds fall too far short to guess from
        and work.answers.k > 0
        and count * work.sweeping / 2 > symmetric_nanoseconds(work.answers.k, work.points.columns)
        and each * count <= max(_STATE_BYTES, count * row_bytes)
    )


def sweep_once(work: Pass) -> None:
    """Search for all the screen's rows."""
    order, work.room = work.screen.order, work.short_room
    count = len(order)
    block, lists = work.block(order, work.encode(order, shared=True), guessing=True)
    block = block._replace(patient=True)
    tile = min(_TILE_BYTES // (4 * work.screen.coding.words), _LARGEST_TILE, count // _LEAST_TILES)
    tile = max(1, tile // PANEL) * PANEL
    tiles, slots = math.ceil(count / tile), np.arange(count, dtype=np.int32)
    edges = np.minimum(np.arange(tiles + 1) * tile, count)

    def run(visits: Visits) -> Iterator[None]:
        own = lists._replace(spare=np.empty_like(lists.spare))
        return work.run(block, own, visits, Scratch.of(max(tile, work.room)))

    def visit(ranges: np.ndarray, seen: float, start: int, stop: int) -> Iterator[None]:
        return run(Visits(ranges[start:stop], slots, seen=seen, mirrored=True))

    some_slots = count, even_step(count, PANEL, 4096)
    parallel_for(lambda start, stop: run(NO_VISITS._replace(starting=(start, stop))), *some_slots)
    for number in range(tiles):
        partners = (number - np.arange(tiles)) % tiles
        mine = np.flatnonzero(np.arange(tiles) <= partners)
        ranges = edges[np.stack([mine, mine + 1, partners[mine], partners[mine] + 1], 1)]
        parallel_for(partial(visit, ranges, number * tile / count), len(mine), even_step(len(mine), 1, 3))
        if 2 * np.count_nonzero(block.outcomes == GAVE_UP) > count:
            return
    parallel_for(lambda start, stop: run(NO_VISITS._replace(ending=(start, stop))), *some_slots)

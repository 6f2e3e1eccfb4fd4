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

from .panels import PANEL
from .passes import NO_GAPS, Pass
from .products import Product
from .state import GAVE_UP, Scratch, Visits

_TILE_BYTES = 1 << 18
_LARGEST_TILE = 1536
_LEAST_TILES = 16
_STATE_BYTES = 128 << 20


def pays(work: Pass, row_bytes: int) -> bool:
    """Whether the sweep outweighs the survivors, and the lists of all queries at once are affordable."""
    count, each = len(work.screen.order), work.answers.list_bytes + 8 * _room(work) + 96
    return (
        work.screen.coding.product == Product.BYTE_DOT
        and not work.screen.coding.inner
        and work.answers.k > 0
        and count * work.sweeping > work.usual * work.measuring
        and each * count <= max(_STATE_BYTES, count * row_bytes)
    )


def sweep_once(work: Pass) -> None:
    """Search for all the screen's rows."""
    order, work.room = work.screen.order, _room(work)
    count = len(order)
    block, lists = work.begin(order, work.encode(order, shared=True), guessing=True)
    tile = min(_TILE_BYTES // (4 * work.screen.coding.words), _LARGEST_TILE, count // _LEAST_TILES)
    tile = max(1, tile // PANEL) * PANEL
    tiles, slots = math.ceil(count / tile), np.arange(count, dtype=np.int32)
    edges = np.minimum(np.arange(tiles + 1) * tile, count)

    def task(visits: Visits, start: int, stop: int) -> Iterator[None]:
        own = lists._replace(spare=np.empty_like(lists.spare))
        return work.visit(block, own, visits._replace(ranges=visits.ranges[start:stop]), Scratch.of(tile))

    for number in range(tiles):
        partners = (number - np.arange(tiles)) % tiles
        mine = np.flatnonzero(np.arange(tiles) <= partners)
        ranges = np.stack([edges[mine], edges[mine + 1], edges[partners[mine]], edges[partners[mine] + 1]], 1)
        visits = Visits(ranges, slots, NO_GAPS, number * tile / count, True)
        parallel_for(partial(task, visits), len(mine), even_step(len(mine), 1, 8))
        if 2 * np.count_nonzero(block.state["outcome"][:tile] == GAVE_UP) > tile:
            return

    def end(start: int, stop: int) -> Iterator[None]:
        return work.end(block, lists._replace(spare=np.empty_like(lists.spare)), start, stop)

    parallel_for(end, count, even_step(count, PANEL, 4096))


def _room(work: Pass) -> int:
    return 32 + 3 * work.answers.k

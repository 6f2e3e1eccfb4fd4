"""Rows clustered into cells, and the search of a block of queries in them.

A query first sweeps its home, the cell of the nearest centre, which gives it a radius. Then it sweeps the
cells that bounds.py leaves, nearest first, and passes by those that its shrinking radius has ruled out since.
Queries are sorted by home, so that those of a block mostly want the same cells.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from torch import Tensor

from torchknn._engines.compiled.copies import Indexed
from torchknn._engines.compiled.screen import ladder
from torchknn._engines.compiled.screen.codes import Coding
from torchknn._engines.compiled.screen.encoding import encode_queries
from torchknn._engines.compiled.screen.panels import PANEL
from torchknn._engines.compiled.screen.passes import Pass
from torchknn._engines.compiled.screen.presence import Presence
from torchknn._engines.compiled.screen.products import Product
from torchknn._engines.compiled.screen.seeds import guess_distances
from torchknn._engines.compiled.screen.state import GUESSED_WRONG, Scratch, Visits
from torchknn._util.threads import even_step, parallel_for

from .bounds import Table, Wanted, find_wanted, lower_floors
from .centres import learn

RUNG = ladder.Rung(Product.BYTE_DOT)
"""A projection would save less sweeping here than it adds measuring."""
_CODED_AT_ONCE = 1024
_LARGEST_BLOCK = 2048
"""A cell comes from memory once for each block that wants it."""


class Cells:
    """An index's rows in up to `count` cells. Each starts a panel of the `screen`."""

    def __init__(self, values: Tensor, index: Indexed, count: int) -> None:
        rows, firsts, coding = (
            index.searched.rows,
            index.firsts,
            ladder.coding_for(RUNG, values, index.metric),
        )
        assert coding is not None
        self.centres = learn(coding, rows, firsts, min(count, len(firsts)))
        homes = self.centres.nearest(
            len(firsts), lambda start, stop: encode_queries(coding, rows, firsts[start:stop])
        )
        self.homes = homes if index.copies is None else homes[index.copies.group.numpy()]
        """The cell of each row."""
        members, sizes = (
            firsts[homes.argsort(kind="stable")],
            np.bincount(homes, minlength=self.centres.cells),
        )
        self.table = self._table(index, coding, members, sizes)
        padded = (sizes + PANEL - 1) // PANEL * PANEL
        self.starts = padded.cumsum() - padded
        self.stops = self.starts + sizes
        filled = np.tile([True, False], len(sizes)).repeat(np.stack([sizes, padded - sizes], 1).ravel())
        order = np.zeros(len(filled), np.int64)
        order[filled] = members
        self.presence = Presence(order, filled)
        self.screen = ladder.build(coding, index.metric, rows, order, self.presence.all)

    def search(self, work: Pass, count: int, first_row: int | None = None) -> None:
        """Take all `count` queries of a pass through the cells. They may be the rows from `first_row` on."""
        if first_row is None:
            homes = self.centres.nearest(count, lambda start, stop: work.encode(np.arange(start, stop)))
        else:
            homes = self.homes[first_row : first_row + count]
        numbers, work.room = homes.argsort(kind="stable"), work.short_room
        for guessing in (work.answers.k > 0, False):
            work.share(numbers, partial(self._search_block, work, homes, guessing), _LARGEST_BLOCK)
            numbers = numbers[work.outcomes[numbers] == GUESSED_WRONG]

    def _search_block(
        self, work: Pass, homes: np.ndarray, guessing: bool, numbers: np.ndarray
    ) -> Iterator[None]:
        size, homes, codes = len(numbers), homes[numbers], work.encode(numbers)
        counts = np.bincount(homes, minlength=self.centres.cells)
        cells, k = counts.nonzero()[0], work.answers.k
        ranges = self._ranges(cells, counts.cumsum(), counts)
        guesses = guess_distances(work.screen, codes, ranges, k, work.points.cosine) if guessing else math.inf
        (block, lists), scratch = work.block(numbers, codes, guessing, guesses), Scratch.of(size)
        at_home = Visits(ranges, np.arange(size, dtype=np.int32), starting=(0, size), seen=1.0)
        yield from work.run(block, lists, at_home, scratch)
        listed, scores = 0, self.centres.scratch()
        while listed < size:
            wanted = Wanted.empty(self.centres.cells, size)
            listed = find_wanted(self.centres, codes, homes, block.radii, scores, self.table, listed, wanted)
            (ends, slots, gaps), cells = wanted.by_cell(), wanted.counts.nonzero()[0]
            nearest_first = cells[(wanted.gap_sums[cells] / wanted.counts[cells]).argsort()]
            ranges = self._ranges(nearest_first, ends, wanted.counts)
            elsewhere = Visits(ranges, slots, gaps, ending=(0, size if listed == size else 0), seen=1.0)
            yield from work.run(block, lists, elsewhere, scratch)

    def _ranges(self, cells: np.ndarray, ends: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """`Visits.ranges` for some cells, given how many slots each cell has and where they end."""
        return np.array([self.starts, self.stops, ends - counts, ends]).T[cells].copy("C")

    def _table(self, index: Indexed, coding: Coding, members: np.ndarray, sizes: np.ndarray) -> Table:
        """`members` are the rows, cell by cell. Each thread takes whole cells."""
        table, edges = Table.empty(self.centres), np.append(0, sizes.cumsum())

        def task(first: int, stop: int) -> Iterator[None]:
            rows, scores = members[edges[first] : edges[stop]], self.centres.scratch()
            for start in range(0, len(rows), _CODED_AT_ONCE):
                some = rows[start : start + _CODED_AT_ONCE]
                codes = encode_queries(coding, index.searched.rows, some)
                lower_floors(self.centres, codes, self.homes[some], scores, table)
                yield

        parallel_for(task, len(sizes), even_step(len(sizes), 1 + 2048 * len(sizes) // len(members), 32))
        return table.finished(self.centres)

"""Sorting points along a Morton curve, which keeps near points together."""

import heapq
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._engines.compiled.codegen.jit import kernel
from torchknn._engines.compiled.measure import Rows, coordinate
from torchknn._engines.sampling import sample_coordinates
from torchknn._util.threads import even_step, parallel_for

_COLUMN_BITS = 20
_TABLE_BITS = 10


class Grid(NamedTuple):
    """Cells as near to cubes as halving allows, so that a wide column gets more of the key's bits."""

    columns: np.ndarray  # those that have bits
    low: np.ndarray
    cells_per_unit: np.ndarray
    tables: np.ndarray  # (columns, 2, 1024): the key bits for each half of a cell's number
    bits: int

    @staticmethod
    def of(rows: Tensor, metric: Metric, most: int) -> tuple["Grid", np.ndarray]:
        """The grid on the `most` widest columns, and their numbers."""
        values = np.sort(sample_coordinates(rows, metric, min(512, 100 + len(rows) // 64)), axis=0)
        trim = len(values) // 100  # outliers land in the edge cells, and cannot flatten the others' keys
        low, high = values[trim], values[len(values) - 1 - trim]
        low, extent = low - (high - low) * 0.5, np.maximum((high - low) * 2, 1e-290)
        bits = min(len(rows).bit_length() + 16, 63 - len(rows).bit_length())
        widest = np.sort(np.argsort(-extent[: metric.dimensions(len(extent))])[:most])
        sides = [
            (-side, column, 0) for column, side in zip(widest.tolist(), extent[widest].tolist(), strict=True)
        ]
        heapq.heapify(sides)
        halved: list[int] = []
        while sides and len(halved) < bits:
            side, column, used = heapq.heappop(sides)
            halved.append(column)
            if used + 1 < _COLUMN_BITS:
                heapq.heappush(sides, (side / 2, column, used + 1))
        columns = np.array(sorted(set(halved)))
        tables = np.empty((len(columns), 2, 1 << _TABLE_BITS), np.int64)
        _fill_tables(np.array(halved), columns, tables)
        return Grid(columns, low[columns], (1 << _COLUMN_BITS) / extent[columns], tables, len(halved)), widest

    def sort(self, rows: Rows, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ascending row numbers `which` in the order of their keys, and those keys."""
        shift = int(which[-1]).bit_length()
        surplus = max(0, self.bits + shift - 63)
        keys = np.empty(len(which), np.int64)
        step = even_step(len(which), 1 << 14, 1 << 20)
        parallel_for(
            lambda start, stop: _keys(self, rows, which[start:stop], surplus, shift, keys[start:stop]),
            len(keys),
            step,
        )
        keys.sort()  # with the row in its low bits: NumPy sorts values many times faster than it argsorts
        order = keys & ((1 << shift) - 1)
        keys >>= shift
        return order, keys


@kernel
def _fill_tables(halved: np.ndarray, columns: np.ndarray, tables: np.ndarray) -> None:
    """`halved` names the column of each key bit, highest first. A column's bits are its cell's highest."""
    for slot in range(len(columns)):
        place, unused = len(halved), _COLUMN_BITS
        for column in halved:
            unused -= column == columns[slot]
        for bit in range(_COLUMN_BITS):
            if bit >= unused:
                place -= 1
                while halved[place] != columns[slot]:
                    place -= 1
            worth = 1 << (len(halved) - 1 - place) if bit >= unused else 0
            half, size = bit // _TABLE_BITS, 1 << bit % _TABLE_BITS
            tables[slot, half, 0] = 0
            for cell in range(size):
                tables[slot, half, size + cell] = tables[slot, half, cell] + worth


@kernel
def _keys(grid: Grid, rows: Rows, which: np.ndarray, surplus: int, shift: int, keys: np.ndarray) -> None:
    for at in range(len(which)):
        key = 0
        for slot in range(len(grid.columns)):
            position = (
                coordinate(rows, which[at], grid.columns[slot]) - grid.low[slot]
            ) * grid.cells_per_unit[slot]
            cell = int(min(max(position, 0.0), (1 << _COLUMN_BITS) - 1.0))
            key |= (
                grid.tables[slot, 0, cell & ((1 << _TABLE_BITS) - 1)]
                | grid.tables[slot, 1, cell >> _TABLE_BITS]
            )
        keys[at] = key >> surplus << shift | which[at]

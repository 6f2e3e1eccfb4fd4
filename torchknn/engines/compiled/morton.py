"""Sorting points along a Morton curve, which keeps near points together."""

import heapq
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ...metric import Metric
from ...threads import even_step, spread
from ..sampling import sample_coordinates
from .jit import kernel
from .measure import Rows, coordinate

_COLUMN_BITS = 20
_TABLE_BITS = 10


class Grid(NamedTuple):
    """Cells as near to cubes as halving allows, so that a wide column gets more of the key's bits."""

    columns: np.ndarray  # those that have bits
    low: np.ndarray
    cells_per_unit: np.ndarray
    tables: np.ndarray  # (columns, 2, 1024): the key bits for each half of a cell's number

    @staticmethod
    def of(rows: Tensor, metric: Metric) -> "Grid":
        values = np.sort(sample_coordinates(rows, metric, 512), axis=0)
        trim = len(values) // 100  # outliers land in the edge cells, and cannot flatten the others' keys
        low, high = values[trim], values[len(values) - 1 - trim]
        low, extent = low - (high - low) * 0.5, np.maximum((high - low) * 2, 1e-290)
        bits = min(len(rows).bit_length() + 16, 63 - len(rows).bit_length())
        sides = [(-side, column, 0) for column, side in enumerate(extent.tolist())]
        heapq.heapify(sides)
        worth = np.zeros((len(sides), _COLUMN_BITS), np.int64)
        for bit in reversed(range(bits)):
            if sides:
                side, column, used = heapq.heappop(sides)
                worth[column, _COLUMN_BITS - 1 - used] = 1 << bit
                if used + 1 < _COLUMN_BITS:
                    heapq.heappush(sides, (side / 2, column, used + 1))
        columns = np.flatnonzero(worth.any(1))
        halves = worth[columns].reshape(-1, 2, _TABLE_BITS)
        tables = np.zeros((len(columns), 2, 1 << _TABLE_BITS), np.int64)
        for bit in range(_TABLE_BITS):
            tables[:, :, 1 << bit : 2 << bit] = tables[:, :, : 1 << bit] + halves[:, :, bit, None]
        return Grid(columns, low[columns], (1 << _COLUMN_BITS) / extent[columns], tables)

    def sort(self, rows: Rows, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ascending row numbers `which` in the order of their keys, and those keys."""
        shift = int(which[-1]).bit_length()
        surplus = max(0, int(self.tables[:, :, -1].sum()).bit_length() + shift - 63)
        keys = np.empty(len(which), np.int64)
        step = even_step(len(which), 1 << 14, 1 << 20)
        spread(
            lambda start, stop: _keys(self, rows, which[start:stop], surplus, shift, keys[start:stop]),
            len(keys),
            step,
        )
        keys.sort()  # with the row in its low bits: NumPy sorts values many times faster than it argsorts
        order = keys & ((1 << shift) - 1)
        keys >>= shift
        return order, keys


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

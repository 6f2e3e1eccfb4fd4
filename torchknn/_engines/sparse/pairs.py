"""The exact measure of two sparse rows in a kernel: the dense measure, on just the columns that they have."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types

from torchknn._core.arithmetic import LANES
from torchknn._core.metric import Euclidean, Metric
from torchknn._engines.compiled.codegen.jit import inline, part
from torchknn._engines.compiled.codegen.simd import Value, constant, when
from torchknn._engines.compiled.measure import Rows, measure

from .bound import EUCLIDEAN


class Csr(NamedTuple):
    """`SparseRows` for kernels."""

    offsets: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class Packed(NamedTuple):
    """Room for a pair as dense rows. Between pairs, it holds zeros."""

    values: np.ndarray  # (3, columns): the query, the row and the origin
    dense: Rows  # the same memory
    depths: np.ndarray  # how far each lane is filled
    distance: np.ndarray  # of the last pair

    @staticmethod
    def empty(longest: int, metric: Metric) -> "Packed":
        """For pairs with so many values. At worst they share a lane; else most pages are never touched."""
        values = np.zeros((3, (longest + 1) * LANES))
        dense = Rows.of(torch.from_numpy(values), Euclidean())
        dense = dense._replace(cosine=metric.unit_length, scales=np.empty(3))
        return Packed(values, dense, np.zeros(LANES, np.int64), np.empty(1))


@part
def measure_pair(space: Any, queries: Csr, query: int, rows: Csr, row: int, packed: Packed) -> int:
    """The key of a pair. Its distance is left in `packed`.

    A column keeps its lane (see `arithmetic.LANES`) and its order there, so every sum keeps its bits.
    """
    left, left_stop = queries.offsets[query], queries.offsets[query + 1]
    right, right_stop = rows.offsets[row], rows.offsets[row + 1]
    width = LANES
    while left < left_stop or right < right_stop:
        in_query = right == right_stop or (left < left_stop and queries.columns[left] <= rows.columns[right])
        in_row = left == left_stop or (right < right_stop and rows.columns[right] <= queries.columns[left])
        lane = (queries.columns[left] if in_query else rows.columns[right]) & (LANES - 1)
        place = packed.depths[lane] + lane
        packed.depths[lane] += LANES
        width = max(width, packed.depths[lane])
        if in_query:
            packed.values[0, place] = queries.values[left]
            left += 1
        if in_row:
            packed.values[1, place] = rows.values[right]
            right += 1
    key = _measure_packed(space, packed.dense, width, packed.distance)
    for place in range(width):
        packed.values[0, place] = packed.values[1, place] = 0.0
    for lane in range(LANES):
        packed.depths[lane] = 0
    return key


@inline(types.int64)
def _measure_packed(space: Any, dense: Any, width: Value, distance: Any) -> Value:
    def cut(row: int) -> Any:
        """One of the rows, as far as it is filled."""
        data = dense.data + dense.columns * dense.itemsize * row
        return SimpleNamespace(**vars(dense) | {"data": data, "columns": width, "scales": dense.scales + row})

    query, row, origin, first = cut(0), cut(1), cut(2), constant(0, torch.int64)
    with when(dense.cosine):
        euclidean = SimpleNamespace(**vars(space) | {"kind": constant(EUCLIDEAN, torch.int64)})
        for side in (query, row):
            length = measure(euclidean, side, first, origin, first)[1]
            side.scales[0] = (constant(1, torch.float64) / length).where(length > 0.0, 0.0)
    key, distance[0] = measure(space, query, first, row, first)
    return key

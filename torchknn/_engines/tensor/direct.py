"""The direct engine: `torch.cdist` on a tile at a time, `topk` (bounds/tables.py), and the exact measure."""

from collections.abc import Iterator

import torch
from torch import Tensor

from torchknn._core.metric import Metric, Points

from .bounds import differences
from .bounds.products import DoubleProducts
from .bounds.tables import TableScreen
from .candidates import Ask, Screen
from .engine import Index, TensorEngine


class Distances(TableScreen):
    """`torch.cdist` from differences, never from products, which would cancel."""

    def __init__(self, points: Points, metric: Metric) -> None:
        super().__init__(points, metric)
        # On CUDA, cdist spends 256 threads on each pair, however narrow.
        self.broadcasts = points.rows.is_cuda and self.columns <= 16
        self.pair_bytes = 8 * self.columns if self.broadcasts else 8

    def prepare(self, queries: Points) -> Tensor:
        return queries.coordinates()

    def table(self, prepared: Tensor, places: slice, ask: Ask) -> Tensor:
        rows = self.prepare(self.batches(places, prepared.shape[0], ask))
        dtype, p = torch.promote_types(prepared.dtype, rows.dtype), self.metric.p
        queries, rows = prepared.to(dtype).unflatten(0, (rows.shape[0], -1)), rows.to(dtype)
        if self.broadcasts:
            left, right = (side.movedim(2, 0).contiguous() for side in (queries, rows))
            table = differences.norms(left[..., None] - right[:, :, None], p, 0)
        else:
            table = torch.cdist(queries, rows, differences.bounding_power(p), "donot_use_mm_for_euclid_dist")
        return differences.finite(table.flatten(0, 1), p)

    def bounds(self, values: Tensor, prepared: Tensor) -> Tensor:
        return differences.lowered(values, self.metric.p, self.columns)


class DirectEngine(TensorEngine):
    """Any device and any metric, with nothing to build."""

    merges_copies = False

    def screens(self, index: Index, ask: Ask, kernels: bool) -> Iterator[Screen]:
        yield (Distances if self.metric.follows_norm else DoubleProducts)(index.points, self.metric)

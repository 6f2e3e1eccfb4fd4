"""The interface that every engine stands behind."""

from typing import Protocol

from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._core.ranking import NeighborLists


class Engine(Protocol):
    """An exact search of fixed rows. All engines give the same `NeighborLists`, bit for bit.

    Rows and queries have passed `inputs.as_rows` and share a device; 1 <= k <= len(rows). An engine
    writes to neither, bounds its own working memory, and may be searched from several threads.
    """

    def __init__(self, rows: Tensor, metric: Metric) -> None: ...

    def search(self, queries: Tensor, k: int) -> NeighborLists: ...

"""The screen in plain torch operations."""

from torchknn._core.metric import Points
from torchknn._engines.tensor.bounds.differences import Differences
from torchknn._engines.tensor.bounds.products import HalfProducts

from .selection import Screen, TensorEngine


class TorchScreenEngine(TensorEngine):
    """Any device and any metric; quick for p=2 and cosine, and for other p with few columns."""

    def screen(self, points: Points) -> Screen:
        return (HalfProducts if self.metric.p == 2 else Differences)(points, self.metric)

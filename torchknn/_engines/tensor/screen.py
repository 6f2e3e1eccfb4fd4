"""The engines that bound every pair in low precision: in plain torch, or in Triton's kernels."""

from collections.abc import Iterator

from torch import Tensor

from torchknn._core.metric import Metric, Points
from torchknn._engines.interface import Request
from torchknn._util.errors import Argument, InputError

from .bounds import differences
from .bounds.products import DoubleProducts, HalfProducts, may_multiply
from .candidates import Ask, Screen
from .declarations import kernels_save
from .direct import Distances
from .engine import Index, TensorEngine
from .triton.differences import FusedDifferences, FusedSpans
from .triton.products import FusedProducts
from .triton.screen import FusedScreen
from .triton.trust import TRITON, unavailable


class SingleDistances(Distances):
    """`torch.cdist` in float32, if that holds the values."""

    efforts: tuple[int, ...] = (1, 8)

    def prepare(self, queries: Points) -> Tensor:
        return differences.coordinates(queries, self.metric)


class TorchScreenEngine(TensorEngine):
    """Any device and any metric, without Triton; quick for p=2, cosine and `dot`."""

    def uses_kernels(self, queries: Tensor, request: Request) -> bool:
        return False

    def screens(self, index: Index, ask: Ask, kernels: bool) -> Iterator[Screen]:
        points, metric, whole = index.points, self.metric, ask.request.spans is None
        multiplies = metric.p == 2 and may_multiply(points.rows.device)
        few = metric.dimensions(points.rows.shape[1]) <= 4
        in_float64 = DoubleProducts if not metric.follows_norm or (multiplies and not few) else Distances
        if kernels and (fused := fused_screen(metric, ask, points.rows.shape[1])):
            index.forget(HalfProducts)
            yield index.screen(fused)
        elif multiplies and whole:
            yield index.screen(HalfProducts)
        elif in_float64 is Distances and differences.holds_in_float32(points):
            yield SingleDistances(points, metric)
        yield in_float64(points, metric)


class CudaScreenEngine(TorchScreenEngine):
    """Triton's kernels once they are worth starting and have proved themselves, and plain torch till then."""

    def uses_kernels(self, queries: Tensor, request: Request) -> bool:
        seen = self.rows.shape[0] if request.spans is None else request.spans.longest
        count, columns = queries.shape
        saving = kernels_save(self.metric, seen, count, columns, request.k)
        return TRITON.serves(self.rows, queries, self.metric, saving)


class TritonEngine(TorchScreenEngine):
    """Triton's kernels whatever the size of the job, unless they fail."""

    def __init__(self, rows: Tensor, metric: Metric) -> None:
        if needed := unavailable(rows.device):
            raise InputError(Argument("engine"), f" 'triton' needs {needed}; use 'screen'")
        super().__init__(rows, metric)

    def uses_kernels(self, queries: Tensor, request: Request) -> bool:
        return TRITON.trusted(queries.device)


def fused_screen(metric: Metric, ask: Ask, columns: int) -> type[FusedScreen] | None:
    """The kernels' screen for this search, if there is one."""
    if metric.p < 1 / 16 or (ask.request.spans is not None and not metric.follows_norm):
        return None
    if ask.request.spans is not None:
        return FusedSpans
    return FusedProducts if metric.p == 2 and (columns > 8 or not metric.follows_norm) else FusedDifferences

"""Bounds for p=2 and cosine from matrix products, as |Q - X|^2 = |Q|^2 + |X|^2 - 2 Q.X."""

import math

import torch
from torch import Tensor

from torchknn._core.metric import Metric, Points
from torchknn._engines.sampling import CLAMP, Frame
from torchknn._engines.tensor.selection import Bounds, in_groups

from .coding import Coded, CodedScreen, in_frame, rounded_up


class HalfProducts(CodedScreen):
    """Float16 codes, on tensor cores where there are any.

    A product of two float16 values is exact in float32, and TF32 holds every float16, so TF32 changes
    nothing. What is left is the error of the float32 sum, which tensor cores may truncate: under
    `epsilon` * (|Q|^2 + |X|^2), by which the squared lengths are shortened.
    """

    dtype = torch.float16
    clamp = 2.0**15

    def __init__(self, points: Points, metric: Metric) -> None:
        frame = Frame.of(points.rows, metric)
        super().__init__(points, metric, frame)
        self.sharper = DoubleProducts(points, frame)

    def bytes_per_pair(self, group: int) -> float:
        return (4 if self.centre.is_cuda else 12) + 32 / group

    def empty_codes(self, count: int) -> Tensor:
        """Zeros, padded to the multiple of 16 columns that tensor cores need."""
        return torch.zeros(
            count, math.ceil(self.columns / 16) * 16, dtype=self.dtype, device=self.centre.device
        )

    def terms(self, framed: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        lengths = codes.norm(dim=1)
        return lengths.square() * (1 - self.epsilon), framed.sub_(codes).norm(dim=1) + lengths * 2.0**-50

    def radius(self, reach: Tensor) -> Tensor:
        return rounded_up(reach * self.gain)

    def totals(self, queries: Coded, rows: slice) -> Tensor:
        """|X|^2 - 2 Q.X."""
        values = products(queries.codes, self.rows.codes[rows])
        return torch.add(self.rows.norms[rows], values, alpha=-2, out=values)

    def root(self, totals: Tensor, queries: Coded) -> Tensor:
        return totals.add_(queries.norms[:, None]).clamp_(min=0).sqrt_()


class DoubleProducts:
    """Bounds on squared distances in float64, for tight clusters far apart, which float16 cannot tell apart.

    The errors of framing and of the sums come to under (columns + 64) / 2^50 of |q|^2 + |x|^2, by which
    those are shortened. It stores nothing: each tile of rows is framed as it comes.
    """

    group = 64
    bytes_per_value = 16
    sharper = None

    def __init__(self, points: Points, frame: Frame) -> None:
        self.points, self.gain = points, frame.gain
        self.centre = torch.from_numpy(frame.centre).to(points.rows.device)

    def bytes_per_pair(self, group: int) -> float:
        return 8 + 32 / group

    def prepare(self, queries: Points) -> tuple[Tensor, Tensor]:
        framed = in_frame(queries, self.centre, self.gain, CLAMP)
        shortened = 1 - (framed.shape[1] + 64) * 2.0**-50
        return framed, framed.norm(dim=1).square() * shortened - 2.0**-900  # which covers any underflow

    def radius(self, reach: Tensor) -> Tensor:
        return (reach * self.gain).square() * (1 + 2.0**-40)

    def bounds(self, queries: tuple[Tensor, Tensor], rows: slice, group: int) -> Bounds:
        (left, left_norms), (right, right_norms) = queries, self.prepare(self.points.take(rows))
        bounds = in_groups(torch.addmm(right_norms, left, right.T, alpha=-2), group)
        for totals in bounds.tables:
            totals.add_(left_norms[:, None])
        return bounds


def products(queries: Tensor, rows: Tensor) -> Tensor:
    """The dot products of float16 codes, summed in float32 or better whatever torch's settings are."""
    with torch.autocast(queries.device.type, enabled=False):
        if queries.is_cpu:  # here float32 products may be set to round their inputs to bfloat16
            return (queries.double() @ rows.double().T).float()
        if _sums_halves_in_float32(queries.device):
            return torch.mm(queries, rows.T, out_dtype=torch.float32)
        return queries.float() @ rows.float().T


def _sums_halves_in_float32(device: torch.device) -> bool:
    """A float32 result keeps cuBLAS from reducing in float16. It needs torch 2.8, and Ampere or later."""
    return (
        "dtype" in torch.ops.aten.mm.overloads()
        and torch.version.hip is None
        and not torch.backends.cuda.matmul.allow_fp16_accumulation
        and torch.cuda.get_device_capability(device) >= (8, 0)
    )

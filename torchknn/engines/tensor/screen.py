"""The screen in plain torch operations: float16 matrix products, on tensor cores where there are any.

Points are framed (`sampling.Frame`) and rounded to float16, and each keeps its distance e from its
code. By the triangle inequality |q - x| >= |Q - X| - eq - ex, where |Q - X|^2 = |Q|^2 + |X|^2 - 2 Q.X.

A product of two float16 values is exact in float32, and TF32 holds every float16, so TF32 changes
nothing. What is left is the error of the float32 sum, which tensor cores may truncate: under
`epsilon` * (|Q|^2 + |X|^2), by which the squared lengths are shortened.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ...devices import batch_elements
from ...metric import Metric, Points
from ..sampling import Frame
from .selection import Bounds, Screen, TensorEngine


class Coded(NamedTuple):
    """Points in low precision, with their float32 squared lengths and coding errors."""

    codes: Tensor
    norms: Tensor
    errors: Tensor


class HalfProducts:
    """Bounds on the 2-norm, and through `Metric.stretch` on any other."""

    group = 64
    dtype = torch.float16
    clamp = 2.0**15

    def __init__(self, points: Points, metric: Metric) -> None:
        self.metric, self.columns = metric, points.rows.shape[1]
        self.epsilon = (self.columns + 64) * 2.0**-22
        self.bytes_per_value = 8 if points.rows.is_cpu else 2
        frame = self.frame(points)
        self.centre, self.gain = torch.from_numpy(frame.centre).to(points.rows.device), frame.gain
        self.rows = self.prepare(points)

    def frame(self, points: Points) -> Frame:
        return Frame.of(points.rows, self.metric)

    def bytes_per_pair(self, group: int) -> float:
        return (4 if self.centre.is_cuda else 12) + 32 / group

    def prepare(self, queries: Points) -> Coded:
        count, device = len(queries.rows), queries.rows.device
        coded = Coded(self.empty_codes(count), *torch.empty(2, count, dtype=torch.float32, device=device))
        step = max(1, batch_elements(device) // self.columns)
        for start in range(0, count, step):
            part = slice(start, start + step)
            framed = (
                (queries.take(part).coordinates() - self.centre)
                .mul_(self.gain)
                .clamp_(-self.clamp, self.clamp)
            )
            codes = framed.to(self.dtype)
            codes.masked_fill_(codes.abs() < torch.finfo(self.dtype).tiny, 0)  # hardware may flush subnormals
            coded.codes[part, : self.columns] = codes
            coded.norms[part], errors = self.terms(framed, codes.double())
            coded.errors[part] = errors * (1 + 2.0**-20) + 2.0**-100
        return coded

    def empty_codes(self, count: int) -> Tensor:
        """Zeros, padded to the multiple of 16 columns that tensor cores need."""
        return torch.zeros(count, -(-self.columns // 16) * 16, dtype=self.dtype, device=self.centre.device)

    def terms(self, framed: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's shortened squared length, and its error, with that of the framing itself."""
        lengths = codes.norm(dim=1)
        return lengths.square() * (1 - self.epsilon), framed.sub_(codes).norm(dim=1) + lengths * 2.0**-50

    def radius(self, reach: Tensor) -> Tensor:
        return rounded_up(reach * self.gain * self.metric.stretch(2, self.columns))

    def bounds(self, queries: Coded, rows: slice, group: int) -> Bounds:
        least, leader, rest = self.reduced(queries, rows, group)
        row_errors = self.rows.errors[rows].view(group, -1).amax(0)
        for totals in (least,) if rest is None else (least, rest):
            self.root(totals, queries).mul_(1 - 2.0**-20).sub_(queries.errors[:, None]).sub_(row_errors)
        return Bounds(least, leader, rest)

    def root(self, totals: Tensor, queries: Coded) -> Tensor:
        """Turn what `reduced` gives into |Q - X|, in place."""
        return totals.add_(queries.norms[:, None]).clamp_(min=0).sqrt_()

    def reduced(self, queries: Coded, rows: slice, group: int) -> Bounds:
        """The two least values of |X|^2 - 2 Q.X in each group."""
        values = products(queries.codes, self.rows.codes[rows])
        torch.add(self.rows.norms[rows], values, alpha=-2, out=values)
        if group == 1:
            return Bounds(values)
        members = values.view(len(values), group, -1)
        least, leader = members.min(1)
        return Bounds(least, leader, members.scatter_(1, leader[:, None], torch.inf).amin(1))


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


def rounded_up(radius: Tensor) -> Tensor:
    """A float32 that is no smaller."""
    return (radius * (1 + 2.0**-20) + 2.0**-100).float()


class TorchScreenEngine(TensorEngine):
    """Any device and any metric; quick for p=2 and cosine, and for other p with few columns."""

    def screen(self, points: Points) -> Screen:
        return HalfProducts(points, self.metric)

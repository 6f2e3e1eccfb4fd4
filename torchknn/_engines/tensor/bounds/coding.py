"""What the low-precision screens share: rounding points to codes, and allowing for the error of that.

Points are framed (`sampling.Frame`) and rounded, and each keeps its distance e from its code. By the
triangle inequality |q - x| >= |Q - X| - eq - ex. A subclass bounds |Q - X|, the codes' own distance.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchknn._core.metric import Metric, Points
from torchknn._engines.sampling import Frame
from torchknn._engines.tensor.selection import Bounds, Screen, in_groups
from torchknn._util.devices import batch_elements


class Coded(NamedTuple):
    """Points in low precision, with their float32 squared lengths and coding errors."""

    codes: Tensor
    norms: Tensor
    errors: Tensor


class CodedScreen:
    """A `Screen` on codes of `dtype`, which are at most `clamp` in size."""

    group = 64
    dtype: torch.dtype
    clamp: float
    sharper: Screen | None = None

    def __init__(self, points: Points, metric: Metric, frame: Frame) -> None:
        self.metric, self.columns = metric, points.rows.shape[1]
        self.epsilon = (self.columns + 64) * 2.0**-22
        self.bytes_per_value = 8 if points.rows.is_cpu else 2
        self.centre, self.gain = torch.from_numpy(frame.centre).to(points.rows.device), frame.gain
        self.rows = self.prepare(points)

    def prepare(self, queries: Points) -> Coded:
        count, device = len(queries.rows), queries.rows.device
        coded = Coded(self.empty_codes(count), *torch.empty(2, count, dtype=torch.float32, device=device))
        step = max(1, batch_elements(device) // self.columns)
        for start in range(0, count, step):
            part = slice(start, start + step)
            framed = in_frame(queries.take(part), self.centre, self.gain, self.clamp)
            codes = framed.to(self.dtype)
            codes.masked_fill_(codes.abs() < torch.finfo(self.dtype).tiny, 0)  # hardware may flush subnormals
            coded.codes[part, : self.columns] = codes
            coded.norms[part], errors = self.terms(framed, codes.double())
            coded.errors[part] = errors * (1 + 2.0**-20) + 2.0**-100
        return coded

    def bounds(self, queries: Coded, rows: slice, group: int) -> Bounds:
        bounds = self.reduced(queries, rows, group)
        row_errors = self.rows.errors[rows].view(group, -1).amax(0)
        for totals in bounds.tables:
            self.root(totals, queries).mul_(1 - 2.0**-20).sub_(queries.errors[:, None]).sub_(row_errors)
        return bounds

    def reduced(self, queries: Coded, rows: slice, group: int) -> Bounds:
        """The two least `totals` in each group."""
        return in_groups(self.totals(queries, rows), group)

    def empty_codes(self, count: int) -> Tensor:
        raise NotImplementedError

    def terms(self, framed: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's entry in `Coded.norms`, and its error, with that of the framing itself."""
        raise NotImplementedError

    def totals(self, queries: Coded, rows: slice) -> Tensor:
        """A (queries, rows) table that orders each query's rows as |Q - X| does."""
        raise NotImplementedError

    def root(self, totals: Tensor, queries: Coded) -> Tensor:
        """Turn totals into lower bounds on |Q - X|, in place."""
        raise NotImplementedError


def in_frame(points: Points, centre: Tensor, gain: float, clamp: float) -> Tensor:
    """New float64 coordinates, in a `Frame`."""
    return (points.coordinates() - centre).mul_(gain).clamp_(-clamp, clamp)


def rounded_up(radius: Tensor) -> Tensor:
    """A float32 that is no smaller."""
    return (radius * (1 + 2.0**-20) + 2.0**-100).float()

"""Float16 codes for products, and what their bound allows for. `triton.products` computes the same.

A point x is framed (`sampling.Frame`) and rounded to a code X, and its error e = |x - X| is computed.
As (a + b)^2 <= (1 + t) a^2 + (1 + 1/t) b^2 for any t, the triangle inequality gives

    (1 + t) |q - x|^2 >= |Q - X|^2 - 2 (1 + 1/t) (eq^2 + ex^2).

So each point carries one term, its squared length less its allowances, and the bound is the two terms
less 2 Q.X. Under `dot`, ab <= (t a^2 + b^2 / t) / 2 splits the errors of -2 q.x between the two alike.

A product of two float16 values is exact in float32, and TF32 holds every float16. What is left is the
error of the float32 sum, which tensor cores may truncate: under `epsilon` (|Q|^2 + |X|^2).
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchknn._core.metric import Metric, Points
from torchknn._engines.sampling import Frame
from torchknn._util.devices import batch_elements

from .differences import holds_in_float32

CLAMP = 2.0**15
SPLIT = 2.0**-10  # t
UNBOUNDED = -1e37
"""The term of a point that was clamped under `dot`, where clamping spoils the bound."""


class Coding(NamedTuple):
    """A point's term is `length` |X|^2 - `error` e^2."""

    centre: Tensor
    gain: float
    length: float
    error: float
    signed: bool  # whether the bound is on -2 q.x
    narrow: bool  # whether float32 holds the centre, which is made of the rows' values, and the gain

    @staticmethod
    def of(points: Points, metric: Metric) -> "Coding":
        rows = points.rows
        signed, epsilon = not metric.follows_norm, (rows.shape[1] + 64) * 2.0**-22
        centre, gain = frame_of(rows, metric)
        if signed:  # a shift would change the products
            gain = math.ldexp(1.0, -math.frexp(max(1 / gain, float(abs(centre).max())))[1])
            centre = 0 * centre
        # Beyond `epsilon`, the factors cover the float32 sums that make the terms themselves.
        length = (-SPLIT / 4 if signed else 1) - 1.5 * epsilon
        error = (1 + 4 / SPLIT if signed else 2 + 2 / SPLIT) * (1.01 + epsilon)
        narrow = holds_in_float32(points) and 2.0**-60 < gain < 2.0**60
        shift = torch.from_numpy(centre).to(rows.device, non_blocking=True)
        return Coding(shift, gain, length, error, signed, narrow)

    def encode(self, points: Points, codes: Tensor) -> Tensor:
        """Write the points' `codes`, and return their float32 terms."""
        count, columns = points.rows.shape
        terms = torch.empty(count, dtype=torch.float32, device=codes.device)
        step = max(1, 2 * batch_elements(codes.device) // columns)
        for start in range(0, count, step):
            part = slice(start, start + step)
            framed = self._framed(points.take(part))
            codes[part] = framed.hardshrink(2.0**-14)  # hardware may flush subnormal codes
            lengths = torch.linalg.vector_norm(codes[part], dim=1, dtype=torch.float32)
            clamped = framed.abs().amax(1) >= CLAMP if self.signed else None
            errors = framed.sub_(codes[part]).norm(dim=1).add_(lengths, alpha=2.0**-22).add_(2.0**-40)
            torch.sub(
                lengths.square_().mul_(self.length), errors.square_(), alpha=self.error, out=terms[part]
            )
            if clamped is not None:
                terms[part].masked_fill_(clamped, UNBOUNDED)
        return terms

    def bounds(self, totals: Tensor) -> Tensor:
        """`Candidates.bounds` from float64 values of the two terms less 2 Q.X."""
        if self.signed:
            return (totals / (2 * self.gain) / self.gain).masked_fill_(totals < UNBOUNDED / 2, -torch.inf)
        return totals.clamp_(min=0).mul_(1 / (1 + SPLIT)).sqrt_().div_(self.gain)

    def _framed(self, points: Points) -> Tensor:
        """New float32 coordinates, each within 2^-24 of its size."""
        if self.narrow and holds_in_float32(points):
            framed = (points.rows - self.centre.float()).mul_(self.gain)
        else:
            framed = (points.coordinates() - self.centre).mul_(self.gain).float()
        return framed.clamp_(-CLAMP, CLAMP)


def frame_of(rows: Tensor, metric: Metric, *, centred: bool = True) -> Frame:
    """`Frame.of`, from fewer rows if they are very wide."""
    most = max(7, (1 << 19) // rows.shape[1])
    return Frame.of(rows if most > 127 else rows[:: math.ceil(len(rows) / most)], metric, centred=centred)

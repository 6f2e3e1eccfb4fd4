"""Feature scaling, learnt to the same bits on every device and however the rows are split."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchknn._util.devices import batch_elements
from torchknn._util.errors import Argument, InputError

from .arithmetic import sqrt
from .arrays import LARGEST
from .inputs import as_numbers, result_dtype

SCALES = (None, "standard", "minmax")

Gather = Callable[[Tensor], Tensor]
"""Stacks a tensor with its counterparts from all the shards of a training set."""

_LIMB = 2.0**28
_NOISE = {torch.float64: 16, torch.float32: 4}
"""The relative differences, in epsilons, that a short computation leaves between equal values; else 1."""


class Scaling(NamedTuple):
    """Maps x to (x - shift) / spread, in float64.

    A constant column has a spread of 1. One that is constant but for rounding is never scaled up.
    """

    kind: str
    shift: Tensor
    spread: Tensor

    @staticmethod
    def learn(
        rows: Tensor,
        kind: str,
        gather: Gather = lambda own: own[None],
        *,
        unscaled: Sequence[int] = (),
        live: Tensor | None = None,
    ) -> "Scaling":
        """The scaling of the `live` rows, by default all, that leaves the `unscaled` columns as they are."""
        if not isinstance(rows, Tensor):
            raise InputError(Argument("scale"), " needs dense rows, as shifting would fill sparse ones")

        blocks = partial(_copied_blocks, rows, live)
        ends = rows.new_full((2, rows.shape[1]), torch.inf, dtype=torch.float64)
        for values in blocks(result_dtype(rows)):
            ends = torch.minimum(ends, torch.stack([values.amin(0), -values.amax(0)]))
        ends = gather(ends).amin(0)
        low, high = ends[0] + 0.0, -ends[1]
        width = (high - low).masked_fill_(high == low, 1.0)
        shift, spread = low, width
        if kind == "standard":
            own = low.new_full((1,), len(rows)) if live is None else live.sum(0, True).double()
            count = gather(own).sum(0)
            mean = _sums((values.sub_(low).div_(width) for values in blocks()), low, gather) / count
            squares = (values.sub_(low).div_(width).sub_(mean).square_() for values in blocks())
            deviation = sqrt(_sums(squares, low, gather) / count) * width
            shift, spread = low + mean * width, deviation.masked_fill_(deviation == 0, 1.0)
        sizes = torch.maximum(low.abs(), high.abs())
        spread = torch.where(_is_noise(low, high, sizes, rows.dtype), sizes.clamp(min=1.0), spread)
        if len(unscaled):
            shift[list(unscaled)], spread[list(unscaled)] = 0.0, 1.0
        return Scaling(kind, shift, spread)

    def same_as(self, other: "Scaling | None") -> bool:
        """Whether the other scaling gives the same bits."""
        return other is not None and self.shift.equal(other.shift) and self.spread.equal(other.spread)

    def __call__(self, values: Tensor) -> Tensor:
        """Scale values on this scaling's device; differentiable."""
        spread = self.spread.clone()  # autograd cannot keep one that was copied in inference mode
        return values.to(torch.float64, copy=True).sub_(self.shift).div_(spread)

    def to(self, device: torch.device) -> "Scaling":
        return Scaling(self.kind, self.shift.to(device), self.spread.to(device))

    def rows(self, rows: Tensor) -> Tensor:
        """Scale checked rows, with no large temporary, and check that they are still in range."""
        device = self.shift.device
        if device.type == "cpu":  # NumPy asks for huge pages, which fill several times faster
            scaled = torch.from_numpy(np.empty(rows.shape))
        else:
            scaled = self.shift.new_empty(rows.shape)
        for block in _blocks(len(scaled), _block_rows(scaled)):
            scaled[block].copy_(rows[block]).sub_(self.shift).div_(self.spread)
        try:
            return as_numbers("X", scaled)
        except ValueError:
            scale = Argument("scale", self.kind)
            raise InputError(
                Argument("X"), " has a value that ", scale, f" takes beyond {LARGEST:g}"
            ) from None


def _copied_blocks(rows: Tensor, live: Tensor | None, dtype: torch.dtype = torch.float64) -> Iterator[Tensor]:
    """The live rows, a block at a time in one buffer. On the CPU, a few columns reduce faster as runs."""
    step = _block_rows(rows)
    shape = min(len(rows), step), rows.shape[1]
    as_runs = rows.is_cpu and shape[1] < 32
    buffer = rows.new_empty(shape[::-1], dtype=dtype).T if as_runs else rows.new_empty(shape, dtype=dtype)
    for block in _blocks(len(rows), step):
        values = rows[block] if live is None else rows[block][live[block]]
        if len(values):
            yield buffer[: len(values)].copy_(values)


def _is_noise(low: Tensor, high: Tensor, sizes: Tensor, dtype: torch.dtype) -> Tensor:
    """Which columns vary by no more than rounding does. Whole numbers that the dtype counts in are exact."""
    if not dtype.is_floating_point:
        return torch.zeros_like(low, dtype=torch.bool)
    epsilon = torch.finfo(dtype).eps
    counted = (low == low.round()) & (high == high.round()) & (sizes <= 2 / epsilon)
    return (low < high) & (high - low <= _NOISE.get(dtype, 1) * epsilon * sizes) & ~counted


def _sums(blocks: Iterable[Tensor], like: Tensor, gather: Gather) -> Tensor:
    """Column sums of values from 0 to 1, added as two-limb integers, whose sum has no order to depend on."""
    limbs = like.new_zeros((2, len(like)), dtype=torch.int64)
    coarse = like[:0]
    for values in blocks:
        coarse = coarse if coarse.shape == values.shape else torch.empty_like(values)
        torch.floor(values.mul_(_LIMB), out=coarse)
        limbs[0] += coarse.sum(0).long()
        limbs[1] += values.sub_(coarse).mul_(_LIMB).round_().sum(0).long()
    coarse, fine = gather(limbs).sum(0).double()
    return (coarse + fine * (1 / _LIMB)) * (1 / _LIMB)


def _block_rows(rows: Tensor) -> int:
    """Few enough that float64 adds their limbs exactly."""
    return max(1, batch_elements(rows.device) // rows.shape[1])


def _blocks(count: int, step: int) -> Iterator[slice]:
    return (slice(start, start + step) for start in range(0, count, step))

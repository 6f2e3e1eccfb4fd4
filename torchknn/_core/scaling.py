"""Feature scaling, learnt to the same bits on every device and however the rows are split."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchknn._util.devices import batch_elements
from torchknn._util.errors import InputError

from .arithmetic import sqrt
from .inputs import LARGEST, as_numbers

SCALES = (None, "standard", "minmax")

Gather = Callable[[Tensor], Tensor]
"""Stacks a tensor with its counterparts from all the shards of a training set."""

_LIMB = 2.0**28


class Scaling(NamedTuple):
    """Maps x to (x - shift) / spread, in float64. A constant column has a spread of 1."""

    kind: str
    shift: Tensor
    spread: Tensor

    @staticmethod
    def learn(rows: Tensor, kind: str, gather: Gather = lambda own: own[None]) -> "Scaling":
        ends = rows.new_full((2, rows.shape[1]), torch.inf, dtype=torch.float64)
        if len(rows):
            ends[0], ends[1] = rows.amin(0), -rows.amax(0).double()
        ends = gather(ends).amin(0)
        low, width = ends[0].clone(), -ends[1] - ends[0]
        unit = Scaling(kind, low, width.masked_fill_(width == 0, 1.0))
        if kind == "minmax":
            return unit
        count = gather(low.new_full((1,), len(rows))).sum(0)

        def mean_of(values: Callable[[Tensor], Tensor]) -> Tensor:
            """Values from 0 to 1 are added as two-limb integers, whose sum has no order to depend on."""
            limbs = torch.zeros_like(ends, dtype=torch.int64)
            for block in _blocks(rows):
                fine = values(unit(rows[block])).mul_(_LIMB)
                coarse = fine.floor()
                limbs[0] += coarse.sum(0).long()
                limbs[1] += fine.sub_(coarse).mul_(_LIMB).round_().sum(0).long()
            coarse, fine = gather(limbs).sum(0).double()
            return (coarse + fine * (1 / _LIMB)) * (1 / _LIMB) / count

        mean = mean_of(lambda values: values)
        deviation = sqrt(mean_of(lambda values: values.sub_(mean).square_())) * unit.spread
        return Scaling(kind, low + mean * unit.spread, deviation.masked_fill_(deviation == 0, 1.0))

    def __call__(self, values: Tensor) -> Tensor:
        """Scale values on this scaling's device; differentiable."""
        return values.to(torch.float64, copy=True).sub_(self.shift).div_(self.spread)

    def to(self, device: torch.device) -> "Scaling":
        return Scaling(self.kind, self.shift.to(device), self.spread.to(device))

    def rows(self, rows: Tensor) -> Tensor:
        """Scale checked rows, with no large temporary, and check that they are still in range."""
        device = self.shift.device
        if device.type == "cpu":  # NumPy asks for huge pages, which fill several times faster
            scaled = torch.from_numpy(np.empty(rows.shape))
        else:
            scaled = self.shift.new_empty(rows.shape)
        for block in _blocks(scaled):
            scaled[block].copy_(rows[block]).sub_(self.shift).div_(self.spread)
        try:
            return as_numbers("X", scaled)
        except ValueError:
            raise InputError(f"X has a value that scale={self.kind!r} takes beyond {LARGEST:g}") from None


def _blocks(rows: Tensor) -> Iterator[slice]:
    """Few enough rows at a time that float64 adds their limbs exactly."""
    step = max(1, batch_elements(rows.device) // rows.shape[1])
    return (slice(start, start + step) for start in range(0, len(rows), step))

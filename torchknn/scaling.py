"""Feature scaling, learnt to the same bits on every device."""

from typing import NamedTuple

import torch
from torch import Tensor

from .arithmetic import ordered_sum, sqrt
from .inputs import as_numbers
from .metric import batch_elements

SCALES = (None, "standard", "minmax")
_BLOCK = 1 << 18


class Scaling(NamedTuple):
    """Maps x to (x - shift) / spread, in float64. A constant column has a spread of 1."""

    shift: Tensor
    spread: Tensor

    @staticmethod
    def learn(rows: Tensor, kind: str) -> "Scaling":
        low, high = rows.amin(0).double(), rows.amax(0).double()
        unit = Scaling(low, (high - low).masked_fill_(high == low, 1.0))
        if kind == "minmax":
            return unit
        # Moments are taken of the values scaled to 0..1, whose squares cannot overflow.
        blocks = rows.split(max(32, _BLOCK // rows.shape[1]))
        count = low.new_full((1,), len(rows))
        mean = _column_sums([_column_sums(unit(block)) for block in blocks]) / count
        squares = _column_sums([_column_sums(unit(block).sub_(mean).square_()) for block in blocks])
        deviation = sqrt(squares / count) * unit.spread
        return Scaling(low + mean * unit.spread, deviation.masked_fill_(deviation == 0, 1.0))

    def __call__(self, values: Tensor) -> Tensor:
        """Scale values on this scaling's device; differentiable."""
        return (values.double() - self.shift) / self.spread

    def rows(self, name: str, rows: Tensor) -> Tensor:
        """Scale checked rows, with no large temporary, and check that they are still in range."""
        device = self.shift.device
        scaled = torch.empty(rows.shape, dtype=torch.float64, device=device)
        step = max(1, batch_elements(device) // rows.shape[1])
        for block, target in zip(rows.split(step), scaled.split(step), strict=True):
            target.copy_(block).sub_(self.shift).div_(self.spread)
        return as_numbers(f"{name}, once scaled,", scaled)


def _column_sums(rows: Tensor | list[Tensor]) -> Tensor:
    """Fold the rows in halves, down to the few that `ordered_sum` takes quickly. Overwrites `rows`."""
    rows = torch.stack(rows) if isinstance(rows, list) else rows
    while len(rows) > 32:
        half = (len(rows) + 1) // 2
        rows[: len(rows) - half].add_(rows[half:])
        rows = rows[:half]
    return ordered_sum(rows.T).clone()

"""Sums that have no order to depend on, because their terms are integers.

A real number is cut into limbs of 32 bits at fixed places, so limbs from any rows, chunks or ranks can be
added, and taken back, exactly. Only the finished sum is rounded.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

LIMB_BITS = 32
LIMBS = 3
"""Enough for the 53 bits of a float64, wherever they start."""


class Tally(NamedTuple):
    """A table of sums, with a row for each owner. Entry i adds `amounts[i]` to the row `owners[i]`.

    In a table of `width` columns, the slot `place * width + column` counts in units of `2**(32 * place)`.
    With no `owners` and `slots`, `amounts` is a plain table.
    """

    amounts: Tensor
    owners: Tensor | None = None
    slots: Tensor | None = None

    @staticmethod
    def summed(parts: Sequence["Tally"]) -> "Tally":
        """The sum of tallies of one form. It has one entry for each owner and slot, in order, and no 0."""
        if parts[0].owners is None:
            return Tally(sum((part.amounts for part in parts[1:]), parts[0].amounts))
        amounts, owners, slots = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
        assert owners is not None and slots is not None
        if not len(amounts):
            return parts[0]
        low, high, last = torch.stack([*slots.aminmax(), owners.max()]).tolist()
        span = high - low + 1
        cells, size, distinct = owners * span + (slots - low), (last + 1) * span, None
        if size > 16 * len(cells):
            distinct, cells = cells.unique(return_inverse=True)
            size = len(distinct)
        sums = amounts.new_zeros(size).index_add_(0, cells, amounts)
        filled = sums.nonzero()[:, 0]
        cells = filled if distinct is None else distinct[filled]
        return Tally(sums[filled], cells // span, cells % span + low)

    def to(self, device: torch.device | str) -> "Tally":
        amounts, owners, slots = self
        return Tally(
            amounts.to(device), *(None if part is None else part.to(device) for part in (owners, slots))
        )

    def of_owners(self, kept: Tensor) -> "Tally":
        """The tally of just the owners that are `kept`."""
        if self.owners is None or self.slots is None:
            return Tally(self.amounts * kept[:, None])
        chosen = kept[self.owners]
        return Tally(self.amounts[chosen], self.owners[chosen], self.slots[chosen])


def limbs(values: Tensor, factors: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The (..., LIMBS) amounts and places of float64 `values`, or of products that could overflow one."""
    fractions, exponents = torch.frexp(values)
    if factors is not None:
        other_fractions, other_exponents = torch.frexp(factors)
        fractions, carried = torch.frexp(fractions * other_fractions)
        exponents = exponents + other_exponents + carried
    top = (exponents.long() - 1) // LIMB_BITS
    amounts = cut(times_power_of_two(fractions, exponents - top * LIMB_BITS), LIMBS)
    return torch.stack(amounts, -1).long(), top[..., None] - torch.arange(LIMBS, device=top.device)


def cut(values: Tensor, count: int) -> list[Tensor]:
    """The whole parts of float64 values, and then the further limbs, `count` in all."""
    amounts = [values.trunc()]
    while len(amounts) < count:
        values = (values - amounts[-1]).mul_(2.0**LIMB_BITS)
        amounts.append(values.trunc())
    return amounts


def places_of(values: Tensor) -> range:
    """The places of the `limbs` of all the values that are not 0, lowest first."""
    sizes = values.double().abs()
    largest = sizes.max()
    ends = torch.stack([sizes.where(sizes > 0, largest).min(), largest]).tolist()
    low, high = ((math.frexp(end)[1] - 1) // LIMB_BITS for end in ends)
    return range(low - LIMBS + 1, high + 1)


def rounded_sums(cells: Tensor, terms: Tensor, places: Tensor, size: int) -> Tensor:
    """`size` float64 sums of the `terms` of a summed tally, each added from its lowest place up."""
    sums = terms.new_zeros(size)
    for place in places.unique().tolist():  # no cell repeats within a place, so CUDA has no order to choose
        here = places == place
        sums.index_add_(0, cells[here], terms[here])
    return sums


def counted(owners: Tensor, columns: Tensor, shape: tuple[int, int]) -> Tensor:
    """How often each cell of a table is named."""
    size = shape[0] * shape[1]
    if owners.is_cpu:  # NumPy, for the reason in `one_thread`
        cells = np.multiply(owners.numpy(), shape[1], dtype=np.int64)
        cells += columns.numpy()
        return torch.from_numpy(np.bincount(cells, minlength=size).reshape(shape))
    cells = owners.long() * shape[1] + columns
    return cells.new_zeros(size).index_add_(0, cells, torch.ones_like(cells)).view(shape)


def added(amounts: Tensor, owners: Tensor, count: int) -> Tensor:
    """For each of `count` owners, the int64 sums of its rows of a narrow table. They must be under 2^53."""
    width = amounts.shape[1]
    if not amounts.is_cpu:
        return owners.new_zeros((count, width), dtype=torch.int64).index_add_(0, owners, amounts.long())
    if width > 8:  # for fewer, a column at a time is quicker
        cells = (owners.numpy()[:, None] * width + np.arange(width)).ravel()
        sums = np.bincount(cells, amounts.numpy().ravel(), count * width)
        return torch.from_numpy(sums.astype(np.int64).reshape(count, width))
    sums = np.empty((count, width), np.int64)
    for column, each in enumerate(amounts.numpy().T):
        sums[:, column] = np.bincount(owners.numpy(), each, count)
    return torch.from_numpy(sums)


def times_power_of_two(values: Tensor, exponents: Tensor) -> Tensor:
    """`torch.ldexp`, but exact on every device, and for powers that float64 itself cannot hold."""
    exponents = exponents.long().clamp(-2044, 2044)
    half = exponents >> 1
    first, second = (((part + 1023) << 52).view(torch.float64) for part in (half, exponents - half))
    return values * first * second

"""Leaving out surplus copies of a row. Ties go to the lower row, so only the first k can be neighbours."""

import torch
from torch import Tensor

from torchknn._engines.sampling import has_many_copies
from torchknn._util.devices import batch_elements


def first_copies(rows: Tensor, k: int) -> Tensor | None:
    """Ascending row numbers that include the first k copies of every row, or None if copies are rare."""
    if not has_many_copies(rows):
        return None
    count, columns = rows.shape
    step = max(1, batch_elements(rows.device) // columns)
    factors = torch.randint(2**62, (columns,), generator=torch.Generator().manual_seed(0), device="cpu")
    factors = factors.to(rows.device) | 1
    hashes = []
    for part in rows.split(step):
        bits = (part.double() + 0.0).view(torch.int64)  # -0.0 becomes the 0.0 that it equals
        hashes.append(((bits ^ (bits >> 32)) * factors).sum(1))
    order = torch.cat(hashes).argsort(stable=True)
    # Equal hashes bring copies together, in row order; the values themselves decide what is a copy.
    pairs = zip(order[1:].split(step), order[:-1].split(step), strict=True)
    differs = [(rows[this] != rows[previous]).any(1) for this, previous in pairs]
    runs = torch.cat([differs[0].new_ones(1), *differs]).cumsum(0)
    earlier_copies = torch.arange(count, device=rows.device) - torch.searchsorted(runs, runs)
    return order[earlier_copies < k].sort().values

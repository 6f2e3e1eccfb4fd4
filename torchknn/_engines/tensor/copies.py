"""Equal rows are searched as one, and each list of distinct rows is then spread over their copies."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchknn._core.ranking import NeighborLists
from torchknn._engines.interface import Copies, Result, Ties
from torchknn._util.devices import batch_elements

from .finish import Finished


def runs_of_copies(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows' numbers with copies together and ascending, where each run starts, and each row's run."""
    columns = rows.shape[1]
    step = max(1, batch_elements(rows.device) // columns)
    factors = torch.randint(2**62, (columns,), generator=torch.Generator().manual_seed(0), device="cpu")
    factors = (factors | 1).to(rows.device, non_blocking=True)
    hashes = []
    for part in rows.split(step):
        bits = (part.double() + 0.0).view(torch.int64)  # -0.0 becomes the 0.0 that it equals
        hashes.append(((bits ^ (bits >> 32)) * factors).sum(1))
    members = torch.cat(hashes).argsort(stable=True)
    # Equal hashes bring copies together, in row order; the values themselves decide what is a copy.
    pairs = zip(members[1:].split(step), members[:-1].split(step), strict=True)
    differs = [(rows.index_select(0, this) != rows.index_select(0, last)).any(1) for this, last in pairs]
    starts_run = torch.cat([differs[0].new_ones(1), *differs])
    starts = starts_run.nonzero()[:, 0]
    return members, starts, torch.empty_like(members).scatter_(0, members, starts_run.cumsum(0).sub_(1))


def repeated(result: Result, places: Tensor) -> Result:
    """The result for queries that repeat those at `places`."""
    lists, ties = result
    ties = ties and ties._replace(counts=ties.counts[places], rows=ties.rows[places])
    return Result(lists.take(places), ties)


class Distinct(NamedTuple):
    """Distinct row g, in order of first appearance, has the copies `members[starts[g]:][:sizes[g]]`."""

    firsts: Tensor
    starts: Tensor
    sizes: Tensor
    members: Tensor
    copies: Copies

    @staticmethod
    def of(rows: Tensor) -> "Distinct":
        members, starts, group = runs_of_copies(rows)
        sizes = starts.diff(append=starts.new_full((1,), len(rows)))
        firsts, order = members[starts].sort()
        return Distinct(firsts, starts[order], sizes[order], members, Copies(group, len(starts)))

    def spread(self, found: Finished, k: int, budget: int) -> Result:
        """The k nearest rows, from the nearest distinct ones: k of them, or all that there are."""
        keys, device = found.keys.contiguous(), found.keys.device
        empty = found.rows >= len(self.firsts)
        groups = found.rows.masked_fill(empty, 0)
        sizes = self.sizes[groups].masked_fill_(empty, k)
        through, ties = sizes.cumsum(1), torch.searchsorted(keys, keys)  # where each tie begins
        # Ahead of a group's copies are those of nearer groups, and the first row of each earlier tied one.
        ahead = (through - sizes).gather(1, ties) + torch.arange(keys.shape[1], device=device) - ties
        taken = sizes.minimum((k - ahead).clamp_(min=0))
        ends = taken.cumsum(1)
        width, count = int(ends[:, -1].max()), len(self.members)
        offsets, slots, parts = self.starts[groups] - (ends - taken), torch.arange(width, device=device), []
        step = max(1, budget // (32 * width))
        for block in (slice(start, start + step) for start in range(0, len(keys), step)):
            owners = torch.searchsorted(ends[block], slots.repeat(len(ends[block]), 1), right=True)
            spare = owners == keys.shape[1]
            owners.masked_fill_(spare, 0)
            rows = self.members[(offsets[block].gather(1, owners) + slots).clamp_(max=count - 1)]
            ranks = rows.add_(ties[block].gather(1, owners), alpha=count).masked_fill_(spare, 2**62)
            parts.append(ranks.topk(k, largest=False).values)
        ranks = parts[0] if len(parts) == 1 else torch.cat(parts)
        places = ranks // count
        rows = (ranks % count).where(~empty.gather(1, places), found.rows.gather(1, places))
        lists = NeighborLists(keys.gather(1, places), found.distances.gather(1, places), rows)
        if found.tie_counts is None or found.tie_rows is None:
            return Result(lists)
        first = places[:, -1:]
        stop = torch.searchsorted(keys, lists.keys[:, -1:].contiguous(), right=True)
        runs_on = (stop == keys.shape[1]) & (found.tie_counts[:, None] > 0)
        columns = (first + torch.arange(found.tie_rows.shape[1], device=device)).clamp_(max=keys.shape[1] - 1)
        tied = found.tie_rows.where(runs_on, groups.gather(1, columns)).clamp_(0, len(self.firsts) - 1)
        counts = (stop - first).masked_fill_((through.gather(1, stop - 1) == k) | empty.gather(1, first), 0)
        counts = found.tie_counts.where(runs_on[:, 0], counts[:, 0])
        return Result(lists, Ties(counts, self.firsts[tied], self.copies))

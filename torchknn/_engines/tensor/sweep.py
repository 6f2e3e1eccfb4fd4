"""The general path, for queries that no list of candidates proved: measure every row within their reach."""

import torch
from torch import Tensor

from torchknn._core.metric import Points
from torchknn._core.ranking import NeighborLists, merge_pairs
from torchknn._util.devices import batch_elements

from .bounds.tables import TableScreen
from .candidates import Ask, reach
from .finish import Finish, Finished, cut, tie_width


def sweep(screen: TableScreen, finish: Finish, queries: Points, ask: Ask, last: Tensor) -> Finished:
    """The exact lists of queries whose k-th distances are known to be at most `last`, (queries, 1)."""
    count, device, k = len(last), last.device, ask.request.k
    places = k + tie_width(ask)  # a tie that runs to the end is wider than `Ties.rows`, and is asked again
    best, last = NeighborLists.empty(count, places, device), last.clamp(max=ask.request.max_distance)
    step, pairs = screen.block(count, ask), batch_elements(device)
    for start in range(0, count, step):
        block = slice(start, min(start + step, count))
        some, lists, attempt = queries.take(block), best.take(block), ask.part(block)
        prepared = screen.prepare(some)
        for first, table in screen.tables(prepared, len(lists.keys), attempt):
            farthest = reach(
                finish.metric, last[block].minimum(lists.distances[:, k - 1 : k]), finish.columns
            )
            within = (screen.bounds(table, prepared) > farthest).logical_not_() & (table < torch.inf)
            for cells in within.flatten().nonzero()[:, 0].split(pairs):
                if len(cells):
                    owners, seen = cells // table.shape[1], cells % table.shape[1] + first
                    found = finish.measure(some.take(owners), attempt.part(owners).rows_at(seen[:, None]))
                    merge_pairs(lists, owners, NeighborLists(*(part[:, 0] for part in found)))
    return cut(best, ask)

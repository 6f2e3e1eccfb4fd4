"""From lower bounds to the exact answer, in torch operations on any device.

For each tile of rows: `topk` picks the k most promising, which are measured exactly. The k-th best
distance so far then rules out every row whose bound lies beyond it, and whatever is left is measured
too. So the answer is proved, however loose the bounds are; they decide only how long it takes.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from torchknn._core.metric import Metric, Points
from torchknn._core.ranking import NeighborLists, merge, merge_pairs
from torchknn._engines.interface import Request, Result
from torchknn._util.devices import batch_elements, working_bytes

from .copies import first_copies


class Bounds(NamedTuple):
    """Lower bounds for a tile cut into G groups; member m of group g is the tile's row m * G + g.

    Striding the groups keeps the neighbours in sorted data apart. All are (queries, G) tensors.
    Groups of one row have only `least`.
    """

    least: Tensor  # for the group's leader
    leader: Tensor | None = None  # which member that is
    rest: Tensor | None = None  # for all the other members

    @property
    def tables(self) -> tuple[Tensor, ...]:
        return (self.least,) if self.rest is None else (self.least, self.rest)


def in_groups(table: Tensor, group: int) -> Bounds:
    """The two least values in each group of a (queries, rows) table, which is used up."""
    if group == 1:
        return Bounds(table)
    members = table.view(len(table), group, -1)
    least, leader = members.min(1)
    return Bounds(least, leader, members.scatter_(1, leader[:, None], torch.inf).amin(1))


class Screen(Protocol):
    """A source of lower bounds."""

    group: int
    """The most rows that a group should have."""
    bytes_per_value: int
    """The memory that `bounds` needs for each value of a tile's rows."""

    @property
    def sharper(self) -> "Screen | None":
        """A slower screen, to turn to if this one leaves too many rows."""

    def bytes_per_pair(self, group: int) -> float:
        """The memory that `bounds` needs."""

    def prepare(self, queries: Points) -> Any:
        """The queries in the form that `bounds` takes."""

    def radius(self, reach: Tensor) -> Tensor:
        """`Metric.reach` in the units and the dtype of the bounds."""

    def bounds(self, queries: Any, rows: slice, group: int) -> Bounds:
        """Finite bounds for `rows`, whose number is a multiple of `group`."""


class _Built(NamedTuple):
    largest_k: int
    kept: Tensor | None
    points: Points
    screen: Screen


class TensorEngine:
    """The engine around a subclass's `screen`."""

    def __init__(self, rows: Tensor, metric: Metric) -> None:
        self.rows, self.metric = rows, metric
        self._built: _Built | None = None

    def screen(self, points: Points) -> Screen:
        """Build the source of bounds."""
        raise NotImplementedError

    def search(self, queries: Tensor, request: Request) -> Result:
        k = request.k
        _, kept, points, screen = self._build(k)
        parts = self._in_blocks(points, screen, queries, k)
        found = parts[0] if len(parts) == 1 else NeighborLists(*map(torch.cat, zip(*parts, strict=True)))
        return Result(found if kept is None else found._replace(rows=kept[found.rows]))

    def _in_blocks(self, points: Points, screen: Screen, queries: Tensor, k: int) -> list[NeighborLists]:
        count, columns = points.rows.shape
        budget = working_bytes(queries.device)
        # Groups stay small enough that two of the k nearest seldom share one.
        group = max(1, min(screen.group, count // (32 * k)))
        pairs = int(budget / screen.bytes_per_pair(group))
        tile = min(count, max(pairs // min(len(queries), 256), 32 * k * group))
        tile = min(tile, max(1, budget // (screen.bytes_per_value * columns)))
        tiles = list(_tiles(count, max(group, tile), group))
        step = max(1, min(pairs // tile, budget // (8 * columns)))
        parts: list[NeighborLists] = []
        for start in range(0, len(queries), step):
            found = self._search(points, screen, tiles, queries[start : start + step], k)
            if found is None:
                assert screen.sharper is not None
                return parts + self._in_blocks(points, screen.sharper, queries[start:], k)
            parts.append(found)
        return parts

    def _build(self, k: int) -> _Built:
        built = self._built
        if built is None or built.largest_k < k:
            largest_k = 1 << (k - 1).bit_length()
            kept = first_copies(self.rows, largest_k)
            points = Points.of(self.rows if kept is None else self.rows[kept], self.metric)
            screen = self.screen(points)
            built = self._built = _Built(len(self.rows) if kept is None else largest_k, kept, points, screen)
        return built

    def _search(
        self, points: Points, screen: Screen, tiles: list[tuple[slice, int]], block: Tensor, k: int
    ) -> NeighborLists | None:
        """The answer, or None once measuring the survivors would cost more than a sharper screen."""
        count, columns = block.shape
        allowed = count * (64 * k + len(points.rows) // (32 + columns))
        queries = Points.of(block, self.metric)
        prepared = screen.prepare(queries)
        everyone = torch.arange(count, device=block.device)
        lists = [NeighborLists.empty(count, k, block.device)] if tiles[0][0].stop // tiles[0][1] < k else []
        for rows, group in tiles:
            bounds = screen.bounds(prepared, rows, group)
            width = min(k, bounds.least.shape[1])
            groups = bounds.least.topk(width, largest=False, sorted=False).indices
            bounds.least.scatter_(1, groups, torch.nan)  # opened: NaN is within no reach
            owners = everyone.repeat_interleave(width)
            leaders = _leaders(bounds, owners, groups.flatten()) + rows.start
            measured = self._measure(queries, owners, points, leaders)
            best = merge([*lists, NeighborLists(*(part.view(count, width) for part in measured))], k)
            reach = screen.radius(self.metric.reach(best.distances[:, -1:], columns))
            for owners, members in _survivors(bounds, reach, group):
                allowed -= len(members)
                if allowed < 0 and screen.sharper is not None:
                    return None
                merge_pairs(best, owners, self._measure(queries, owners, points, members + rows.start))
            lists = [best]
        return best

    def _measure(self, queries: Points, owners: Tensor, points: Points, rows: Tensor) -> NeighborLists:
        step = max(1, batch_elements(rows.device) // points.rows.shape[1])
        if len(rows) <= step:
            return NeighborLists(*self.metric.measure(queries.take(owners), points.take(rows)), rows)
        found = NeighborLists(torch.empty_like(rows), torch.empty_like(rows, dtype=torch.float64), rows)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            pairs = queries.take(owners[part]), points.take(rows[part])
            found.keys[part], found.distances[part] = self.metric.measure(*pairs)
        return found


def _tiles(count: int, size: int, group: int) -> Iterator[tuple[slice, int]]:
    """Runs of whole groups, then the rows left over as groups of one."""
    whole, size = count - count % group, size - size % group
    for start in range(0, whole, size):
        yield slice(start, min(start + size, whole)), group
    if whole < count:
        yield slice(whole, count), 1


def _leaders(bounds: Bounds, owners: Tensor, groups: Tensor) -> Tensor:
    if bounds.leader is None:
        return groups
    return bounds.leader[owners, groups].long() * bounds.least.shape[1] + groups


def _survivors(bounds: Bounds, reach: Tensor, group: int) -> Iterator[tuple[Tensor, Tensor]]:
    """The (query, row of the tile) pairs within reach and not yet measured, in batches of bounded size."""
    step = batch_elements(reach.device)
    for owners, groups in _within(bounds.least, reach, step):
        yield owners, _leaders(bounds, owners, groups)
    if bounds.rest is None or bounds.leader is None or group == 1:
        return
    others = torch.arange(group - 1, device=reach.device)
    for owners, groups in _within(bounds.rest, reach, step // group):
        members = others + (others >= bounds.leader[owners, groups][:, None])
        yield (
            owners.repeat_interleave(group - 1),
            (members * bounds.rest.shape[1] + groups[:, None]).flatten(),
        )


def _within(table: Tensor, reach: Tensor, step: int) -> Iterator[tuple[Tensor, Tensor]]:
    cells = (table <= reach).flatten().nonzero()[:, 0]
    for start in range(0, len(cells), step):
        part = cells[start : start + step]
        yield part // table.shape[1], part % table.shape[1]

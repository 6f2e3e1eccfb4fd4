"""Building the tree: rows in Morton order, split on key bits into nodes of 8 children with tight boxes."""

from typing import NamedTuple

import numpy as np
import torch

from torchknn._engines.compiled.codegen.jit import aligned, inline, kernel, part
from torchknn._engines.compiled.codegen.simd import Memory, Value, first_lanes
from torchknn._engines.compiled.measure import Rows, coordinate, prefetch
from torchknn._util.threads import even_step, parallel_for

from .morton import Grid

FAN = 8
LEAF = 32
SIZE_BITS = 6


class Tree(NamedTuple):
    """Node 0 is the root."""

    columns: np.ndarray  # those that it holds
    order: np.ndarray  # the row at each position
    points: np.ndarray  # float64 coordinates by position, column after column, `stride` apart
    stride: int
    links: np.ndarray  # for each child, (first position, size) of a leaf or (node, 0), split at SIZE_BITS
    boxes: np.ndarray  # for each node and column: the children's 8 least values, then their 8 greatest
    depth: int


def build(rows: Rows, held: np.ndarray, which: np.ndarray, grid: Grid) -> Tree:
    """The tree of the columns `held` of the rows numbered `which`."""
    order, keys = grid.sort(rows, which)
    count, columns = len(order), len(held)
    stride = count + LEAF  # a leaf is loaded whole, whatever its size
    points = np.empty(columns * stride)
    points.reshape(columns, stride)[:, count:] = 0
    step = even_step(count, 1 << 14, 1 << 20)
    parallel_for(lambda start, stop: _gather(rows, held, order, start, stop, points, stride), count, step)
    most = count // (FAN - 1) + count // LEAF + 2  # full nodes, and those of leaves alone; few are touched
    links, spans = np.empty(most * FAN, np.int64), np.empty((most, 3), np.int64)
    nodes = _split(keys, order, points, stride, links, spans, np.empty(FAN + 1, np.int64))
    boxes = aligned(nodes * columns * 2 * FAN, np.float64)
    tree = Tree(held, order, points, stride, links[: nodes * FAN].copy(), boxes, int(spans[nodes - 1, 2]) + 1)
    _fit_boxes(tree, columns)
    return tree


@kernel
def _gather(
    rows: Rows, held: np.ndarray, order: np.ndarray, start: int, stop: int, points: np.ndarray, stride: int
) -> None:
    for position in range(start, stop):
        prefetch(rows, order[min(position + 16, stop - 1)])
        for column in range(len(held)):
            points[column * stride + position] = coordinate(rows, order[position], held[column])


@kernel
def _split(
    keys: np.ndarray,
    order: np.ndarray,
    points: np.ndarray,
    stride: int,
    links: np.ndarray,
    spans: np.ndarray,
    edges: np.ndarray,
) -> int:
    """Make the nodes, breadth first, and count them. `spans` gets their first position, end and level."""
    spans[0, 0], spans[0, 1], spans[0, 2] = 0, len(order), 0
    node, nodes = 0, 1
    while node < nodes:
        edges[0], edges[1], children = spans[node, 0], spans[node, 1], 1
        while children < FAN:
            largest = 0
            for child in range(1, children):
                if edges[child + 1] - edges[child] > edges[largest + 1] - edges[largest]:
                    largest = child
            first, end = edges[largest], edges[largest + 1]
            if end - first <= LEAF:
                break
            for child in range(children, largest, -1):
                edges[child + 1] = edges[child]
            if keys[first] != keys[end - 1]:
                edges[largest + 1] = _first_with_top_bit(keys, first, end)
            else:
                edges[largest + 1] = _halve_widest_column(order, points, stride, first, end)
            children += 1
        for child in range(FAN):
            link = 0
            if child < children:
                first, end = edges[child], edges[child + 1]
                link = first << SIZE_BITS | end - first
                if end - first > LEAF:
                    spans[nodes, 0], spans[nodes, 1], spans[nodes, 2] = first, end, spans[node, 2] + 1
                    link, nodes = nodes << SIZE_BITS, nodes + 1
            links[node * FAN + child] = link
        node += 1
    return nodes


@part
def _first_with_top_bit(keys: np.ndarray, first: int, end: int) -> int:
    """Where the highest bit on which these sorted keys differ becomes 1."""
    last, size = keys[end - 1], end - first
    differing = keys[first] ^ last
    while size > 1:
        half = size >> 1
        # Two numbers share their top bit just when their exclusive-or is below their conjunction.
        other = keys[first + half] ^ last
        first += half * ((other ^ differing) < (other & differing))
        size -= half
    return first + 1


@part
def _halve_widest_column(order: np.ndarray, points: np.ndarray, stride: int, first: int, end: int) -> int:
    """Partition rows that the grid cannot tell apart, such as a tight cluster, and return the cut."""
    widest, width, middle = 0, 0.0, 0.0
    for column in range(0, len(points), stride):
        low = high = points[column + first]
        for position in range(column + first, column + end):
            low, high = min(low, points[position]), max(high, points[position])
        if high - low > width:
            widest, width, middle = column, high - low, low + (high - low) / 2
    cut = first
    for position in range(first, end):
        below = points[widest + position] < middle
        order[cut], order[position] = order[position], order[cut]
        for column in range(0, len(points), stride):
            points[column + cut], points[column + position] = points[column + position], points[column + cut]
        cut += below
    return cut if first < cut < end else (first + end) // 2


@inline()
def _enclose(boxes: Memory, box: Value, values: Memory, lows: Value, highs: Value, count: Value) -> None:
    """Set a child's side to the least of `count` values at `lows` and the greatest of those at `highs`."""
    valid = first_lanes(count, LEAF)
    boxes[box] = values.load(lows, LEAF, count).where(valid, torch.inf).fold(Value.minimum)
    boxes[box + FAN] = values.load(highs, LEAF, count).where(valid, -torch.inf).fold(Value.maximum)


@kernel
def _fit_boxes(tree: Tree, columns: int) -> None:
    """Children come after their parents, so go backwards. An absent child's box is inside out."""
    for slot in range(len(tree.links) - 1, -1, -1):
        link = tree.links[slot]
        target, size = link >> SIZE_BITS, link & ((1 << SIZE_BITS) - 1)
        for column in range(columns):
            box = (slot // FAN * columns + column) * 2 * FAN + slot % FAN
            if size:
                first = column * tree.stride + target
                _enclose(tree.boxes, box, tree.points, first, first, size)
            elif link:
                first = (target * columns + column) * 2 * FAN
                _enclose(tree.boxes, box, tree.boxes, first, first + FAN, FAN)
            else:
                tree.boxes[box], tree.boxes[box + FAN] = np.inf, -np.inf

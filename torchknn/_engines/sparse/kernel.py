"""One query at a time: add up its totals, then go through the rows in order with a heap of the best."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types

from torchknn._core.arithmetic import signed_key
from torchknn._core.ranking import EMPTY_SLOT
from torchknn._engines.compiled.codegen.jit import inline, kernel, part
from torchknn._engines.compiled.codegen.simd import Value

from . import bound
from .bound import COSINE, DOT, EUCLIDEAN, MANHATTAN, UNDERFLOW, UNTOUCHED
from .pairs import Csr, Packed, measure_pair
from .postings import Postings, Terms

TILE = 64
"""Rows are ruled out so many at a time. If the query touched none of them, none is even looked at."""

_shared_term, _estimate, _as_distance = part(bound.shared_term), part(bound.estimate), part(bound.as_distance)


class Index(NamedTuple):
    space: Any
    rows: Csr
    postings: Postings
    least_sizes: np.ndarray  # in each tile


class Asked(NamedTuple):
    queries: Csr
    terms: Terms
    k: int
    last_key: int
    allowed: np.ndarray  # empty if all are
    tie_counts: np.ndarray  # empty if ties are not wanted
    tie_rows: np.ndarray


class Scratch(NamedTuple):
    """A thread's own. Between queries, all is untouched."""

    totals: np.ndarray
    touched: np.ndarray  # for each tile


class Found(NamedTuple):
    """`RaggedLists` with room to spare."""

    counts: np.ndarray
    keys: np.ndarray
    distances: np.ndarray
    rows: np.ndarray


@kernel
def answer(
    index: Index, asked: Asked, start: int, stop: int, scratch: Scratch, packed: Packed, found: Found
) -> tuple[int, int]:
    """Answer queries while `found` has room. Returns the first that is left, and the entries written."""
    used = 0
    for query in range(start, stop):
        if used + asked.k > len(found.keys):
            return query, used
        keys, rows = found.keys[used:], found.rows[used:]
        _add_totals(index.postings, asked, query, scratch)
        count = _select(index, asked, query, scratch, packed, keys, rows)
        for size in range(count - 1, 0, -1):  # the heap becomes a sorted list
            key, row = keys[size], rows[size]
            keys[size], rows[size] = keys[0], rows[0]
            _replace_worst(keys, rows, size, key, row)
        for place in range(count):
            if place == 0 or keys[place] != keys[place - 1]:
                measure_pair(index.space, asked.queries, query, index.rows, rows[place], packed)
            found.distances[used + place] = packed.distance[0]
        found.counts[query] = count
        used += count
        _clear(scratch)
    return stop, used


@part
def _add_totals(postings: Postings, asked: Asked, query: int, scratch: Scratch) -> None:
    terms, own = asked.terms, range(asked.queries.offsets[query], asked.queries.offsets[query + 1])
    totals, met = scratch.totals, 0
    for term in own:
        weight, span = terms.weights[term], slice(terms.first[term], terms.stop[term])
        rows, values = postings.rows[span], postings.values[span]
        met += len(rows)
        if postings.kind == MANHATTAN:  # a constant kind keeps the choice out of the loop
            for place in range(len(rows)):
                totals[rows[place]] += _shared_term(MANHATTAN, weight, np.float64(values[place]))
        else:
            for place in range(len(rows)):
                totals[rows[place]] += _shared_term(DOT, weight, np.float64(values[place]))
    if met > 2 * len(scratch.touched):
        for tile in range(len(scratch.touched)):
            scratch.touched[tile] = True
        return
    for term in own:
        for place in range(terms.first[term], terms.stop[term]):
            scratch.touched[postings.rows[place] // TILE] = True


@part
def _clear(scratch: Scratch) -> None:
    for tile in range(len(scratch.touched)):
        if scratch.touched[tile]:
            scratch.touched[tile], totals = False, scratch.totals[tile * TILE :]
            for place in range(TILE):
                totals[place] = UNTOUCHED


@part
def _select(
    index: Index, asked: Asked, query: int, scratch: Scratch, packed: Packed, keys: Any, rows: Any
) -> int:
    """Fill a heap with the worst row on top, and return its size. A second round lists that row's ties."""
    kind, sizes, k = index.postings.kind, index.postings.sizes, asked.k
    size, tolerance = asked.terms.sizes[query], asked.terms.tolerance
    count = tied = 0
    for listing_ties in (False, True):
        if listing_ties and (count < k or not len(asked.tie_counts)):
            break
        limit = _limit(kind, keys[0] if listing_ties else asked.last_key, True)
        for tile in range(len(scratch.touched)):
            if not _may_hold(index, scratch, tile, size, tolerance, limit):
                continue
            for row in range(tile * TILE, min(tile * TILE + TILE, len(sizes))):
                value, error = _estimate(kind, scratch.totals[row], size, sizes[row], tolerance)
                if value - error >= limit or (len(asked.allowed) and not asked.allowed[row]):
                    continue
                key = _key(_as_distance(kind, value - error))
                if np.isnan(value) or key != _key(_as_distance(kind, value + error)):
                    key = measure_pair(index.space, asked.queries, query, index.rows, row, packed)
                if listing_ties:
                    if key == keys[0] and tied < asked.tie_rows.shape[1]:
                        asked.tie_rows[query, tied] = row
                    tied += key == keys[0]
                    continue
                if count < k and key <= asked.last_key:
                    _push(keys, rows, count, key, row)
                    count += 1
                elif count == k and key < keys[0]:  # a later row loses a tie
                    _replace_worst(keys, rows, k, key, row)
                if count == k:
                    limit = _limit(kind, keys[0], False)
    if len(asked.tie_counts):
        listed = 0
        for place in range(count):
            listed += keys[place] == keys[0]
        asked.tie_counts[query] = tied if tied > listed else 0
    return count


@part
def _may_hold(index: Index, scratch: Scratch, tile: int, size: float, tolerance: float, limit: float) -> bool:
    """Whether a tile may have a row below the limit."""
    kind = index.postings.kind
    if not scratch.touched[tile]:
        value, error = _estimate(kind, UNTOUCHED, size, index.least_sizes[tile], tolerance)
        return not value - error >= limit
    totals, sizes = scratch.totals[tile * TILE :], index.postings.sizes[tile * TILE : tile * TILE + TILE]
    if kind == COSINE:  # constant kinds, so that each loop is vectorised
        return _any_below(COSINE, totals, size, sizes, tolerance, limit)
    if kind == DOT:
        return _any_below(DOT, totals, size, sizes, tolerance, limit)
    if kind == EUCLIDEAN:
        return _any_below(EUCLIDEAN, totals, size, sizes, tolerance, limit)
    return _any_below(MANHATTAN, totals, size, sizes, tolerance, limit)


@part
def _any_below(kind: int, totals: Any, size: float, sizes: Any, tolerance: float, limit: float) -> bool:
    if len(sizes) < TILE:
        return True
    beyond = 0
    for place in range(TILE):
        value, error = _estimate(kind, totals[place], size, sizes[place], tolerance)
        beyond += value - error >= limit
    return beyond < TILE


@part
def _limit(kind: int, key: int, inclusive: bool) -> float:
    """An estimate from which on a row's key is at least `key` or, if `inclusive`, above it.

    A key is the bits of a distance, and covers at least 2^-33 and at most 2^-32 of that on either side.
    """
    if key >= EMPTY_SLOT - 1:
        return np.inf
    if key == 0 and kind != DOT and not inclusive:
        return -np.inf
    distance = _distance_of(key)
    if inclusive:
        distance += abs(distance) * 2.0**-31 + UNDERFLOW
    elif abs(distance) > UNDERFLOW:
        distance -= abs(distance) * 2.0**-34
    return max(distance * distance, UNDERFLOW) if kind == EUCLIDEAN else distance


@inline(types.int64)
def _key(distance: Value) -> Value:
    return signed_key(distance)


@inline(types.float64)
def _distance_of(key: Value) -> Value:
    return (-(-key).view(torch.float64)).where(key < 0, key.view(torch.float64))


@part
def _push(keys: Any, rows: Any, place: int, key: int, row: int) -> None:
    """Add a row that is later than all in the heap."""
    while place > 0 and keys[(place - 1) >> 1] <= key:
        parent = (place - 1) >> 1
        keys[place], rows[place] = keys[parent], rows[parent]
        place = parent
    keys[place], rows[place] = key, row


@part
def _replace_worst(keys: Any, rows: Any, size: int, key: int, row: int) -> None:
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and _behind(keys[child + 1], rows[child + 1], keys[child], rows[child]):
            child += 1
        if not _behind(keys[child], rows[child], key, row):
            break
        keys[place], rows[place] = keys[child], rows[child]
        place = child
    keys[place], rows[place] = key, row


@part
def _behind(key: int, row: int, other_key: int, other_row: int) -> bool:
    return key > other_key or (key == other_key and row > other_row)

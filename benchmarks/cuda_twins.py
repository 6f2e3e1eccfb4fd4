"""Torch twins of the Triton kernels, for counting at sizes that Triton's interpreter cannot reach.

A twin takes a launch's own arguments and fills its outputs. The tests hold each twin to its kernel.
"""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchknn._core.metric import Kind, Metric, Points
from torchknn._core.ranking import EMPTY_SLOT, NeighborLists, merge
from torchknn._engines.interface import Request
from torchknn._engines.tensor.bounds.coding import UNBOUNDED
from torchknn._engines.tensor.candidates import Ask, reach
from torchknn._engines.tensor.finish import Finish, cut

_METRICS = {kind.value: Metric.named(kind.name.lower(), 2) for kind in Kind if kind != Kind.GENERAL}


def run(kernel: str, arguments: dict[str, Any]) -> int:
    """Do a launch's work, and return its traffic in bytes."""
    launch, name = SimpleNamespace(**arguments), kernel.split(".")[1]
    traffic = sum(value.nbytes for value in arguments.values() if isinstance(value, Tensor))
    with torch._C.DisableTorchFunction():
        globals()[name](launch)
    if name == "measure":  # it reads the listed rows, each time that they are listed
        traffic += launch.pairs * launch.columns * launch.points.element_size() - launch.points.nbytes
    return traffic


def encode(a: Any) -> None:
    places = torch.arange(a.padded_count)
    for block in places.split(max(1, (1 << 17) // a.columns)):
        points, some = block % a.tile * a.tiles + block // a.tile, slice(int(block[0]), int(block[-1]) + 1)
        present = points < a.count
        values = Points(a.points, a.scales).take(points * present).coordinates().mul_(present[:, None])
        values = values if a.centre is None else values.sub_(a.centre)
        framed = values.mul_(2.0**a.exponent).float().clamp_(-a.clamp, a.clamp)
        framed = torch.nn.functional.pad(framed, (0, a.padded_columns - a.columns))
        if a.codes.dtype == torch.float16:
            a.codes[some] = framed.hardshrink(2.0**-14)
            rounded = a.codes[some].float()
            lengths = rounded.norm(dim=1)
            errors = (framed - rounded).norm(dim=1) + lengths * 2.0**-22 + 2.0**-40
            terms = a.length * lengths**2 - a.error * errors**2
            if a.SIGNED:
                terms[framed.abs().amax(1) >= a.clamp] = UNBOUNDED
        else:
            a.codes[:, some], terms = framed.T, framed.abs().sum(1) * a.is_query
        a.terms[some] = terms.where(present, math.inf)


def least_products(a: Any) -> None:
    def totals(queries: Tensor, places: slice) -> Tensor:
        products = a.queries[queries].float() @ a.rows[places].float().T
        return (a.row_terms[places] - 2 * products) + a.query_terms[queries, None]

    _store_least(a, a.queries[: a.count], totals, a.SIGNED)


def least_differences(a: Any) -> None:
    def between(queries: Tensor, rows: Any) -> Tensor:
        sides = a.queries[:, queries].T.contiguous(), a.rows[:, rows].T.contiguous()
        norms = torch.cdist(*sides, a.p if a.POWER else math.inf, "donot_use_mm_for_euclid_dist")
        return (norms**a.p if a.POWER else norms).clamp_(max=3e38) + a.row_terms[rows]

    def in_spans(queries: Tensor, places: slice) -> Tensor:
        table = torch.empty(len(queries), places.stop - places.start)
        spans, owners = torch.stack([a.first[queries], a.stop[queries]], 1).unique(dim=0, return_inverse=True)
        for number, (first, stop) in enumerate(spans):
            rows = first + torch.arange(places.start, places.stop)
            found = between(queries[owners == number], rows * (rows < stop))
            table[owners == number] = found.where(rows < stop, math.inf)
        return table

    if a.first is None:
        _store_least(a, a.queries.T[: a.count], between, False)
    else:
        _store_least(a, torch.arange(a.count)[:, None], in_spans, False)


def _store_least(a: Any, codes: Tensor, totals: Callable[[Tensor, slice], Tensor], signed: bool) -> None:
    """Queries with equal `codes` are computed once."""
    values = codes.contiguous().numpy()
    _, firsts, copies = np.unique(
        values.view(f"V{values[0].nbytes}")[:, 0], return_index=True, return_inverse=True
    )
    step = max(1, min(16, (1 << 22) // (len(firsts) * a.TILE)))
    for tile in range(0, a.tiles, step):
        stop = min(tile + step, a.tiles)
        bits = totals(torch.from_numpy(firsts), slice(tile * a.TILE, stop * a.TILE)).view(torch.int32)
        packed = (_flipped(bits) if signed else bits).unflatten(1, (-1, a.TILE)) & -a.TILE
        packed |= torch.arange(a.TILE, dtype=torch.int32)
        a.out[:, tile:stop] = packed.topk(a.depth, largest=False).values[copies]


def _flipped(bits: Tensor) -> Tensor:
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def unpack(a: Any) -> None:
    member, tile, bits = a.packed & (a.TILE - 1), a.places // a.depth, a.packed & -a.TILE
    total = (_flipped(bits) if a.SIGNED else bits).view(torch.float32).double()
    if a.SIGNED:
        bound = (total / 2 * 2.0**-a.exponent).where(total >= UNBOUNDED / 2, -math.inf)
    else:
        inner = min(a.p, 1)
        bound = (total.clamp(max=3e38) * a.kept - a.vanished).clamp(min=0) ** (inner / a.p if a.POWER else 1)
        if a.query_terms is not None:
            bound = (bound - a.query_terms[: a.count, None].double() ** inner * a.share - a.floor).clamp(
                min=0
            )
        bound **= 1 / inner
    hidden = total == math.inf
    a.bounds[:] = (bound * 2.0**-a.exponent).clamp(max=1e300).masked_fill(hidden, math.inf)
    rows = member * a.tiles + tile if a.first is None else a.first[:, None] + tile * a.TILE + member
    a.rows[:] = rows.masked_fill(hidden, EMPTY_SLOT)
    lasts = a.bounds.where((a.places % a.depth == a.depth - 1) & (a.depth < a.TILE), math.inf).amin(1)
    a.rest[:, 0] = lasts if a.whole else lasts.minimum(a.bounds.amax(1))


def measure(a: Any) -> None:
    finish = Finish(Points(a.points, a.point_scales), _METRICS.get(a.KIND) or Metric.named("minkowski", a.P))
    a.keys[:], a.distances[:], _ = finish.measure(Points(a.queries, a.query_scales), a.rows)


def rank(a: Any) -> None:
    metric, lists = (
        _METRICS.get(a.KIND) or _METRICS[Kind.MANHATTAN],
        merge([NeighborLists(a.keys, a.distances, a.rows)], a.width),
    )
    found = cut(lists, Ask(Request(a.k, tie_room=max(0, a.tie_width - a.k)), a.width, 1, 0))
    a.best_keys[:], a.best_distances[:], a.best_rows[:] = found[:3]
    if found.tie_counts is not None and found.tie_rows is not None:
        a.tie_counts[:], a.tie_rows[:] = found.tie_counts, found.tie_rows
    columns = round((a.slack / 1.001 - 2.0**-29) * 2.0**50) - 256  # from `Metric.slack`
    proved = a.rest > reach(metric, found.distances[:, -1:].clamp(max=a.limit), columns).clamp(max=1e308)
    sound = (a.bounds <= reach(metric, a.distances, columns)).all(1)
    a.status[:] = (~proved[:, 0]).to(torch.int8).where(sound, 2)

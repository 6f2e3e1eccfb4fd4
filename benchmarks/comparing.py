"""Timing a search beside its peers, with every side's answers checked first."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer
from rich.console import Console
from rich.table import Table

from . import contenders, measuring
from .workloads import Workload

_CHECKED_VALUES = 1 << 26
_WARMING_SECONDS = 1.3
"""Small jobs reach their steady state in this time."""


class Search(NamedTuple):
    """What every side is asked. With a `radius`, k is unused."""

    rows: np.ndarray
    queries: np.ndarray
    k: int = 10
    p: float = 2.0
    metric: str = "minkowski"
    radius: float = math.inf
    mask: np.ndarray | None = None
    groups: np.ndarray | None = None
    query_groups: np.ndarray | None = None


class Side(NamedTuple):
    """`run` is timed. `found` turns its result into the rows that each query found."""

    run: Callable[[], Any]
    found: Callable[[Any], Any] = lambda result: result


class Comparison(NamedTuple):
    """`target` is a ratio to the fastest peer, or `microseconds`. `load` raises OSError without data."""

    name: str
    load: Callable[[], Search]
    ours: Callable[[Search], Side]
    peers: dict[str, Callable[[Search], Side]]
    target: float = 1
    microseconds: float | None = None


def knn(search: Search) -> Side:
    import torchknn

    options = {name: getattr(search, name) for name in ("p", "metric", "mask", "groups", "query_groups")}
    return Side(lambda: torchknn.knn(search.queries, search.rows, search.k, **options).indices)


def peers(*names: str) -> dict[str, Callable[[Search], Side]]:
    """These `contenders.CPU`, each building its index and then searching it."""

    def side(name: str) -> Callable[[Search], Side]:
        def prepare(search: Search) -> Side:
            job, labels = (
                Workload("", Any, search.k, search.p, search.metric),
                np.arange(len(search.rows)) % 2,
            )
            return Side(lambda: contenders.CPU[name](job, search.rows, labels).neighbors(search.queries))

        return prepare

    return {name: side(name) for name in names}


def true_distances(search: Search, rows: np.ndarray, query: int) -> np.ndarray:
    """The oracle, in float64. Rows that the query may not find are infinitely far."""
    point = search.queries[query].astype(np.float64)
    if search.metric == "dot":
        distances = -(rows @ point)
    elif search.metric == "haversine":
        up, across = np.sin((rows - point) / 2).T ** 2
        distances = 2 * np.arcsin(np.sqrt(up + np.cos(rows[:, 0]) * np.cos(point[0]) * across))
    else:
        distances = measuring.true_distances(Workload("", Any, 1, search.p, search.metric), rows, point)
    if search.mask is not None:
        distances[~search.mask] = np.inf
    if search.query_groups is not None:
        distances[search.groups != search.query_groups[query]] = np.inf
    return distances


def share_right(search: Search, found: Any) -> float:
    """The share of some queries whose rows are the true ones; any tied row will do."""
    rows, right = search.rows.astype(np.float64), []
    count = min(len(search.queries), measuring.CHECKED_QUERIES, max(3, _CHECKED_VALUES // rows.size))
    for query in np.linspace(0, len(search.queries) - 1, count).astype(int):
        distances, chosen = true_distances(search, rows, query), np.asarray(found[query]).ravel()
        size = search.k if search.radius == math.inf else int((distances <= search.radius).sum())
        true = np.sort(np.partition(distances, max(size - 1, 0))[:size])
        right.append(
            len(np.unique(chosen)) == len(chosen) == size
            and np.allclose(np.sort(distances[chosen]), true, rtol=1e-9, atol=1e-14)
        )
    return float(np.mean(right))


def time_side(
    table: Callable[[], Sequence[Comparison]], number: int, peer: str | None
) -> tuple[float, float]:
    """The median seconds of torchknn or of a peer, and its share of right answers."""
    comparison = table()[number]
    search = comparison.load()
    side = (comparison.ours if peer is None else comparison.peers[peer])(search)
    right = share_right(search, side.found(side.run()))
    if (first := measuring.median_seconds(side.run, 0, 1)) > 1:
        return first, right
    spent = 0.0
    while peer is None and first < 0.1 and spent < _WARMING_SECONDS:
        spent += measuring.median_seconds(side.run, 0, 1)
    return measuring.median_seconds(side.run, 0.5), right


def compare(table: Callable[[], Sequence[Comparison]], *, one_core: bool = False) -> None:
    """Be the command that runs a table of comparisons."""

    def main(
        words: Annotated[
            list[str] | None, typer.Argument(help="Run the rows that hold one of these.")
        ] = None,
    ) -> None:
        if one_core:
            os.environ["OMP_NUM_THREADS"] = "1"
            if hasattr(os, "sched_setaffinity"):
                os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        shown = Table("workload", "torchknn, ms", "fastest peer", "peer, ms", "peer right", "ratio", "target")
        for number, comparison in enumerate(table()):
            chosen = not words or any(word in comparison.name for word in words)
            if chosen and (cells := _cells(table, number, comparison)):
                shown.add_row(comparison.name, *cells)
        Console(width=130).print(shown)

    typer.run(main)


def _cells(table: Callable[[], Sequence[Comparison]], number: int, comparison: Comparison) -> list[str]:
    log = Console(stderr=True, markup=False, highlight=False)
    try:
        (ours, right), *theirs = (
            measuring.in_new_process(time_side, table, number, peer) for peer in (None, *comparison.peers)
        )
    except (OSError, ImportError) as error:
        log.print(f"{comparison.name}: skipped, {error}")
        return []
    if right < 1:
        raise SystemExit(f"{comparison.name}: torchknn answered only {right:.0%} of the queries rightly")
    (best, share), peer = min(zip(theirs, comparison.peers, strict=True))
    log.print(f"{comparison.name}: {best / ours:.2f}x")
    target = f"{comparison.target:g}{' MISSED' * (best / ours < comparison.target)}"
    if comparison.microseconds is not None:
        target = f"{comparison.microseconds:g} us{' MISSED' * (ours * 1e6 > comparison.microseconds)}"
    return [f"{ours * 1000:,.3f}", peer, f"{best * 1000:,.3f}", f"{share:.0%}", f"{best / ours:.2f}", target]

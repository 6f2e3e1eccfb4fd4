"""Jobs that the scan finishes sooner than a search could be planned."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from torchknn._core.arrays import FLOATS
from torchknn._core.inputs import plain_array, plain_tensor
from torchknn._core.metric import Metric
from torchknn._engines.choice import COMPILER
from torchknn._engines.compiled.costs import (
    WORTH_A_THREAD,
    listing_nanoseconds,
    measure_nanoseconds,
    scan_nanoseconds,
)
from torchknn._engines.compiled.declarations import SCAN
from torchknn._engines.declaration import load

from .neighbors import Neighbors
from .part import CompilerFailure, guarded

if TYPE_CHECKING:
    from torchknn._engines.compiled.scan.lookup import Scanner

LONGEST_LIST = 256


@lru_cache(maxsize=256)
def most_rows(metric: Metric, columns: int, k: int, queries: int) -> float:
    """How many rows these queries can scan before threads, or another engine, might be quicker."""
    listing = listing_nanoseconds(queries * k, measure_nanoseconds(metric, columns))
    return (2 * WORTH_A_THREAD - listing) / scan_nanoseconds(queries, 1, columns)


@lru_cache(maxsize=16)
def scanner(metric: Metric, columns: int, k: int) -> "Scanner | None":
    """None if numba fails."""
    try:
        return guarded(SCAN, lambda: load("compiled.scan.lookup:Scanner")(metric, columns, k))
    except CompilerFailure as failure:
        failure.give_up()
        return None


def small_knn(queries: Any, references: Any, k: Any, p: Any, name: Any) -> Neighbors | None:
    """`knn` on small tables of floats, with no filter. None for any other job, and for any bad input."""
    plain = type(k) is int and type(p) in (float, int) and type(name) is str
    if not (plain and COMPILER.started and not COMPILER.broken):
        return None
    rows, points = plain_array(references, _is_table), plain_array(queries, _is_table)
    if rows is None or points is None or points.shape[1] != rows.shape[1]:
        return None
    (count, columns), narrow = rows.shape, rows.itemsize == points.itemsize == 4
    metric, most = _limit(name, p, columns, k, len(points))
    if not 0 < k <= count <= most or (scan := _scanner_named(name, p, columns, k)) is None:
        return None
    if not (scan.passes(rows) and scan.passes(points)):
        return None
    if not metric.takes_any(narrow):
        metric.check(plain_tensor(rows))
        metric.check(plain_tensor(points))
    distances, indices = scan.nearest(rows, points, narrow)
    return Neighbors(torch.from_numpy(distances), torch.from_numpy(indices))


def _is_table(array: np.ndarray) -> bool:
    return array.ndim == 2 and array.dtype in FLOATS and array.size > 0


# These two go by a metric's name, which is quicker to hash.
@lru_cache(maxsize=256)
def _limit(name: str, p: float, columns: int, k: int, queries: int) -> tuple[Metric, float]:
    metric = Metric.named(name, p)
    return metric, most_rows(metric, columns, k, queries) if k <= LONGEST_LIST and not metric.embeds else 0


@lru_cache(maxsize=8)
def _scanner_named(name: str, p: float, columns: int, k: int) -> "Scanner | None":
    return scanner(Metric.named(name, p), columns, k)

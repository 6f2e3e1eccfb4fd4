"""Jobs that the scan finishes sooner than a search could be planned."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from torchknn._core.arrays import FLOATS
from torchknn._core.inputs import plain_array
from torchknn._core.metric import Metric
from torchknn._engines.choice import COMPILER
from torchknn._engines.compiled.costs import WORTH_A_THREAD, measure_nanoseconds, scan_nanoseconds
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
    measuring = queries * k * (measure_nanoseconds(metric, columns) + 15)
    return (2 * WORTH_A_THREAD - measuring) / scan_nanoseconds(queries, 1, columns)


@lru_cache(maxsize=16)
def scanner(metric: Metric, columns: int, k: int) -> "Scanner | None":
    """None if numba fails."""
    try:
        return guarded(SCAN, lambda: load("compiled.scan.lookup:Scanner")(metric, columns, k))
    except CompilerFailure as failure:
        assert isinstance(failure.__cause__, Exception)
        COMPILER.give_up(failure.__cause__)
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
    metric, scan, most = _planned(name, p, columns, k, len(points))
    if scan is None or not (k <= count <= most and scan.passes(rows) and scan.passes(points)):
        return None
    if not metric.takes_any(narrow):
        metric.check(torch.from_numpy(rows))
        metric.check(torch.from_numpy(points))
    distances, indices = scan.nearest(rows, points, narrow)
    return Neighbors(torch.from_numpy(distances), torch.from_numpy(indices))


def _is_table(array: np.ndarray) -> bool:
    return array.ndim == 2 and array.dtype in FLOATS and array.size > 0


@lru_cache(maxsize=256)
def _planned(name: str, p: float, columns: int, k: int, queries: int) -> tuple[Metric, Any, float]:
    metric = Metric.named(name, p)
    most = most_rows(metric, columns, k, queries) if 0 < k <= LONGEST_LIST and not metric.embeds else 0
    return metric, scanner(metric, columns, k) if most >= max(k, 1) else None, most

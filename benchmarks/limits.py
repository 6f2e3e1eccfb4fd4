"""How torchknn behaves at its edges: growth, memory, hard data, and the first compile.

python -m benchmarks.limits
"""

import os
import tempfile
from collections.abc import Iterator
from functools import partial

import numpy as np
from rich.console import Console
from rich.table import Table

from . import measuring, workloads


def search(rows: np.ndarray, queries: np.ndarray, **options: object) -> tuple[float, float | None]:
    """The seconds and the extra megabytes of one warm `knn` call at k=10."""
    from torchknn import knn

    knn(queries[:300], rows[:20_000], 10, **options)
    run = partial(knn, queries, rows, 10, **options)
    peak = measuring.peak_megabytes(run)
    return measuring.median_seconds(run, 1), peak


def normal(count: int, columns: int, asked: int) -> tuple[float, float | None]:
    data = workloads.normal(count, columns, asked)()
    return search(data.rows, data.queries)


def hard(kind: str) -> tuple[float, float | None]:
    points, random = workloads.normal(105_000, 128, 0)().rows, np.random.default_rng(1)
    if kind == "normal, float32 screen":
        from torchknn._engines.compiled.screen import products

        products.HAS_BYTE_DOT = False
    elif kind == "one huge column":
        points[:, 0] *= 1e4
    elif kind == "tight clusters far apart":
        points += points[random.integers(8, size=len(points))] * 1e4
    elif kind == "sorted far to near":
        points[:5000] = points[0] + points[:5000] * 0.1
        points[5000:] = points[5000:][np.argsort(-np.linalg.norm(points[5000:] - points[0], axis=1))]
    elif kind == "two distinct rows":
        points[5000:] = points[random.integers(2, size=100_000)]
    elif kind == "0/1 columns":
        points = (points > 0).astype(np.float32)
    return search(points[5000:], points[:5000])


def first_call(engine: str) -> tuple[float, None]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NUMBA_CACHE_DIR"] = folder
        from torchknn import knn

        rows = np.arange(4000).reshape(-1, 4) % 100  # copies and cosine each need a kernel of their own
        return measuring.median_seconds(
            partial(knn, rows, rows, 1, metric="cosine", engine=engine), 0, 1
        ), None


def cases() -> Iterator[tuple[str, partial]]:
    for columns, asked in ((3, 100_000), (64, 2_000)):
        for count in (100_000, 1_000_000, 10_000_000):
            yield f"normal {count:,} x {columns}, {asked:,} queries", partial(normal, count, columns, asked)
    kinds = "normal", "normal, float32 screen", "one huge column", "tight clusters far apart"
    for kind in (*kinds, "sorted far to near", "two distinct rows", "0/1 columns"):
        yield f"100,000 x 128, 5,000 queries: {kind}", partial(hard, kind)
    for engine in ("tree", "screen"):
        yield f"first call on a new install: {engine}", partial(first_call, engine)


def main() -> None:
    table = Table("case", "seconds", "peak MB beyond the data")
    for name, case in cases():
        seconds, peak = measuring.in_new_process(case)
        table.add_row(name, f"{seconds:.3g}", "" if peak is None else f"{peak:.0f}")
    Console(width=110).print(table)


if __name__ == "__main__":
    main()

"""Time the inputs that suit torchknn's engines least, on one core, beside the fastest peer of each.

    python -m benchmarks.cliffs [WORD ...]

Each side runs warm in a process of its own. Unless a row says `built`, the time includes the index.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import workloads
from .comparing import Comparison, Search, Side, compare, knn, peers
from .questions import normal


def split(points: np.ndarray, queries: int, **options: Any) -> Search:
    points = np.ascontiguousarray(points, np.float32)
    return Search(points[queries:], points[:queries], **options)


def timestamps() -> Search:
    points = normal(410_000, 33, 0).rows
    points[:, 0] = np.random.default_rng(1).uniform(0, 3e7, len(points))
    return split(points, 10_000)


def rank_two() -> Search:
    return split(normal(220_000, 2, 0).rows @ np.random.default_rng(1).standard_normal((2, 48)), 20_000)


def one_hot() -> Search:
    return split(np.eye(1000)[np.random.default_rng(0).integers(1000, size=5000)], 1000, k=20)


def tags() -> Search:
    """Three tags of a thousand in each row."""
    chosen = np.random.default_rng(0).integers(1000, size=(3, 5000))
    return split(np.eye(1000)[chosen].max(0), 1000, k=50, metric="cosine")


def near_duplicates() -> Search:
    originals = normal(200, 384, 0).rows[np.random.default_rng(1).integers(200, size=52_000)]
    return split(originals + 1e-3 * normal(52_000, 384, 0).rows, 2000)


def binary() -> Search:
    return split(normal(4000, 180, 0).rows > 0.7, 1000, k=5, p=1.0)


def real(name: str, **options: Any) -> Search:
    """A table's first 5,000 rows, without its column of labels, which is the first or the last."""
    cells = np.loadtxt(workloads.table_path(name), str, delimiter=",", skiprows=1, max_rows=5000)
    numbers = cells[:, 1:] if cells[0, 0].isalpha() else cells[:, :-1]
    points = np.random.default_rng(0).permutation(numbers.astype(np.float32))
    return split(points, len(points) // 5, k=5, **options)


def built(search: Search, before: Callable[[Any], object] = lambda index: None) -> Side:
    import torchknn

    index = torchknn.NeighborIndex(search.rows)
    index.build()
    before(index)
    return Side(lambda: index.search(search.queries, search.k).indices)


def after_odd_queries(search: Search) -> Side:
    return built(
        search, lambda index: [index.search(search.queries[:1] * size, search.k) for size in (0, 1e9)]
    )


def pykdtree(search: Search, *, reused: bool = False) -> Side:
    from pykdtree.kdtree import KDTree

    tree = KDTree(search.rows) if reused else None
    return Side(lambda: (tree or KDTree(search.rows)).query(search.queries, search.k)[1])


def faiss_knn(search: Search) -> Side:
    import faiss

    return Side(lambda: faiss.knn(search.queries, search.rows, search.k)[1])


def growing(search: Search, steps: int, make: Callable[[np.ndarray], Any]) -> Side:
    """Add the last rows one by one, with a search after each."""

    def run() -> Any:
        index = make(search.rows[:-steps])
        for row in search.rows[-steps:, None]:
            index.add(row)
            found = index.search(search.queries, search.k)[1]
        return found

    return Side(run)


def growing_index(search: Search, steps: int) -> Side:
    import torchknn

    return growing(search, steps, torchknn.NeighborIndex)


def growing_faiss(search: Search, steps: int) -> Side:
    import faiss

    def make(rows: np.ndarray) -> Any:
        index = faiss.IndexFlatL2(rows.shape[1])
        index.add(rows)
        return index

    return growing(search, steps, make)


def table() -> list[Comparison]:
    def level(name: str, load: Callable[[], Search], *names: str, target: float = 1) -> Comparison:
        return Comparison(name, load, knn, peers(*names), target)

    def shaped(rows: int, columns: int, queries: int, k: int) -> tuple[str, Callable[[], Search]]:
        return f"{rows:,} x {columns:,}, {queries:,} q, k={k:,}", partial(normal, rows, columns, queries, k=k)

    def growth(rows: int, steps: int) -> Comparison:
        name, load = f"{steps:,} adds and searches, {rows:,} x 64", partial(normal, rows, 64, 1)
        theirs = {"faiss": partial(growing_faiss, steps=steps)}
        return Comparison(name, load, partial(growing_index, steps=steps), theirs, 1)

    return [
        level("400k x 33 with timestamps, 10k q", timestamps, "cKDTree"),
        level("200k of rank 2 in 48 columns, 20k q", rank_two, "cKDTree"),
        level("4,000 one-hot x 1,000, k=20", one_hot, "faiss"),
        level("4,000 tags x 1,000, cosine, k=50", tags, "faiss"),
        growth(2000, 100),
        growth(20_000, 100),
        growth(20_000, 1000),
        level(*shaped(500, 20_000, 50, 10), "faiss"),
        level(*shaped(2000, 10_000, 200, 10), "faiss"),
        level(*shaped(50_000, 32, 200, 5000), "faiss"),
        level(*shaped(1_000_000, 2, 200, 10_000), "cKDTree"),
        level(*shaped(20_000, 16, 50, 20_000), "faiss", "cdist"),
        Comparison(*shaped(150, 4, 30, 5), knn, {"pykdtree": pykdtree}, microseconds=25),
        Comparison(*shaped(200, 8, 20, 5), knn, {"pykdtree": pykdtree, "faiss": faiss_knn}, microseconds=25),
        Comparison(*shaped(5000, 2, 5000, 1), knn, {"pykdtree": pykdtree}, 1),
        Comparison(
            "one query, built, 200k x 3",
            partial(normal, 200_000, 3, 1),
            built,
            {"pykdtree": partial(pykdtree, reused=True)},
            microseconds=10,
        ),
        level("near-duplicates 50k x 384, 2k q", near_duplicates, "intelex"),
        level("Optical Digits, 3,822 x 64", partial(real, "optdigits.tra"), "intelex", "faiss", target=2),
        level("Letter, 5,000 x 16", partial(real, "letter-recognition.data"), "intelex", "faiss", target=2),
        level("binary 4,000 x 180, p=1", binary, "intelex", target=2),
        level(*shaped(300_000, 5, 30_000, 25), "pykdtree", "intelex", target=2),
        Comparison(
            "after odd queries, built, 100k x 128",
            partial(normal, 100_000, 128, 200),
            after_odd_queries,
            {"torchknn, before them": built},
            0.9,
        ),
    ]


if __name__ == "__main__":
    compare(table, one_core=True)

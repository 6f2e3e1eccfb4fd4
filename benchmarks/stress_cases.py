"""The cases of `benchmarks.stress`, and their data."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import stress_jobs as jobs
from .cases import blobs
from .comparing import Search
from .sklearn_cases import tf_idf

M = 1_000_000


def uniform(rows: int, columns: int, queries: int | None, dtype: Any = np.float32, **options: Any) -> Search:
    points = np.random.default_rng(0).random((rows + (queries or 0), columns), dtype)
    return Search(points[:rows], points[rows:] if queries else None, **options)  # type: ignore[arg-type]


def clustered(rows: int, columns: int, queries: int | None, **options: Any) -> Search:
    data = blobs(rows, columns, queries or 0)
    return Search(data.rows, data.queries if queries else None, **options)  # type: ignore[arg-type]


def grouped(search: Search, groups: int) -> Search:
    draw = partial(np.random.default_rng(1).integers, groups)
    return search._replace(groups=draw(size=len(search.rows)), query_groups=draw(size=len(search.queries)))


def masked(search: Search, share: float) -> Search:
    return search._replace(mask=np.random.default_rng(1).random(len(search.rows)) < share)


def crowded(search: Search, first: int) -> Search:
    """The first queries lie where the rows are about sixty times as dense."""
    search.rows[: len(search.rows) // 16] /= 10
    search.queries[:first] /= 10
    return search


def documents(rows: int, queries: int) -> Search:
    table = tf_idf(rows + queries)
    return Search(table[:rows], table[rows:], metric="cosine")


def mapped(search: Search) -> Search:
    np.save("rows.npy", search.rows)
    return search._replace(rows=np.load("rows.npy", mmap_mode="r"))


def few_values(rows: int, columns: int, queries: int, values: int, k: int) -> Search:
    """Whole numbers, which tie in their thousands."""
    points = np.random.default_rng(0).integers(values, size=(rows + queries, columns), dtype=np.uint8)
    return Search(points[:rows], points[rows:], k)


def _reach(rows: int, each: int) -> float:
    """The radius that finds so many of the rows in the unit cube."""
    return (each / rows / (4 / 3 * math.pi)) ** (1 / 3)


CASES: dict[str, Callable[[], jobs.Job]] = {
    "radius 5M x 3, 1M q, 30 each": lambda: jobs.searching(
        uniform(5 * M, 3, M, radius=_reach(5 * M, 30)), 30
    ),
    "radius 1M x 3, 1M q, the first 3% crowded": lambda: jobs.searching(
        crowded(uniform(M, 3, M, radius=_reach(M, 10)), 30_000), 30
    ),
    "radius graph 1M x 3, 30 each": lambda: jobs.searching(uniform(M, 3, None, radius=_reach(M, 30)), 30),
    "radius 700k x 50, 20k q, 500 each": lambda: jobs.searching(
        clustered(700_000, 50, 20_000, radius=64.0), 500
    ),
    "max_distance 5M x 3, 1M q": lambda: jobs.searching(uniform(5 * M, 3, M, radius=_reach(5 * M, 8))),
    "mask of half, 10M x 3, 1M q": lambda: jobs.searching(masked(uniform(10 * M, 3, M), 0.5)),
    "mask of 1%, 2M x 128, 5k q": lambda: jobs.searching(masked(uniform(2 * M, 128, 5000), 0.01)),
    "groups 10,000 x 100 x 64, 100k q": lambda: jobs.searching(grouped(uniform(M, 64, 100_000), 10_000)),
    "groups 20 x 500k x 3, 1M q": lambda: jobs.searching(grouped(uniform(10 * M, 3, M), 20)),
    "clouds 3,200 x 1,024 x 3, k=20": lambda: jobs.clouds(uniform(3200 * 1024, 3, None, k=20), 3200),
    "clouds 320 x 1,024 x 64, k=20": lambda: jobs.clouds(uniform(320 * 1024, 64, None, k=20), 320),
    "graph by cells 700k x 50": lambda: jobs.searching(clustered(700_000, 50, None, k=15), engine="cells"),
    "graph by one sweep 150k x 128": lambda: jobs.searching(
        uniform(150_000, 128, None, k=15), engine="screen"
    ),
    "graph.knn_graph 2M x 3": lambda: jobs.edges(uniform(2 * M, 3, None, k=16), 16, "knn_graph", k=16),
    "graph.radius_graph 2M x 3, 8 each": lambda: jobs.edges(
        uniform(2 * M, 3, None, k=128, radius=0.01), 8, "radius_graph", r=0.01, max_num_neighbors=128
    ),
    "dot 500k x 768, 2k q": lambda: jobs.searching(uniform(500_000, 768, 2000, metric="dot")),
    "haversine 10M, 1M q": lambda: jobs.searching(uniform(10 * M, 2, M, np.float64, metric="haversine")),
    "sparse 1M documents, 1k q": lambda: jobs.searching(documents(M, 1000)),
    "sparse graph of 30k documents": lambda: jobs.searching(
        Search(tf_idf(30_000), None, 100, metric="cosine")
    ),  # type: ignore[arg-type]
    "memory map 5M x 64, 1k q": lambda: jobs.searching(mapped(uniform(5 * M, 64, 1000))),
    "memory map 5M x 64, masked, 5 groups": lambda: jobs.searching(
        masked(grouped(mapped(uniform(5 * M, 64, 1000)), 5), 0.5)
    ),
    "ids, add and remove 4M x 32": lambda: jobs.index_edits(masked(uniform(4 * M, 32, 100), 0.6)),
    "partial_fit and remove 4M x 32": lambda: jobs.model_edits(masked(uniform(4 * M, 32, 100), 0.6)),
    "save and load 3M x 100": lambda: jobs.saving(uniform(3 * M, 100, 6)),
    "shared ties, copies, 5M x 6, 1M q": lambda: jobs.voting(few_values(5 * M, 6, M, 4, 5)),
    "shared ties, regression, 1M x 40, 10k q": lambda: jobs.voting(
        few_values(M, 40, 10_000, 2, 50), "Regressor"
    ),
    "a vote of 3M rows": lambda: jobs.voting(uniform(4 * M, 3, 2, k=3 * M)),
    "probe 400k x 384, 5k q, 20,000 classes": lambda: jobs.probing(400_000, 5000, 20_000),
    "tune 500k x 4, 26 classes": lambda: jobs.tuning(500_000, 26),
    "tune by auc 200k x 4, 10 classes": lambda: jobs.tuning(200_000, 10, "auc"),
    "tune by auc 5k x 4, 3,000 classes": lambda: jobs.tuning(5000, 3000, "auc"),
    **{
        f"sklearn.{name} 1M x 3, 1M q": lambda name=name: jobs.estimator(
            name, uniform(M, 3, M, np.float64, k=jobs.ALL, radius=_reach(M, 30)), 30, radius=_reach(M, 30)
        )
        for name in ("RadiusNeighborsClassifier", "RadiusNeighborsRegressor", "RadiusNeighborsTransformer")
    },
    "sklearn.KNeighborsTransformer 1M x 3, 1M q": lambda: jobs.estimator(
        "KNeighborsTransformer", uniform(M, 3, M, np.float64, k=31), 31, n_neighbors=30
    ),
    "sklearn.LocalOutlierFactor 1M x 3": lambda: jobs.outlier_factors(uniform(M, 3, None, np.float64, k=20)),
    "eval --predictions --importance 5M x 4": lambda: jobs.command("--importance", 5 * M, 4),
    "eval --boundary --report 5M x 4": lambda: jobs.command("--boundary x0,x1 --report page.html", 5 * M, 4),
    "eval, regression, --report 5M x 4": lambda: jobs.command("--report page.html", 5 * M, 4, regress=True),
}

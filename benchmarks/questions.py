"""Time radius searches, clouds, groups, masks, `dot` and `haversine`, beside the fastest peer of each.

    python -m benchmarks.questions [WORD ...]

Each side runs warm in a process of its own, and builds whatever index it needs within the time.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import graph_data, workloads
from .comparing import Comparison, Search, Side, compare, knn, peers


def normal(rows: int, columns: int, queries: int, **options: Any) -> Search:
    data = workloads.normal(rows, columns, queries)()
    return Search(data.rows, data.queries, **options)


def cube() -> Search:
    points = np.random.default_rng(0).random((600_000, 3), np.float32)
    return Search(points[:500_000], points[500_000:], radius=0.0245)


def fashion_axes() -> Search:
    """Fashion-MNIST on its first 50 principal axes, and a radius that finds about 90 rows."""
    points = graph_data.principal_coordinates(70_000)
    return Search(points, points[::7].copy(), radius=700.0)


def clouds(count: int, rows: int, columns: int, k: int) -> Search:
    points, groups = normal(count * rows, columns, 0).rows, np.arange(count).repeat(rows)
    return Search(points, points, k, groups=groups, query_groups=groups)


def tenants() -> Search:
    groups = np.random.default_rng(1).integers(1000, size=110_000)
    return normal(100_000, 64, 10_000, groups=groups[:100_000], query_groups=groups[100_000:])


def masked(rows: int, columns: int, queries: int, share: float) -> Search:
    return normal(rows, columns, queries, mask=np.random.default_rng(1).random(rows) < share)


def places() -> Search:
    random = np.random.default_rng(0)
    angles = np.c_[np.arcsin(random.uniform(-1, 1, 1_100_000)), random.uniform(-np.pi, np.pi, 1_100_000)]
    return Search(angles[:1_000_000], angles[1_000_000:], metric="haversine")


def radius(search: Search) -> Side:
    import torchknn

    return Side(
        lambda: torchknn.radius(search.queries, search.rows, search.radius),
        lambda found: np.split(found.indices.numpy(), found.offsets[1:-1].numpy()),
    )


def napf_radius(search: Search) -> Side:
    import napf

    threads = os.cpu_count()
    return Side(
        lambda: napf.KDT(search.rows, nthread=threads).radius_search(
            search.queries, search.radius**2, True, threads
        )[0]
    )


def faiss_radius(search: Search) -> Side:
    import faiss

    def run() -> Any:
        index = faiss.IndexFlatL2(search.rows.shape[1])
        index.add(search.rows)
        return index.range_search(search.queries, search.radius**2)

    return Side(run, lambda found: np.split(found[2], found[0][1:-1].astype(int)))


def faiss_dot(search: Search) -> Side:
    import faiss

    def run() -> Any:
        index = faiss.IndexFlatIP(search.rows.shape[1])
        index.add(search.rows)
        return index.search(search.queries, search.k)[1]

    return Side(run)


def batch(search: Search, nearest: Callable[[Any], Any]) -> Side:
    import torch

    assert search.groups is not None
    points = torch.from_numpy(search.rows).unflatten(0, (search.groups[-1] + 1, -1))
    firsts = torch.arange(0, len(search.rows), points.shape[1])[:, None, None]
    return Side(lambda: nearest(points), lambda found: (found + firsts).flatten(0, 1))


def batched_knn(search: Search) -> Side:
    import torchknn

    return batch(search, lambda points: torchknn.knn(points, points, search.k).indices)


def batched_cdist(search: Search) -> Side:
    import torch

    return batch(search, lambda points: torch.cdist(points, points).topk(search.k, largest=False).indices)


def faiss_by_group(search: Search) -> Side:
    import faiss

    def members(groups: Any) -> list[np.ndarray]:
        return np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])

    def run() -> np.ndarray:
        found = np.empty((len(search.queries), search.k), np.int64)
        for rows, queries in zip(members(search.groups), members(search.query_groups), strict=True):
            found[queries] = rows[faiss.knn(search.queries[queries], search.rows[rows], search.k)[1]]
        return found

    return Side(run)


def just_those_rows(search: Search) -> Side:
    assert search.mask is not None
    numbers = np.flatnonzero(search.mask)
    return Side(knn(Search(search.rows[numbers], search.queries)).run, lambda found: numbers[found])


def unit_vectors(search: Search) -> Search:
    def on_sphere(angles: np.ndarray) -> np.ndarray:
        north, east = angles.T
        return np.c_[np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]

    return Search(on_sphere(search.rows), on_sphere(search.queries))


def table() -> list[Comparison]:
    on_sphere = {
        "pykdtree, with unit vectors": lambda search: Side(
            lambda: peers("pykdtree")["pykdtree"](unit_vectors(search)).run()
        )
    }
    return [
        Comparison("radius 500k x 3, 100k q, 30 each", cube, radius, {"napf": napf_radius}, 2),
        Comparison("radius 70k x 50, 10k q, 90 each", fashion_axes, radius, {"faiss": faiss_radius}, 3),
        *(
            Comparison(
                "clouds {} x {} x {}, k={}".format(*shape),
                partial(clouds, *shape),
                batched_knn,
                {"cdist + topk": batched_cdist},
                target,
            )
            for *shape, target in [
                (32, 1024, 3, 20, 10),
                (32, 1024, 64, 20, 3),
                (256, 64, 3, 8, 2),
                (128, 30, 64, 8, 1),
            ]
        ),
        Comparison("groups 1,000 x 100 x 64, 10k q", tenants, knn, {"faiss, in a loop": faiss_by_group}, 2),
        *(
            Comparison(
                f"mask of {share:.0%} on {rows:,} x {columns}, {queries:,} q",
                partial(masked, rows, columns, queries, share),
                knn,
                {"torchknn, those rows": just_those_rows},
                0.7,
            )
            for rows, columns, queries in [(1_000_000, 3, 100_000), (200_000, 128, 5_000)]
            for share in (0.5, 0.01)
        ),
        Comparison(
            "dot 50k x 768, 2k q",
            partial(normal, 50_000, 768, 2000, metric="dot"),
            knn,
            {"faiss": faiss_dot},
            2,
        ),
        Comparison("haversine 1M, 100k q", places, knn, on_sphere, 2),
        Comparison(
            "haversine 1M, against 3 columns",
            places,
            knn,
            {"torchknn, 3 columns": lambda search: knn(unit_vectors(search))},
            0.7,
        ),
    ]


if __name__ == "__main__":
    compare(table)

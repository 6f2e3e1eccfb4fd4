"""An independent statement of the promise, in NumPy, and data that is hard for fast searches."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

METRICS = [
    {"p": 2.0},
    {"p": 1.0},
    {"p": np.inf},
    {"p": 3.0},
    {"p": 0.5},
    {"p": 20.0},
    {"metric": "cosine"},
]


def metric_id(options):
    return str(*options.values())


def distances(queries, rows, p=2.0, metric="minkowski"):
    """The full float64 matrix, from differences."""
    queries, rows = (np.asarray(torch.as_tensor(x).detach().cpu().double()) for x in (queries, rows))
    if metric == "dot":
        return np.stack([-(rows * point).sum(1) for point in queries])
    if metric == "haversine":
        (north, east), (other_north, other_east) = queries.T[:, :, None], rows.T
        across = np.cos(north) * np.cos(other_north) * np.sin((east - other_east) / 2) ** 2
        return 2 * np.arcsin(np.sqrt((np.sin((north - other_north) / 2) ** 2 + across).clip(0, 1)))
    if metric == "cosine":
        u, v = (x / np.where(x.any(1), _norms(x, 2), 1)[:, None] for x in (queries, rows))
        result = np.stack([((v - point) ** 2).sum(1) / 2 for point in u])
        result[result < 1e-15] = 0
        result[~queries.any(1)] = result[:, ~rows.any(1)] = 1
        return result
    return np.stack([_norms(rows - point, p) for point in queries])


def _norms(values, p):
    sizes = np.abs(values)
    largest = sizes.max(1)
    if p == np.inf:
        return largest
    return largest * ((sizes / np.where(largest > 0, largest, 1)[:, None]) ** p).sum(1) ** (1 / p)


def check(found, queries, rows, k, **metric):
    """Assert that `found` is the exact answer, with ties in row order."""
    table = distances(queries, rows, **metric)
    reported, indices = (part.detach().cpu().numpy() for part in found)
    assert indices.shape == reported.shape == (len(table), k)
    true = np.take_along_axis(table, indices, 1)
    # Unit vectors carry an error near 1e-16, which no float64 computation of a tiny cosine distance escapes.
    noise = 1e-15 * np.sqrt(true) if metric.get("metric") == "cosine" else 0 * true
    assert (np.abs(true - np.sort(table, 1)[:, :k]) <= 1e-9 * true + noise).all()
    with np.errstate(over="ignore"):
        expected = true.astype(reported.dtype)
    tolerance = 1e-9 if reported.dtype == np.float64 else 2e-7
    np.testing.assert_allclose(
        reported, expected, rtol=tolerance, atol=float(noise.max()) + 1e-44 * (tolerance > 1e-8)
    )
    for row_distances, chosen, own in zip(table, indices, true, strict=True):
        assert len(set(chosen)) == k
        # At every place, equal rows stand in row order; at the last, they are also the first of their kind.
        by_distance = np.argsort(own, kind="stable")
        assert (np.diff(chosen[by_distance])[np.diff(own[by_distance]) == 0] > 0).all()
        equal = np.flatnonzero(row_distances == own[-1])
        assert list(chosen[own == own[-1]]) == list(equal[: (own == own[-1]).sum()])


def ranked(queries, rows, visible=True, max_distance=np.inf, **metric):
    """Each query's (distances, rows) in order, for data whose ties are exact or nearly so.

    `visible` says, for each query and row, whether the one may find the other.
    """
    table = distances(queries, rows, **metric)
    rough = table.round(9)
    within = np.broadcast_to(visible, table.shape) & (rough <= round(max_distance, 9))
    orders = [order[seen[order]] for order, seen in zip(rough.argsort(1, kind="stable"), within, strict=True)]
    return [(row_distances[order], order) for row_distances, order in zip(table, orders, strict=True)]


def check_lists(found, expected, k):
    """Assert that `found` has the first k of each of `ranked`'s lists, and then -1 at infinity."""
    reported, indices = (part.detach().cpu().reshape(-1, k).numpy() for part in found)
    assert indices.tolist() == [[*rows[:k], *[-1] * (k - len(rows))] for _, rows in expected]
    padded = [[*values[:k], *[np.inf] * (k - len(values))] for values, _ in expected]
    np.testing.assert_allclose(reported, np.reshape(padded, (-1, k)), rtol=2e-7, atol=1e-12)


def check_ragged(found, expected):
    """Assert that a radius search found the whole of each of `ranked`'s lists."""
    reported, indices, offsets = (part.detach().cpu().numpy() for part in found)
    assert offsets.tolist() == np.cumsum([0, *(len(rows) for _, rows in expected)]).tolist()
    assert indices.tolist() == [row for _, rows in expected for row in rows]
    np.testing.assert_allclose(reported, [d for values, _ in expected for d in values], rtol=2e-7, atol=1e-12)


def tied_data(rows, columns, queries, seed=0):
    """(queries, rows) on a coarse grid, so full of ties; a third of the rows are copies of five."""
    random = np.random.default_rng(seed)
    points = random.integers(-2, 3 if columns > 4 else 6, (queries + rows, columns)).astype(np.float32) / 4
    copied = random.random(len(points)) < 1 / 3
    points[copied] = points[random.integers(5, size=copied.sum())]
    return points[:queries], points[queries:]


def hard_data(kind, rows, columns, queries, seed=0):
    """(queries, rows) of one of the `HARD` kinds."""
    random = np.random.default_rng(seed)
    points = HARD[kind](random.standard_normal((rows + queries, columns)), random)
    if kind == "far to near":
        points[queries:] = points[queries:][np.argsort(-np.abs(points[queries:] - points[0]).sum(1))]
    return points[:queries], points[queries:]


def _f32(values):
    return values.astype(np.float32)


def _clusters(x, random, tightness):
    return random.standard_normal((4, x.shape[1]))[random.integers(4, size=len(x))] * 1e4 + x * tightness


HARD = {
    "normal": lambda x, r: _f32(x),
    "large offset": lambda x, r: _f32(x + 1e5),
    "float64 offset": lambda x, r: x * 1e-6 + 1e6,
    "one huge column": lambda x, r: _f32(x * np.r_[1e7, np.ones(x.shape[1] - 1)]),
    "huge category": lambda x, r: _f32(np.c_[(x[:, 0] > 0) * 1e9, x[:, 1:]]),
    "outliers": lambda x, r: _f32(x * np.where(r.random((len(x), 1)) < 0.03, 1e20, 1)),
    "tight clusters": lambda x, r: _f32(_clusters(x, r, 0.02)),
    "float64 clusters": lambda x, r: _clusters(x, r, 1e-7),
    "duplicates": lambda x, r: _f32(x[r.integers(40, size=len(x))]),
    "0/1 columns": lambda x, r: x > 0.5,
    "bytes": lambda x, r: (x * 40 + 128).clip(0, 255).astype(np.uint8),
    "constant columns": lambda x, r: _f32(np.where(np.arange(x.shape[1]) % 2, 7, x)),
    "zero rows": lambda x, r: _f32(np.where(r.random((len(x), 1)) < 0.9, x, 0)),
    "signed zeros": lambda x, r: _f32(x * (r.random((len(x), 1)) < 0.2)),
    "float32 maximum": lambda x, r: _f32(x.clip(-3, 3) * 1e38),
    "float32 minimum": lambda x, r: _f32(x * 1e-41),
    "float64 huge": lambda x, r: x * 1e250,
    "float64 tiny": lambda x, r: x * 1e-250,
    "every scale": lambda x, r: x * 10.0 ** r.integers(-200, 200, (len(x), 1)),
    "far to near": lambda x, r: _f32(x),
}


def run_python(code, *, arguments=(), timeout=240, **environment):
    """Run a program in a new process, where it can import these helpers; returns what it printed."""
    environment = (
        os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])} | environment
    )
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout

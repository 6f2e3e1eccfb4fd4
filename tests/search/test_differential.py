"""Random questions on hard data: every engine must give the bits that a scan gives.

`TORCHKNN_SEEDS=START:STOP` runs other seeds, and as many as wanted.
"""

import os

import numpy as np
import oracle
import pytest
import torch

import torchknn

SEEDS = range(*map(int, os.environ.get("TORCHKNN_SEEDS", "0:12").split(":")))
METRICS = [*oracle.METRICS, {"p": 2.0}, {"p": 2.0}, {"metric": "dot"}, {"metric": "haversine"}]
DTYPES = [None, None, None, torch.float16, torch.bfloat16, torch.int8]


def random_job(seed):
    """Rows, queries (perhaps None), a metric, and the options of a search."""
    random = np.random.default_rng(seed)
    count, columns = int(2 ** random.uniform(5.5, 12)), int(2 ** random.uniform(0, 7.5))
    metric, kind = METRICS[random.integers(len(METRICS))], random.choice([*oracle.HARD, *["tied"] * 6])
    asked = int(2 ** random.uniform(0, 9 if count * columns < 20_000 else 5))
    if metric.get("metric") == "haversine":
        queries, rows = (part * random.choice([1, 1e-7]) for part in oracle.tied_data(count, 2, asked, seed))
    elif kind == "tied" or (metric.get("metric") == "dot" and kind in ("float64 huge", "every scale")):
        dtype = DTYPES[random.integers(len(DTYPES))]
        queries, rows = (
            torch.from_numpy(part * 4).to(dtype) for part in oracle.tied_data(count, columns, asked, seed)
        )
    else:
        queries, rows = oracle.hard_data(kind, count, columns, asked, seed)
    queries = None if random.random() < 0.25 and count * count * columns < 2e7 else queries
    options = (
        {"mask": random.random(count) < random.choice([0.02, 0.5, 0.99])} if random.random() < 0.4 else {}
    )
    if random.random() < 0.2:
        options["groups"] = random.integers(5, size=count)
        options["query_groups"] = None if queries is None else random.integers(6, size=asked)
    return rows, queries, metric, options, min(count - 1, int(2 ** random.uniform(0, 8)))


def answers(rows, queries, metric, options, k, **engine):
    nearest = torchknn.knn(queries, rows, k, **metric, **options, **engine)
    finite = nearest.distances[nearest.distances.isfinite()]
    r = float(finite.median()) if len(finite) else 1.0
    results = [*nearest, *torchknn.knn(queries, rows, k, **metric, max_distance=r, **options, **engine)]
    results += torchknn.radius(queries, rows, r, **metric, **options, **engine)
    if "groups" not in options and options.get("mask", np.ones(len(rows))).sum() > k:
        model = torchknn.KNNClassifier(k, **metric, **engine)
        results.append(model.fit(rows, np.arange(len(rows)) % 3, options.get("mask")).predict_proba(queries))
    return [part.cpu() for part in results]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_engine_gives_the_same_bits(engine, seed):
    job = random_job(seed)
    for found, expected in zip(answers(*job, **engine), answers(*job, engine="scan"), strict=True):
        assert torch.equal(found, expected)


@pytest.mark.parametrize("name", ["auto", "scan", "tree", "screen"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_stream_of_small_calls_gives_the_same_bits(name, seed):
    rows, queries, metric, _, k = random_job(seed)
    random, held = np.random.default_rng(seed), max(k + 1, len(rows) - 40)
    queries, index = (
        rows if queries is None else queries,
        torchknn.NeighborIndex(rows[:held], **metric, engine=name),
    )
    for _ in range(12):
        if random.random() < 0.5:
            index.add(rows[held : (held := held + random.integers(8))])
        asked = queries[random.integers(len(queries), size=random.choice([1, 1, 1, 3]))]
        expected = torchknn.knn(asked, rows[:held], k, **metric, engine="scan")
        for found in index.search(asked, k), torchknn.knn(asked, rows[:held], k, **metric):
            assert all(map(torch.equal, found, expected))

"""Every engine against the float64 oracle, and against each other bit for bit."""

import gzip
from pathlib import Path

import numpy as np
import oracle
import pytest
import torch

from torchknn import KNNClassifier, NeighborIndex, knn
from torchknn._core import arithmetic
from torchknn._core.inputs import as_rows
from torchknn._core.metric import Metric
from torchknn._engines.compiled.scan.engine import ScanEngine
from torchknn._engines.interface import Request
from torchknn._engines.tensor import engine as tensor_engine
from torchknn._engines.tensor import finish

FASHION = Path("/usr/share/datasets/fashion-mnist")


def same(first, second):
    return all(torch.equal(a.cpu(), b.cpu()) for a, b in zip(first, second, strict=True))


@pytest.mark.parametrize("kind", oracle.HARD)
@pytest.mark.parametrize("columns", [3, 37])
def test_hard_data(engine, kind, columns):
    queries, rows = oracle.hard_data(kind, 900, columns, 7)
    for metric in oracle.METRICS:
        found = knn(queries, rows, 6, **metric, **engine)
        oracle.check(found, queries, rows, 6, **metric)
        scan = ScanEngine(
            as_rows("X", rows), Metric.named(metric.get("metric", "minkowski"), metric.get("p", 2))
        )
        reference = scan.search(as_rows("Q", queries), Request(6)).lists
        assert same(found, (reference.distances.to(found.distances.dtype), reference.rows)), metric


@pytest.mark.parametrize("seed", range(25))
def test_random_shapes(engine, seed):
    random = np.random.default_rng(seed)
    count, columns = int(2 ** random.uniform(0, 12)), int(2 ** random.uniform(0, 8))
    k = int(count ** random.random())
    queries, rows = oracle.hard_data(
        random.choice(list(oracle.HARD)), max(count, 40), columns, 1 + seed, seed
    )
    queries = queries.astype(np.float64) if seed % 3 == 0 else queries
    metric = oracle.METRICS[seed % len(oracle.METRICS)]
    found = knn(queries, rows[:count], k, **metric, **engine)
    oracle.check(found, queries, rows[:count], k, **metric)
    assert same(found, knn(queries, rows[:count], k, **metric, engine="direct"))


def test_places_in_one_city(engine):
    places = (np.random.default_rng(0).random((5300, 2)) * 0.2 + [51.4, -0.2]).astype(np.float32)
    oracle.check(knn(places[:300], places[300:], 1, **engine), places[:300], places[300:], 1)


@pytest.mark.parametrize("weights", ["uniform", "distance", "softmax"])
def test_chunks_batches_and_threads_change_nothing(engine, weights, threads):
    queries, rows = oracle.hard_data("0/1 columns", 1500, 9, 600)
    labels = np.arange(len(rows)) % 5
    expected = KNNClassifier(8, weights=weights, engine="direct").fit(rows, labels).explain(queries)
    for count, chunk_size in [(1, None), (3, 97), (5, 300)]:
        threads(count)
        model = KNNClassifier(8, weights=weights, chunk_size=chunk_size, **engine).fit(rows, labels)
        assert same(model.explain(queries), expected)
    assert same(model.explain(queries[11]), [part[11] for part in expected])


@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
@pytest.mark.parametrize("autocast", [False, True])
def test_tf32_and_autocast_change_nothing(engine, precision, autocast):
    queries, rows = oracle.hard_data("normal", 5000, 48, 40)
    options = {"k": 7, "weights": "softmax", "scale": "standard", "metric": "cosine"}
    labels = np.arange(len(rows)) % 5
    expected = KNNClassifier(**options, engine="direct").fit(rows, labels).explain(queries)
    torch.set_float32_matmul_precision(precision)
    try:
        with torch.autocast(engine["device"], enabled=autocast):
            assert same(KNNClassifier(**options, **engine).fit(rows, labels).explain(queries), expected)
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("name", ["direct", "torch-screen"])
@pytest.mark.parametrize("kind", ["normal", "0/1 columns", "far to near", "tight clusters"])
def test_many_small_tiles_and_batches(monkeypatch, name, kind):
    monkeypatch.setattr(tensor_engine, "working_bytes", lambda device: 40_000)
    monkeypatch.setattr(finish, "batch_elements", lambda device: 2048)
    queries, rows = oracle.hard_data(kind, 4321, 12, 20)
    for k in (1, 9, 500):
        oracle.check(knn(queries, rows, k, engine=name), queries, rows, k)


def test_an_index_serves_any_k_in_any_order(engine):
    queries, rows = oracle.hard_data("duplicates", 2000, 5, 10)
    index = NeighborIndex(rows, **engine)
    for k in (2, 150, 1, 2000):
        oracle.check(index.search(queries, k), queries, rows, k)


def test_the_scan_of_many_rows_is_shared_among_threads(threads):
    threads(3)
    queries, rows = oracle.hard_data("bytes", 90_001, 4, 2)
    found = (
        ScanEngine(as_rows("X", rows), Metric.named("minkowski", 2))
        .search(as_rows("Q", queries), Request(9))
        .lists
    )
    oracle.check((found.distances, found.rows), queries, rows, 9)


def test_portable_logarithm_and_exponential():
    x = torch.from_numpy(2.0 ** np.random.default_rng(0).uniform(-1070, 1020, 20_000))
    np.testing.assert_allclose(arithmetic.log2(x), np.log2(x.numpy()), rtol=5e-16, atol=5e-16)
    y = torch.linspace(-1020, 1020, 20_001, dtype=torch.float64)
    np.testing.assert_allclose(arithmetic.exp2(y), np.exp2(y.numpy()), rtol=1e-15)
    assert arithmetic.exp2(torch.tensor([-torch.inf, 3, 2000]).double()).tolist() == [0, 8, torch.inf]


def test_optical_digits_published_accuracies(engine, shared_data):
    train, test = (
        np.loadtxt(shared_data / f"tables/optdigits.{end}", delimiter=",") for end in ("tra", "tes")
    )
    model = KNNClassifier(11, ties="first", **engine).fit(train[:, :-1], train[:, -1])
    published = [98.00, 97.38, 97.83, 97.61, 97.89, 97.77, 97.66, 97.66, 97.72, 97.55, 97.89]
    for k, accuracy in enumerate(published, 1):
        model.k = k
        assert round(100 * model.score(test[:, :-1], test[:, -1]), 2) == accuracy


@pytest.mark.skipif(not FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
@pytest.mark.parametrize(("p", "published"), [(2, [0.8533, 0.8535]), (1, [0.8614, 0.8625])])
def test_fashion_mnist_accuracies(p, published):
    def read(name, header):
        return np.frombuffer(
            gzip.decompress((FASHION / f"{name}-ubyte.gz").read_bytes()), np.uint8, offset=header
        )

    rows, queries = (read(f"{part}-images-idx3", 16).reshape(-1, 784) for part in ("train", "t10k"))
    model = KNNClassifier(5, p, scale="standard", ties="first").fit(rows, read("train-labels-idx1", 8))
    for model.weights, accuracy in zip(("uniform", "distance"), published, strict=True):
        assert model.score(queries, read("t10k-labels-idx1", 8)) == pytest.approx(accuracy, abs=0.001)

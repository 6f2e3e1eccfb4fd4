"""Sparse searches give the bits that a dense engine gives on the same values."""

import pickle
import tracemalloc

import numpy as np
import oracle
import pytest
import torch

import torchknn
from torchknn._engines.choice import COMPILER

sparse = pytest.importorskip("scipy.sparse")

METRICS = [{"p": 2}, {"p": 1}, {"metric": "cosine"}, {"metric": "dot"}]
VALUES = {
    "signed": lambda x, r: x,
    "one-hot": lambda x, r: np.ones_like(x),
    "cancelling": lambda x, r: np.sign(x) * r.choice([0.1, 0.2, 0.3], x.shape),
    "negative products": lambda x, r: np.abs(x) * np.where(np.arange(len(x)) < 12, -1, 1)[:, None],
    "near copies": lambda x, r: 1e6 + x * 1e-4,
    "huge": lambda x, r: x * 1e139,
    "tiny": lambda x, r: x * 1e-250,
    "every scale": lambda x, r: x * 10.0 ** r.integers(-200, 139, (len(x), 1)),
}
engines = pytest.mark.parametrize("name", ["sparse", "sparse-direct"])
metrics = pytest.mark.parametrize("metric", METRICS, ids=oracle.metric_id)


def table(kind="signed", rows=200, columns=150, density=0.03):
    """Dense (queries, rows), with empty rows and copies."""
    random = np.random.default_rng(0)
    shape = rows + 12, columns
    kept = (random.random(shape) < density)[random.integers(shape[0], size=shape[0])]
    kept[::11] = False
    values = np.where(kept, VALUES[kind](random.standard_normal(shape), random), 0)
    values[40:43] = values[1]
    return values[:12], values[12:]


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.dtype == theirs.dtype and ours.numpy().tobytes() == theirs.numpy().tobytes()


@engines
@metrics
@pytest.mark.parametrize("kind", VALUES)
def test_the_bits_of_a_dense_search(name, metric, kind):
    for shape in [(200, 150, 0.03), (70, 5, 0.6), (900, 3000, 0.0005), (60, 300, 0.5)]:
        queries, rows = table(kind, *shape)
        index = torchknn.NeighborIndex(sparse.csr_array(rows), **metric, engine=name)
        dense, asked = torchknn.NeighborIndex(rows, **metric, engine="scan"), sparse.csr_array(queries)
        for k in (1, 7, len(rows)):
            assert_same(index.search(asked, k), expected := dense.search(queries, k))
        mask, limit = np.arange(len(rows)) % 3 > 0, float(expected.distances[1, 20])
        filters = {"mask": mask, "max_distance": limit}
        assert_same(index.search(asked, 30, **filters), dense.search(queries, 30, **filters))
        assert_same(index.radius(asked, limit, mask=mask), dense.radius(queries, limit, mask=mask))


@engines
@pytest.mark.parametrize("metric", METRICS[:3], ids=oracle.metric_id)
def test_against_the_oracle_where_squares_overflow(name, metric):
    queries, rows = (values * 1e290 for values in table())
    found = torchknn.knn(sparse.csr_array(queries), sparse.csr_array(rows), 6, **metric, engine=name)
    oracle.check(found, queries, rows, 6, **metric)


@engines
def test_rows_among_themselves_and_in_groups(name):
    rows, groups = table("one-hot")[1].astype(np.float32), np.arange(200) % 3
    for options in ({}, {"groups": groups}):
        found = torchknn.knn(None, sparse.csr_array(rows), 5, **options, engine=name)
        assert_same(found, torchknn.knn(None, rows, 5, **options, engine="direct"))


@engines
@metrics
def test_mass_ties_share_the_vote_as_they_do_on_dense_rows(name, metric):
    (queries, rows), labels = table("one-hot", 400), np.arange(400) % 7 % 3
    ours = torchknn.KNNClassifier(9, **metric, engine=name).fit(sparse.csr_array(rows), labels)
    dense = torchknn.KNNClassifier(9, **metric, engine="scan").fit(rows, labels)
    assert_same([ours.predict_proba(sparse.csr_array(queries))], [dense.predict_proba(queries)])


def unsorted_with_repeats(values):
    matrix = sparse.csr_array(values[:, ::-1])
    columns = np.repeat(values.shape[1] - 1 - matrix.indices, 2)
    return sparse.csr_matrix((np.repeat(matrix.data / 2, 2), columns, matrix.indptr * 2), values.shape)


@pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")
@pytest.mark.parametrize(
    "convert",
    [
        sparse.csc_matrix,
        sparse.coo_array,
        sparse.lil_array,
        sparse.dok_array,
        unsorted_with_repeats,
        lambda values: torch.from_numpy(values).to_sparse(),
        lambda values: torch.from_numpy(values).to_sparse_csr(),
        lambda values: torch.from_numpy(values).to_sparse_csc(),
    ],
)
def test_every_format_on_either_side(convert):
    queries, rows = table()
    expected = torchknn.knn(queries, rows, 4)
    for pair in [(convert(queries), convert(rows)), (queries, convert(rows)), (convert(queries), rows)]:
        assert_same(torchknn.knn(*pair, 4), expected)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float32])
def test_other_dtypes(dtype):
    queries, rows = (values.astype(dtype) for values in table("one-hot"))
    assert_same(
        torchknn.knn(sparse.csr_array(queries), sparse.csr_array(rows), 4), torchknn.knn(queries, rows, 4)
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.uint8])
def test_narrow_dense_queries(dtype):
    queries, rows = table("one-hot")
    queries = torch.from_numpy(queries).to(dtype)
    assert_same(torchknn.knn(queries, sparse.csr_array(rows), 4), torchknn.knn(queries, rows, 4))


@pytest.mark.parametrize("count", [1, 3])
def test_more_neighbours_than_one_call_of_the_kernel_holds(threads, count):
    rows = table("signed", 900, 40, 0.1)[1]
    threads(count)
    found = torchknn.radius(None, sparse.csr_array(rows), 3.0, engine="sparse")
    assert len(found.indices) > 3 * 2**17
    assert_same(found, torchknn.radius(None, rows, 3.0, engine="scan"))


def test_a_matrix_is_left_as_found_and_an_index_keeps_its_own_copy():
    queries, rows = table()
    untidy, tidy = unsorted_with_repeats(rows), sparse.csr_array(rows)
    columns = untidy.indices.copy()
    indexes = torchknn.NeighborIndex(untidy), torchknn.NeighborIndex(tidy)
    assert (untidy.indices == columns).all()
    tidy.data[:], tidy.indices[:] = 7, 0
    assert_same(*(index.search(queries, 4) for index in indexes))


def test_edits_and_saving(tmp_path):
    queries, rows = table()
    index = torchknn.NeighborIndex(rows[:0]).add(sparse.csr_array(rows[:100]))
    dense = torchknn.NeighborIndex(rows[:100])
    for start in range(100, 200, 20):
        more = rows[start : start + 20]
        index.add(more if start % 40 else sparse.coo_array(more)).remove(range(start - 15, start))
        dense.add(sparse.csr_array(more)).remove(range(start - 15, start))
        assert_same(index.search(queries, 5), expected := dense.search(queries, 5))
    index.save(tmp_path / "index.knn")
    for loaded in (torchknn.load(tmp_path / "index.knn"), pickle.loads(pickle.dumps(index))):
        assert_same(loaded.search(queries, 5), expected)


def test_a_model_saves_and_loads(tmp_path):
    queries, rows = map(sparse.csr_array, table())
    model = torchknn.KNNRegressor(3, metric="cosine").fit(rows[:150], np.arange(150.0))
    model.partial_fit(rows[150:], np.arange(50.0)).save(tmp_path / "model.knn")
    restored = torchknn.KNNRegressor(3, metric="cosine")
    restored.load_state_dict(model.state_dict())
    for loaded in (torchknn.load(tmp_path / "model.knn"), pickle.loads(pickle.dumps(model)), restored):
        assert_same([loaded.predict(queries)], [model.predict(queries)])


@engines
def test_nothing_is_as_wide_as_the_rows(name):
    columns = np.array([5, 2**30, 7, 2**30 + 32, 5])
    rows = sparse.csr_array(([3.0, 4.0, 1.0, 2.0, 3.0], columns, [0, 2, 4, 5]), shape=(3, 2**31 - 1))
    torchknn.knn(rows, rows, 2, engine=name)
    tracemalloc.start()
    distances, indices = torchknn.knn(rows[:1], rows, 2, engine=name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (distances.tolist(), indices.tolist()) == ([[0, 4]], [[0, 2]]) and peak < 1e6


def test_columns_beyond_32_bits():
    rows = sparse.csr_array(([1.0, 1.0, 2.0], [2**62 - 1, 3, 2**62 - 1], [0, 1, 2, 3]), shape=(3, 2**62))
    assert torchknn.knn(None, rows, 1, engine="sparse-direct").indices.tolist() == [[2], [0], [0]]


@engines
@metrics
def test_rows_with_no_values(name, metric):
    empty = sparse.csr_array((4, 9))
    assert torchknn.knn(empty[:1], empty, 2, **metric, engine=name).indices.tolist() == [[0, 1]]
    assert torchknn.knn(empty[:0], empty, 2, **metric, engine=name).indices.shape == (0, 2)


def test_it_answers_if_numba_fails(monkeypatch):
    def fail(*arguments):
        raise RuntimeError("no compiler")

    monkeypatch.setattr("torchknn._engines.sparse.engine.answer", fail)
    monkeypatch.setattr(COMPILER, "started", True)
    monkeypatch.setattr(COMPILER, "broken", False)
    queries, rows = table()
    assert_same(torchknn.knn(queries, sparse.csr_array(rows), 4), torchknn.knn(queries, rows, 4))
    assert COMPILER.broken
    monkeypatch.undo()


def test_bad_input_is_named():
    rows = sparse.csr_array(np.eye(3))
    damaged, missing = rows.copy(), rows.copy()
    damaged.indices[1], missing.data[2] = 3, np.nan
    for given, options, message in [
        (damaged, {}, "references is a damaged sparse matrix"),
        (missing, {}, "references has NaN in row 2, column 2"),
        (rows, {"p": 3}, "p=3.0 cannot be used with sparse rows"),
        (rows * 1e200, {"metric": "dot"}, "at most 1e140"),
        (rows[:, :2], {}, "queries must have 2 columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            torchknn.knn(rows, given, 1, **options)
    with pytest.raises(ValueError, match="no gradients"):
        torchknn.knn(torch.ones(1, 3, requires_grad=True), rows, 1)

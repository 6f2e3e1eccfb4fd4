"""The short ways: a small `knn`, an index's stream of searches, and additions between them."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
import torch
from torch.autograd import forward_ad

import torchknn
from torchknn import NeighborIndex
from torchknn._engines.choice import COMPILER
from torchknn._engines.compiled.screen.passes import Pass
from torchknn._search.searcher import Searcher

METRICS = [*oracle.METRICS, {"metric": "dot"}]


@pytest.fixture(autouse=True)
def _numba_started(monkeypatch):
    monkeypatch.setattr(COMPILER, "started", True)


@pytest.fixture
def planned(monkeypatch):
    """A list that gains an entry for each search that goes the long way."""
    calls, search = [], Searcher.search
    monkeypatch.setattr(
        Searcher, "search", lambda *given, **named: calls.append(1) or search(*given, **named)
    )
    return calls


def tied(rows, columns, queries, dtype=np.float32):
    return [np.ascontiguousarray(part, dtype) for part in oracle.tied_data(rows, columns, queries)]


def assert_same(found, expected):
    assert found.distances.dtype == expected.distances.dtype
    assert torch.equal(found.indices, expected.indices) and torch.equal(found.distances, expected.distances)


@pytest.mark.parametrize("metric", METRICS, ids=oracle.metric_id)
@pytest.mark.parametrize("dtypes", ["ff", "fd", "df"])
def test_a_small_knn_gives_the_bits_of_the_direct_engine(planned, metric, dtypes):
    queries, rows = (part.astype(dtype) for part, dtype in zip(tied(90, 5, 70), dtypes, strict=True))
    found = [
        torchknn.knn(torch.from_numpy(queries[:count]), rows, k, **metric) for count, k in [(70, 4), (2, 90)]
    ]
    assert not planned
    assert_same(found[0], torchknn.knn(queries, rows, 4, engine="direct", **metric))
    assert_same(found[1], torchknn.knn(queries[:2], rows, 90, engine="direct", **metric))


def test_a_small_knn_is_right_and_its_results_are_the_callers_own():
    queries, rows = tied(150, 4, 30)
    first, _ = torchknn.knn(queries, rows, 5), torchknn.knn(queries + 1, rows, 5)
    oracle.check_lists(first, oracle.ranked(queries, rows), 5)


def test_a_distance_beyond_float32_is_infinite_without_a_warning(recwarn):
    rows = np.full((2, 50), 1e17, np.float32)
    assert torchknn.knn(-rows, rows, 1, p=0.05).distances.isinf().all() and not recwarn


@pytest.mark.parametrize("served", [False, True])
@pytest.mark.parametrize(
    ("queries", "k", "metric", "message"),
    [
        (np.array([[0.0, np.nan]]), 2, "euclidean", "queries has NaN"),
        (np.zeros((1, 3)), 2, "euclidean", "must have 2 columns"),
        (np.zeros((1, 2)), 0, "euclidean", "at least 1"),
        (np.zeros((1, 2)), 41, "euclidean", "only 40 rows"),
        (np.zeros((1, 2)), 2.0, "euclidean", "whole number"),
        (np.full((1, 2), 1e150), 2, "dot", "at most 1e140"),
        (np.full((1, 2), 1e-310), 2, "cosine", "reach 1e-300"),
        (np.full((1, 2), 50, np.float32), 2, "haversine", "radians"),
    ],
)
def test_bad_input_is_refused_as_on_the_long_way(served, queries, k, metric, message):
    rows = np.random.default_rng(0).random((40, 2))
    index = NeighborIndex(rows, metric=metric)
    search = index.search if served else lambda points, k: torchknn.knn(points, rows, k, metric=metric)
    for _ in range(3):
        search(rows[:1] + 0.1, 2)
    with pytest.raises((ValueError, TypeError), match=message):
        search(queries, k)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")  # which `make_dual` calls
def test_a_tangent_is_refused_rather_than_lost():
    rows, queries = torch.randn(40, 2), torch.randn(1, 2)
    index, model = (
        NeighborIndex(rows).build(2),
        torchknn.KNNRegressor(2, weights="distance").fit(rows, rows[:, 0]),
    )
    for search in model, lambda points: index.search(points, 2), lambda points: torchknn.knn(points, rows, 2):
        with forward_ad.dual_level():
            search(queries)
            with pytest.raises(ValueError, match="forward-mode"):
                search(forward_ad.make_dual(queries, torch.ones(1, 2)))


def test_gradients_still_flow():
    rows, queries = torch.randn(40, 2), torch.randn(1, 2)
    index = NeighborIndex(rows).build(2)
    index.search(queries, 2)
    assert index.search(queries.requires_grad_(), 2).distances.requires_grad
    assert torchknn.knn(queries.detach(), rows.requires_grad_(), 2).distances.requires_grad


@pytest.mark.parametrize("metric", METRICS, ids=oracle.metric_id)
@pytest.mark.parametrize(("count", "columns", "batch"), [(300, 6, 1), (30_000, 3, 1), (30_000, 3, 3)])
def test_searches_between_additions_are_seldom_planned(planned, metric, count, columns, batch):
    queries, rows = tied(count + 60, columns, 60 * batch)
    rows[:count] += np.random.default_rng(0).integers(2, size=(count, 1)) * rows[::-1][:count].cumsum(0) / 64
    index, found = NeighborIndex(rows[:count], **metric).build(7), []
    planned.clear()
    for step in range(60):
        index.add(rows[count + step][None])
        found.append(index.search(queries[step * batch : (step + 1) * batch], 7))
    assert len(planned) < 10 and len(index) == len(rows)
    for step in 0, 1, 2, 5, 30, 59:
        asked, held = queries[step * batch : (step + 1) * batch], rows[: count + step + 1]
        assert_same(found[step], torchknn.knn(asked, held, 7, engine="direct", **metric))


@pytest.mark.parametrize("metric", METRICS, ids=oracle.metric_id)
@pytest.mark.parametrize("kind", ["normal", "tied"])
def test_a_screen_answers_a_stream_with_one_pass_for_each_shape(monkeypatch, metric, kind):
    queries, rows = tied(700, 40, 24) if kind == "tied" else oracle.hard_data(kind, 700, 40, 24)
    queries[5], queries[9] = 0, queries[9] * 1e9
    index, passes, make = NeighborIndex(rows, engine="screen", **metric).build(6), [], Pass.__init__
    monkeypatch.setattr(Pass, "__init__", lambda *arguments: passes.append(1) or make(*arguments))
    batches = [*queries[:16, None], *queries[16:].astype(np.float64).reshape(4, 2, 40)]
    found = [index.search(batch, 6) for batch in batches]
    assert len(passes) < 10 or kind == "tied"
    for batch, lists in zip(batches, found, strict=True):
        assert_same(lists, torchknn.knn(batch, rows, 6, engine="direct", **metric))


@pytest.mark.parametrize("kind", oracle.HARD)
def test_a_screen_answers_a_stream_on_hard_rows(kind):
    queries, rows = oracle.hard_data(kind, 3000, 24, 12)
    index = NeighborIndex(rows, engine="screen")
    found = [index.search(query[None], 4) for query in queries]
    oracle.check(torchknn.Neighbors(*map(torch.cat, zip(*found, strict=True))), queries, rows, 4)


@pytest.mark.parametrize(("dtype", "value"), [("f", np.nan), ("f", -np.inf), ("d", np.nan), ("d", -2e300)])
def test_a_small_knn_finds_a_bad_value_in_any_place(dtype, value):
    for place in 0, 15, 16, 5000, 9010:
        rows = np.zeros((9011, 1), dtype)
        rows[place] = value
        with pytest.raises(ValueError, match=f"in row {place}, column 0"):
            torchknn.knn(rows[1:2], rows, 1)


def test_a_stream_sees_every_change(engine):
    if engine["device"] != "cpu":
        pytest.skip("the short way is the CPU's")
    queries, rows = tied(400, 3, 2)
    index, ids = NeighborIndex(rows[:300], **engine), np.arange(300)

    def check():
        expected = [(distances, ids[found]) for distances, found in oracle.ranked(queries, rows[ids])]
        for _ in range(3):
            oracle.check_lists(index.search(queries, 5), expected, 5)
        assert index.search(queries[0], 5).indices.tolist() == expected[0][1][:5].tolist()
        return expected[0][1][0]

    for row in range(300, 306):
        nearest = check()
        if row > 302:
            index.remove([nearest])
            ids = ids[ids != nearest]
            check()
        rows[row], ids = queries[0], np.r_[ids, row]
        index.add(rows[row][None])
    index.remove(ids[:150])
    ids = ids[150:]
    check()


@pytest.mark.parametrize("gone", [[3], range(1, 2000, 5)], ids=["one", "a fifth"])
@pytest.mark.parametrize("count", [2000, 40_000])
def test_additions_after_a_removal_are_seldom_planned(planned, gone, count):
    queries, rows = oracle.hard_data("normal", count + 30, 3, 30)
    rows[count::2] = queries[::2] + 1e-3
    index, found = NeighborIndex(rows[:count]).remove(gone).build(4), []
    planned.clear()
    for step in range(30):
        found.append(index.add(rows[count + step][None]).search(queries[step][None], np.int64(4)))
    assert len(planned) < 4
    for step in range(30):
        visible = ~np.isin(np.arange(len(rows)), gone) & (np.arange(len(rows)) <= count + step)
        oracle.check_lists(found[step], oracle.ranked(queries[step][None], rows, visible), 4)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.filterwarnings("error")
def test_read_only_queries_and_odd_strides_are_taken(metric):
    rows = np.random.default_rng(0).random((500, 8))
    index = NeighborIndex(rows, metric=metric).remove([9])
    for query in [np.frombuffer(rows[0].tobytes())[None], rows[:1][::-1]] * 2:
        assert torchknn.knn(query, rows, 1, metric=metric).indices.item() == 0
        assert index.search(query, 1).indices.item() == 0


def test_a_refused_export_leaves_the_index_whole():
    point = torch.ones(1, 3)
    index = NeighborIndex(torch.zeros(50, 3)).add(point * 3).add(point * 2).remove([0])

    class Searching(torch.nn.Module):
        def forward(self, queries):
            return index.search(queries, 2).distances

    with pytest.raises(TypeError, match=r"under torch\.export"):
        torch.export.export(Searching(), (point,), strict=False)
    assert index.search(point * 3, 2).indices.tolist() == [[50, 51]]


def test_a_stream_goes_on_if_numba_fails(monkeypatch):
    queries, rows = oracle.hard_data("normal", 30_000, 3, 1)
    index = NeighborIndex(rows).build(4)
    monkeypatch.setattr("torchknn._engines.compiled.tree.engine.walk", None)
    for _ in range(3):
        oracle.check_lists(index.search(queries, 4), oracle.ranked(queries, rows), 4)
    assert COMPILER.broken
    COMPILER.broken = False


def test_a_wider_row_widens_the_results():
    index = NeighborIndex(np.zeros((20, 2), np.float32))
    query = np.ones((1, 2), np.float32)
    for _ in range(3):
        assert index.add(query * 2).search(query, 1).distances.dtype == torch.float32
    index.add(np.full((1, 2), 1 + 1e-12))
    for _ in range(3):
        assert 0 < index.search(query, 1).distances.item() < 2e-12


def test_copies_of_an_index_grow_apart():
    point, first = np.full((1, 2), 9, np.float32), NeighborIndex(np.zeros((20, 2), np.float32))
    first.add(point * 0).search(point, 1)
    second, third = copy.copy(first), copy.copy(first)
    first.add(point + 1)
    second.add(point + 2)
    for _ in range(2):
        found = [index.search(point, 1).distances.item() ** 2 for index in (first, second, third)]
        assert found == pytest.approx([2, 8, 162])


def test_threads_search_while_another_adds():
    queries, rows = tied(2000, 4, 1)
    far = rows + 100
    index, expected = NeighborIndex(rows), oracle.ranked(queries, rows)

    def search(_):
        for _ in range(150):
            oracle.check_lists(index.search(queries, 6), expected, 6)

    with ThreadPoolExecutor(3) as pool:
        searches = pool.map(search, range(3))
        for row in far[:1500, None]:
            index.add(row)
        list(searches)
    assert torch.equal(index.search(far[:1500], 1).distances, torch.zeros(1500, 1))


SENT_TO_ANOTHER_PROCESS = """
import torch, torch.multiprocessing, torchknn
from multiprocessing.reduction import ForkingPickler
rows = torch.randn(300_000, 3)
queries, labels = rows[:5] + 0.1, (rows[:, 1] * 100).long()
own, borrowed = (torchknn.NeighborIndex(rows, copy=copy, engine="tree").build() for copy in (True, False))
model = torchknn.KNNClassifier(1, engine="tree").fit(rows, labels)
def answers():
    return [own.search(queries, 10).indices, borrowed.search(queries, 10).indices, model.predict(queries)]
before = answers()
for sent in own, borrowed, model, rows:
    ForkingPickler.dumps(sent)
    litter = [torch.full_like(rows, 7) for _ in range(3)]
    print(all(map(torch.equal, answers(), before)), end=" ")
"""


def test_sending_rows_to_another_process_leaves_the_sender_whole():
    """Torch moves what it sends into shared memory, and frees the old."""
    assert oracle.run_python(SENT_TO_ANOTHER_PROCESS) == "True True True True "

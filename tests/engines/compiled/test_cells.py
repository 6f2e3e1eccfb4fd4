"""The cells engine: its bound, what it prunes, its guesses, and when `auto` takes it."""

import numpy as np
import oracle
import pytest
import torch

from torchknn import KNNClassifier, NeighborIndex, knn, radius
from torchknn._engines.compiled.cells import bounds, cells, engine
from torchknn._engines.compiled.screen import passes, products, symmetric

pytestmark = pytest.mark.skipif(not products.HAS_BYTE_DOT, reason="this CPU lacks the instruction")
both_metrics = pytest.mark.parametrize("metric", [{"p": 2.0}, {"metric": "cosine"}], ids=oracle.metric_id)


@pytest.fixture
def many_cells(monkeypatch):
    """Small cells even for a few queries, and a list that receives each pass over them."""
    made = []
    monkeypatch.setattr(engine, "cell_count", lambda rows, queries: 1 + rows // 40)
    monkeypatch.setattr(engine, "Pass", lambda *arguments: made.append(passes.Pass(*arguments)) or made[-1])
    return made


def sheet(count, columns=40):
    """Rows near a curved surface of three dimensions."""
    random = np.random.default_rng(0)
    places = random.random((count, 3)) @ random.standard_normal((3, columns))
    return (np.sin(2 * places) + 0.003 * random.standard_normal(places.shape)).astype(np.float32)


def assert_as_the_scan(search, *arguments, **options):
    found, expected = (search(*arguments, **options, engine=name) for name in ("cells", "scan"))
    assert all(map(torch.equal, found, expected))


@both_metrics
@pytest.mark.parametrize("columns", [2, 9])
def test_hard_data(many_cells, metric, columns):
    for kind in oracle.HARD:
        queries, rows = oracle.hard_data(kind, 2000, columns, 100)
        assert_as_the_scan(knn, queries, rows, 5, **metric)
        found = knn(queries[:5], rows, 60, **metric, engine="cells")
        oracle.check(found, queries[:5], rows, 60, **metric)


@both_metrics
def test_structure_is_pruned_under_every_request(many_cells, metric):
    rows = sheet(8000)
    rows[:3000:3] = rows[1:3000:3]
    mask = np.random.default_rng(0).random(8000) < 0.5
    r = float(knn(rows[:50], rows, 20, **metric, engine="scan").distances[:, -1].median())
    assert_as_the_scan(knn, rows[:500] + 0.01, rows, 8, **metric, mask=mask)
    assert_as_the_scan(knn, rows[:500] + 0.01, rows, 30, **metric, max_distance=r)
    assert_as_the_scan(radius, rows[:500] + 0.01, rows, r, **metric, mask=mask)
    assert_as_the_scan(knn, None, rows, 8, **metric)
    assert_as_the_scan(knn, None, rows[3000:], 8, **metric, chunk_size=1700)
    assert all(0 < one.pairs < 0.15 * len(one.outcomes) * 8000 for one in many_cells)


def test_a_wrong_guess_is_searched_again(monkeypatch, many_cells):
    guess = cells.guess_distances
    monkeypatch.setattr(cells, "guess_distances", lambda *arguments: guess(*arguments) / 2)
    monkeypatch.setattr(engine, "ScreenEngine", None)
    points = sheet(3100)
    oracle.check(knn(points[:100], points[100:], 6, engine="cells"), points[:100], points[100:], 6)


def test_queries_that_want_more_cells_than_there_is_room_for(monkeypatch, many_cells):
    monkeypatch.setattr(bounds, "_USUALLY_WANTED", 2)
    queries, rows = oracle.hard_data("normal", 3000, 60, 50)
    oracle.check(knn(queries, rows, 6, engine="cells"), queries, rows, 6)
    assert many_cells[0].pairs > 0.9 * 50 * 3000


def test_clusters_too_tight_for_bytes_go_to_the_screen(many_cells):
    queries, rows = oracle.hard_data("tight clusters", 8000, 24, 300)
    assert_as_the_scan(knn, queries, rows, 5)
    assert many_cells[0].outcomes.any()


@pytest.mark.parametrize("structured", [True, False])
def test_auto_builds_cells_only_where_they_prune(monkeypatch, structured):
    built = []
    monkeypatch.setattr(
        engine, "Cells", lambda rows, *rest: built.append(len(rows)) or cells.Cells(rows, *rest)
    )
    random = np.random.default_rng(0)
    centres = random.standard_normal((100, 96), np.float32) * 3 * structured
    rows = centres[random.integers(100, size=60_000)] + random.standard_normal((60_000, 96), np.float32)
    index = NeighborIndex(rows)
    index.build()
    assert built[0] < 6000 and built[1:] == [60_000] * structured
    oracle.check(index.search(rows[:3] + 0.1, 5), rows[:3] + 0.1, rows, 5)
    assert len(built) == 1 + structured


@both_metrics
@pytest.mark.parametrize("name", ["cells", "screen"])
def test_votes_share_ties_among_the_rows(monkeypatch, many_cells, name, metric):
    monkeypatch.setattr(symmetric, "pays", lambda *_: True)
    rows = np.unique(np.random.default_rng(0).integers(4, size=(2500, 7)), axis=0).astype(np.float32)
    rows[::50] += 0.5
    labels = np.arange(len(rows)) % 3
    shared, expected = (
        KNNClassifier(6, **metric, engine=engine).fit(rows, labels).predict_proba()
        for engine in (name, "scan")
    )
    assert torch.equal(shared, expected) and bool((shared * 6 != (shared * 6).round()).any())

"""Radius, filters, each row among the others, and ties, against the oracle, on every engine."""

import math
import sys
from collections import Counter

import numpy as np
import oracle
import pytest
import torch

import torchknn
from torchknn._core.metric import Metric
from torchknn._engines.interface import Request
from torchknn._search import room
from torchknn._search.chunks import in_pieces
from torchknn._search.options import SearchOptions
from torchknn._search.part import Part
from torchknn._search.row_set import RowSet
from torchknn._search.searcher import Own

CASES = [
    (3, {"p": 2.0}),
    (3, {"p": 3.0}),
    (2, {"metric": "haversine"}),
    (12, {"p": 1.0}),
    (12, {"p": 2.0}),
    (12, {"p": np.inf}),
    (12, {"metric": "cosine"}),
    (12, {"metric": "dot"}),
]
every_metric = pytest.mark.parametrize(
    ("columns", "metric"), CASES, ids=[f"{columns}-{oracle.metric_id(metric)}" for columns, metric in CASES]
)


def a_distance(queries, rows, share, metric):
    """One that some pairs are at exactly, with about this share of all pairs within it."""
    return float(np.quantile(oracle.distances(queries, rows, **metric), share, method="nearest"))


@every_metric
def test_radius_and_max_distance(engine, columns, metric):
    queries, rows = oracle.tied_data(700, columns, 30)
    for r in (a_distance(queries, rows, share, metric) for share in (0.004, 0.2)):
        expected = oracle.ranked(queries, rows, max_distance=r, **metric)
        oracle.check_ragged(torchknn.radius(queries, rows, r, **metric, **engine), expected)
        oracle.check_lists(torchknn.knn(queries, rows, 9, max_distance=r, **metric, **engine), expected, 9)


@every_metric
def test_masks(engine, columns, metric):
    queries, rows = oracle.tied_data(700, columns, 30, seed=1)
    index, r = torchknn.NeighborIndex(rows, **metric, **engine), a_distance(queries, rows, 0.1, metric)
    random = np.random.default_rng(0)
    for mask in (random.random(700) < 0.6, np.arange(700) >= 695, np.zeros(700, bool)):
        oracle.check_lists(
            index.search(queries, 8, mask=mask), oracle.ranked(queries, rows, mask, **metric), 8
        )
        oracle.check_ragged(
            index.radius(queries, r, mask=mask), oracle.ranked(queries, rows, mask, r, **metric)
        )


@every_metric
def test_groups(engine, columns, metric):
    queries, rows = oracle.tied_data(600, columns, 40, seed=2)
    random = np.random.default_rng(0)
    groups = random.choice([7, -3, 2**40, 0], 600, p=[0.7, 0.25, 0.045, 0.005])
    asked, mask = random.choice([7, -3, 2**40, 0, 99], 40), random.random(600) < 0.8
    options = {"groups": groups, "query_groups": asked, **metric, **engine}
    visible, r = asked[:, None] == groups, a_distance(queries, rows, 0.1, metric)
    oracle.check_lists(
        torchknn.knn(queries, rows, 6, **options), oracle.ranked(queries, rows, visible, **metric), 6
    )
    found = torchknn.radius(queries, rows, r, mask=mask, chunk_size=25, **options)
    oracle.check_ragged(found, oracle.ranked(queries, rows, visible & mask, r, **metric))


@every_metric
def test_each_row_among_the_others(engine, columns, metric):
    _, rows = oracle.tied_data(300, columns, 0, seed=3)
    others, r = ~np.eye(300, dtype=bool), a_distance(rows, rows, 0.05, metric)
    groups, mask = np.arange(300) % 2, np.arange(300) % 7 > 0
    oracle.check_lists(
        torchknn.knn(None, rows, 5, **metric, **engine), oracle.ranked(rows, rows, others, **metric), 5
    )
    oracle.check_ragged(
        torchknn.radius(None, rows, r, **metric, **engine), oracle.ranked(rows, rows, others, r, **metric)
    )
    found = torchknn.knn(None, rows, 5, groups=groups, mask=mask, chunk_size=170, **metric, **engine)
    oracle.check_lists(
        found, oracle.ranked(rows, rows, others & mask & (groups[:, None] == groups), **metric), 5
    )


def test_equal_queries_in_different_groups_are_not_merged(engine):
    rows, groups = np.arange(600.0)[:, None] % 3, np.arange(600) // 200
    found = torchknn.knn(np.zeros((600, 1)), rows, 1, groups=groups, query_groups=groups, **engine)
    assert found.indices[:, 0].tolist() == [0] * 200 + [201] * 200 + [402] * 200


def test_a_mask_finds_the_late_copies_of_a_row(engine):
    mask = np.arange(2000) >= 1990
    found = torchknn.knn([[0.0, 0.0]] * 300, np.arange(4000).reshape(-1, 2) % 4 // 2, 6, mask=mask, **engine)
    assert found.indices.unique(dim=0).tolist() == [[1990, 1992, 1994, 1996, 1998, 1991]]


def test_a_thousand_groups_take_one_call(monkeypatch):
    calls, call = [], Part.call
    monkeypatch.setattr(Part, "call", lambda *arguments: calls.append(1) or call(*arguments))
    rows, groups = np.random.default_rng(0).random((8000, 3)), np.arange(8000) % 1000
    found = torchknn.knn(None, rows, 3, groups=groups)
    assert len(calls) == 1 and (groups[found.indices] == groups[:, None]).all()


def rows_tied_at_the_end(searcher, queries, request, engine):
    """For each query: the distinct rows that its list and `tied_rows` give for the last place."""
    answers = []
    for chunk in in_pieces(searcher.search(queries, request, SearchOptions(engine), merge_repeats=False)):
        tied = [Counter() for _ in chunk.lists.rows]
        for batch in chunk.tied_rows():
            for query, row in zip(batch.queries.tolist(), batch.rows.tolist(), strict=True):
                members = torch.tensor([row])
                if batch.copies is not None:
                    members, numbers = (batch.copies.group == row).nonzero()[:, 0], batch.numbers
                    members = members + numbers if isinstance(numbers, int) else numbers[members]
                    members = members if request.allowed is None else members[request.allowed[members]]
                tied[query].update(dict.fromkeys(members.tolist(), batch.sign))
        for counts, keys, _, rows in zip(tied, *(part.tolist() for part in chunk.lists), strict=True):
            listed = [row for key, row in zip(keys, rows, strict=True) if key == keys[-1]]
            assert set(counts.values()) <= {0, 1}
            answers.append(sorted(+counts) or listed)
    return answers


@pytest.mark.parametrize("columns", [2, 12])
@pytest.mark.parametrize("own", [False, True], ids=["queries", "own rows"])
@pytest.mark.parametrize("edited", [False, True], ids=["plain", "masked and added to"])
def test_every_row_tied_at_the_last_place_is_reported(engine, columns, own, edited):
    queries, rows = (torch.from_numpy(part) for part in oracle.tied_data(420, columns, 40, seed=4))
    metric, device = Metric.named("minkowski", math.inf), engine["device"]
    row_set, mask = RowSet(rows[: 400 if edited else 420].to(device)), torch.arange(420) % 5 >= edited
    row_set.searcher(metric).build(engine["engine"], 7, None)
    searcher = row_set.extended(rows[len(row_set) :]).searcher(metric)
    request = Request(7, allowed=mask.to(device) if edited else None, tie_room=2)
    visible = mask.numpy() & ~np.eye(420, dtype=bool) if own else mask.numpy()
    expected = oracle.ranked(rows if own else queries, rows, visible, p=np.inf)
    found = rows_tied_at_the_end(searcher, Own() if own else queries, request, engine["engine"])
    assert found == [order[values == values[6]].tolist() for values, order in expected]


def test_places_centimetres_apart_and_across_the_date_line(engine):
    random = np.random.default_rng(0)
    near = random.normal(size=(400, 2)) * 1e-8 + [0.9, -2.0]
    far = np.c_[random.uniform(-1.57, 1.57, 400), random.choice([-1, 1], 400) * random.uniform(3, 3.14, 400)]
    for places in (near, far):
        found = torchknn.knn(places[:20], places[20:], 380, metric="haversine", **engine)
        oracle.check(found, places[:20], places[20:], 380, metric="haversine")
        nearest = torchknn.knn(places[:20], places[20:], 3, metric="haversine", **engine)
        assert all(torch.equal(a, b[:, :3]) for a, b in zip(nearest, found, strict=True))


@pytest.mark.parametrize("kind", ["normal", "large offset", "outliers", "zero rows", "float32 maximum"])
def test_dot_on_hard_data(engine, kind):
    queries, rows = (part.astype(np.float64) for part in oracle.hard_data(kind, 900, 37, 7))
    found, table = torchknn.knn(queries, rows, 6, metric="dot", **engine), -queries @ rows.T
    lengths = np.linalg.norm(queries, axis=1)[:, None] * np.linalg.norm(rows, axis=1)[found.indices]
    assert (
        np.abs(np.take_along_axis(table, found.indices.numpy(), 1) - np.sort(table)[:, :6]) <= 1e-9 * lengths
    ).all()
    assert all(map(torch.equal, found, torchknn.knn(queries, rows, 6, metric="dot", engine="scan")))


def test_the_names_of_metrics():
    queries, rows = oracle.hard_data("normal", 50, 4, 5)
    for name, p in {"euclidean": 2, "manhattan": 1, "chebyshev": math.inf}.items():
        oracle.check(torchknn.knn(queries, rows, 3, p=7, metric=name), queries, rows, 3, p=p)


def test_a_filter_lets_k_pass_the_number_of_rows():
    found = torchknn.knn([[0.0]], [[1.0]], 3, max_distance=5)
    assert found.indices.tolist() == [[0, -1, -1]] and found.distances.tolist() == [[1, math.inf, math.inf]]
    assert torchknn.knn([[0.0]], np.zeros((0, 1)), 1, mask=[]).indices.tolist() == [[-1]]
    assert torchknn.radius([[0.0]], np.zeros((0, 1)), 1).offsets.tolist() == [0, 0]
    assert torchknn.radius(np.zeros((0, 1)), [[0.0]], math.inf).offsets.tolist() == [0]
    with pytest.raises(ValueError, match="k is 2"):
        torchknn.knn(None, [[0.0], [1.0]], 2)


def test_a_large_radius_search_is_sampled_and_chunked():
    queries, rows = oracle.tied_data(3000, 3, 1500)
    oracle.check_ragged(torchknn.radius(queries, rows, 0.25), oracle.ranked(queries, rows, max_distance=0.25))


def test_a_result_too_large_is_refused_early_with_its_size(monkeypatch):
    monkeypatch.setattr(room, "_free_bytes", lambda device: 1 << 30)
    calls, rows = [], np.random.default_rng(0).random((20_000, 2))
    with pytest.raises(
        MemoryError, match=r"r is 9, which gives about 400,000,000 neighbours. They need 6.0 GiB"
    ):
        torchknn.radius(rows, rows, 9, progress=lambda *call: calls.append(call))
    with pytest.raises(MemoryError, match="k is 1e"):
        torchknn.knn(rows, rows, 10**12, max_distance=1)
    with pytest.raises(MemoryError, match="k is 15000, which gives about 300,000,000"):
        torchknn.knn(rows, rows, 15_000)
    assert not calls


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_container_has_less_room_than_its_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(room, "_CONTAINER_LIMIT", tmp_path / "memory.max")
    asked = 5_000_000, 32, "r", 1.0, torch.device("cpu")
    room._CONTAINER_LIMIT.write_text("max\n")
    room.check_room(*asked)
    room._CONTAINER_LIMIT.write_text(f"{100 << 20}\n")
    with pytest.raises(MemoryError, match=r"and 0.0 GiB of memory is free"):
        room.check_room(*asked)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_distance": -1}, "max_distance must be at least 0"),
        ({"max_distance": math.nan}, "max_distance must be a number"),
        ({"max_distance": "far"}, "max_distance must be a number"),
        ({"mask": [True]}, r"mask must have a boolean for each row, in the shape \(3,\)"),
        ({"mask": [0, 1, 2]}, "mask must hold booleans"),
        ({"groups": [0, 0, 1]}, "query_groups must give"),
        ({"query_groups": [0]}, "query_groups needs groups"),
        ({"groups": [0, 1], "query_groups": [0]}, "groups must have an integer for each point"),
        ({"groups": [0.5, 1, 1], "query_groups": [0]}, "groups must hold whole numbers"),
        ({"groups": [0, 1, 1], "query_groups": [0, 1]}, "query_groups must have"),
        ({"metric": "haversine"}, "latitude 51.5. Multiply degrees"),
    ],
    ids=str,
)
def test_bad_questions_name_the_argument(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        torchknn.knn([[0.0, 0.0]], [[51.5, 0.0], [1.0, 1.0], [0.0, 1.0]], 1, **options)

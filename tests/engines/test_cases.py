"""Small inputs that other kNN code gets wrong, on every engine."""

import math

import numpy as np
import pytest
import torch

from torchknn import KNNClassifier, NeighborIndex, knn


@pytest.fixture(params=[(0, 1), (40, 1), (40, 26)], ids=["bare", "wide", "wide-repeated"])
def search(request, engine):
    """Search for one query, as given or with zero columns added and the query repeated."""
    zeros, repeats = request.param

    def run(rows, query, k=None, dtype=torch.float32, **metric):
        rows, query = torch.tensor(rows, dtype=dtype), torch.tensor([query], dtype=dtype)
        rows, query = (torch.nn.functional.pad(x.view(len(x), -1), (0, zeros)) for x in (rows, query))
        distances, indices = knn(query.repeat(repeats, 1), rows, k or len(rows), **metric, **engine)
        assert (distances == distances[0]).all() and (indices == indices[0]).all()
        return indices[0].tolist(), distances[0].tolist()

    return run


def test_cancellation(search):
    assert search([100003, 100001], 100000) == ([1, 0], [1, 3])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(search, dtype):
    assert search([203, 201], 200, dtype=dtype) == ([1, 0], [1, 3])


def test_unsigned_values_do_not_wrap_around(search):
    assert search([11, 0], 10, dtype=torch.uint8) == ([0, 1], [1, 10])


@pytest.mark.parametrize("p", [400, 1e6, 1e308])
def test_large_p(search, p):
    assert search([30, 20, 10], 0, p=p) == ([2, 1, 0], [10, 20, 30])


@pytest.mark.parametrize("p", [0.01, 1e-4, 1e-7])
def test_tiny_p(search, p):
    assert search([[2, 2, 2], [1, 1, 1]], [0, 0, 0], p=p)[0] == [1, 0]


def test_a_tiny_p_overflows_only_where_the_distance_does(search):
    rows, distances = search([[1e200, 0, 0], [1e-300] * 3], [0, 0, 0], dtype=torch.float64, p=0.001)
    assert rows == [1, 0] and distances[0] == pytest.approx(3**1000 / 10**300)


def test_p_below_one(search):
    assert search([[1, 1], [3, 0]], [0, 0], p=0.5) == ([1, 0], [3, 4])


def test_far_rows(search):
    assert search([0, 3e19], 0) == ([0, 1], [0, pytest.approx(3e19)])


def test_zero_vector_is_at_one_from_everything(search):
    assert search([[1, 2], [0, 0], [-3, 1]], [0, 0], metric="cosine") == ([0, 1, 2], [1, 1, 1])
    assert search([[-1, 0], [0, 0], [1, 5]], [1, 0], k=2, metric="cosine")[0] == [2, 1]


def test_parallel_vectors_tie_at_zero(search):
    assert search([[0.7, 2.1], [1, 3], [5, 15]], [0.1, 0.3], dtype=torch.float64, metric="cosine") == (
        [0, 1, 2],
        [0, 0, 0],
    )


def test_tied_distances_go_to_the_lower_row(search):
    assert search([1.5] * 10, 0, k=2)[0] == [0, 1]


def test_distances_that_differ_by_rounding_alone_tie(search):
    assert 0.4 - 0.3 > 0.3 - 0.2
    rows, distances = search([0.4, 0.2], 0.3, dtype=torch.float64)
    assert rows == [0, 1] and distances[0] == distances[1]


def test_self_distance_is_zero(engine):
    rows = (1.1 * torch.arange(78.0)).view(26, 3)
    distances, indices = knn(rows, rows, 1, **engine)
    assert not distances.any() and indices[:, 0].tolist() == list(range(26))


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("p", [2, math.inf])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_values_that_are_not_finite_are_refused_by_row(device, bad, p):
    good = torch.zeros(9, 2, device=device)
    spoilt = good.clone()
    spoilt[7, 1] = bad
    with pytest.raises(ValueError, match=r"references has .* row 7"):
        knn(good, spoilt, 1, p)
    with pytest.raises(ValueError, match=r"queries has .* row 7"):
        knn(spoilt, good, 1, p)


@pytest.mark.parametrize(("tie_break", "winner"), [("smallest", 4), ("nearest", 7)])
def test_tied_vote(engine, tie_break, winner):
    model = KNNClassifier(5, tie_break=tie_break, **engine).fit([[1], [2], [3], [4], [5]], [7, 7, 4, 4, 9])
    assert model.predict([[0]]).tolist() == [winner]


def test_an_exact_match_takes_all_the_weight(engine):
    model = KNNClassifier(3, weights="distance", **engine).fit([[0], [0.1], [0.2]], ["b", "a", "a"])
    assert model.predict([[0]]).tolist() == ["b"]
    assert model.predict_proba([[0]]).tolist() == [[0, 1]]


def test_leave_one_out_among_equal_rows(engine):
    assert KNNClassifier(1, **engine).fit([[2.0]] * 4, [0] * 4).kneighbors().indices.tolist() == [
        [1],
        [0],
        [0],
        [0],
    ]


def test_k_too_large():
    with pytest.raises(ValueError, match=r"k is 3.* 2 rows"):
        knn([[0]], [[1], [2]], 3)


def test_large_k(engine):
    rows = torch.randperm(5000, generator=torch.Generator().manual_seed(0))[:, None].float()
    assert knn([[-1.0]], rows, 4000, **engine).indices[0].tolist() == rows[:, 0].argsort()[:4000].tolist()


def test_many_duplicates(engine):
    rows = (torch.arange(200_000) % 2).float()[:, None].repeat(1, 3)
    queries = torch.rand(2000, 1, generator=torch.Generator().manual_seed(0)).repeat(1, 3)
    expected = (queries[:, :1] > 0.5) + torch.tensor([0, 2, 4, 6, 8])
    assert torch.equal(knn(queries, rows, 5, **engine).indices, expected)


@pytest.mark.filterwarnings("error")
def test_array_views(engine):
    rows = np.random.default_rng(0).random((50, 3))
    expected = knn(rows[:5].copy(), rows, 3, **engine).indices
    locked = rows.copy()
    locked.flags.writeable = False
    backwards = rows[::-1, ::-1].copy()[::-1, ::-1]
    views = [
        backwards,
        locked,
        np.asfortranarray(rows),
        rows.astype(">f8"),
        torch.tensor(rows, requires_grad=True),
    ]
    for view in views:
        assert torch.equal(knn(view[:5], view, 3, **engine).indices, expected)
        assert torch.equal(knn(view[:1], view, 3, **engine).indices, expected[:1])
        assert KNNClassifier(1, **engine).fit(view, np.arange(50)[::-1]).predict(view[:2]).tolist() == [
            49,
            48,
        ]


def test_no_queries():
    rows, none = torch.zeros(4, 3), torch.zeros(0, 3)
    assert [part.shape for part in NeighborIndex(rows).search(none, 2)] == [(0, 2), (0, 2)]
    for weights in ("uniform", "distance", "softmax"):
        model = KNNClassifier(2, weights=weights, scale="standard").fit(rows, ["a", "b", "c", "a"])
        assert model.predict(none).shape == (0,) and model.predict_proba(none).shape == (0, 3)


@pytest.mark.parametrize(
    "metric", [{"p": 2}, {"p": 1}, {"p": 0.5}, {"p": math.inf}, {"metric": "cosine"}], ids=str
)
def test_gradient_at_zero_distance(engine, metric):
    rows = torch.tensor([[1.0, 2.0], [5.0, 1.0]], requires_grad=True)
    query = torch.tensor([[1.0, 2.0]], requires_grad=True)
    knn(query, rows, 1, **metric, **engine).distances.sum().backward()
    assert not query.grad.any() and not rows.grad.any()

"""Every metric of scikit-learn's, against a stable sort of all its distances."""

import numpy as np
import pytest

pytest.importorskip("sklearn")

from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import config_context, neighbors
from sklearn.metrics import DistanceMetric, pairwise_distances

from torchknn.sklearn import KNeighborsRegressor, NearestNeighbors
from torchknn.sklearn._finders import Engines

RANDOM = np.random.default_rng(0)
REAL, WHOLE = RANDOM.random((150, 5)), RANDOM.integers(3, size=(150, 5)).astype(float)
BITS = np.c_[RANDOM.random((150, 5)) < 0.5, np.ones(150, bool), np.zeros(150, bool)]
WEIGHTS, COVARIANCE = np.array([1.0, 0, 3, 0.1, 2]), np.cov(REAL.T)
FAST = [
    ("minkowski", {"p": 3, "w": WEIGHTS}),
    ("minkowski", {"p": 1, "w": WEIGHTS}),
    ("minkowski", {"p": np.inf, "w": WEIGHTS}),
    ("seuclidean", {"V": WEIGHTS + 0.3}),
    ("mahalanobis", {"VI": np.linalg.inv(COVARIANCE)}),
    ("sqeuclidean", {}),
    ("cityblock", {}),
]


def check(model, queries, table):
    """Both questions, about `queries` and about the rows themselves, whose distances are `table`."""
    for asked, distances in [(queries, table[:20]), (None, table + np.diag(np.full(len(table), np.inf)))]:
        rounded = distances.round(9)
        order = rounded.argsort(1, kind="stable")
        with config_context(working_memory=0.01):
            found, rows = model.kneighbors(asked, 12)
            reached = model.radius_neighbors(asked, radius := distances[0, order[0, 9]])[1]
        assert rows.tolist() == order[:, :12].tolist()
        np.testing.assert_allclose(found, np.take_along_axis(distances, rows, 1), rtol=1e-9, atol=1e-12)
        counts = (rounded <= radius.round(9)).sum(1)
        assert [each.tolist() for each in reached] == [
            row[:n].tolist() for row, n in zip(order, counts, strict=True)
        ]


@pytest.mark.parametrize("rows", [REAL, WHOLE, WHOLE + 1e12], ids=["real", "ties", "offset"])
@pytest.mark.parametrize(
    ("metric", "parameters"), FAST, ids=lambda value: value if isinstance(value, str) else ""
)
def test_a_change_of_coordinates_goes_through_the_engines(metric, parameters, rows):
    model = NearestNeighbors(metric=metric, p=None, metric_params=parameters).fit(rows)
    assert isinstance(model._finder, Engines)
    check(model, rows[:20], cdist(rows, rows, metric, **parameters))


@pytest.mark.parametrize("metric", ["cosine", "correlation", "haversine"])
def test_angles_go_through_the_engines(metric):
    rows = REAL[:, :2] if metric == "haversine" else REAL
    model = NearestNeighbors(metric=metric).fit(rows)
    assert isinstance(model._finder, Engines)
    check(model, rows[:20], pairwise_distances(rows, metric=metric))


def test_angles_out_of_range_get_scikit_learns_answer_and_a_warning():
    rows = REAL[:, :2] * 40 - 20
    with pytest.warns(UserWarning, match="radians"):
        check(
            NearestNeighbors(metric="haversine").fit(rows),
            rows[:20],
            pairwise_distances(rows, metric="haversine"),
        )


@pytest.mark.parametrize(
    "metric", ["hamming", "jaccard", "dice", "rogerstanimoto", "russellrao", "yule", "canberra"]
)
def test_scikit_learns_distances_get_our_tie_rule(metric):
    check(NearestNeighbors(metric=metric).fit(BITS), BITS[:20], cdist(BITS, BITS, metric))


def test_missing_values():
    rows = np.where(np.arange(750).reshape(150, 5) % 7, WHOLE, np.nan)
    check(
        NearestNeighbors(metric="nan_euclidean").fit(rows),
        rows[:20],
        pairwise_distances(rows, metric="nan_euclidean"),
    )
    distances, found = (
        NearestNeighbors(metric="nan_euclidean").fit([[np.nan], [4], [np.nan], [1]]).kneighbors([[0]], 3)
    )
    assert found.tolist() == [[3, 1, 0]] and np.isnan(distances[0, 2])


def test_functions_objects_and_trees():
    rows = WHOLE[:40]
    table = cdist(rows, rows, "cityblock")
    function = {"metric": lambda a, b, gain: np.abs(a - b).sum() * gain, "metric_params": {"gain": 1.0}}
    check(NearestNeighbors(**function).fit(rows), rows[:20], table)
    check(NearestNeighbors().fit(neighbors.BallTree(rows, metric="manhattan")), rows[:20], table)
    model = KNeighborsRegressor(metric=DistanceMetric.get_metric("manhattan")).fit(
        sparse.csr_array(rows), rows
    )
    assert model.kneighbors(rows)[1].tolist() == table.argsort(1, kind="stable")[:, :5].tolist()


def test_a_singular_matrix_is_left_to_scikit_learn():
    parameters = {"VI": np.diag(WEIGHTS)}
    model = NearestNeighbors(metric="mahalanobis", metric_params=parameters).fit(REAL)
    check(model, REAL[:20], cdist(REAL, REAL, "mahalanobis", **parameters))


def test_precomputed_distances_dense_and_sparse():
    table = cdist(WHOLE, WHOLE, "cityblock")
    check(NearestNeighbors(metric="precomputed").fit(table), table[:20], table)
    order = 149 - table[:, ::-1].argsort(1, kind="stable")  # sorted by value, with ties the wrong way round
    graph = sparse.csr_array(
        (np.take_along_axis(table, order, 1).ravel(), order.ravel(), np.arange(151) * 150)
    )
    check(NearestNeighbors(metric="precomputed").fit(graph), graph[:20], table)


def test_a_mass_tie_in_a_table_goes_to_the_first_rows():
    table = np.ones((300, 300)) - np.eye(300)
    check(NearestNeighbors(metric="precomputed").fit(table), table[:20], table)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_sparse_rows(metric):
    rows = sparse.csr_array(REAL * (RANDOM.random(REAL.shape) < 0.7))
    table = pairwise_distances(rows, metric=metric)
    check(NearestNeighbors(metric=metric).fit(rows), rows[:20], table * ~np.eye(150, dtype=bool))

"""The scikit-learn classes against scikit-learn's own."""

import inspect
import json
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("sklearn")

from scipy import sparse
from sklearn import neighbors
from sklearn.base import clone
from sklearn.cluster import DBSCAN, SpectralClustering
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import torchknn.sklearn as ours

RANDOM = np.random.default_rng(0)
X, Q, Y = RANDOM.standard_normal((200, 4)), RANDOM.standard_normal((30, 4)), RANDOM.integers(3, size=(200, 2))
SAVED = Path(__file__).parents[1] / "saved"
CLASSES = [name for name in ours.__all__ if name[0].isupper()]
VOTERS = [name for name in CLASSES if name.endswith(("Classifier", "Regressor"))]


def both(name, *arguments, **options):
    return [getattr(library, name)(*arguments, **options) for library in (ours, neighbors)]


@pytest.mark.parametrize("name", ours.__all__)
def test_it_has_the_parameters_of_its_namesake(name):
    mine, stock = (
        [(each.name, each.kind, each.default) for each in inspect.signature(call).parameters.values()]
        for call in (getattr(ours, name), getattr(neighbors, name))
    )
    assert mine[:-2] == stock and [each[0] for each in mine[-2:]] == ["device", "engine"]
    assert name not in CLASSES or issubclass(getattr(ours, name), getattr(neighbors, name))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CLASSES)
def test_check_estimator(name):
    results = check_estimator(getattr(ours, name)(), on_fail=None)
    assert len(results) > 30
    assert [(each["check_name"], each["exception"]) for each in results if each["status"] == "failed"] == []


@pytest.mark.filterwarnings("ignore:One or more samples have no neighbors", "ignore:Outlier label")
@pytest.mark.parametrize(
    "weights", ["uniform", "distance", None, lambda d: 1 / (1 + d)], ids=["u", "d", "none", "f"]
)
@pytest.mark.parametrize("y", [Y[:, 0], Y], ids=["one output", "two"])
@pytest.mark.parametrize("name", VOTERS)
def test_the_same_votes(name, y, weights):
    options = {"outlier_label": 7} if name == "RadiusNeighborsClassifier" else {}
    y = y + 0.5 if name.endswith("Regressor") else y
    models = [model.fit(X, y) for model in both(name, weights=weights, **options)]
    for queries in (np.r_[Q, X[:3]], None):
        for method in ("predict", "predict_proba"):
            if hasattr(models[1], method):
                np.testing.assert_allclose(*(getattr(model, method)(queries) for model in models), atol=1e-12)


def test_a_weights_function_sees_every_query_at_once_and_may_return_infinity():
    shapes = []

    def inverse(distances):
        shapes.append(distances.shape)
        with np.errstate(divide="ignore"):
            return 1 / distances

    queries = np.tile(X, (50, 1))
    predicted = ours.KNeighborsClassifier(weights=inverse).fit(X, Y[:, 0]).predict(queries)
    assert shapes == [(10_000, 5)] and (predicted == np.tile(Y[:, 0], 50)).all()
    with pytest.raises(ValueError, match="zero weights"):
        ours.KNeighborsClassifier(weights=np.zeros_like).fit(X, Y[:, 0]).predict(Q)


@pytest.mark.parametrize(
    "classes",
    [np.array([*"bca"]), np.array([*"bca"], object), np.array([2.0, -1, 0]), np.array([True, False, True])],
    ids=str,
)
def test_kinds_of_labels(classes):
    mine, stock = (model.fit(X, classes[Y[:, 0]]).predict(Q) for model in both("KNeighborsClassifier"))
    assert mine.dtype == stock.dtype and (mine == stock).all()


@pytest.mark.parametrize("name", ["KNeighborsClassifier", "RadiusNeighborsClassifier"])
def test_text_labels_in_a_series(name):
    labels = pd.Series(np.array(["b", "c", "a"])[Y[:, 0]])
    options = {"outlier_label": "most_frequent"} if name.startswith("Radius") else {}
    mine, stock = (model.fit(X, labels).predict(Q) for model in both(name, **options))
    assert mine.dtype == stock.dtype and (mine == stock).all()
    with pytest.raises(ValueError, match="NaN"):
        getattr(ours, name)().fit(X, labels.where(labels != "a"))


def test_no_number_of_neighbours_until_asked():
    model = ours.KNeighborsClassifier(None).fit(X, Y[:, 0])
    assert model.kneighbors(Q, 3)[1].shape == (30, 3)
    with pytest.raises(TypeError, match="n_neighbors"):
        model.predict(Q)


def test_a_radius_for_each_query():
    radii = np.linspace(0, 2, len(Q))
    mine, stock = (
        model.fit(X).radius_neighbors(Q, radii, sort_results=True) for model in both("NearestNeighbors")
    )
    assert [rows.tolist() for rows in mine[1]] == [rows.tolist() for rows in stock[1]]


def test_one_hot_columns_in_a_pipeline():
    table = RANDOM.integers(30, size=(200, 3))
    predicted = [
        make_pipeline(OneHotEncoder(sparse_output=form), ours.KNeighborsClassifier())
        .fit(table, Y[:, 0])
        .predict(table)
        for form in (True, False)
    ]
    assert (predicted[0] == predicted[1]).all()


def test_a_grid_search_in_two_processes():
    labels, scores = np.array(["a", "b", "c"])[Y[:, 0]], []
    for model in both("KNeighborsClassifier"):
        pipeline = make_pipeline(StandardScaler(), model)
        grid = GridSearchCV(pipeline, {"kneighborsclassifier__n_neighbors": [1, 4]}, n_jobs=2).fit(X, labels)
        scores.append(list(grid.cv_results_["mean_test_score"]))
    assert scores[0] == scores[1]


@pytest.mark.filterwarnings("ignore:Graph is not fully connected")
@pytest.mark.parametrize(
    ("name", "options", "step"),
    [
        ("RadiusNeighborsTransformer", {"radius": 0.9}, DBSCAN(0.9, metric="precomputed")),
        (
            "KNeighborsTransformer",
            {},
            SpectralClustering(3, affinity="precomputed_nearest_neighbors", n_neighbors=5, random_state=0),
        ),
    ],
    ids=["DBSCAN", "SpectralClustering"],
)
def test_other_estimators_on_our_graphs(name, options, step):
    mine, stock = (make_pipeline(graph, clone(step)).fit_predict(X) for graph in both(name, **options))
    assert len(set(mine)) > 1 and (mine == stock).all()


def test_the_data_is_copied_and_a_failed_fit_changes_nothing():
    rows, targets = X.copy(), X[:, 0].copy()
    classifier, regressor = (
        ours.KNeighborsClassifier(1).fit(rows, Y[:, 0]),
        ours.KNeighborsRegressor(1).fit(rows, targets),
    )
    rows[:], targets[:] = 0, 0
    with pytest.raises(ValueError, match="continuous"):
        classifier.fit(X[::-1, :2], X[:, 0])
    assert (classifier.predict(X) == Y[:, 0]).all() and (regressor.predict(X) == X[:, 0]).all()
    assert (classifier.fit(X[::-1], Y[:, 0]).predict(X[::-1]) == Y[:, 0]).all()


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_a_pickle_names_nothing_private_of_ours(name, form):
    model = getattr(ours, name)().fit(form(X), Y[:, 0])
    saved = pickle.dumps(model)
    assert {word for _, word, _ in pickletools.genops(saved) if str(word).startswith("torch")} == {
        "torchknn.sklearn"
    }
    method = "kneighbors_graph" if hasattr(model, "kneighbors") else "radius_neighbors_graph"
    mine, loaded = (
        getattr(each, method)(Q, mode="distance").toarray() for each in (model, pickle.loads(saved))
    )
    assert mine.any() and (mine == loaded).all()


@pytest.mark.parametrize(("kind", "method"), [("classifier", "predict_proba"), ("regressor", "predict")])
def test_released_pickles_give_the_same_answers(kind, method):
    answers = json.loads((SAVED / "1-answers.json").read_text())
    model = pickle.loads((SAVED / f"1-sklearn-{kind}.pickle").read_bytes())
    for each in (model, pickle.loads(pickle.dumps(model))):
        found = getattr(each, method)(pd.DataFrame(answers["queries"], columns=[*"abc"]))
        assert found.tolist() == answers[f"sklearn-{kind}"]
    assert clone(model).fit(X, Y[:, 0]).predict(Q).shape == (30,)


def test_each_engine_and_device(engine):
    mine, stock = ours.RadiusNeighborsClassifier(3, **engine), neighbors.RadiusNeighborsClassifier(3)
    np.testing.assert_allclose(*(model.fit(X, Y[:, 0]).predict_proba(Q) for model in (mine, stock)))
    mine, stock = ours.KNeighborsRegressor(**engine), neighbors.KNeighborsRegressor()
    np.testing.assert_allclose(*(model.fit(X, Y).predict(Q) for model in (mine, stock)))

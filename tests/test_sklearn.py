"""The scikit-learn classes against scikit-learn's own."""

import numpy as np
import pytest

pytest.importorskip("sklearn")

from sklearn import neighbors
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from torchknn.sklearn import KNeighborsClassifier, KNeighborsRegressor

RANDOM = np.random.default_rng(0)
X, Q, Y = RANDOM.standard_normal((200, 4)), RANDOM.standard_normal((30, 4)), RANDOM.integers(3, size=(200, 2))


@parametrize_with_checks([KNeighborsClassifier(), KNeighborsRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"p": 1, "weights": "distance"},
        {"metric": "cosine"},
        {"metric": "chebyshev", "weights": lambda d: np.exp(-d)},
    ],
    ids=["default", "distance", "cosine", "callable"],
)
@pytest.mark.parametrize("y", [Y[:, 0], Y], ids=["one output", "two"])
def test_the_same_results(options, y):
    for ours in (KNeighborsClassifier, KNeighborsRegressor):
        models = [kind(4, **options).fit(X, y) for kind in (ours, getattr(neighbors, ours.__name__))]
        for method in ("predict", "kneighbors", "predict_proba"):
            if hasattr(models[1], method):
                np.testing.assert_allclose(*(getattr(model, method)(Q) for model in models), atol=1e-12)
        np.testing.assert_allclose(
            *(model.kneighbors_graph(mode="distance").toarray() for model in models), atol=1e-12
        )
        assert models[0].effective_metric_ == models[1].effective_metric_


def test_pipelines_and_searches_in_two_processes():
    labels, scores = np.array(["a", "b", "c"])[Y[:, 0]], []
    for kind in (KNeighborsClassifier, neighbors.KNeighborsClassifier):
        pipeline = make_pipeline(StandardScaler(), kind())
        grid = GridSearchCV(pipeline, {"kneighborsclassifier__n_neighbors": [1, 4]}, n_jobs=2).fit(X, labels)
        scores.append([*grid.cv_results_["mean_test_score"], *cross_val_score(pipeline, X, labels, n_jobs=2)])
    assert scores[0] == scores[1]


@pytest.mark.parametrize(
    "options",
    [{"metric": "precomputed"}, {"metric": np.dot}, {"metric_params": {"w": [1]}}, {"algorithm": "lsh"}],
    ids=str,
)
def test_what_cannot_be_honoured_is_refused_by_name(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} "):
        KNeighborsClassifier(**options).fit(X, Y)


def test_a_failed_fit_leaves_the_model_as_it_was():
    model = KNeighborsClassifier(1).fit(X, Y[:, 0])
    with pytest.raises(ValueError, match="continuous"):
        model.fit(X[::-1, :2], X[:, 0])
    assert (model.predict(X) == Y[:, 0]).all()

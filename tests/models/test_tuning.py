"""Cross-validating settings."""

import numpy as np
import pytest

from torchknn import KNNClassifier, KNNRegressor, datasets, tune
from torchknn._models.folds import stratified_folds
from torchknn._search import searcher

X, Y = map(np.asarray, datasets.load_iris()[:2])


@pytest.mark.parametrize("folds", [None, 4])
@pytest.mark.parametrize("tie_break", ["smallest", "nearest"])
def test_every_trial_is_that_models_accuracy(engine, folds, tie_break):
    tuning = tune(
        X,
        Y,
        ks=(1, 2, 6, 29),
        weights=("uniform", "distance", "softmax"),
        folds=folds,
        tie_break=tie_break,
        **engine,
    )
    assert len(tuning.results) == 48 and tuning.best.accuracy == max(
        trial.accuracy for trial in tuning.results
    )
    for trial in tuning.results:
        model = KNNClassifier(trial.k, trial.p, weights=trial.weights, scale=trial.scale, tie_break=tie_break)
        if folds is None:
            assert trial.accuracy == model.fit(X, Y).score()
        else:
            splits = stratified_folds(np.unique(Y, return_inverse=True)[1], folds, 0)
            right = sum(
                model.fit(X[train], Y[train]).score(X[test], Y[test]) * len(test) for train, test in splits
            )
            assert trial.accuracy == pytest.approx(right / 150)


def test_one_search_serves_every_k_and_weighting(monkeypatch):
    searches, search, calls = [], searcher.Searcher.search, []
    monkeypatch.setattr(
        searcher.Searcher,
        "search",
        lambda *arguments, **options: searches.append(1) or search(*arguments, **options),
    )
    tune(X, Y, folds=3, progress=lambda *call: calls.append(call))
    assert len(searches) == 2 * 2 * 3 and calls == sorted(calls) and calls[-1] == (600, 600)


def test_a_k_too_large_for_the_data_is_left_out():
    assert max(trial.k for trial in tune(X[::15], Y[::15]).results) == 9
    with pytest.raises(ValueError, match="k is 20"):
        tune(X[::15], Y[::15], ks=[20])


def test_folds_are_stratified_and_seeded():
    codes = np.repeat([0, 1, 2], [50, 30, 10])
    tests = [test for _, test in stratified_folds(codes, 5, 1)]
    assert sorted(np.concatenate(tests)) == list(range(90))
    assert all(np.bincount(codes[test]).tolist() == [10, 6, 2] for test in tests)
    assert [next(stratified_folds(codes, 5, seed))[1].tolist() == tests[0].tolist() for seed in (1, 2)] == [
        True,
        False,
    ]


def cross_validated(model, X, y, folds, method="predict"):
    """Each row's answer from a model that was fitted without it."""
    if folds is None:
        return np.asarray(getattr(model.fit(X, y), method)())
    strata = y if isinstance(model, KNNClassifier) else np.zeros(len(y))
    splits = list(stratified_folds(strata, folds, 0))
    answers = np.concatenate(
        [getattr(model.fit(X[train], y[train]), method)(X[test]) for train, test in splits]
    )
    return answers[np.argsort(np.concatenate([test for _, test in splits]))]


@pytest.mark.parametrize("folds", [None, 3])
@pytest.mark.parametrize("ties", ["share", "first"])
@pytest.mark.parametrize("score", ["balanced", "f1", "auc"])
def test_class_scores_are_scikit_learns_for_that_model(score, ties, folds):
    metrics = pytest.importorskip("sklearn.metrics")
    rows, codes = X[35:120, :2].round() * [1, 3], np.arange(35, 120) // 50
    fixed = {"ties": ties, "unscaled": [1]}
    tuning = tune(
        rows, codes, (1, 8), [2], folds=folds, score=score, class_weights=(None, "balanced"), **fixed
    )
    values = [trial.score for trial in tuning.results]
    assert tuning.score == score and len(values) == 16 and values == sorted(values, reverse=True)
    for trial in tuning.results:
        model = KNNClassifier(
            trial.k, weights=trial.weights, scale=trial.scale, class_weight=trial.class_weight, **fixed
        )
        predicted = cross_validated(model, rows, codes, folds)
        shares = cross_validated(model, rows, codes, folds, "predict_proba").astype(np.float32)
        expected = {
            "balanced": lambda p=predicted: metrics.balanced_accuracy_score(codes, p),
            "f1": lambda p=predicted: metrics.f1_score(codes, p, average="macro"),
            "auc": lambda s=shares: metrics.roc_auc_score(codes, s, multi_class="ovr"),
        }[score]()
        assert (trial.score, trial.accuracy) == pytest.approx((expected, (predicted == codes).mean()))


@pytest.mark.parametrize("folds", [None, 3])
def test_a_regression_ranks_the_least_error_first(folds):
    rows, values = X[:, :3], X[:, 3]
    tuning = tune(rows, values, (1, 4, 9), folds=folds, score="rmse")
    assert tuning.best.score == min(trial.score for trial in tuning.results) and np.isnan(
        tuning.best.accuracy
    )
    for trial in tuning.results:
        model = KNNRegressor(trial.k, trial.p, weights=trial.weights, scale=trial.scale)
        errors = cross_validated(model, rows, values, folds) - values
        assert trial.score == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_the_order_of_the_rows_changes_no_score():
    order = np.random.default_rng(0).permutation(150)
    assert tune(X.round(), Y, range(1, 9)) == tune(X.round()[order], Y[order], range(1, 9))


def test_values_that_cannot_apply_are_left_out():
    assert {trial.weights for trial in tune(X, Y, [1], metric="dot").results} == {"uniform"}
    assert {trial.scale for trial in tune(X[:, :2] / 10, Y, [1], metric="haversine").results} == {None}
    sparse = pytest.importorskip("scipy.sparse")
    assert tune(sparse.csr_array(X), Y, [1, 6], folds=3, engine="sparse-direct") == tune(
        X, Y, [1, 6], scales=[None], folds=3
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": "luck"}, "score must be one of"),
        ({"score": "r2", "class_weights": ["balanced"]}, "class_weights must be"),
        ({"score": "auc", "y": np.zeros(150)}, "two classes"),
        ({"score": "mae", "y": X}, "one number for each row"),
        ({"metric": "dot", "weights": ["distance"]}, "no meaning"),
        ({"ties": "all"}, "ties must be"),
        ({"max_distance": -1}, "max_distance must be"),
        ({"folds": 0}, "folds must be"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ValueError, match=message):
        tune(**{"X": X, "y": np.arange(150) // 50, **options})

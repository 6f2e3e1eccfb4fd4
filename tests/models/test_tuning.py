"""Cross-validating settings."""

import numpy as np
import pytest

from torchknn import KNNClassifier, datasets, tune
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

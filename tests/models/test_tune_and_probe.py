"""`tune` and `probe` against fitting a model for each setting."""

import numpy as np
import oracle
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from torchknn import KNNClassifier, datasets, probe, tune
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


@pytest.mark.parametrize("classes", [9, 400])
def test_probe(classes):
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(1000) % classes
    inputs = torch.randn(classes, 12, generator=generator)[labels] + torch.randn(
        1000, 12, generator=generator
    )
    train, test = (
        DataLoader(TensorDataset(inputs[part], labels[part]), 64) for part in (slice(800), slice(800, None))
    )
    encoder = nn.Sequential(nn.Dropout(0.9), nn.BatchNorm1d(12, eps=1e-30), nn.Tanh().eval())
    results = probe(encoder, train, test, ks=(3, 20))
    assert [module.training for module in encoder.modules()] == [True, True, True, False]
    assert not encoder[1].running_mean.any()
    table = oracle.distances(inputs[800:].tanh(), inputs[:800].tanh(), metric="cosine")
    for k in (3, 20):
        votes = np.zeros((200, classes))
        for query, rows in enumerate(table.argsort(1)[:, :k]):
            np.add.at(votes[query], labels[rows], np.exp(-table[query, rows] / 0.07))
        own = votes[np.arange(200), labels[800:]]
        place = np.where(own > 0, (votes > own[:, None]).sum(1), classes)
        assert results[k] == ((place < 1).mean(), (place < 5).mean())


def test_probe_restores_the_mode_after_an_error():
    encoder, batches = nn.Linear(2, 2), [(torch.ones(3, 2), torch.arange(3))]
    with pytest.raises(ValueError, match="k is 200"):
        probe(encoder, batches, batches)
    assert encoder.training


def test_probe_takes_an_empty_batch_and_a_tensor_of_ks():
    whole = [(torch.tensor(X), torch.arange(150) // 50)]
    padded = [*whole, tuple(part[:0] for part in whole[0])]
    assert probe(nn.Identity(), padded, padded, torch.arange(1, 3)) == probe(
        nn.Identity(), whole, whole, (1, 2)
    )

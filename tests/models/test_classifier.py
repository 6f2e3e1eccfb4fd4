"""The vote, labels, scaling and growth."""

import tracemalloc

import numpy as np
import oracle
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from torchknn import KNNClassifier, KNNRegressor, NeighborIndex, datasets, knn
from torchknn._core.growing import Growing
from torchknn._util import one_thread as serial

RANDOM = np.random.default_rng(0)
X, Q = RANDOM.standard_normal((300, 4)), RANDOM.standard_normal((60, 4))
Y = RANDOM.integers(5, size=300)
WEIGHINGS = {"uniform": np.ones_like, "distance": lambda d: 1 / d, "softmax": lambda d: np.exp(-d / 0.07)}


def expected_shares(k, weigh, priors, labels=Y):
    table = oracle.distances(Q, X)
    rows = table.argsort(1)[:, :k]
    weights = weigh(np.take_along_axis(table, rows, 1)) * priors[rows]
    totals = np.stack([(weights * (labels[rows] == label)).sum(1) for label in np.unique(labels)], 1)
    return totals / totals.sum(1, keepdims=True)


@pytest.mark.parametrize("k", [1, 2, 4, 17])
@pytest.mark.parametrize("classes", [3, 280])
def test_the_default_vote_equals_torch_mode(engine, k, classes):
    labels = torch.from_numpy(np.random.default_rng(1).integers(classes, size=300) * 3 - 7)
    plain = (
        labels[torch.cdist(torch.from_numpy(Q), torch.from_numpy(X)).topk(k, largest=False).indices]
        .mode(1)
        .values
    )
    assert torch.equal(KNNClassifier(k, **engine).fit(X, labels).predict(Q), plain)


@pytest.mark.parametrize("weights", [*WEIGHINGS, lambda d: 1 / (1 + d)], ids=[*WEIGHINGS, "callable"])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3.0, 2: 0.5}], ids=str)
def test_weighted_votes(engine, weights, class_weight):
    sample_weight = np.random.default_rng(2).random(300)
    by_class = (
        300 / (5 * np.bincount(Y))
        if class_weight == "balanced"
        else [(class_weight or {}).get(c, 1) for c in range(5)]
    )
    shares = expected_shares(9, WEIGHINGS.get(weights, weights), sample_weight * np.take(by_class, Y))
    model = KNNClassifier(9, weights=weights, class_weight=class_weight, **engine).fit(X, Y, sample_weight)
    np.testing.assert_allclose(model(Q), shares, rtol=1e-11)
    assert model.predict(Q).tolist() == shares.argmax(1).tolist()


def test_the_tally_for_other_devices_has_the_same_bits():
    slots, weights = (
        torch.from_numpy(Y.reshape(10, 30)),
        torch.from_numpy(np.exp(X[:, 0] * 9).reshape(10, 30)),
    )
    assert torch.equal(
        serial.tally(slots, weights.clone().requires_grad_(), 5), serial.tally(slots, weights, 5)
    )


def test_no_weight_overflows():
    rows = np.array([[1], [1e6], [1e6]]).repeat(40, 1)
    assert KNNClassifier(3, 0.005, weights="distance").fit(rows, [1, 0, 0]).predict(np.zeros(40)) == 1
    model = KNNClassifier(2, weights="distance", class_weight={0: 1e300, 1: 1e300})
    assert model.fit([[1e-200], [3e-200]], [0, 1], [1e150] * 2)([0]).tolist() == pytest.approx([0.75, 0.25])


def test_softmax_survives_large_distances():
    model = KNNClassifier(2, weights="softmax").fit([[1e4], [2e4]], [1, 0])
    assert model.predict_proba([[0.0]]).tolist() == [[0, 1]]


def test_many_classes_need_no_table_of_queries_by_classes():
    rows = np.arange(100_000, dtype=np.float32)[:, None]
    model = KNNClassifier(3, tie_break="nearest", engine="tree").fit(rows, np.arange(100_000) % 80_000)
    model.predict(rows[:300])
    tracemalloc.start()
    predicted = model.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert predicted.tolist() == [row % 80_000 for row in range(100_000)] and peak < 64e6


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "a", "10"],
        [True, False, True],
        [2.5, -1.0, 2.5],
        np.array([255, 0, 9], np.uint8),
        [2**62, -(2**62), 3],
        pd.Series(["x", "y", "x"], dtype="category"),
        np.array([127, -128, 0], np.int8),
    ],
    ids=str,
)
def test_predictions_are_the_labels_given(labels):
    model = KNNClassifier(1).fit([[0], [1], [2]], labels)
    predicted = model.predict([[0], [1], [2]])
    assert predicted.tolist() == list(labels) and model.classes_.tolist() == sorted(set(labels))
    assert isinstance(predicted, np.ndarray if isinstance(predicted.tolist()[0], str) else torch.Tensor)
    assert model.score([[0], [1], [2]], labels) == 1


def test_score_counts_an_unknown_label_as_a_miss():
    assert (
        KNNClassifier(1).fit([[0], [1]], ["a", "c"]).score([[0], [1], [1], [1]], ["a", "b", "z", "c"]) == 0.5
    )


def test_leave_one_out(engine):
    table = oracle.distances(X, X) + np.diag(np.full(300, np.inf))
    model = KNNClassifier(1, chunk_size=70, **engine).fit(X, Y)
    assert model.kneighbors(k=3).indices.tolist() == table.argsort(1)[:, :3].tolist()
    assert model.predict().tolist() == Y[table.argmin(1)].tolist()
    assert model.score() == (Y[table.argmin(1)] == Y).mean()
    with pytest.raises(ValueError, match="299 with one left out"):
        model.kneighbors(k=300)


@pytest.mark.parametrize("scale", ["standard", "minmax"])
@pytest.mark.parametrize("metric", [{"p": 1}, {"metric": "cosine"}], ids=oracle.metric_id)
def test_scaling(engine, scale, metric):
    rows, queries = (np.c_[x * [1, 1e3, 1e-3, 1e100] + 5, np.full(len(x), 0.1)] for x in (X, Q))
    shift, spread = (
        (rows.mean(0), rows.std(0)) if scale == "standard" else (rows.min(0), np.ptp(rows, axis=0))
    )
    spread[-1] = 1
    found = KNNClassifier(5, scale=scale, **metric, **engine).fit(rows, Y).kneighbors(queries)
    oracle.check(found, (queries - shift) / spread, (rows - shift) / spread, 5, **metric)


def test_fit_keeps_its_own_copy():
    rows, labels = torch.tensor(X), torch.tensor(Y)
    model, index = KNNClassifier().fit(rows, labels), NeighborIndex(rows)
    rows.zero_(), labels.zero_(), model.classes_.zero_()
    assert torch.equal(model.predict(Q), KNNClassifier().fit(X, Y).predict(Q))
    oracle.check(index.search(Q, 3), Q, X, 3)


def test_data_frames_are_matched_by_name():
    people = pd.DataFrame({"height": [150, 190], "weight": [90, 60]})
    model = KNNClassifier(1).fit(people, ["a", "b"])
    assert model.predict(people[["weight", "height"]]).tolist() == ["a", "b"]
    assert model.predict(people.iloc[0][::-1]) == "a"
    assert not knn(people[["weight", "height"]], people, 1).distances.any()
    with pytest.raises(ValueError, match=r"lacks the columns \['weight'\]"):
        model.predict(people.rename(columns={"weight": "mass"}))


def test_options_changed_after_fit_take_effect():
    model = KNNClassifier().fit(X, Y)
    model.predict(Q)
    model.p, model.k = 1, 3
    oracle.check(model.kneighbors(Q), Q, X, 3, p=1)


def test_partial_fit_equals_one_fit(engine):
    labels = np.array(["z", "m", "q", "a", "b"])[np.sort(Y)]  # new classes keep arriving, in and out of order
    weights = np.r_[np.ones(200), np.full(100, 2.0)]
    grown = KNNClassifier(7, weights="distance", class_weight="balanced", **engine)
    for start, stop in [(0, 150), (150, 151), (151, 160), (160, 160), (160, 200), (200, 295), (295, 300)]:
        grown.partial_fit(X[start:stop], labels[start:stop], weights[start:stop] if start >= 200 else None)
        whole = KNNClassifier(7, weights="distance", class_weight="balanced").fit(
            X[:stop], labels[:stop], weights[:stop]
        )
        assert torch.equal(grown(Q), whole(Q)) and grown.predict().tolist() == whole.predict().tolist()


def test_a_refused_partial_fit_changes_nothing():
    model = KNNClassifier(3, scale="standard").fit(X[:100], Y[:100])
    model.predict(Q)
    for rows, labels in [(X[:2], ["a", "b"]), (X[:2, :3], [0, 1]), (X[:2], [9])]:
        with pytest.raises((ValueError, TypeError)):
            model.partial_fit(rows, labels)
    model.partial_fit(X[100:] * 3, Y[100:])
    spread = np.r_[X[:100], X[100:] * 3].std(0)
    oracle.check(model.kneighbors(Q), Q / spread, np.r_[X[:100], X[100:] * 3] / spread, 3)


def test_additions_keep_the_labels_as_they_are():
    model = KNNClassifier(1).fit([[0], [1]], [2**53, 2**53 + 1]).partial_fit(np.zeros((0, 1)), [])
    with pytest.raises(ValueError, match="too large for float64"):
        model.partial_fit([[2]], [0.5])
    assert model.predict([[1]]).tolist() == [2**53 + 1]


def test_a_partial_fit_that_runs_out_of_memory_changes_nothing(monkeypatch):
    def refuse_tables(self, more, **options):
        if more.ndim == 2:
            raise torch.OutOfMemoryError
        return extended(self, more)

    model, extended = KNNClassifier(1).fit([[1.0]], [1]).partial_fit([[2.0]], [2], [1]), Growing.extended
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Growing, "extended", refuse_tables)
        model.partial_fit([[0.0]], [0])
    assert model.partial_fit([[9.0]], [9]).predict([[0], [9]]).tolist() == [1, 9]


def test_additions_widen_the_dtype_and_seldom_copy(engine):
    index, stores = NeighborIndex(np.zeros((0, 4), np.uint8), **engine), []
    rows = np.r_[np.ones((1, 4)), X.astype(np.float32), X, X[:399] + 1e-12, Q]
    index.add(np.ones((1, 4), np.uint8))
    for number, row in enumerate(rows[1:]):
        index.add(row[None].astype(np.float32 if number < 300 else np.float64))
        stores.append(index._references.rows.rows.data_ptr())
    oracle.check(index.search(X[:20], 4), X[:20], rows, 4)
    assert np.count_nonzero(np.diff(stores)) < 25


def test_fit_takes_a_data_loader():
    loader = DataLoader(TensorDataset(torch.tensor(X), torch.tensor(Y)), batch_size=7)
    assert torch.equal(
        KNNClassifier(scale="standard").fit(loader)(Q), KNNClassifier(scale="standard").fit(X, Y)(Q)
    )


@pytest.mark.parametrize("weights", WEIGHINGS)
@pytest.mark.parametrize("shape", [(300,), (300, 1), (300, 3)], ids=str)
def test_regression(engine, weights, shape):
    targets = np.random.default_rng(3).standard_normal(shape)
    shares = expected_shares(40, WEIGHINGS[weights], 1.0 + Y, np.arange(300))
    model = KNNRegressor(40, weights=weights, **engine).fit(X, targets, 1.0 + Y)
    np.testing.assert_allclose(model(Q), shares @ targets, rtol=1e-9)
    missed = ((targets[:60] - shares @ targets) ** 2).mean(0)
    assert model.score(Q, targets[:60]) == pytest.approx(np.mean(1 - missed / targets[:60].var(0)))


def test_progress_counts_queries():
    calls = []
    KNNClassifier(chunk_size=25, progress=lambda *call: calls.append(call)).fit(X, Y).predict(Q)
    assert calls == [(25, 60), (50, 60), (60, 60)]


def test_all_skin_pixels(shared_data):
    features, labels, _ = datasets.load_skin()
    model = KNNClassifier(17).fit(features, labels)
    assert model.score() > 0.999
    some = np.asarray(features)[::9000]
    oracle.check(model.kneighbors(some), some, features, 17)


def test_writing_to_results_leaves_the_model_alone(engine):
    rows = pd.DataFrame({"a": [0.0, 9.0], "b": [0.0, 1.0]})
    model = KNNClassifier(1, **engine).fit(rows, [0, 1])
    model.predict(torch.tensor([9.0, 1.0], device=engine["device"])).add_(1)
    model.feature_names_in_.reverse()
    assert (model.classes_.tolist(), model.feature_names_in_) == ([0, 1], ["a", "b"])


def test_a_weights_function_may_work_in_place():
    model = KNNClassifier(2, weights=lambda distances: distances.neg_().exp_()).fit([[0.0], [9.0]], [0, 1])
    assert model.explain([[1.0]]).distances.tolist() == [[1, 8]]


def test_a_loader_of_lists_is_not_transposed():
    samples = [([0.1, 2], [5.0, 6.0]), ([3.0, 2**40 + 1], [7.0, 8.0])]
    model = KNNRegressor(1).fit(DataLoader(samples, batch_size=2))
    assert model.rows_.tolist() == [row for row, _ in samples]
    assert model.predict(model.rows_).tolist() == [targets for _, targets in samples]


def test_several_targets_are_matched_by_name():
    targets = pd.DataFrame({"a": [1.0, 2.0], "b": [10.0, 30.0]})
    model = KNNRegressor(1)
    model.load_state_dict(KNNRegressor(1).fit([[0.0], [1.0]], targets).state_dict())
    model.partial_fit([[5.0], [6.0]], targets[["b", "a"]])
    assert model.predict([[5.0]]).tolist() == [[1, 10]]
    assert model.score([[0.0], [1.0]], targets[["b", "a"]]) == 1


def test_r2_needs_two_rows_and_an_answer_for_each():
    model = KNNRegressor(1, max_distance=1).fit([[0], [5]], [1e200, 3e200])
    assert np.isnan(model.score([[0]], [2.0])) and np.isnan(model.score([[0], [5]], [1, 2], [1, 0]))
    assert np.isnan(model.score([[0], [9]], [1, 2])) and model.score([[0], [5]], [0, 4e200]) == 0.75


def test_r2_of_a_constant_target_is_not_rounding_noise():
    assert KNNRegressor(1).fit([[0]], [0.2]).score([[0]] * 3, [0.1] * 3) == 0

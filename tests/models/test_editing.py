"""Which rows vote: ids, additions, removals, weights of 0 and `max_distance`."""

import math
from concurrent.futures import ThreadPoolExecutor

import naive_vote as naive
import numpy as np
import pandas as pd
import pytest
import torch

from torchknn import KNNClassifier, KNNRegressor
from torchknn._core.scaling import Scaling
from torchknn._models import model as model_module

ROWS, QUERIES = naive.grid(200, side=6), naive.grid(30, side=16, seed=1) / 2
LABELS = np.random.default_rng(0).integers(4, size=200)


@pytest.mark.parametrize("seed", range(6))
def test_any_edits_give_what_a_fresh_fit_gives(seed):
    random = np.random.default_rng(seed)
    options = {"scale": [None, "standard", "minmax"][seed % 3], "engine": ["direct", "tree"][seed % 2]}
    options |= {"k": 4, "weights": "distance"}
    weights = random.integers(3, size=200).astype(float) if seed > 3 else np.ones(200)
    labels, ids = np.array(list("qmzabcdefg"))[random.geometric(0.5, 200) % 10], random.permutation(900)[:200]
    for make, targets in (
        (lambda: KNNClassifier(class_weight="balanced", **options), labels),
        (lambda: KNNRegressor(**options), random.random(200)),
    ):
        held, added = np.arange(80), 80
        model = make().fit(ROWS[held], targets[held], ids=ids[held])
        for _ in range(10):
            count = int(random.choice([0, 1, 3, 12]))
            if random.random() < 0.5:
                new, added = np.arange(added, added + count), added + count
                model.partial_fit(ROWS[new], targets[new], weights[new] if seed > 3 else None, ids=ids[new])
                held = np.r_[held, new]
            else:
                gone = random.choice(held, count, replace=False)
                model.remove(ids[gone])
                held = held[~np.isin(held, gone)]
            given = np.where(held < 80, 1, weights[held])
            fresh = make().fit(ROWS[held], targets[held], given, ids=ids[held])
            for queries in (QUERIES, None):
                for ours, theirs in zip(model.explain(queries), fresh.explain(queries), strict=True):
                    np.testing.assert_array_equal(ours, theirs)
            assert model.ids_.tolist() == ids[held].tolist() and model.rows_.tolist() == ROWS[held].tolist()


def test_ids_count_the_rows_and_a_removal_shifts_none():
    model = KNNClassifier(1).fit([[0], [1], [2]], ["a", "b", "c"]).remove(1).partial_fit([[3]], ["d"])
    assert model.explain([[0.9], [2], [3]]).indices.tolist() == [[0], [2], [3]]
    assert model.labels_.tolist() == model.classes_.tolist() == ["a", "c", "d"] and model.n_samples_fit_ == 3


def test_a_refused_edit_changes_nothing():
    model = KNNClassifier(2).fit([[0], [1], [2]], [0, 1, 1], ids=[5, 6, 7])
    for edit, message in [
        (lambda: model.remove([5, 9]), "ids has 9, which no row has"),
        (lambda: model.remove([5, 5]), "ids must be distinct"),
        (lambda: model.partial_fit([[3]], [2], ids=[6]), "ids has 6, which is already in use"),
        (lambda: model.partial_fit([[3]], [2], ids=[8, 9]), "ids must have a number for each of the 1 rows"),
        (lambda: model.fit([[3]], [2], ids=[-1]), "ids must be at least 0"),
        (lambda: model.fit([[3]], [2], [0]), "sample_weight must be above 0 for some row"),
    ]:
        with pytest.raises(ValueError, match=message):
            edit()
    assert model.ids_.tolist() == [5, 6, 7] and model.classes_.tolist() == [0, 1]


def test_a_model_may_lose_every_row_and_learn_again():
    model = KNNClassifier(2, scale="standard", class_weight={"a": 2}).fit([[0], [1]], ["a", "b"]).remove([0])
    with pytest.raises(ValueError, match="k is 2, but there is only 1 row"):
        model.predict([[0]])
    with pytest.raises(ValueError, match="have been removed"):
        model.remove([1]).predict([[0]])
    assert model.partial_fit([[5], [6]], ["c", "c"]).explain([0]).indices.tolist() == [2, 3]


@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_the_scale_is_that_of_all_the_rows(scale, monkeypatch):
    rows, learnt, learn = ROWS * [1, 1e3, 1e-3], [], Scaling.learn
    whole = KNNClassifier(scale=scale).fit(rows, LABELS)
    grown = KNNClassifier(scale=scale).partial_fit(rows[:1], LABELS[:1])
    monkeypatch.setattr(Scaling, "learn", lambda *given, **named: learnt.append(1) or learn(*given, **named))
    for row in range(1, 200):
        grown.partial_fit(rows[row : row + 1], LABELS[row : row + 1])
    assert torch.equal(grown.kneighbors().distances, whole.kneighbors().distances) and len(learnt) <= 2
    scaling = grown._data.rows.scaling
    grown.partial_fit(rows[:1], LABELS[:1], [2]).predict(rows)
    assert (grown._data.rows.scaling is scaling) == (scale == "minmax")  # the row is within its ends


def test_unscaled_columns_keep_their_units():
    rows = pd.DataFrame({"size": [0.0, 20.0], "red": [0, 1], "blue": [1, 0]})
    for unscaled in (["red", "blue"], np.array([1, 2])):
        model = KNNClassifier(1, p=1, scale="standard", unscaled=unscaled).fit(rows, [0, 1])
        assert model.kneighbors().distances.tolist() == [[4], [4]]
    model.unscaled = ()
    with pytest.raises(ValueError, match="unscaled has changed"):
        model.predict()


def test_a_row_of_weight_0_is_no_neighbour(engine):
    for model in (
        KNNClassifier(1, **engine).fit([[0], [5]], ["a", "b"], [0, 1]),
        KNNClassifier(1, class_weight={"a": 0}, **engine).fit([[0], [5]], ["a", "b"]),
    ):
        assert model.predict([0]) == "b" and model.kneighbors([0], 2).indices.tolist() == [1, -1]
    model.class_weight["a"] = 1
    assert model.predict([0]) == "a"
    model.class_weight = {"a": 0, "b": 0}
    with pytest.raises(ValueError, match="all the training rows have a sample or class weight of 0"):
        model.predict([0])


def test_a_row_of_weight_0_moves_neither_the_scale_nor_the_balance():
    options = {"scale": "standard", "class_weight": "balanced", "weights": "distance"}
    model = KNNClassifier(**options).fit(np.r_[ROWS, [[1e6, 0, 0]]], np.r_[LABELS, 0], np.arange(201) < 200)
    assert torch.equal(model(QUERIES), KNNClassifier(**options).fit(ROWS, LABELS)(QUERIES))


def test_no_vote_is_invented():
    for kind in (KNNClassifier, KNNRegressor):
        with pytest.raises(ValueError, match=r"weights returned 0 for all the neighbours.*max_distance"):
            kind(1, weights=lambda d: (d < 2) * 1.0).fit([[0], [1]], [0, 1]).predict([[0], [50]])
    with pytest.raises(ValueError, match="no other that can vote for it; give an outlier_label"):
        KNNClassifier(1).fit([[0], [1]], [0, 1], [0, 1]).predict()


@pytest.mark.parametrize("ties", ["share", "first"])
def test_rows_beyond_max_distance_have_no_vote(engine, ties):
    for weights in ("uniform", "distance", lambda d: 3 - d):
        options = {"k": 6, "weights": weights, "max_distance": 1.5, "ties": ties}
        expected = naive.shares(QUERIES, ROWS, **options)
        alone = ~expected.any(1)
        found = KNNClassifier(outlier_label=-1, **options, **engine).fit(ROWS, LABELS).explain(QUERIES)
        np.testing.assert_allclose(found.probabilities, expected @ np.eye(4)[LABELS])
        assert 0 < alone.sum() < 30 and (found.predictions == -1).tolist() == alone.tolist()
        assert torch.equal(found.indices == -1, found.distances.isinf())
        means = KNNRegressor(**options, **engine).fit(ROWS, LABELS)(QUERIES)
        np.testing.assert_allclose(means, np.where(alone, np.nan, expected @ LABELS))


@pytest.mark.parametrize(
    "weights", ["distance", "softmax", lambda d: d * (-d).exp()], ids=["distance", "softmax", "callable"]
)
def test_a_query_with_no_voter_spoils_no_gradient(weights):
    queries = torch.tensor(QUERIES + 0.125, requires_grad=True)
    options = {"k": 6, "weights": weights, "max_distance": 1.5, "temperature": 1}
    shares = KNNClassifier(outlier_label=-1, **options).fit(ROWS, LABELS)(queries)
    (shares[:, 0].sum() + KNNRegressor(**options).fit(ROWS, LABELS)(queries).nansum()).backward()
    assert queries.grad.isfinite().all() and queries.grad.any()


@pytest.mark.parametrize(
    ("labels", "outlier"),
    [(["a", "b"], "unknown"), (np.array([0, 9], np.uint8), -1), ([True, False], False), ([1, 2], 0.5)],
    ids=str,
)
def test_the_outlier_label_is_given_as_it_is(labels, outlier):
    model = KNNClassifier(9, max_distance=1, outlier_label=outlier).fit([[0], [5]], labels)
    expected = [labels[0], outlier]
    assert model.predict([[1], [2.5]]).tolist() == expected and len(model.classes_) == 2
    assert model.score([[1], [2.5]], expected) == 1 and model.score([[1], [2.5]], [labels[0]] * 2) == 0.5


def test_options_with_no_meaning_are_refused():
    for options, message in [
        ({"max_distance": 1}, "max_distance needs an outlier_label"),
        ({"max_distance": -1, "outlier_label": 0}, "max_distance must be at least 0"),
        ({"max_distance": math.nan, "outlier_label": 0}, "max_distance must be a number"),
        ({"outlier_label": "none"}, "outlier_label must be a number, as the classes are"),
        ({"ties": "all"}, "ties must be one of"),
        ({"metric": "dot", "weights": "distance"}, "weights='distance' has no meaning with metric='dot'"),
        ({"metric": "haversine", "scale": "minmax"}, "scale cannot be used with metric='haversine'"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            KNNClassifier(1, **options).fit([[0, 0], [1, 1]], [0, 1])
        model = KNNClassifier(1, scale=options.get("scale")).fit([[0, 0], [1, 1]], [0, 1])
        vars(model).update(options)
        with pytest.raises((ValueError, TypeError), match=message):
            model.predict([0, 0])


def test_dot_and_haversine_vote():
    model = KNNClassifier(
        2, metric="dot", weights="softmax", temperature=1, max_distance=-1, outlier_label=-1
    )
    model.fit([[1, 0], [3, 0], [0, 9]], [0, 1, 2])
    assert model([1, 0]).tolist() == pytest.approx([1 / (1 + math.e**2), 1 / (1 + math.e**-2), 0])
    assert model.predict([-1, 0]) == -1
    across_the_date_line = KNNRegressor(1, metric="haversine").fit([[0, 3.1], [0, -2.9]], [1, 2])
    assert across_the_date_line([0, -3.1]) == 1


@pytest.mark.parametrize("queries", [None, QUERIES.reshape(5, 6, 3)], ids=["own", "given"])
def test_explanations_in_chunks_are_the_whole_one(queries, monkeypatch):
    calls = []
    model = KNNClassifier(3, progress=lambda *call: calls.append(call)).fit(ROWS, LABELS).remove([7])
    monkeypatch.setattr(model_module, "_EXPLAINED_CELLS", 200)
    parts, total = list(model.explain_chunks(queries)), 199 if queries is None else 30
    assert len(parts) > 2 and calls == sorted(calls) and calls[-1] == (total, total)
    for whole, *pieces in zip(model.explain(queries), *parts, strict=True):
        assert torch.equal(torch.cat(pieces).view(whole.shape), whole)


def test_threads_may_edit_and_search_one_model():
    model = KNNClassifier(3, scale="minmax", engine="direct").fit(ROWS[:20], LABELS[:20])

    def learn(row):
        model.partial_fit(ROWS[row : row + 1] * row, LABELS[row : row + 1], ids=[row]).predict(QUERIES)
        model.remove([row] if row % 3 else [])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(learn, range(20, 80)))
    assert sorted(model.ids_.tolist()) == [*range(20), *range(21, 80, 3)]
    assert torch.equal(
        model(QUERIES), KNNClassifier(3, scale="minmax").fit(model.rows_, model.labels_)(QUERIES)
    )

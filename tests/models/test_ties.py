"""Rows that tie at the k-th distance share the places that are left, and their order changes nothing."""

import tracemalloc

import naive_vote as naive
import numpy as np
import pytest
import torch

from torchknn import KNNClassifier, KNNRegressor, datasets
from torchknn._models import tied_rows

ROWS, QUERIES = naive.grid(400), naive.grid(40, side=8, seed=1) / 2
RANDOM = np.random.default_rng(0)
TARGETS, PRIORS = RANDOM.standard_normal((400, 2)), RANDOM.random(400) * (RANDOM.random(400) < 0.9)


def by_rank(distances):
    return torch.arange(distances.shape[1], 0, -1).expand_as(distances) / 3


def test_the_first_copies_do_not_decide():
    rows, labels = np.ones((144, 2)), ["no"] * 4 + ["yes"] * 140
    model = KNNClassifier(5).fit(rows, labels)
    assert model.predict([1, 1]) == "yes" and model([1, 1]).tolist() == [4 / 144, 140 / 144]
    assert model.votes([1, 1]).counts.tolist() == [20 / 144, 700 / 144]
    model.ties = "first"
    assert model.predict([1, 1]) == "no" and [each.tolist() for each in model.votes([1, 1])] == [[4, 1], 139]


@pytest.mark.parametrize("step", [1, -1])
def test_rows_on_either_side_share_one_place(step):
    model = KNNClassifier(1).fit([[1], [1], [-1]][::step], ["a", "b", "b"][::step])
    assert model.predict([0]) == "b" and model([0]).tolist() == [1 / 3, 2 / 3]


def test_shared_votes_are_as_defined_on_every_engine(engine):
    check_shared_votes(engine, 20, PRIORS, [(9, "distance", QUERIES)])


@pytest.mark.parametrize("name", ["direct", "tree"])
@pytest.mark.parametrize(
    ("classes", "priors"), [(3, None), (20, PRIORS), (300, None)], ids=["3", "20", "300"]
)
def test_shared_votes_are_as_defined(name, classes, priors):
    questions = [(1, "uniform", None), (9, "distance", QUERIES), (20, "softmax", None)]
    check_shared_votes({"engine": name}, classes, priors, questions)


def check_shared_votes(engine, classes, priors, questions):
    labels = np.random.default_rng(1).integers(classes, size=400)
    members = labels[:, None] == np.unique(labels)
    for k, weights, queries in questions:
        options = {"weights": weights, "temperature": 1, **engine}
        expected = naive.shares(queries, ROWS, k, weights, priors)
        for model, targets, values in (
            (KNNClassifier(k, **options), labels, members),
            (KNNRegressor(k, **options), TARGETS, TARGETS),
        ):
            parts = [
                [None if x is None else x[some] for x in (ROWS, targets, priors)]
                for some in np.s_[:380, 380:]
            ]
            model.fit(*parts[0])(QUERIES)  # the later rows are searched beside this index
            found = model.partial_fit(*parts[1]).explain(queries)
            answer = found.predictions if found.probabilities is None else found.probabilities
            np.testing.assert_allclose(answer.cpu(), expected @ values, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("seed", range(12))
def test_shuffling_the_rows_changes_no_bit(seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    rows = naive.grid(300, 3, pick(3, 7), seed) * 0.1 + 0.1  # tied distances differ in their last bits
    queries, labels = rows[:40] + pick(0, 0.05), random.integers(pick(3, 12, 200), size=300)
    targets = random.standard_normal(300) * 10.0 ** random.integers(-9, 9, 300)
    priors = pick(None, random.random(300).round(2))
    options = pick(
        {"p": 2}, {"p": 1}, {"p": 3}, {"metric": "cosine"}, {"metric": "haversine"}, {"metric": "dot"}
    )
    rows, queries = (x[:, : 2 if options.get("metric") == "haversine" else 3] for x in (rows, queries))
    options |= {"k": pick(1, 4, 15), "scale": pick(None, "standard") if "p" in options else None}
    voting = {"tie_break": pick("smallest", "nearest"), "class_weight": pick(None, "balanced")}
    for weights in ("uniform", "softmax", by_rank, *(() if options.get("metric") == "dot" else ["distance"])):
        answers = []
        for running in ({"engine": "direct"}, {"engine": "scan", "chunk_size": 7}, {"engine": "auto"}):
            running |= {"engine": "tree"} if running["engine"] == "auto" and "p" in options else {}
            order = random.permutation(300)
            given, back = None if priors is None else priors[order], order.argsort()
            model = KNNClassifier(weights=weights, **options, **voting, **running)
            model.fit(rows[order], labels[order], given)
            mean = KNNRegressor(weights=weights, **options, **running).fit(rows[order], targets[order], given)
            found = [model.predict(queries), model(queries), mean(queries)]
            answers.append(found + ([model.predict()[back]] if running["engine"] != "scan" else []))
        for other in answers[1:]:
            assert all(map(torch.equal, answers[0], other))


def test_a_tied_vote_goes_to_the_first_class_or_the_nearest():
    rows, labels = [[1], [2], [-2], [2], [-2]], ["c", "b", "b", "b", "b"]
    for tie_break, winner in (("smallest", "b"), ("nearest", "c")):
        assert KNNClassifier(2, tie_break=tie_break).fit(rows, labels).predict([0]) == winner
    for k in (1, 2):  # neither is nearer
        assert KNNClassifier(k, tie_break="nearest").fit([[1], [-1]], ["z", "a"]).predict([0]) == "a"
    root_2_and_twice_root_8 = [[1, 1], [2, 2], [-2, 2]]
    for labels in (["a", "b", "b"], ["b", "a", "a"]):
        model = KNNClassifier(3, weights="distance").fit(root_2_and_twice_root_8, labels)
        assert model([0, 0]).tolist() == [0.5, 0.5]


def test_tied_rows_share_the_weights_of_their_places():
    model = KNNClassifier(3, weights=by_rank).fit([[0], [1], [1], [1], [1]], ["a", "b", "c", "c", "c"])
    assert model([0]).tolist() == pytest.approx([3 / 6, 3 / 6 / 4, 3 / 6 * 3 / 4])


@pytest.mark.parametrize("ties", ["share", "first"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_lists_that_a_majority_settles_have_the_same_winners(weights, ties):
    rows, queries = naive.grid(3000, 2, 40), naive.grid(900, 2, 80, seed=1) / 2
    labels = (rows[:, 0] > 20) ^ (np.random.default_rng(0).random(3000) < 0.05)
    model = KNNClassifier(8, weights=weights, ties=ties, engine="tree").fit(rows, labels)
    assert torch.equal(model.predict(queries), model.explain(queries).predictions)


def test_first_is_the_plain_vote_of_the_listed_rows(engine):
    labels = torch.from_numpy(np.random.default_rng(1).integers(3, size=400))
    model = KNNClassifier(6, ties="first", **engine).fit(ROWS, labels)
    assert torch.equal(model.predict(QUERIES), labels[model.kneighbors(QUERIES).indices].mode(1).values)


@pytest.mark.parametrize("weights", ["distance", "softmax", "function"])
@pytest.mark.parametrize("name", ["direct", "tree"])
def test_each_tied_row_has_its_own_slope(name, weights):
    weigh = {"distance": torch.reciprocal, "softmax": lambda d: (-d).exp(), "function": lambda d: 1 / (1 + d)}
    options = {
        "weights": weigh[weights] if weights == "function" else weights,
        "temperature": 1,
        "engine": name,
    }
    rows, labels = np.r_[ROWS, ROWS[:9].repeat(12, 0)], np.arange(508) % 3
    targets, priors = np.resize(TARGETS, (508, 2)), np.resize(PRIORS, 508)
    queries = torch.tensor(ROWS[:8] + np.array([0.5, 0, 0]), requires_grad=True)
    places = torch.from_numpy(naive.shares(queries.detach(), rows, 30, priors=priors))
    votes = places * weigh[weights]((queries[:, None] - torch.from_numpy(rows)).norm(dim=-1))
    for model, values in (
        (KNNClassifier(30, **options).fit(rows, labels, priors), np.eye(3)[labels]),
        (KNNRegressor(30, **options).fit(rows, targets, priors), targets),
    ):
        derivatives = []
        for answer in (model(queries), votes / votes.sum(1, True) @ torch.from_numpy(values)):
            (first,) = torch.autograd.grad(answer.square().sum(), queries, create_graph=True)
            derivatives.append(
                (answer, first, *torch.autograd.grad(first.square().sum(), queries, retain_graph=True))
            )
        torch.testing.assert_close(*derivatives, rtol=1e-9, atol=1e-12)
        assert torch.equal(model(queries), model(queries.detach()))


def test_uniform_votes_have_no_gradient_where_rows_tie():
    found = KNNClassifier().fit(ROWS, np.arange(400) % 3).explain(torch.tensor(QUERIES, requires_grad=True))
    assert found.distances.requires_grad and not found.probabilities.requires_grad


@pytest.mark.parametrize("weights", ["uniform", "distance", "softmax", by_rank])
def test_no_queries_give_empty_results(weights):
    for model in (KNNClassifier(weights=weights), KNNRegressor(weights=weights)):
        model.fit(ROWS, np.arange(400) % 300, PRIORS)
        assert (
            model.explain(QUERIES[:0]).indices.shape == (0, 5) and len(model.votes(QUERIES[:0]).unlisted) == 0
        )
        assert len(model.predict(QUERIES[:0])) == len(model(torch.zeros(0, 3, requires_grad=True))) == 0


def test_extreme_weights_and_targets_tie_without_overflow():
    model = KNNRegressor(1).fit(
        [[0], [0], [0], [9], [9]], [1e300, -1e300, 3, 1e-200, 3e-200], [1e300] * 3 + [1e-200] * 2
    )
    assert model([[0], [9]]).tolist() == pytest.approx([1, 2e-200], rel=1e-15, abs=0)


def test_lists_whose_tally_is_too_large_are_taken_in_halves(monkeypatch):
    model = KNNClassifier(3, engine="tree").fit(np.r_[ROWS, ROWS, ROWS], np.arange(1200))
    expected = model(QUERIES)
    monkeypatch.setattr(tied_rows, "MOST_ENTRIES", 100)
    assert torch.equal(model(QUERIES), expected)


def test_groups_of_copies_too_many_for_a_table_are_counted_alike(monkeypatch):
    model = KNNClassifier(3, engine="tree").fit(np.r_[ROWS, ROWS[:99]], np.arange(499) % 30)
    expected = model(QUERIES), model.predict_proba()
    monkeypatch.setattr(tied_rows, "_MOST_TABLE_CELLS", 10)
    assert torch.equal(model(QUERIES), expected[0]) and torch.equal(model.predict_proba(), expected[1])


@pytest.mark.parametrize("name", ["direct", "tree"])
@pytest.mark.parametrize(
    "targets",
    [
        TARGETS,
        TARGETS[:, 0] * 1e-30,
        (TARGETS[:, 0] * 3).astype(np.int8),
        TARGETS.astype("f") * (PRIORS[:, None] > 0),
    ],
    ids=["two", "tiny", "whole", "some zeros"],
)
def test_a_plain_table_of_targets_gives_the_bits_of_a_tally(monkeypatch, name, targets):
    def answers():
        model = KNNRegressor(7, weights="distance", engine=name).fit(ROWS[:380], targets[:380])
        first = model(QUERIES)
        model.partial_fit(ROWS[380:], targets[380:] * 40.0**7)  # which needs another place
        return [first, model(QUERIES), model.predict()], model._inquiry(None).voters.tallier._places

    plain, places = answers()
    monkeypatch.setattr(tied_rows, "_MOST_PLAIN_TARGETS", 0)
    tallied, none = answers()
    assert places and none is None and all(map(torch.equal, plain, tallied))


def test_a_million_tied_rows_take_bounded_memory():
    rows, queries = np.zeros((1_000_000, 1), np.uint8), np.arange(5000.0)[:, None]
    model = KNNClassifier(5, engine="tree").fit(rows, np.arange(1_000_000) % 4 == 0)
    model(queries[:1])
    tracemalloc.start()
    shares, peak = model(queries), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (shares == torch.tensor([0.75, 0.25])).all() and peak < 32e6


def test_skin_is_classified_as_published_or_by_all_its_ties(shared_data):
    features, labels, _ = datasets.load_skin()
    rows, labels, point = np.asarray(features)[50300:51000], np.asarray(labels)[50300:51000], [183, 124, 264]
    assert sorted(KNNClassifier(17, 1, ties="first").fit(rows, labels).votes(point).counts.tolist()) == [8, 9]
    expected = naive.shares(np.array([point]), rows, 17, p=1) @ (labels[:, None] == np.unique(labels))
    np.testing.assert_allclose(KNNClassifier(17, 1).fit(rows, labels)([point]), expected)

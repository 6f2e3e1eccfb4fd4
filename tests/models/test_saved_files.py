"""What each format version saved still opens, and gives the answers that it gave."""

import json
import pickle
from pathlib import Path

import naive_vote as naive
import numpy as np
import oracle
import pytest
import torch

import torchknn

SAVED = Path(__file__).parents[1] / "saved"
ANSWERS = json.loads((SAVED / "1-answers.json").read_text())
QUERIES = np.array(ANSWERS["queries"])


def opened(name):
    if name.endswith(".knn"):
        return torchknn.load(SAVED / name)
    if name.endswith(".pickle"):
        return pickle.loads((SAVED / name).read_bytes())
    options = {"k": 4, "p": 1, "weights": "distance", "class_weight": {"x": 2.0}}  # version 1 lacks them
    model = torchknn.KNNClassifier(**options if name.startswith("1") else {})
    model.load_state_dict(torch.load(SAVED / name, weights_only=True))
    return model


@pytest.mark.parametrize(
    "name", ["classifier.knn", "classifier.pt", "classifier.pickle", "regressor.knn", "regressor.pickle"]
)
def test_a_model_of_version_1_answers_as_it_did(name, tmp_path):
    model = opened(f"1-{name}")
    model.save(tmp_path / "again")
    for each in (model, torchknn.load(tmp_path / "again"), pickle.loads(pickle.dumps(model))):
        assert each.ties == "first" and each(QUERIES).tolist() == ANSWERS[name.split(".")[0]]
        assert each.feature_names_in_ == ["a", "b", "c"]
    assert model.metadata == ({"note": "kept"} if name in ("classifier.knn", "classifier.pickle") else {})
    assert model.remove([0]).n_samples_fit_ == 39


def test_rows_of_weight_0_in_version_1_are_kept_and_are_no_neighbours():
    model = opened("1-zero-weights.knn")
    weights, labels = model.state_dict()["weights"], model.labels_
    expected = naive.shares(QUERIES, model.rows_, 3, priors=weights, ties="first")
    assert len(weights) == 40 and not weights.all()
    np.testing.assert_allclose(model(QUERIES), expected @ (labels[:, None] == model.classes_))


def test_a_model_that_the_command_line_saved_at_version_1_answers_as_it_did():
    arguments = ["predict", SAVED / "1-command.knn", "--json", "--point", "1,2,?,red"]
    printed = oracle.run_python("import runpy; runpy.run_module('torchknn_cli')", arguments=arguments)
    assert json.loads(printed) == ANSWERS["command"]


def test_other_pickles_of_version_1():
    index, unfitted = opened("1-index.pickle"), opened("1-unfitted.pickle")
    assert index.search(QUERIES, 5).indices.tolist() == ANSWERS["index"] and index.chunk_size == 5
    assert len(index.add(QUERIES).remove([0])) == 51
    assert (unfitted.k, unfitted.ties) == (4, "first") and unfitted.fit(QUERIES, [0] * 12).score() == 1
    neighbors, explanation, tuning = opened("1-results.pickle")
    assert neighbors.indices.tolist() == [row[:1] for row in ANSWERS["index"]]
    assert explanation.probabilities.tolist() == ANSWERS["classifier"]
    assert tuning.best.k == 1 and 0 < tuning.best.accuracy < 1 and "accuracy" in repr(tuning)


def test_pickles_of_version_1_open_before_torchknn_is_imported():
    pytest.importorskip("sklearn")
    program = """
import json, pathlib, pickle, sys, warnings
warnings.simplefilter("ignore")  # of scikit-learn's own version, and of queries without names
paths = sorted(pathlib.Path(sys.argv[1]).glob("1-*.pickle"))
opened = {path.stem[2:]: pickle.loads(path.read_bytes()) for path in paths}
queries = json.loads(sys.argv[2])
answers = opened["sklearn-classifier"].predict_proba(queries), opened["sklearn-regressor"].predict(queries)
print(json.dumps([each.tolist() for each in answers]))
"""
    shares, means = json.loads(oracle.run_python(program, arguments=[SAVED, ANSWERS["queries"]]))
    assert shares == ANSWERS["sklearn-classifier"]
    np.testing.assert_allclose(means, ANSWERS["sklearn-regressor"], rtol=1e-14)


@pytest.mark.parametrize("suffix", ["knn", "pt", "pickle"])
def test_version_2(suffix):
    model = opened(f"2-classifier.{suffix}")
    found = model.explain([[1, 0], [4, 1], [4, 0]])
    assert found.predictions.tolist() == ["b", "c", "none"] and model.rows_.dtype == torch.float16
    assert found.probabilities.tolist() == [[1 / 3, 2 / 3, 0], [0, 0, 1], [0, 0, 0]]
    assert found.indices.tolist() == [[10, 11], [13, -1], [-1, -1]]
    assert model.partial_fit([[1, 1]], ["d"]).ids_.tolist() == [10, 11, 12, 13, 15]

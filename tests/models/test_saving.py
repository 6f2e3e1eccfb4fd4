"""Model files."""

import json
import math
import pickle
import pickletools
import sys
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
import safetensors.torch
import torch

import torchknn

ROWS = pd.DataFrame({"height": [150.0, 160, 180, 190], "weight": [50.0, 60, 80, 95]})


def test_a_classifier_comes_back_whole(tmp_path, engine):
    options = {
        "k": 3,
        "p": math.inf,
        "weights": "softmax",
        "temperature": 2.0,
        "tie_break": "nearest",
        "scale": "minmax",
    }
    model = torchknn.KNNClassifier(**options, class_weight={np.int64(7): 2.0}, **engine).fit(
        ROWS, [7, 7, -1, 3], [1, 2, 3, 4]
    )
    model.metadata["note"] = "pêche"
    model.save(tmp_path / "model")
    loaded = torchknn.load(tmp_path / "model", engine["device"])
    (tmp_path / "model").write_bytes(b"overwritten")
    assert {name: getattr(loaded, name) for name in options} == options and loaded.metadata == {
        "note": "pêche"
    }
    assert torch.equal(loaded(ROWS[["weight", "height"]]), model(ROWS)) and loaded.classes_.tolist() == [
        -1,
        3,
        7,
    ]


def test_a_regressor_comes_back_whole(tmp_path):
    model = torchknn.KNNRegressor(2).fit(ROWS, ROWS).partial_fit(ROWS[:1], ROWS[:1])
    model.save(tmp_path / "model")
    assert torch.equal(torchknn.load(tmp_path / "model")(ROWS), model(ROWS))


def test_format_version_1_opens():
    model = torchknn.load(Path(__file__).parents[1] / "saved/version-1.safetensors")
    assert (model.k, model.p, model.scale, model.class_weight) == (3, 1, "standard", {"small": 2.0})
    assert (
        model.feature_names_in_ == ["height", "weight"] and model.rows_.tolist() == ROWS.to_numpy().tolist()
    )
    assert model.predict_proba([[165, 65]]).tolist() == [[1 / 7, 6 / 7]]


def test_files_that_cannot_be_opened(tmp_path):
    path = tmp_path / "model"
    torchknn.KNNClassifier(1).fit(ROWS, [0, 0, 1, 1]).save(path)
    whole = path.read_bytes()
    for content, message in [
        (whole[:-9], "truncated"),
        (whole[:30], "truncated"),
        (b"", "not a torchknn model"),
        (b"height,weight\n1,2\n", "not a torchknn model"),
        (safetensors.torch.save({"w": torch.ones(1)}), "not a torchknn model"),
        (
            safetensors.torch.save({"w": torch.ones(1)}, {"torchknn": json.dumps({"version": 3})}),
            "newer format version 3",
        ),
        (whole.replace(b'"targets"', b'"tergats"'), "damaged"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            torchknn.load(path)
    with pytest.raises(FileNotFoundError):
        torchknn.load(tmp_path / "absent")


def test_a_function_cannot_be_saved(tmp_path):
    with pytest.raises(ValueError, match="weights is a function"):
        torchknn.KNNClassifier(weights=torch.exp).fit(ROWS, [0] * 4).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_running_out_of_space_keeps_the_old_file(tmp_path):
    (tmp_path / "model").write_text("old")
    program = """
import resource, sys, torch, torchknn
model = torchknn.KNNRegressor().fit(torch.zeros(9000, 9), torch.zeros(9000))
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
try:
    model.save(sys.argv[1])
except OSError as error:
    print(error)
"""
    assert "cannot write" in oracle.run_python(program, arguments=[tmp_path / "model"])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_one_changed_byte_among_the_rows_is_refused(tmp_path):
    path = tmp_path / "model"
    torchknn.KNNClassifier(1).fit(ROWS, [0, 0, 1, 1]).save(path)
    path.write_bytes(path.read_bytes().replace(np.float64(160).tobytes(), np.float64(161).tobytes()))
    with pytest.raises(ValueError, match="does not match its checksum"):
        torchknn.load(path)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int8, torch.uint8], ids=str)
def test_rows_keep_their_dtype(tmp_path, dtype):
    rows, targets = torch.arange(24).view(8, 3).to(dtype), torch.arange(8).to(dtype)
    model = torchknn.KNNRegressor(2).fit(rows[:5], targets[:5]).partial_fit(rows[5:], targets[5:])
    model.save(tmp_path / "model")
    loaded = torchknn.load(tmp_path / "model")
    assert loaded.rows_.dtype == dtype and torch.equal(loaded.rows_, rows)
    assert torch.equal(
        loaded.predict(), torchknn.KNNRegressor(2).fit(rows.float(), targets.float()).predict()
    )


def test_sparse_rows_are_saved_as_they_are(tmp_path):
    rows, labels = torch.eye(9)[torch.arange(30) % 9] * (torch.arange(30) % 2)[:, None], torch.arange(30) % 4
    model = torchknn.KNNClassifier(3, metric="cosine").fit(rows[:20].to_sparse(), labels[:20])
    model.partial_fit(rows[20:].to_sparse(), labels[20:]).remove([0]).save(tmp_path / "model")
    checkpointed = torchknn.KNNClassifier()
    checkpointed.load_state_dict(model.state_dict())
    expected = torchknn.KNNClassifier(3, metric="cosine").fit(rows[1:], labels[1:])(rows)
    for each in (torchknn.load(tmp_path / "model"), checkpointed, pickle.loads(pickle.dumps(model))):
        assert torch.equal(each(rows.to_sparse()), expected) and torch.equal(each.rows_.to_dense(), rows[1:])
    with pytest.raises(ValueError, match="sparse matrices has no gradients"):
        model.kneighbors(rows.requires_grad_())


def test_an_index_comes_back(tmp_path):
    torchknn.NeighborIndex(ROWS, p=1, ids=[4, 5, 6, 7]).remove([4]).save(tmp_path / "index")
    assert torchknn.load(tmp_path / "index").search([0, 0], 2).indices.tolist() == [5, 6]


def test_a_pickle_names_no_private_class():
    model = torchknn.KNNClassifier(1, scale="standard").fit(ROWS, list("aabb")).remove([0])
    names = [text for _, text, _ in pickletools.genops(pickle.dumps((model, model.explain()))) if text]
    assert [name for name in names if "torchknn" in str(name)] == ["torchknn"]


def test_a_file_holds_nothing_of_a_removed_row(tmp_path):
    model = torchknn.KNNClassifier(1).fit(np.r_[ROWS, ROWS + 0.5], ["secret", *"abababa"])
    model.remove([0]).save(tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    assert b"secret" not in content and np.float64(150).tobytes() not in content

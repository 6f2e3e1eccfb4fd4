"""Model files."""

import json
import math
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

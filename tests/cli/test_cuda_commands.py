"""The commands and the remaining calls on CUDA give what they give on the CPU."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from typer.testing import CliRunner

import torchknn
from torchknn_cli.main import app

pytestmark = pytest.mark.cuda


def run(line, device):
    result = CliRunner().invoke(app, [*line.split(), "--device", device])
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(
    "line", ["eval", "eval --loo --scale standard", "eval --folds 3 --weights distance -p 1"]
)
def test_eval(line):
    on_cpu, on_gpu = (json.loads(run(f"{line} --json", device)) for device in ("cpu", "cuda"))
    assert on_gpu["device"].startswith("cuda") and on_gpu["confusion"] == on_cpu["confusion"]


def test_fit_predict_and_tune(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("new.csv", torchknn.datasets.load_iris().features + 0.05, delimiter=",")
    run("fit iris --scale minmax --output model", "cuda")
    for line in ("predict model --point 6,3,5,1.7 --json --plot a.png", "predict model --input new.csv"):
        assert run(line, "cuda") == run(line, "cpu")
    results = [json.loads(run("tune -k 1-4 --json", device))["results"] for device in ("cpu", "cuda")]
    assert results[0] == results[1]


def test_segment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCHKNN_DATA", str(tmp_path))
    (tmp_path / "Skin_NonSkin.txt").write_text("120\t150\t220\t1\n" * 5 + "200\t40\t10\t2\n" * 5)
    Image.fromarray(np.uint8([[[225, 155, 125], [0, 50, 210]]])).save("photo.png")
    run("segment photo.png --output mask.png", "cuda")
    assert np.asarray(Image.open("mask.png").convert("L")).tolist() == [[255, 0]]


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.int64, torch.bool, torch.bfloat16, torch.float32], ids=str
)
def test_cuda_tensors_from_fit_to_the_vote(dtype):
    generator = torch.Generator().manual_seed(0)
    rows = torch.randint(9, (9000, 20), generator=generator).to(dtype)
    labels, results = torch.randint(500, (9000,), generator=generator), []
    for device in ("cpu", "cuda"):
        X, y = rows.to(device), labels.to(device)
        model = torchknn.KNNClassifier(tie_break="nearest", class_weight="balanced").fit(X, y, y + 1)
        answers = *model.explain(X[:500]), torchknn.KNNRegressor().fit(X, y)(X[:9])
        assert all(answer.device.type == device for answer in answers)
        results.append([model.score(X[:9], y[:9]), *(answer.tolist() for answer in answers)])
    assert results[0] == results[1]


def test_probe():
    inputs = torch.randn(300, 6, generator=torch.Generator().manual_seed(0))
    train, test = ([(part, part.argmax(1))] for part in inputs.split(250))
    expected = torchknn.probe(nn.Identity(), train, test)
    assert torchknn.probe(nn.Identity(), train, test, device="cuda") == expected

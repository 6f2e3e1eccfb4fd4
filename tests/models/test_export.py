"""Fitted models under `torch.export`, and the tracers that are refused."""

import gc
import io

import naive_vote as naive
import pytest
import torch
from torch import nn

from torchknn import KNNClassifier, KNNRegressor
from torchknn._models import custom_op
from torchknn._models.exporting import _constants
from torchknn._search import searcher

X, Q = (torch.from_numpy(naive.grid(count, seed=count)).float() for count in (60, 7))
Y = torch.arange(60) % 3


class Answers(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, queries):
        return self.model(queries), self.model.predict(queries), *self.model.kneighbors(queries, k=2)


def classifier():
    options = {"scale": "standard", "class_weight": {0: 2.0}, "max_distance": 1.0, "outlier_label": -1}
    return KNNClassifier(4, weights="softmax", **options).fit(X, Y, ids=range(100, 160)).remove([103])


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("make", [classifier, lambda: KNNRegressor().fit(X, X)], ids=["classes", "targets"])
def test_an_exported_model_gives_the_same_answers_at_any_batch_size(make, strict):
    network, file = Answers(make()), io.BytesIO()
    batch = {"queries": {0: torch.export.Dim("batch")}}
    torch.export.save(torch.export.export(network, (Q,), dynamic_shapes=batch, strict=strict), file)
    file.seek(0)
    program = torch.export.load(file).module()
    for queries in (Q, X + 0.75):
        torch.testing.assert_close(program(queries), network(queries), rtol=0, atol=0)


def test_an_exported_model_keeps_its_index_and_its_gradients(monkeypatch):
    network = nn.Sequential(nn.Tanh(), KNNClassifier(weights="distance").fit(X, list("abc") * 20))
    queries = Q.clone().requires_grad_()
    (expected,) = torch.autograd.grad(network(queries)[:, 0].sum(), queries)
    program, built, part = torch.export.export(network, (Q,)).module(), [], searcher.Part
    monkeypatch.setattr(searcher, "Part", lambda *arguments: built.append(1) or part(*arguments))
    for _ in range(2):
        assert torch.equal(torch.autograd.grad(program(queries)[:, 0].sum(), queries)[0], expected)
    assert len(built) == 1


def test_the_operator_holds_no_model_longer_than_its_tensors():
    call, *tensors = _constants(classifier(), "predict", (), Q.dtype)
    torch.ops.torchknn.answer(Q, tensors, call)
    held = len(custom_op._models)
    del tensors
    gc.collect()
    assert len(custom_op._models) < held


def test_what_cannot_be_exported_is_named():
    with pytest.raises(ValueError, match="weights is a function"):
        torch.export.export(KNNClassifier(weights=torch.exp).fit(X, Y), (Q,))
    with pytest.raises(TypeError, match="text labels"):
        torch.export.export(Answers(KNNClassifier().fit(X, list("abc") * 20)), (Q,))


@pytest.mark.filterwarnings("ignore")
def test_tracing_and_onnx_are_refused():
    for record in (torch.jit.trace, lambda *given: torch.onnx.export(*given, io.BytesIO(), dynamo=False)):
        with pytest.raises(ValueError, match=r"jit\.trace and ONNX are not supported"):
            record(classifier(), (Q,))

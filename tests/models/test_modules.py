"""The models as parts of PyTorch programs: state, moves, gradients and compilation."""

import copy
import io
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from torchknn import KNNClassifier, KNNRegressor, NeighborIndex, knn
from torchknn._search import searcher

GENERATOR = torch.Generator().manual_seed(0)
X, Q = (torch.randn(count, 5, generator=GENERATOR, dtype=torch.float64) for count in (80, 6))
Y = torch.arange(80) % 3
METRICS = [{"p": 2}, {"p": 1}, {"p": 3}, {"p": 0.5}, {"p": torch.inf}, {"metric": "cosine"}]


def fitted(**options):
    return KNNClassifier(weights="distance", scale="standard", **options).fit(X, [f"c{y}" for y in Y], 1 + Y)


def test_a_state_dict_loads_into_a_fresh_model_through_a_parent():
    model, file = nn.Sequential(nn.Identity(), fitted()), io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    fresh = nn.Sequential(nn.Identity(), KNNClassifier(weights="distance", scale="standard"))
    fresh.load_state_dict(torch.load(file, weights_only=True))
    assert torch.equal(fresh(Q), model(Q)) and fresh[1].classes_.tolist() == ["c0", "c1", "c2"]


def test_loading_replaces_the_index(engine):
    model, other = (KNNClassifier(**engine).fit(rows, Y[: len(rows)]) for rows in (X, X[:30] * 2))
    model(Q)
    state = {name: tensor.clone() for name, tensor in other.state_dict().items()}
    model.load_state_dict(state)
    state["rows"].zero_()
    assert torch.equal(model.kneighbors(Q).distances, other.kneighbors(Q).distances)


def test_a_wrong_state_is_refused():
    state = fitted().state_dict()
    for model, wrong, message in [
        (fitted(), {}, "Missing key"),
        (KNNClassifier(), state | {"extra": X}, "Unexpected key"),
        (KNNClassifier(), state | {"targets": Y[:5]}, "do not fit together"),
        (KNNRegressor(), state, "a classifier's"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            model.load_state_dict(wrong)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"]
)
def test_copies_are_equal_and_independent(engine, duplicate):
    model, index = fitted(**engine).partial_fit(X[:1], ["c0"]), NeighborIndex(X, **engine).add(X[:1])
    shares, neighbors = model(Q), index.search(Q, 3).indices
    model_copy, index_copy = duplicate(model), duplicate(index)
    assert torch.equal(model_copy(Q), shares) and torch.equal(index_copy.search(Q, 3).indices, neighbors)
    model_copy.partial_fit(Q, ["new"] * 6), index_copy.add(Q)
    assert torch.equal(model(Q), shares) and len(index) == 81


def test_a_shallow_copy_grows_alone():
    model = fitted()
    shares = model(Q)
    copy.copy(model).partial_fit(Q, ["new"] * 6)
    assert torch.equal(model(Q), shares)
    index = NeighborIndex(X).add(X[:1])
    twin = copy.copy(index).add(Q[:1])
    index.add(Q[1:2])
    assert [bool(each.search(Q[0], 1).distances) for each in (twin, index)] == [False, True]


def test_a_parents_dtype_leaves_the_rows_alone():
    model = fitted()
    expected = model(Q)
    nn.Sequential(model).half().to(torch.bfloat16).float().type(torch.float16)
    assert torch.equal(model.rows_, X) and torch.equal(model(Q), expected)


def test_a_parents_move_takes_the_rows_along():
    assert {tensor.device.type for tensor in nn.Sequential(fitted()).to("meta").state_dict().values()} == {
        "meta"
    }


@pytest.mark.cuda
def test_results_are_on_the_queries_device():
    model, expected = fitted(), fitted()(Q)
    nn.Sequential(model).cuda()
    assert model.rows_.is_cuda and model(Q.cuda()).is_cuda and torch.equal(model(Q), expected)
    assert torch.equal(model.cpu()(Q.cuda()).cpu(), expected)
    assert KNNClassifier().cuda().fit(X, Y).rows_.is_cuda


def test_leading_dimensions():
    model, batch = fitted(), Q.view(2, 3, 5)
    assert torch.equal(model(batch), model(Q).view(2, 3, 3)) and model.predict(batch).shape == (2, 3)
    assert knn(batch, X, 4).indices.shape == (2, 3, 4) and model.predict(Q[0]).shape == ()
    assert model.score(batch, model.predict(batch)) == 1
    assert KNNRegressor().fit(X, X)(batch).shape == (2, 3, 5)


@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_gradcheck_of_distances(engine, metric):
    inputs = Q[:2].view(2, 1, 5).clone().requires_grad_(), X[:7].clone().requires_grad_()
    assert torch.autograd.gradcheck(
        lambda q, x: knn(q, x, 3, **metric, **engine).distances, inputs, nondet_tol=1e-12
    )


@pytest.mark.parametrize(
    "weights", ["distance", "softmax", lambda d: (-d).exp()], ids=["distance", "softmax", "callable"]
)
@pytest.mark.parametrize("kind", [KNNClassifier, KNNRegressor])
def test_gradcheck_of_models(kind, weights):
    model = kind(7, weights=weights, temperature=0.5, scale="minmax").fit(X, Y, 1 + Y)
    assert torch.autograd.gradcheck(model, Q[:3].clone().requires_grad_())
    on_a_row = X[:2].clone().requires_grad_()
    model(on_a_row).square().sum().backward()
    assert on_a_row.grad.isfinite().all()


def test_backward_keeps_only_queries_by_k():
    saved, queries = [], Q.clone().requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        knn(queries, X, 40)
    assert sorted(x.numel() for x in saved) == [Q.numel(), 6 * 40, X.numel()]


def test_a_fit_in_inference_mode_can_grow_and_be_differentiated():
    with torch.inference_mode():
        model = fitted().partial_fit(X[:1], ["c0"])
        model(Q)
    queries = Q.clone().requires_grad_()
    shares = model(queries)
    model.partial_fit(X[:1], ["c1"])
    shares[:, 0].sum().backward()
    assert queries.grad.any()


def test_the_operator_passes_opcheck():
    for queries, rows in [(Q.view(2, 3, 5), X), (Q.float(), X.half())]:
        arguments = (
            queries,
            rows,
            3,
            2.0,
            "minkowski",
            "auto",
            None,
        )
        assert set(torch.library.opcheck(torch.ops.torchknn.knn.default, arguments).values()) == {"SUCCESS"}


def test_knn_compiles_as_one_graph():
    def loss(queries, rows):
        distances, indices = knn(queries * 2, rows, 3, p=1.5)
        return distances.sum(), indices

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for count in (6, 4, 3):
        results = []
        for function in (loss, compiled):
            inputs = Q[:count].clone().requires_grad_(), X.clone().requires_grad_()
            total, indices = function(*inputs)
            results.append((total, indices, *torch.autograd.grad(total, inputs)))
        assert all(torch.equal(*pair) for pair in zip(*results, strict=True))


def test_compiled_knn_loses_no_digit_of_a_list():
    search = torch.compile(lambda q: knn(q, [[16777217.0], [16777216.0]], 1), fullgraph=True, backend="eager")
    assert search(torch.tensor([[16777216.0]])).indices.item() == 1


def test_a_compiled_model_keeps_its_index(monkeypatch):
    built, engines = [], searcher.Part
    monkeypatch.setattr(searcher, "Part", lambda *arguments: built.append(1) or engines(*arguments))
    model = nn.Sequential(nn.Tanh(), fitted(engine="tree"), nn.Softmax(-1))
    for compiled in (
        torch.compile(model, backend="aot_eager"),
        torch.compile(lambda q: model(q), backend="eager"),
    ):
        for count in (6, 3, 6):
            assert torch.equal(compiled(Q[:count]), model(Q[:count]))
    assert torch.equal(torch.compile(model[1], backend="eager")(Q), model[1](Q))
    assert len(built) == 1


def test_compiled_knn_takes_what_eager_knn_takes():
    search = torch.compile(lambda rows, k: knn(Q, rows, k).indices, backend="eager")
    for rows, k in [(pd.DataFrame(X.numpy()), 2), (X, np.int64(2))]:
        assert torch.equal(search(rows, k), knn(Q, X, 2).indices)


@pytest.mark.cuda
def test_a_state_loads_onto_device_0():
    model = KNNClassifier(device=0)
    model.load_state_dict(KNNClassifier().fit(X, Y).state_dict())
    assert model.rows_.is_cuda


def test_a_checkpoint_restores_the_options():
    options = {"k": 3, "metric": "cosine", "p": torch.inf, "class_weight": {"c0": 2}, "ties": "first"}
    for saved in (fitted(**options), KNNClassifier(**options)):
        model = KNNClassifier(engine="direct")
        model.load_state_dict(saved.state_dict())
        assert repr(model) == repr(saved).replace(": 2}", ": 2.0}") and model.engine == "direct"


def test_a_checkpoint_needs_its_weights_function_again():
    state, model = KNNClassifier(weights=torch.exp).fit(X, Y).state_dict(), KNNClassifier(weights=torch.exp)
    model.load_state_dict(state)
    assert model.weights is torch.exp and len(model.rows_) == 80
    with pytest.raises(RuntimeError, match="weights was a function"):
        KNNClassifier().load_state_dict(state)


class Scaled(KNNClassifier):
    def __init__(self, gain):
        super().__init__()
        self.gain, self.layer = nn.Parameter(torch.tensor(gain)), nn.Linear(1, 1)
        self.register_buffer("offset", torch.tensor(gain))


def test_a_checkpoint_keeps_what_a_subclass_adds():
    saved, model = Scaled(3.0).fit(X, Y), Scaled(1.0)
    model.load_state_dict(saved.state_dict())
    assert (model.gain, model.offset, model.layer.bias) == (3, 3, saved.layer.bias)
    assert torch.equal(model(Q), saved(Q)) and pickle.loads(pickle.dumps(model)).gain == 3


def test_writing_to_what_a_model_shows_leaves_it_unchanged():
    model = KNNRegressor(3, scale="standard").fit(X, X, 1 + Y, ids=Y.argsort())
    expected = model.explain(Q)
    for tensor in (model.rows_, model.targets_, model.ids_, *model.state_dict().values()):
        tensor.zero_()
    model.p = 2.5
    model(Q)
    model.p = 2  # the index is built anew
    torch.testing.assert_close(model.explain(Q), expected, rtol=0, atol=0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_fit_leaves_a_loader_the_gradient_mode(mode):
    def batches():
        for rows, labels in zip(X.split(40), Y.split(40), strict=True):
            seen.append((torch.is_grad_enabled(), torch.is_inference_mode_enabled()))
            yield rows, labels

    with mode():
        seen = [(torch.is_grad_enabled(), torch.is_inference_mode_enabled())]
        KNNClassifier().partial_fit(batches()).partial_fit(batches()).fit(batches())
    assert seen == seen[:1] * 7


def test_edits_and_searches_in_inference_mode_leave_later_gradients_possible():
    with torch.inference_mode():
        model = fitted(class_weight="balanced").remove([0, 1]).partial_fit(X[:1], ["b"])
        model(Q), model(X)
    queries = X.clone().add_(0.5).requires_grad_()
    model(queries)[:, 1].sum().backward()
    assert queries.grad.any()

"""Tensors on a device without engines, with a stand-in for Apple's MPS: no float64, and no NumPy."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import torchknn
from torchknn import graph

MPS = torch.device("mps", 0)
ROWS = torch.tensor([[0.0, 0.0], [3.0, 4.0], [1.0, 0.0]])


class PretendMps(TorchFunctionMode):
    """CPU tensors that say they are on MPS. Only moving and describing them is allowed."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        away = any(hasattr(leaf, "pretends") for leaf in tree_leaves((args, kwargs)))
        if name == "__get__" and away:
            return {"device": MPS, "is_cpu": False}.get(function.__self__.__name__, function(*args))
        if name == "to" and MPS in args[1:]:
            return self.marked(args[0].clone())
        if name == "cpu" or not away:
            return args[0].clone() if away else function(*args, **kwargs)
        if name in ("detach", "resolve_neg"):
            return self.marked(function(*args))
        assert name in ("is_complex", "is_floating_point", "__len__", "dim", "size"), f"{name} ran on MPS"
        return function(*args, **kwargs)

    @staticmethod
    def marked(tensor):
        assert tensor.dtype != torch.float64, "MPS has no float64"
        tensor.pretends = True
        return tensor


CALLS = {
    "knn": lambda queries, rows: torchknn.knn(queries, rows, 2),
    "keywords": lambda queries, rows: torchknn.knn(references=rows, queries=queries, k=2),
    "float64": lambda queries, _: torchknn.knn(queries, ROWS.double(), 2),
    "own rows": lambda _, rows: torchknn.knn(None, rows, 1, mask=rows_mask(rows)),
    "radius": lambda queries, rows: torchknn.radius(queries, rows, 2),
    "index": lambda queries, rows: torchknn.NeighborIndex(rows).add(rows).search(queries, 2),
    "graph": lambda _, rows: graph.knn_graph(rows, 1),
    "classifier": lambda queries, rows: torchknn.KNNClassifier(1).fit(rows, [0, 1, 1]).explain(queries),
    "labels": lambda queries, rows: torchknn.KNNClassifier(1).fit(rows, rows_mask(rows)).predict(queries),
    "regressor": lambda queries, rows: torchknn.KNNRegressor(2).fit(rows, [0.0, 1.0, 5.0])(queries),
}


def rows_mask(like):
    return torch.tensor([True, False, True]).to(like.device)


@pytest.mark.parametrize("name", CALLS)
def test_results_come_back_on_the_device(name):
    expected = tree_leaves(CALLS[name](ROWS[:2] + 0.25, ROWS))
    with PretendMps():
        found = tree_leaves(CALLS[name]((ROWS[:2] + 0.25).to(MPS), ROWS.to(MPS)))
        assert {tensor.device for tensor in found} == {MPS}
        found = [tensor.cpu() for tensor in found]
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_gradients_cross_the_devices():
    query = torch.tensor([[3.0, 4.0]], requires_grad=True)
    with PretendMps():
        distance = torchknn.knn(query.to(MPS), ROWS[:1].to(MPS), 1).distances.cpu()
        assert torchknn.knn(query, ROWS.to(MPS), 1).indices.is_cpu
    distance.backward()
    torch.testing.assert_close(query.grad, torch.tensor([[0.6, 0.8]]))

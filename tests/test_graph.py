"""`torchknn.graph` against the oracle, and the examples in PyTorch Geometric's documentation."""

import inspect

import numpy as np
import oracle
import pytest
import torch

from torchknn import graph

Y, X = map(torch.from_numpy, oracle.tied_data(300, 3, 40))
BATCH_X, BATCH_Y = torch.arange(300).sqrt().long(), torch.arange(40) // 2
SQUARE = torch.tensor([[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0]])


def edges(lists, most=None):
    return [[query, row] for query, (_, rows) in enumerate(lists) for row in rows[:most]]


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("most", [None, 4, 200])
def test_between_two_sets(batched, most):
    batches, visible = (
        ((BATCH_X, BATCH_Y), (BATCH_Y[:, None] == BATCH_X).numpy()) if batched else ((None, None), True)
    )
    found = graph.radius(X, Y, 1.5, *batches, max_num_neighbors=most)
    assert found.T.tolist() == edges(oracle.ranked(Y, X, visible, 1.5), most)
    found = graph.knn(X, Y, most or 400, *batches, cosine=True)
    assert found.T.tolist() == edges(oracle.ranked(Y, X, visible, metric="cosine"), most)


@pytest.mark.parametrize("batch", [None, BATCH_X], ids=["one graph", "a batch"])
@pytest.mark.parametrize("loop", [False, True])
def test_graphs(batch, loop):
    visible = (loop | ~np.eye(300, dtype=bool)) & (batch is None or (batch[:, None] == batch).numpy())
    assert graph.knn_graph(X, 5, batch, loop, "target_to_source").T.tolist() == edges(
        oracle.ranked(X, X, visible), 5
    )
    found = graph.radius_graph(X.clone().requires_grad_(), 0.5, batch, loop)
    assert found.flip(0).T.tolist() == edges(oracle.ranked(X, X, visible, 0.5), 32)


def test_edges_run_from_the_neighbours_to_the_point():
    expected = [[1, 2, 0, 3, 0, 3, 1, 2], [0, 0, 1, 1, 2, 2, 3, 3]]
    assert graph.knn_graph(SQUARE, 2).tolist() == graph.radius_graph(SQUARE, 2.5).tolist() == expected
    assert graph.knn(SQUARE, torch.tensor([[-1.0, 0.0], [1.0, 0.0]]), 2).tolist() == [
        [0, 0, 1, 1],
        [0, 1, 2, 3],
    ]


def test_the_arguments_come_in_pytorch_geometrics_order():
    assert {name: " ".join(inspect.signature(getattr(graph, name)).parameters) for name in graph.__all__} == {
        "knn": "x y k batch_x batch_y cosine num_workers batch_size",
        "knn_graph": "x k batch loop flow cosine num_workers batch_size",
        "radius": "x y r batch_x batch_y max_num_neighbors num_workers batch_size",
        "radius_graph": "x r batch loop max_num_neighbors flow num_workers batch_size",
    }


def test_few_points_and_mistakes():
    assert graph.knn_graph(SQUARE[:0], 3).shape == graph.knn_graph(SQUARE[:1], 3).shape == (2, 0)
    assert graph.knn_graph(torch.tensor([0.0, 1.0]), 9).tolist() == [[1, 0], [0, 1]]
    for mistake, message in [
        (lambda: graph.knn_graph(SQUARE, 1, flow="up"), "flow must be"),
        (lambda: graph.knn_graph(SQUARE, 1, torch.zeros(3).long()), "batch must have"),
        (lambda: graph.radius_graph(SQUARE, -1), "r must be at least 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            mistake()


def test_points_of_the_wrong_shape_are_named():
    with pytest.raises(ValueError, match=r"x must be \(points, features\); got \(2, 2, 2\)"):
        graph.knn_graph(SQUARE.view(2, 2, 2), 1)
    with pytest.raises(ValueError, match="y must have 2 columns"):
        graph.knn(SQUARE, Y, 1)


def test_the_default_device_is_not_used():
    batch = torch.tensor([0, 1, 0, 1])
    with torch.device("meta"):
        assert graph.knn(SQUARE, SQUARE[1:2], 1, batch_x=batch).tolist() == [[0], [0]]

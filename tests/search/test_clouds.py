"""Batches of clouds, and gradients: eager, compiled and under `torch.func`."""

import math

import numpy as np
import oracle
import pytest
import torch

import torchknn

GENERATOR = torch.Generator().manual_seed(0)
QUERIES, CLOUDS = (torch.rand(3, count, 2, generator=GENERATOR, dtype=torch.float64) for count in (4, 7))
MASK = torch.arange(7) < torch.tensor([[7], [2], [5]])
METRICS = [*oracle.METRICS[:5], {"metric": "cosine"}, {"metric": "dot"}, {"metric": "haversine"}]


@pytest.mark.parametrize("columns", [3, 20])
@pytest.mark.parametrize("chunk_size", [None, 7])
def test_each_cloud_is_a_search_of_its_own(engine, columns, chunk_size):
    queries, clouds = (part.reshape(4, -1, columns) for part in oracle.tied_data(4 * 40, columns, 4 * 5))
    mask, options = np.arange(40) < np.array([[40], [3], [0], [22]]), {"chunk_size": chunk_size, **engine}
    r = 0.6 if columns == 3 else 2.0

    def expected(queries, visible, r=math.inf):
        return [
            each for cloud in zip(queries, clouds, visible, strict=True) for each in oracle.ranked(*cloud, r)
        ]

    found = torchknn.knn(queries, clouds, 6, **options)
    assert found.indices.shape == (4, 5, 6)
    oracle.check_lists(found, expected(queries, [True] * 4), 6)
    oracle.check_lists(torchknn.knn(queries, clouds, 6, mask=mask, **options), expected(queries, mask), 6)
    others = mask[:, None] & ~np.eye(40, dtype=bool)
    oracle.check_lists(torchknn.knn(None, clouds, 6, mask=mask, **options), expected(clouds, others), 6)
    oracle.check_ragged(torchknn.radius(queries, clouds, r, mask=mask, **options), expected(queries, mask, r))


def test_an_index_of_clouds():
    index = torchknn.NeighborIndex(CLOUDS.tolist())
    assert torch.equal(
        index.search(QUERIES, 2).indices, torch.cdist(QUERIES, CLOUDS).topk(2, largest=False).indices
    )
    with pytest.raises(ValueError, match="cannot be edited"):
        index.remove([0])


def test_mistakes_with_clouds():
    for arguments, message in [
        ((QUERIES[:2], CLOUDS, 1), r"queries must have the shape \(3, queries, columns\)"),
        ((QUERIES, CLOUDS, 8), "k is 8, but there are only 7 rows"),
        ((None, CLOUDS, 7), "6 with one left out"),
    ]:
        with pytest.raises(ValueError, match=message):
            torchknn.knn(*arguments)
    assert torchknn.knn(QUERIES[:0], CLOUDS[:0], 2).indices.shape == (0, 4, 2)
    assert torchknn.knn(QUERIES[:, :0], CLOUDS, 2).indices.shape == (3, 0, 2)


@pytest.mark.parametrize("metric", METRICS, ids=oracle.metric_id)
def test_first_and_second_derivatives(metric):
    def distances(queries, clouds):
        padded = torchknn.knn(queries, clouds, 3, mask=MASK, **metric).distances
        among = torchknn.knn(None, clouds[0], 2, **metric).distances
        return (
            padded.nan_to_num(posinf=0),
            among,
            torchknn.radius(queries[0], clouds[0], 0.4, **metric).distances,
        )

    inputs = QUERIES.clone().requires_grad_(), CLOUDS.clone().requires_grad_()
    assert torch.autograd.gradcheck(distances, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(distances, inputs, fast_mode=True)


def test_a_second_derivative_by_hand():
    query = torch.tensor([[3.0, 4.0]], dtype=torch.float64, requires_grad=True)
    distance = torchknn.knn(query, [[0.0, 0.0]], 1).distances.sum()
    (slope,) = torch.autograd.grad(distance, query, create_graph=True)
    (distance + slope[0, 0]).backward()
    assert query.grad[0].tolist() == pytest.approx([0.728, 0.704])


def loss(queries, clouds, mask=None):
    distances, indices = torchknn.knn(queries, clouds, 3, mask=mask)
    return distances.nan_to_num(posinf=0).sum() + torchknn.knn(None, clouds, 1).distances.sum(), indices


def with_gradients(function, *arguments):
    inputs = [part.clone().requires_grad_() for part in arguments[:2]]
    total, indices = function(*inputs, *arguments[2:])
    return total.sum(), indices, *torch.autograd.grad(total.sum(), inputs)


def test_clouds_compile_as_one_graph():
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for count in (3, 2):
        arguments = QUERIES[:count], CLOUDS[:count], MASK[:count]
        torch.testing.assert_close(with_gradients(compiled, *arguments), with_gradients(loss, *arguments))


def test_vmap_and_grad():
    expected = with_gradients(loss, QUERIES, CLOUDS, MASK)
    torch.testing.assert_close(with_gradients(torch.vmap(loss), QUERIES, CLOUDS, MASK), expected)
    slopes, indices = torch.vmap(torch.func.grad(loss, (0, 1), has_aux=True))(QUERIES, CLOUDS, MASK)
    torch.testing.assert_close((indices, *slopes), expected[1:])
    shared = torch.vmap(lambda queries: torchknn.knn(queries, CLOUDS[0].numpy(), 2).indices, 1, 1)(QUERIES)
    assert torch.equal(shared, torchknn.knn(QUERIES, CLOUDS[0], 2).indices)
    nested = torch.vmap(torch.vmap(lambda cloud: torchknn.knn(None, cloud, 2).indices))(
        CLOUDS.expand(2, 3, 7, 2)
    )
    assert torch.equal(nested[1], torchknn.knn(None, CLOUDS, 2).indices)


@pytest.mark.filterwarnings("ignore")
def test_a_compiled_vmap_keeps_its_gradients():
    compiled = torch.compile(torch.vmap(loss), fullgraph=True, backend="aot_eager")
    found, expected = (with_gradients(each, QUERIES, CLOUDS, MASK) for each in (compiled, loss))
    torch.testing.assert_close(found[1:], expected[1:])


def test_groups_under_vmap():
    def indices(cloud):
        return torchknn.knn(None, cloud, 2, groups=torch.arange(7) % 2).indices

    assert torch.equal(torch.vmap(indices)(CLOUDS), torch.stack(list(map(indices, CLOUDS))))


class Nearest(torch.nn.Module):
    def forward(self, queries, clouds):
        return torchknn.knn(queries, clouds, 2).distances


@pytest.mark.filterwarnings("ignore")
def test_export_works_and_tracing_is_refused():
    exported = torch.export.export(Nearest(), (QUERIES, CLOUDS)).module()
    assert torch.equal(exported(QUERIES + 1, CLOUDS), Nearest()(QUERIES + 1, CLOUDS))
    with pytest.raises(ValueError, match="not supported"):
        torch.jit.trace(Nearest(), (QUERIES, CLOUDS))


def test_an_index_is_not_exported():
    class Served(torch.nn.Module):
        def forward(self, queries):
            return index.search(queries, 1).distances

    index = torchknn.NeighborIndex(CLOUDS[0])
    with pytest.raises(TypeError, match="only knn and the models"):
        torch.export.export(Served(), (QUERIES,), strict=False)


@pytest.mark.skipif(not hasattr(torch.Tag, "cudagraph_unsafe"), reason="needs torch 2.8")
def test_the_operator_is_kept_out_of_cuda_graphs():
    assert torch.Tag.cudagraph_unsafe in torch.ops.torchknn.knn.default.tags


def test_as_many_plain_queries_as_clouds_are_not_taken_for_one_each():
    with pytest.raises(ValueError, match=r"queries must have the shape \(3, queries, columns\)"):
        torchknn.knn(QUERIES[:, 0], CLOUDS, 1)


def test_vmap_of_a_lone_point_and_a_numpy_k():
    found = torch.vmap(lambda point, cloud: torchknn.knn(point, cloud, np.int64(2)))(QUERIES[:, 0], CLOUDS)
    assert torch.equal(found.indices, torchknn.knn(QUERIES, CLOUDS, 2).indices[:, 0])


def test_only_knn_searches_under_vmap():
    with pytest.raises(TypeError, match="only knn"):
        torch.vmap(lambda cloud: torchknn.radius(None, cloud, 1))(CLOUDS)


def test_either_side_may_come_from_inference_mode():
    with torch.inference_mode():
        frozen = torch.tensor([[0.0, 0.0]])
    moving = torch.tensor([[3.0, 4.0]], requires_grad=True)
    (torchknn.knn(frozen, moving, 1).distances + torchknn.knn(moving, frozen, 1).distances).backward()
    mapped = torch.vmap(torch.func.grad(lambda point: torchknn.knn(point, frozen, 1).distances.sum()))
    torch.testing.assert_close(moving.grad, torch.tensor([[1.2, 1.6]]))
    torch.testing.assert_close(mapped(moving.detach()), torch.tensor([[0.6, 0.8]]))

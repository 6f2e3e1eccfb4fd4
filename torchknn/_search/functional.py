"""`knn`: one search as a function, and the custom operator that lets `torch.compile` trace it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchknn._core.gradient import gradients
from torchknn._core.inputs import column_names, match_columns, result_dtype
from torchknn._core.metric import Metric
from torchknn._util.eager import uncompiled

from .index import Neighbors, search, searcher_of
from .searcher import Progress, SearchOptions


def knn(
    queries: Any,
    references: Any,
    k: int,
    p: float = 2.0,
    metric: str = "minkowski",
    *,
    engine: str = "auto",
    chunk_size: int | None = None,
    progress: Progress | None = None,
    device: Any = None,
) -> Neighbors:
    """The exact k nearest of (rows, columns) `references` to each of the (..., columns) `queries`.

    The distances are differentiable in both. To search the same references again, use `NeighborIndex`.

    >>> knn(torch.tensor([[0.0, 0.0]]), torch.tensor([[3.0, 4.0], [1.0, 0.0]]), k=2)
    Neighbors(distances=tensor([[1., 5.]]), indices=tensor([[1, 0]]))
    """
    if torch.compiler.is_compiling() and progress is None and _fit_the_operator(queries, references, k):
        inputs = _traceable(queries), _traceable(references).to(device)
        return Neighbors(*_operator(*inputs, k, float(p), metric, engine, chunk_size))
    return _eager(queries, references, k, p, metric, SearchOptions(engine, chunk_size, progress), device)


def _fit_the_operator(queries: Any, references: Any, k: Any) -> bool:
    """Anything else, such as a DataFrame, breaks the graph."""
    kinds = (Tensor, np.ndarray, list, tuple)
    return isinstance(queries, kinds) and isinstance(references, kinds) and isinstance(k, int)


def _traceable(data: Any) -> Tensor:
    """Lists hold float64, which torch would round to its default dtype."""
    return torch.as_tensor(data, dtype=torch.float64 if isinstance(data, (list, tuple)) else None)


@uncompiled
def _eager(
    queries: Any, references: Any, k: int, p: float, metric: str, options: SearchOptions, device: Any
) -> Neighbors:
    queries = match_columns("queries", queries, column_names(references))
    searcher = searcher_of(references, Metric.named(metric, p), device, copy=False)
    return search(searcher, queries, k, options, references)


@torch.library.custom_op("torchknn::knn", mutates_args=())
def _operator(
    queries: Tensor, references: Tensor, k: int, p: float, metric: str, engine: str, chunk_size: int | None
) -> tuple[Tensor, Tensor]:
    options = SearchOptions(engine, chunk_size)
    distances, indices = _eager(queries.detach(), references.detach(), k, p, metric, options, None)
    return distances.clone(), indices.clone()  # compiled code relies on torch's own alignment and strides


@_operator.register_fake
def _operator_shapes(queries: Tensor, references: Tensor, k: int, *_: Any) -> tuple[Tensor, Tensor]:
    shape = (*queries.shape[:-1], k)
    distances = queries.new_empty(shape, dtype=result_dtype(queries, references))
    return distances, queries.new_empty(shape, dtype=torch.int64)


@torch.library.custom_op("torchknn::knn_backward", mutates_args=())
def _backward_operator(
    upstream: Tensor,
    indices: Tensor,
    queries: Tensor,
    references: Tensor,
    p: float,
    metric: str,
    of_rows: bool,
) -> tuple[Tensor, Tensor]:
    pairs, points = indices.reshape(-1, indices.shape[-1]), queries.reshape(-1, queries.shape[-1])
    by_query, by_row = gradients(upstream, pairs, points, references, Metric.named(metric, p), of_rows)
    return by_query.view(queries.shape), by_row


@_backward_operator.register_fake
def _backward_shapes(
    upstream: Tensor,
    indices: Tensor,
    queries: Tensor,
    references: Tensor,
    p: float,
    metric: str,
    of_rows: bool,
) -> tuple[Tensor, Tensor]:
    return queries.new_empty(queries.shape), references.new_empty(references.shape if of_rows else (0,))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    queries, references, _, ctx.p, ctx.metric, *_ = inputs
    ctx.save_for_backward(output[1], queries, references)


def _backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    of_queries, of_rows = ctx.needs_input_grad[:2]
    by_query, by_row = _backward_operator(upstream, *ctx.saved_tensors, ctx.p, ctx.metric, of_rows)
    return by_query if of_queries else None, by_row if of_rows else None, *(None,) * 5


_operator.register_autograd(_backward, setup_context=_save)

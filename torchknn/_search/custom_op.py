"""`knn` as a custom operator, which `torch.compile`, `torch.export` and `torch.vmap` can pass through."""

import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchknn._core import gradient
from torchknn._core.inputs import result_dtype
from torchknn._core.metric import Metric

from .neighbors import Neighbors
from .options import SearchOptions
from .references import Question, References

WAITS_FOR_THE_HOST: dict[str, Any] = (
    {"tags": (torch.Tag.cudagraph_unsafe,)}
    if "tags" in inspect.signature(torch.library.custom_op).parameters
    else {}
)
"""Options for an operator that searches, which keep it out of CUDA graphs. They need torch 2.8."""


def takes(k: Any, *arrays: Any) -> bool:
    """Whether the operator takes these. Anything else, such as a DataFrame, breaks the graph."""
    kinds = (Tensor, np.ndarray, list, tuple, type(None))
    dense = all(array.layout == torch.strided for array in arrays if isinstance(array, Tensor))
    whole = isinstance(k, (int, np.integer, torch.SymInt))
    return dense and whole and all(isinstance(array, kinds) for array in arrays)


def traced_knn(
    question: Question,
    references: Any,
    groups: Any,
    p: float,
    metric: str,
    options: SearchOptions,
    device: Any,
) -> Neighbors:
    rows = _as_values(references).to(device)
    queries = None if question.queries is None else _as_values(question.queries)
    filters = [
        None if x is None else torch.as_tensor(x) for x in (question.mask, groups, question.query_groups)
    ]
    k = int(question.k) if isinstance(question.k, np.integer) else question.k
    settings = k, float(p), metric, options.engine, options.chunk_size, float(question.max_distance)
    distances, indices = _knn(
        None if queries is None else queries.detach(), rows.detach(), *settings, *filters
    )
    if gradient.needs_gradient(queries, rows):
        positions, columns = indices, rows.shape[-1]
        if rows.ndim == 3:
            firsts = torch.arange(rows.shape[0], device=indices.device) * rows.shape[1]
            positions = (indices + firsts.view(-1, *[1] * (indices.ndim - 1))).masked_fill(indices < 0, -1)
        points = (rows if queries is None else queries).reshape(-1, columns)
        lists = distances.reshape(-1, k), positions.reshape(-1, k)
        distances = gradient.attach(*lists, points, rows.reshape(-1, columns), metric, p).view(indices.shape)
    return Neighbors(distances, indices)


def _as_values(data: Any) -> Tensor:
    """Lists hold float64, which torch would round to its default dtype."""
    return torch.as_tensor(data, dtype=torch.float64 if isinstance(data, (list, tuple)) else None)


@torch.library.custom_op("torchknn::knn", mutates_args=(), **WAITS_FOR_THE_HOST)
def _knn(
    queries: Tensor | None,
    references: Tensor,
    k: int,
    p: float,
    metric: str,
    engine: str,
    chunk_size: int | None,
    max_distance: float | None = None,
    mask: Tensor | None = None,
    groups: Tensor | None = None,
    query_groups: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    with torch.no_grad():
        searched = References.of(references, Metric.named(metric, p), None, copy=False, groups=groups)
        question = Question(
            queries, k, torch.inf if max_distance is None else max_distance, mask, query_groups
        )
        distances, indices = searched.nearest(question, SearchOptions(engine, chunk_size))
    return distances.clone(), indices.clone()  # compiled code relies on torch's own alignment and strides


@_knn.register_fake
def _shapes(queries: Tensor | None, references: Tensor, k: int, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
    queries = references if queries is None else queries
    shape = (*queries.shape[:-1], k)
    distances = queries.new_empty(shape, dtype=result_dtype(queries, references))
    return distances, queries.new_empty(shape, dtype=torch.int64)


@_knn.register_vmap
def _mapped(info: Any, dimensions: tuple[int | None, ...], *arguments: Any) -> tuple[Any, tuple[int, int]]:
    """One call, with the mapped dimension as more queries or as clouds; with groups, a call for each item."""
    size, mapped = info.batch_size, [at for at, dimension in enumerate(dimensions) if dimension is not None]

    def stacked(at: int) -> Any:
        value, dimension = arguments[at], dimensions[at]
        if not isinstance(value, Tensor):
            return value
        return value.expand(size, *value.shape) if dimension is None else value.movedim(dimension, 0)

    whole = [stacked(at) for at in range(len(arguments))]
    if whole[1].ndim == 3 and all(groups is None for groups in arguments[9:]):
        if mapped == [0] or whole[0] is None:
            return _knn(whole[0], *(arguments if mapped == [0] else whole)[1:]), (0, 0)
        found = _knn(whole[0][:, None], *whole[1:])  # a lone point is no cloud of queries
        return tuple(part[:, 0] for part in found), (0, 0)
    items = [_knn(*(x[item] if isinstance(x, Tensor) else x for x in whole)) for item in range(size)]
    return tuple(map(torch.stack, zip(*items, strict=True))), (0, 0)

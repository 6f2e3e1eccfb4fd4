"""Gradients of the returned distances, from the chosen pairs alone."""

import math
from typing import Any

import torch
from torch import Tensor

from torchknn._util.devices import batch_elements

from .metric import Kind, Metric, Points


def needs_gradient(*inputs: Any) -> bool:
    """Whether autograd is following one of these inputs."""
    return any(isinstance(x, Tensor) and x.requires_grad for x in inputs) and torch.is_grad_enabled()


def attach(distances: Tensor, indices: Tensor, queries: Tensor, references: Tensor, metric: Metric) -> Tensor:
    """The same (queries, k) `distances`, differentiable in the 2-D `queries` and `references`."""
    if references.is_inference():
        references = references.clone()
    return _Distances.apply(distances, indices, queries, references, metric)


class _Distances(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, distances: Tensor, indices: Tensor, queries: Tensor, rows: Tensor, metric: Metric
    ) -> Tensor:
        ctx.save_for_backward(indices, queries, rows)
        ctx.metric = metric
        return distances.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        *_, of_queries, of_rows, _ = ctx.needs_input_grad
        indices, queries, rows = ctx.saved_tensors
        by_query, by_row = gradients(upstream, indices, queries, rows, ctx.metric, of_rows)
        return None, None, by_query if of_queries else None, by_row if of_rows else None, None


def gradients(
    upstream: Tensor,
    indices: Tensor,
    queries: Tensor,
    references: Tensor,
    metric: Metric,
    of_references: bool,
) -> tuple[Tensor, Tensor]:
    """Gradients in the queries and the references (empty unless asked), a batch of pairs at a time."""
    device, (count, k) = references.device, indices.shape
    upstream, indices, points = (
        upstream.to(device).flatten(),
        indices.to(device).flatten(),
        queries.to(device),
    )
    by_query = torch.zeros(points.shape, dtype=torch.float64, device=device)
    by_row = torch.zeros(references.shape if of_references else 0, dtype=torch.float64, device=device)
    step = max(1, batch_elements(device) // references.shape[1])
    for start in range(0, count * k, step):
        rows = indices[start : start + step]
        owners = torch.arange(start, start + len(rows), device=device) // k
        weight = upstream[start : start + step, None].double()
        query_slope, row_slope = _slopes(metric, points[owners], references[rows])
        by_query.index_add_(0, owners, query_slope * weight)
        if of_references:
            by_row.index_add_(0, rows, row_slope * weight)
    return by_query.to(queries), by_row.to(references)


def _slopes(metric: Metric, queries: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each pair's derivatives in its query and in its row; 0 wherever a difference is 0."""
    first, second = Points.of(queries, metric), Points.of(rows, metric)
    u, v = first.coordinates(), second.coordinates()
    differences = u - v
    if metric.kind == Kind.COSINE:
        assert first.scales is not None and second.scales is not None
        distance = (differences * differences).sum(1, keepdim=True) * 0.5
        defined = ((first.scales > 0) & (second.scales > 0))[:, None]
        return (
            (differences - distance * u) * (first.scales[:, None] * defined),
            (-differences - distance * v) * (second.scales[:, None] * defined),
        )
    sizes = differences.abs()
    ratios = sizes / sizes.amax(1, keepdim=True)
    if metric.p == math.inf:
        shares = (ratios == 1) / (ratios == 1).sum(1, keepdim=True, dtype=torch.float64)
    else:
        shares = ratios ** (metric.p - 1) * (ratios**metric.p).sum(1, keepdim=True) ** (1 / metric.p - 1)
    slope = (differences.sign() * shares).masked_fill_(sizes == 0, 0.0)
    return slope, -slope

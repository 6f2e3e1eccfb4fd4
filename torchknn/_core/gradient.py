"""Gradients of the returned distances, from the chosen pairs alone."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from torchknn._util.devices import batch_elements
from torchknn._util.eager import in_forward_mode, is_transformed
from torchknn._util.errors import InputError

from .metric import Metric


def needs_gradient(*inputs: Any) -> bool:
    """Whether autograd may be following one of these inputs. A tangent, which would be lost, is refused."""
    if in_forward_mode() and any(
        isinstance(x, Tensor) and unpack_dual(x).tangent is not None for x in inputs
    ):
        raise InputError("forward-mode differentiation is not supported; use backward or torch.func.grad")
    if not torch.is_grad_enabled():
        return False
    return any(isinstance(x, Tensor) and x.requires_grad for x in inputs) or is_transformed()


def attach(
    distances: Tensor,
    indices: Tensor,
    queries: Tensor,
    rows: Tensor,
    metric: str,
    p: float,
    owners: Tensor | None = None,
) -> Tensor:
    """The same `distances`, differentiable any number of times in the 2-D `queries` and `rows`.

    `indices` has the row of each distance, or -1 for none. Both are (queries, k); or they are flat, and
    `owners` has the query of each. `metric` and `p` are the arguments of `Metric.named`. The rows may be
    `Stacked`.
    """
    if torch.compiler.is_dynamo_compiling() and is_transformed():
        return _expanded(distances, indices, queries, rows, Metric.named(metric, p))
    if not isinstance(rows, Tensor) or (_is_inference(rows) and not is_transformed()):
        # Autograd cannot keep such rows. Copy just those that were found.
        found, places = indices.clamp(min=0).unique(return_inverse=True)
        rows, indices = rows[found[: len(rows)].to(rows.device)], places.masked_fill(indices < 0, -1)
    queries, rows = (points.clone() if _is_inference(points) else points for points in (queries, rows))
    return _Distances.apply(distances, indices, owners, queries, rows, metric, p)


def _expanded(distances: Tensor, indices: Tensor, queries: Tensor, rows: Tensor, metric: Metric) -> Tensor:
    """`attach` for (queries, k) lists in plain operations, right to the second derivative.

    Inside a compiled `vmap`, no tensor seems to need a gradient, and the compiler drops `_Distances`. So
    each distance gains the trapezoid rule's change over a step of length 0.
    """
    if not len(rows):
        return distances
    asked = queries.to(rows.device).repeat_interleave(indices.shape[1], 0).double()
    ends = asked, rows[indices.to(rows.device).flatten().clamp(min=0)].double()
    change = torch.zeros_like(asked)
    for end, slope in zip(ends, metric.slopes(*ends), strict=True):
        change = change + (slope + slope.detach()) / 2 * (end - end.detach())
    return distances + change.sum(1).view(indices.shape).to(distances).masked_fill(indices < 0, 0.0)


def _is_inference(tensor: Tensor) -> bool:
    return not torch.compiler.is_compiling() and tensor.is_inference()


class _Distances(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(
        distances: Tensor,
        indices: Tensor,
        owners: Tensor | None,
        queries: Tensor,
        rows: Tensor,
        metric: str,
        p: float,
    ) -> Tensor:
        return distances.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[1:5])
        ctx.metric, ctx.p = inputs[5:]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        of_queries, of_rows = ctx.needs_input_grad[3:5]
        indices, owners, queries, rows = ctx.saved_tensors
        compute = _gradients_operator if torch.compiler.is_compiling() else _gradients
        by_query, by_row = compute(upstream, indices, owners, queries, rows, ctx.metric, ctx.p, of_rows)
        return None, None, None, by_query if of_queries else None, by_row if of_rows else None, None, None


def _gradients(
    upstream: Tensor,
    indices: Tensor,
    owners: Tensor | None,
    queries: Tensor,
    rows: Tensor,
    metric: str,
    p: float,
    of_rows: bool,
) -> tuple[Tensor, Tensor]:
    """Gradients in the queries and the rows (empty unless asked), a batch of pairs at a time."""
    device, k, slopes = rows.device, indices.shape[-1], Metric.named(metric, p).slopes
    upstream, indices, points = (
        upstream.to(device).flatten(),
        indices.to(device).flatten(),
        queries.to(device),
    )
    by_query = torch.zeros(points.shape, dtype=torch.float64, device=device)
    by_row = torch.zeros(rows.shape if of_rows else 0, dtype=torch.float64, device=device)
    step = max(1, batch_elements(device) // rows.shape[1])
    for start in range(0, len(indices) if len(rows) else 0, step):
        part = slice(start, start + step)
        found, absent = indices[part].clamp(min=0), indices[part] < 0
        asked = (
            torch.arange(start, start + len(found), device=device) // k if owners is None else owners[part]
        )
        asked, weight = asked.to(device), upstream[part].double().masked_fill(absent, 0.0)[:, None]
        query_slope, row_slope = slopes(points[asked].double(), rows[found].double())
        add = Tensor.index_add_ if start else Tensor.index_add  # under vmap, the first sum adds a dimension
        by_query = add(by_query, 0, asked, query_slope * weight)
        if of_rows:
            by_row = add(by_row, 0, found, row_slope * weight)
    return by_query.to(queries), by_row.to(rows)


# Compiled code calls the loop as one operator, which would otherwise be unrolled for each size.
_gradients_operator = torch.library.custom_op("torchknn::knn_backward", _gradients, mutates_args=())


@_gradients_operator.register_fake
def _gradient_shapes(
    upstream: Tensor, indices: Tensor, owners: Tensor | None, queries: Tensor, rows: Tensor, *options: Any
) -> tuple[Tensor, Tensor]:
    return queries.new_empty(queries.shape), rows.new_empty(rows.shape if options[-1] else (0,))

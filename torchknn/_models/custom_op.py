"""The operator `torchknn::answer`, by which an exported program calls a model."""

import json
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from torchknn._search.custom_op import WAITS_FOR_THE_HOST

from .loading import MODELS

_models = WeakTensorKeyDictionary()
"""The model made from each program's constants, so that its index lasts as long as they do."""

_SCHEMA = "(Tensor queries, Tensor[] tensors, str call) -> Tensor[]"  # torch 2.6 cannot infer it

_parsed = lru_cache(maxsize=16)(json.loads)


def _results(queries: Tensor, tensors: list[Tensor], call: str) -> list[Tensor]:
    details = _parsed(call)
    stamp = [(id(tensor), tensor.is_inference() or tensor._version) for tensor in tensors]
    known = _models.setdefault(tensors[0], {})
    if call not in known or known[call][0] != stamp:
        model = MODELS[details["header"]["kind"]](**details["running"])
        state = {name: tensor.data for name, tensor in zip(details["tensors"], tensors, strict=True)}
        model._restore(details["header"], state, tensors[0].device)
        known[call] = stamp, model
    answer = getattr(known[call][1], details["method"])(queries, *details["arguments"])
    return list(answer) if isinstance(answer, tuple) else [answer]


@torch.library.custom_op("torchknn::answer", mutates_args=(), schema=_SCHEMA, **WAITS_FOR_THE_HOST)
def _answer(queries: Tensor, tensors: list[Tensor], call: str) -> list[Tensor]:
    with torch.no_grad():  # compiled code relies on torch's own alignment and strides
        return [x.clone(memory_format=torch.contiguous_format) for x in _results(queries, tensors, call)]


@_answer.register_fake
def _shapes(queries: Tensor, tensors: list[Tensor], call: str) -> list[Tensor]:
    return [
        queries.new_empty((*queries.shape[:-1], *shape), dtype=getattr(torch, dtype))
        for dtype, shape in _parsed(call)["results"]
    ]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.model = inputs[1:]


def _backward(ctx: Any, upstream: list[Tensor]) -> tuple[Any, ...]:
    """The search is made again, this time with autograd following it."""
    (queries,), further = ctx.saved_tensors, torch.is_grad_enabled()
    with torch.enable_grad():
        answer = _results(queries, *ctx.model)[0]
    slopes = torch.zeros_like(queries)
    if answer.requires_grad:
        (slopes,) = torch.autograd.grad(answer, queries, upstream[0], create_graph=further)
    return slopes, [None] * len(ctx.model[0]), None


_answer.register_autograd(_backward, setup_context=_remember)

"""Telling torch's tracers apart, and keeping them out of code that holds an index."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch.autograd import forward_ad

from .errors import InputError, InputTypeError

Function = TypeVar("Function", bound=Callable[..., Any])


def uncompiled(function: Function) -> Function:
    """`torch.compiler.disable`, without the second that importing the compiler costs eager programs."""

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        refuse_recording()
        if torch.compiler.is_compiling():
            return torch.compiler.disable(function)(*args, **kwargs)
        return function(*args, **kwargs)

    return cast(Function, wrapper)


def is_eager() -> bool:
    """Whether the caller is neither traced, nor compiled, nor transformed, nor carrying tangents."""
    return not (
        torch.compiler.is_compiling() or torch._C._is_tracing() or is_transformed() or in_forward_mode()
    )


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_transformed() -> bool:
    """Whether the caller runs under `torch.vmap` or another transform of `torch.func`."""
    return torch._C._are_functorch_transforms_active()


def refuse_export() -> None:
    """Stop `torch.export` before it leaves a fake tensor in what an index keeps."""
    if getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)():  # torch 2.6 lacks the first
        raise InputTypeError("under torch.export, only knn and the models can search")


def refuse_recording() -> None:
    """Stop `torch.jit.trace`, which would record one answer for good, and an export to ONNX."""
    if torch.compiler.is_dynamo_compiling():
        return
    if torch._C._is_tracing() or (
        torch.compiler.is_compiling() and "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()
    ):
        raise InputError("torch.jit.trace and ONNX are not supported; use torch.export or torch.compile")

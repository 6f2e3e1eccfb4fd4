"""Tensors on a device that no engine runs on, such as Apple's MPS: they are searched on the CPU."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

Function = TypeVar("Function", bound=Callable[..., Any])

_LEADING = ("queries", "X", "y", "x", "references")
"""Results go to the device of the first of these arguments that is given."""


def is_searched(device: torch.device) -> bool:
    """Whether tensors on `device` stay there. Meta tensors do, to be traced or refused."""
    return device.type in ("cpu", "cuda", "meta")


def from_any_device(function: Function) -> Function:
    """Let a public call take tensors from any device, and give its results there, with their gradients."""

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()) if kwargs else args:
            if isinstance(value, Tensor) and not value.is_cpu and not is_searched(value.device):
                return _on_the_cpu(function, args, kwargs)
        return function(*args, **kwargs)

    return cast(Function, wrapper)


def _on_the_cpu(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    leading = next((given[name] for name in _LEADING if given.get(name) is not None), None)
    result = function(*map(_fetched, args), **{name: _fetched(value) for name, value in kwargs.items()})
    if not isinstance(leading, Tensor) or is_searched(leading.device):
        return result
    return tree_map_only(Tensor, lambda tensor: _sent(tensor, leading.device), result)


def _fetched(value: Any) -> Any:
    return value.cpu() if isinstance(value, Tensor) and not is_searched(value.device) else value


def _sent(tensor: Tensor, device: torch.device) -> Tensor:
    """MPS has no float64."""
    return (tensor.float() if tensor.dtype == torch.float64 and device.type == "mps" else tensor).to(device)

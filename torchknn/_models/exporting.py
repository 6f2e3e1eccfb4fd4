"""Under `torch.export`, a fitted model's call becomes one operator, and its saved state constants."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from torchknn._search.neighbors import Neighbors
from torchknn._util.eager import refuse_recording, uncompiled
from torchknn._util.errors import Argument, InputError, InputTypeError
from torchknn._util.other_devices import from_any_device
from torchknn._util.tensor_file import as_json

Method = TypeVar("Method", bound=Callable[..., Any])


def exportable(method: Method) -> Method:
    """Mark a model's method of `X` that gives a tensor, or `Neighbors`: see `custom_op` for the operator."""
    eager, name = from_any_device(uncompiled(method)), method.__name__

    @wraps(method)
    def wrapper(self: Any, X: Any = None, *args: Any, **kwargs: Any) -> Any:
        # Up to torch 2.9, `is_exporting()` is also true under torch.compile.
        if not getattr(torch.compiler, "_is_exporting_flag", False):
            return eager(self, X, *args, **kwargs)
        refuse_recording()
        if not isinstance(X, Tensor):
            raise InputTypeError(Argument("X"), " must be a tensor, for torch.export")
        call, *tensors = _constants(self, name, (*args, *kwargs.values()), X.dtype)
        results = torch.ops.torchknn.answer(X, tensors, call)
        return Neighbors(*results) if name == "kneighbors" else results[0]

    return cast(Method, wrapper)


def _constants(model: Any, name: str, arguments: tuple[Any, ...], dtype: torch.dtype) -> tuple[Any, ...]:
    """A JSON description of the call and the model, and then the model's tensors."""
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
        header, tensors = model._state(model._fitted())
        if header["options"]["weights"] is None:
            raise InputError(Argument("weights"), " is a function, which an exported program cannot hold")
        nothing = torch.empty(0, model.n_features_in_, dtype=dtype, device="cpu")
        answer = getattr(type(model), name).__wrapped__(model, nothing, *arguments)
    results = answer if isinstance(answer, Neighbors) else [answer]
    if not isinstance(results[0], Tensor):
        raise InputTypeError("an exported program cannot give text labels; export the model's probabilities")
    call = {"method": name, "arguments": arguments, "header": header, "tensors": list(tensors)}
    call["results"] = [(str(result.dtype).removeprefix("torch."), result.shape[1:]) for result in results]
    call["running"] = {"engine": model.engine, "chunk_size": model.chunk_size}
    return as_json(call), *tensors.values()


# What `torch.compiler.assume_constant_result` sets, without the second that importing the compiler costs.
vars(_constants)["_dynamo_marked_constant"] = True

"""The one input check: whatever a user passes becomes a tensor of finite rows, with no digit lost."""

import math
import sys
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from torchknn._util.eager import is_transformed
from torchknn._util.errors import Argument, InputError, InputTypeError
from torchknn._util.one_thread import to_numpy
from torchknn._util.other_devices import is_searched

from .arrays import BFLOAT16, LARGEST, WHOLE, Source, checked, in_blocks, is_plainly_finite, real_array
from .frames import frame_values

STORED = (torch.float32, torch.float64, torch.uint8, torch.int8, torch.float16, torch.bfloat16)
"""The dtypes that the engines read, and that rows therefore keep."""

_CPU = torch.device("cpu")
_WORTH_LEAVING = 1 << 22
"""From this many values on, queries are not converted whole: the search takes a chunk at a time."""


def as_rows(name: str, data: Any, *, copy: bool = False) -> Tensor:
    """Check a table of at least one column. See `as_numbers`; a sparse matrix gives `SparseRows`."""
    if (rows := _if_small(data, copy)) is None:
        rows = _sparse(name, data, copy) if is_sparse(data) else _checked(name, data, copy)
    shape = rows.shape
    if len(shape) != 2 or not shape[1]:
        hint = "; use .reshape(-1, 1) for one feature, or .reshape(1, -1) for one row"
        found = f"shape {tuple(shape)}{hint if len(shape) == 1 and shape[0] else ''}"
        raise InputError(
            Argument(name), f" must be 2-D (rows, columns) with at least one column; got {found}"
        )
    return rows


def as_queries(name: str, data: Any, columns: int) -> tuple[Tensor, torch.Size]:
    """Check points of shape (..., columns); return them as rows, and their leading dimensions.

    Many points may be left in their own dtype and strides, for `readable` to convert in parts.
    """
    if (points := _if_small(data, False)) is None:
        if is_sparse(data):
            points = _sparse(name, data, False)
            check_columns(name, points.shape, columns)
            return points, torch.Size(data.shape[:-1])
        points = _checked(name, data, False, in_place=True)
    shape = points.shape
    if points.ndim == 2 and shape[1] == columns:
        return points, shape[:1]
    check_columns(name, shape, columns)
    return points.reshape(-1, columns), shape[:-1]


def check_columns(name: str, shape: torch.Size, columns: int) -> None:
    """Refuse points that do not have the references' columns."""
    if not shape or shape[-1] != columns:
        found = f"{shape[-1]} columns (shape {tuple(shape)})" if shape else "a single number"
        raise InputError(
            Argument(name), f" must have {columns} columns, as the rows to search have; got {found}"
        )


def as_numbers(name: str, data: Any, *, copy: bool = False) -> Tensor:
    """A contiguous, detached tensor of exactly the values in `data`, in a `STORED` dtype.

    It is float64 only where float32 cannot hold the dtype of `data`. Unless `copy` is set, it may
    share memory with `data`, which may be read-only, and must not be written to.
    """
    if (values := _if_small(data, copy)) is not None:
        return values
    if is_sparse(data):
        method = "to_dense" if isinstance(data, Tensor) else "toarray"
        raise InputTypeError(Argument(name), f" must be a dense tensor or array; pass its .{method}()")
    return _checked(name, data, copy)


def readable(values: Tensor) -> Tensor:
    """Checked values as the engines read them: contiguous, and in a `STORED` dtype."""
    dtype = values.dtype
    if not isinstance(values, Tensor) or (dtype in STORED and values.is_contiguous()):
        return values
    if not values.is_cpu:
        return values.to(_stored(dtype)).contiguous()
    given = to_numpy(values)
    made = np.empty(given.shape, given.dtype if dtype in STORED else _stored_array(given.dtype))
    in_blocks(lambda start, stop: np.copyto(made[start:stop], given[start:stop], "unsafe"), made)
    return torch.from_numpy(made).view(_stored(dtype))


def result_dtype(*inputs: Tensor) -> torch.dtype:
    """float64 where float32 cannot hold the dtype of one of the inputs, else float32."""
    for tensor in inputs:
        dtype = tensor.dtype
        if dtype.itemsize > (4 if dtype.is_floating_point else 2):
            return torch.float64
    return torch.float32


def device_of(data: Any) -> torch.device:
    """Where `data` is searched."""
    return data.device if isinstance(data, Tensor) and not data.is_cpu and is_searched(data.device) else _CPU


def is_sparse(data: Any) -> bool:
    """Whether `data` is a sparse matrix of SciPy's, torch's or ours."""
    if isinstance(data, Tensor):
        return "sparse" in str(data.layout)
    scipy = sys.modules.get("scipy.sparse")
    return type(data).__name__ == "SparseRows" or (scipy is not None and scipy.issparse(data))


def plain_array(data: Any, passes: Callable[[np.ndarray], bool] = is_plainly_finite) -> np.ndarray | None:
    """The short way: the memory of a contiguous array or CPU tensor that `passes`: a few finite floats.

    None for anything else, and for a tensor that autograd follows.
    """
    if type(data) is Tensor and data.is_cpu:
        try:
            data = data.numpy()
        except (TypeError, RuntimeError):  # a dtype or layout that NumPy lacks, or a gradient
            return None
    if type(data) is not np.ndarray or not ((flags := data.flags).c_contiguous and flags.aligned):
        return None
    return data if passes(data) else None


def plain_tensor(array: np.ndarray) -> Tensor:
    """A tensor on the memory of a contiguous array, which may be read-only or have odd strides."""
    return _as_tensor(array.ravel().reshape(array.shape))


def _if_small(data: Any, copy: bool) -> Tensor | None:
    if (array := plain_array(data.detach() if type(data) is Tensor and data.requires_grad else data)) is None:
        return None
    return torch.from_numpy(array.copy()) if copy else plain_tensor(array)


def _sparse(name: str, data: Any, copy: bool) -> Tensor:
    from .sparse import as_sparse  # which stands on this module

    return cast(Tensor, as_sparse(name, data, copy=copy))


def _checked(name: str, data: Any, copy: bool, in_place: bool = False) -> Tensor:
    """`as_numbers`, the long way. With `in_place`, many values are checked but not converted."""
    if not isinstance(data, Tensor):
        source, values, fresh = frame_values(name, data, _stored_array)
        return _from_array(source, real_array(source, values), copy and not fresh, in_place)
    dense = data.layout == torch.strided and not (data.is_quantized or data.is_meta or data.is_nested)
    if not dense or data.is_complex():
        found = f"{'nested, ' * data.is_nested}{data.dtype}, {data.layout}, on {data.device}"
        raise InputTypeError(Argument(name), f" must be a dense tensor of real numbers; got {found}")
    tensor = data.detach().resolve_neg()
    if not is_searched(tensor.device):
        tensor, copy = tensor.cpu(), False
    if tensor.is_floating_point() and tensor.dtype not in STORED:
        tensor, copy = tensor.to(_stored(tensor.dtype)), False
    if not tensor.is_cpu:
        return _on_gpu(name, tensor, copy, in_place)
    try:
        array = to_numpy(tensor)
    except (TypeError, RuntimeError) as error:
        if is_transformed():
            raise InputTypeError("under torch.vmap and torch.func, only knn can search") from None
        if torch.compiler.is_compiling():
            raise InputTypeError("under torch.export, only knn and the models can search") from None
        raise InputTypeError(
            Argument(name), f" must be a plain tensor; got {type(data).__name__}: {error}"
        ) from None
    return _from_array(
        Source(name), array.view(BFLOAT16) if tensor.dtype == torch.bfloat16 else array, copy, in_place
    )


def _on_gpu(name: str, tensor: Tensor, copy: bool, in_place: bool) -> Tensor:
    """One reduction and one wait, or none for small integers. Only doubtful values travel to the host."""
    values = tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor
    left = in_place and values.numel() >= _WORTH_LEAVING
    if values.dtype not in STORED and not (left and values.dtype in (torch.int16, torch.int32)):
        values, copy = values.to(_stored(values.dtype)), False
    if values.numel() and (tensor.is_floating_point() or tensor.element_size() == 8):
        limit = LARGEST if tensor.is_floating_point() else WHOLE - 1
        if not torch.linalg.vector_norm(values, math.inf).item() <= limit:
            _checked(name, tensor.cpu(), False)
    if copy:
        return values.clone(memory_format=torch.contiguous_format)
    return values if left else values.contiguous()


def _from_array(source: Source, array: np.ndarray, copy: bool, in_place: bool) -> Tensor:
    if array.dtype == bool and array.view(np.uint8).max(initial=0) <= 1:  # Pillow stores True as 255
        array = array.view(np.uint8)
    dtype, flags = _stored_array(array.dtype), array.flags
    if in_place and array.size >= _WORTH_LEAVING and _suits_torch(array):
        return _as_tensor(checked(source, array))
    if copy or dtype != array.dtype or not (flags.c_contiguous and flags.aligned) or not array.size:
        return _as_tensor(checked(source, array, dtype))
    return plain_tensor(checked(source, array))


def _suits_torch(array: np.ndarray) -> bool:
    dtype = array.dtype
    strides = all(stride >= 0 and stride % dtype.itemsize == 0 for stride in array.strides)
    return strides and array.flags.aligned and dtype.isnative and dtype.kind != "b" and dtype.itemsize <= 8


def _as_tensor(array: np.ndarray) -> Tensor:
    """A tensor on the array's memory."""
    if array.dtype == BFLOAT16:
        return _as_tensor(array.view(np.int16)).view(torch.bfloat16)
    if not array.flags.writeable:  # torch has no read-only tensors, and would warn of this one
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    return torch.from_numpy(array)


def _stored(dtype: torch.dtype) -> torch.dtype:
    """The narrowest dtype that the engines read and that holds these values."""
    if dtype in STORED:
        return dtype
    if dtype == torch.bool:
        return torch.uint8
    if dtype.is_floating_point:
        return torch.bfloat16  # which holds every 8-bit float
    return torch.float32 if dtype.itemsize <= 2 else torch.float64


@cache
def _stored_array(dtype: np.dtype) -> np.dtype:
    """`_stored`, for NumPy's dtypes."""
    if dtype == BFLOAT16:
        return dtype
    if dtype.itemsize > 8:
        return np.dtype(np.float64)
    return np.dtype(str(_stored(getattr(torch, dtype.name))).removeprefix("torch."))

"""The one input check: whatever a user passes becomes a tensor of finite rows, with no digit lost."""

import math
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchknn._util.errors import InputError, InputTypeError
from torchknn._util.threads import parallel_for

LARGEST = 1e300
"""Beyond this, sums of differences could overflow float64."""

_WHOLE = 2**53
_STORED = (torch.float32, torch.float64, torch.uint8)
_BLOCK = 1 << 19


def as_rows(name: str, data: Any, *, copy: bool = False) -> Tensor:
    """Check a table of at least one column. See `as_numbers`."""
    rows = as_numbers(name, data, copy=copy)
    if rows.ndim != 2 or rows.shape[1] == 0:
        hint = "; for one feature, use .reshape(-1, 1)" if rows.ndim == 1 and len(rows) else ""
        found = f"shape {tuple(rows.shape)}{hint}"
        raise InputError(f"{name} must be 2-D (rows, columns) with at least one column; got {found}")
    return rows


def as_queries(name: str, data: Any, columns: int) -> tuple[Tensor, torch.Size]:
    """Check points of shape (..., columns); return them as rows, and their leading dimensions."""
    points = as_numbers(name, data)
    shape = points.shape
    check_columns(name, shape, columns)
    return points if len(shape) == 2 else points.reshape(-1, columns), shape[:-1]


def check_columns(name: str, shape: torch.Size, columns: int) -> None:
    """Refuse points that do not have the references' columns."""
    if not shape or shape[-1] != columns:
        found = f"{shape[-1]} columns (shape {tuple(shape)})" if shape else "a single number"
        raise InputError(f"{name} must have {columns} columns, as the rows to search have; got {found}")


def as_numbers(name: str, data: Any, *, copy: bool = False) -> Tensor:
    """A contiguous, detached uint8, float32 or float64 tensor of exactly the values in `data`.

    It is float64 only where float32 cannot hold the dtype of `data`. Unless `copy` is set, it may
    share memory with `data`, and must not be written to.
    """
    if not isinstance(data, Tensor):
        return _from_array(name, _real_array(name, data), copy)
    if data.is_complex() or data.layout != torch.strided or data.is_quantized or data.is_meta:
        found = f"{data.dtype}, {data.layout}, on {data.device}"
        raise InputTypeError(f"{name} must be a dense tensor of real numbers; got {found}")
    values = data.detach().resolve_neg()
    if values.is_floating_point() and values.dtype not in _STORED:
        values, copy = values.float(), False
    if values.is_cpu:
        return _from_array(name, values.numpy(), copy)
    if values.dtype not in _STORED:
        wide = values.double() if values.element_size() > 2 else values.float()
        if values.element_size() == 8 and bool((wide.abs() >= _WHOLE).any()):
            _check_lossless(name, values.cpu().numpy())
        values, copy = wide, False
    if values.numel() and not all(abs(end) <= LARGEST for end in torch.stack(values.aminmax()).tolist()):
        raise _not_finite(name, values.cpu().numpy())
    return values.clone(memory_format=torch.contiguous_format) if copy else values.contiguous()


def result_dtype(*inputs: Tensor) -> torch.dtype:
    """float64 where float32 cannot hold the dtype of one of the inputs, else float32."""
    for tensor in inputs:
        if tensor.element_size() > (4 if tensor.is_floating_point() else 2):
            return torch.float64
    return torch.float32


def device_of(data: Any) -> torch.device:
    """Where results for `data` belong."""
    return data.device if isinstance(data, Tensor) else torch.device("cpu")


def column_names(data: Any) -> list[str] | None:
    """The names of a DataFrame's columns, or of the values in one of its rows. Numbers alone are no names."""
    labels = _column_labels(data)
    return list(map(str, labels)) if any(isinstance(label, str | tuple) for label in labels) else None


def _column_labels(data: Any) -> list[Any]:
    if isinstance(data, np.ndarray | Tensor) or not hasattr(data, "dtypes"):
        return []
    return list(data.columns if len(data.shape) == 2 else getattr(data, "index", ()))


def match_columns(name: str, data: Any, wanted: list[str] | None) -> Any:
    """Put a DataFrame's columns in the order `wanted`. Data without names is matched by position."""
    found = None if wanted is None else column_names(data)
    if wanted is None or found is None or found == wanted:
        return data
    if missing := sorted(set(wanted) - set(found)):
        raise InputError(f"{name} lacks the columns {missing}; it has {found}")
    if len(set(wanted)) < len(wanted):
        raise InputError(f"{name} must have the columns {wanted} in that order, as names repeat; got {found}")
    label_of = dict(zip(found, _column_labels(data), strict=True))
    return data[[label_of[column] for column in wanted]]


def _real_array(name: str, data: Any) -> np.ndarray:
    if hasattr(data, "toarray"):
        raise InputTypeError(f"{name} is a sparse matrix, and a dense one is needed: pass {name}.toarray()")
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        data = np.ma.filled(data.astype(np.float64), np.nan)
    if hasattr(data, "iloc") and data.ndim == 2 and (array := _numeric_frame(data)) is not None:
        return array
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InputError(f"{name} must have the same number of values in every row: {error}") from None
    except (RuntimeError, TypeError) as error:
        raise InputTypeError(
            f"{name} cannot be read as numbers ({error}); torch.stack joins tensors"
        ) from None
    if array.dtype.kind == "O":
        for position, value in enumerate(array.flat):
            if not isinstance(value, Real | np.bool_):
                raise InputTypeError(f"{name} must hold real numbers; got {value!r}{_place(array, position)}")
    elif array.dtype.kind not in "biuf":
        found = "text" if array.dtype.kind in "UST" else array.dtype
        raise InputTypeError(f"{name} must hold real numbers; got {found}")
    elif array.dtype == np.float64 and not isinstance(data, np.ndarray) and _reaches(array, _WHOLE):
        # NumPy has merged a list's or a DataFrame's integers with its floats, and may have rounded them.
        mixed = data.astype(object) if hasattr(data, "astype") else data
        _check_lossless(name, np.asarray(mixed, dtype=object))
    return array


def _numeric_frame(frame: Any) -> np.ndarray | None:
    """A DataFrame's values, if no column needs a look at each. NumPy alone makes objects of mixed columns."""
    dtypes = {getattr(dtype, "numpy_dtype", dtype) for dtype in set(frame.dtypes)}
    if not dtypes or not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return None
    if all(isinstance(dtype, np.dtype) for dtype in set(frame.dtypes)):
        array = frame.to_numpy(np.result_type(*dtypes))
    else:  # nullable columns
        array = frame.to_numpy(np.result_type(np.float32, *dtypes), na_value=np.nan)
    rounded = (
        array.dtype == np.float64 and any(dtype.kind in "iu" for dtype in dtypes) and _reaches(array, _WHOLE)
    )
    return None if rounded else array


def _from_array(name: str, array: np.ndarray, copy: bool) -> Tensor:
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind == "O" or size > 8 or (kind in "iu" and size == 8 and _reaches(array, _WHOLE)):
        _check_lossless(name, array)
    narrow = kind != "O" and size <= (4 if kind == "f" else 2)
    dtype = np.uint8 if kind in "bu" and size == 1 else np.float32 if narrow else np.float64
    flags = array.flags
    shared = not copy and array.dtype == dtype and flags.carray and min(array.strides, default=0) >= 0
    values = array if shared else np.empty(array.shape, dtype)
    source, target = (array, values) if array.ndim else (array[None], values[None])

    def convert(start: int, stop: int) -> None:
        block = target[start:stop]
        if not shared:
            block[...] = source[start:stop]
        if kind in "fO" and not (float(block.min()) >= -LARGEST and float(block.max()) <= LARGEST):
            faults.append(start)

    faults: list[int] = []
    if array.size:
        parallel_for(convert, len(source), max(1, _BLOCK * len(source) // array.size))
    if faults:
        raise _not_finite(name, values)
    return torch.from_numpy(values)


def _reaches(array: np.ndarray, size: int) -> bool:
    return array.size > 0 and bool(array.max() >= size or array.min() <= -size)


def _check_lossless(name: str, array: np.ndarray) -> None:
    for position, value in enumerate(array.ravel().tolist()):
        exact = int(value) if isinstance(value, np.integer) else value  # ints and floats compare exactly
        if exact == exact and abs(exact) != math.inf and (abs(exact) > 1e308 or float(exact) != exact):
            raise InputError(
                f"{name} has {value}{_place(array, position)}, which float64 cannot hold exactly; "
                "subtract an offset, or convert it to float64 to accept the rounding"
            )


def _not_finite(name: str, array: np.ndarray) -> ValueError:
    limit = LARGEST if array.dtype == np.float64 else np.finfo(array.dtype).max
    position = int(np.argmin((array <= limit) & (array >= -limit)))
    value = float(array.flat[position])
    found = "NaN" if math.isnan(value) else "infinity" if math.isinf(value) else repr(value)
    needed = f"values must be finite, and at most {LARGEST:g} in size"
    return InputError(f"{name} has {found}{_place(array, position)}; {needed}")


def _place(array: np.ndarray, position: int) -> str:
    if array.ndim < 2:
        return f" at position {position}" if array.ndim else ""
    row, column = divmod(position, array.shape[-1])
    return f" in row {row}, column {column}"

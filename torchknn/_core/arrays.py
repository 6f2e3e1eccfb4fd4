"""Checking the values of a NumPy array, and converting it, a block at a time and at memory speed."""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from torchknn._util.errors import Argument, InputError, InputTypeError
from torchknn._util.threads import parallel_for

LARGEST = 1e300
"""Beyond this, sums of differences could overflow float64."""

WHOLE = 2**53
"""float64 holds every integer up to this size."""

BFLOAT16 = np.dtype([("bfloat16", np.int16)])
"""Stands for the dtype that NumPy lacks."""

SMALL = 8192
"""Up to this many values, BLAS sums their squares on one thread, and sooner than NumPy starts a reduction."""

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_BLOCK_BYTES = 1 << 20
_LARGEST_BITS = {
    np.dtype(np.float16): 0x7BFF,
    BFLOAT16: 0x7F7F,
    np.dtype(np.float32): 0x7F7FFFFF,
    np.dtype(np.float64): int(np.float64(LARGEST).view(np.int64)),
}


class Source(NamedTuple):
    """What an error calls an array: its argument and, if it is from a frame, each column's place and name."""

    name: str
    columns: Sequence[tuple[int, str]] | None = None

    def place(self, array: np.ndarray, position: int) -> str:
        """Where the value at a row-major position is."""
        if array.ndim < 2:
            return f" at position {position}" if array.ndim else ""
        row, column = divmod(position, array.shape[-1])
        return f" in row {row}, {self.column(column)}"

    def column(self, column: int) -> str:
        place, label = (column, str(column)) if self.columns is None else self.columns[column]
        return f"column {place}" if label == str(place) else f"column {place} ({label!r})"


def as_array(source: Source, data: Any) -> np.ndarray:
    """`np.asarray`, but it refuses masked values, whose masks that would drop."""
    name, kinds = Argument(source.name), set(map(type, data)) if isinstance(data, list | tuple) else ()
    try:
        has_masks = any(kind.__module__.startswith("numpy.ma") for kind in kinds)
        array = np.ma.stack(data) if has_masks else np.asanyarray(data)
    except ValueError as error:
        raise InputError(name, f" must have the same number of values in every row: {error}") from None
    except (RuntimeError, TypeError) as error:
        raise InputTypeError(name, f" cannot be read ({error}); torch.stack joins tensors") from None
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        place = source.place(array, int(np.ma.getmaskarray(array).argmax()))
        raise InputError(name, f" has a masked value{place}; fill it in, or leave the row out")
    return np.asarray(array)


def real_array(source: Source, data: Any) -> np.ndarray:
    """`data` as an array of real numbers, none of them rounded on the way."""
    array = as_array(source, data)
    kind = array.dtype.kind
    if kind == "O":
        return _from_objects(source, array)
    if kind not in "biuf":
        found = "text" if kind in "UST" else array.dtype
        raise InputTypeError(Argument(source.name), f" must hold real numbers; got {found}")
    if isinstance(data, list | tuple) and array.dtype == np.float64 and reaches_whole(array):
        _from_objects(source, np.asarray(data, dtype=object))  # NumPy rounds the integers among floats
    return array


def checked(source: Source, array: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
    """Refuse values that are not finite, or not float64's. Returns the array, or a copy of it in `dtype`."""
    result = array if dtype is None else np.empty(array.shape, dtype)
    given, made = (array, result) if array.ndim else (array[None], result[None])
    if dtype is None and array.dtype.kind in "biu" and array.itemsize < 8:
        return array
    faults: list[int] = []

    def check(start: int, stop: int) -> None:
        block = given[start:stop]
        if _rounded(block) is not None:
            return faults.append(start)
        if dtype is not None:
            _bits(made[start:stop])[...] = _bits(block)
        if array.dtype.kind not in "biu" and not _is_finite(made[start:stop]):
            faults.append(start)

    in_blocks(check, given)
    if faults:
        raise _fault(source, array, min(faults))
    return result


def is_plainly_finite(array: np.ndarray) -> bool:
    """A quick test that passes most small arrays of floats: their squares have a finite sum."""
    return 0 < array.size <= SMALL and array.dtype in FLOATS and math.isfinite(np.vdot(array, array))


def reaches_whole(array: np.ndarray) -> bool:
    """Whether a value is so large that float64 may have rounded it, or may round it, from an integer."""
    if array.size <= SMALL and array.dtype == np.float64 and np.vdot(array, array) < 1e30:
        return False
    return array.size > 0 and bool(array.max() >= WHOLE or array.min() <= -WHOLE)


def in_blocks(task: Callable[[int, int], None], array: np.ndarray) -> None:
    """Call `task(start, stop)` on a cacheful of the array's rows at a time, from several threads."""
    if array.size:
        parallel_for(task, len(array), _block_rows(array))


def _block_rows(array: np.ndarray) -> int:
    return max(1, _BLOCK_BYTES * len(array) // array.nbytes)


def _bits(array: np.ndarray) -> np.ndarray:
    return array.view(np.int16) if array.dtype == BFLOAT16 else array


def _is_finite(block: np.ndarray) -> bool:
    """Floats of one sign rank as their bits do, which are compared far faster than 16-bit floats."""
    if is_plainly_finite(block):
        return True
    largest, size = _LARGEST_BITS[block.dtype], block.itemsize
    sign = 1 << (8 * size - 1)
    return (
        int(block.view(f"i{size}").max()) <= largest and int(block.view(f"u{size}").max()) <= sign | largest
    )


def _rounded(block: np.ndarray) -> np.ndarray | None:
    """Which values float64 cannot hold, if any."""
    if block.itemsize <= 8 and (block.itemsize < 8 or block.dtype.kind == "f" or not reaches_whole(block)):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = block.astype(np.float64)
        wrong = (nearest.astype(block.dtype) != block) & np.isfinite(block)
    if block.dtype.kind != "f":
        wrong |= nearest >= np.iinfo(block.dtype).max  # rounded up and out of range
    return wrong if wrong.any() else None


def _fault(source: Source, array: np.ndarray, start: int) -> InputError:
    """The error for the first bad value of the block that starts at this row."""
    rows = np.atleast_1d(array)
    block, before = rows[start : start + _block_rows(rows)], start * (rows.size // len(rows))
    if (wrong := _rounded(block)) is not None:
        position = int(wrong.argmax())
        return _rounding_error(source, block.flat[position], source.place(array, before + position))
    if block.dtype == BFLOAT16:
        block = (_bits(block).astype(np.int32) << 16).view(np.float32)
    with np.errstate(invalid="ignore"):
        position = int(np.argmin(abs(block.astype(np.float64)) <= LARGEST))
    value = float(block.flat[position])
    found = "NaN" if math.isnan(value) else "infinity" if math.isinf(value) else repr(value)
    needed = f"values must be finite, and at most {LARGEST:g} in size"
    return InputError(
        Argument(source.name), f" has {found}{source.place(array, before + position)}; {needed}"
    )


def _from_objects(source: Source, array: np.ndarray) -> np.ndarray:
    for position, value in enumerate(array.flat):
        if type(value) is float:
            continue
        if not isinstance(value, Real | np.bool_):
            place = source.place(array, position)
            raise InputTypeError(Argument(source.name), f" must hold real numbers; got {value!r:.80}{place}")
        exact: Any = value.item() if isinstance(value, np.generic) else value  # Python compares these exactly
        if exact == exact and abs(exact) != math.inf and (abs(exact) > 1e308 or float(exact) != exact):
            raise _rounding_error(source, value, source.place(array, position))
    return array.astype(np.float64)


def _rounding_error(source: Source, value: Any, place: str) -> InputError:
    return InputError(
        Argument(source.name),
        f" has {value!s}{place}, which float64 cannot hold exactly; "
        "subtract an offset, or convert it to float64 to accept the rounding",
    )

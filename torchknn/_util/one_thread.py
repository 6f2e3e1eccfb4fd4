"""Light tensor operations that run on one CPU thread, through NumPy, and as usual on other devices.

Torch would wake its thread team for them, whose threads then spin for milliseconds: on the cores that
the next search needs, and for longer than the operation took.
"""

import numpy as np
import torch
from torch import Tensor

_NUMPY = {torch.float32: np.float32, torch.float64: np.float64}
_SIDE_BY_SIDE = 256


def to_numpy(values: Tensor) -> np.ndarray:
    """A detached CPU tensor's memory as an array. NumPy lacks bfloat16, so that comes as its int16 bits."""
    return (values.view(torch.int16) if values.dtype == torch.bfloat16 else values).numpy()


def take(values: Tensor, places: Tensor) -> Tensor:
    """`values[places]`, never a view."""
    if not isinstance(values, Tensor):  # sparse rows
        return values[places]
    if not places.ndim:
        return take(values, places[None])[0]
    if not (values.is_cpu and places.is_cpu) or values.requires_grad:
        return values.to(places.device)[places]
    if values.dtype == torch.bfloat16:
        return take(values.view(torch.int16), places).view(torch.bfloat16)
    array = values.numpy()
    if array.flags.c_contiguous:  # any other, `np.take` would first copy whole
        return torch.from_numpy(array.take(places.numpy(), 0))
    return torch.from_numpy(np.ascontiguousarray(array[places.numpy()]))


def cast(values: Tensor, dtype: torch.dtype) -> Tensor:
    """`values.to(dtype)`, to float32 or float64."""
    given = values.dtype
    if given == dtype or given == torch.bfloat16 or not values.is_cpu or values.requires_grad:
        return values.to(dtype)
    with np.errstate(over="ignore"):
        return torch.from_numpy(values.numpy().astype(_NUMPY[dtype]))


def column_ends(table: Tensor) -> list[list[float]]:
    """The least and the greatest value of each of a few columns."""
    if not table.is_cpu or table.dtype not in _NUMPY:
        return torch.stack([torch.stack(column.aminmax()) for column in table.T]).tolist()
    values, width = table.numpy(), table.shape[1]
    whole = len(values) - len(values) % _SIDE_BY_SIDE
    if whole:  # NumPy is slow across short rows
        wide = values[:whole].reshape(-1, _SIDE_BY_SIDE * width)
        values = np.vstack([wide.min(0).reshape(-1, width), wide.max(0).reshape(-1, width), values[whole:]])
    return [[float(column.min()), float(column.max())] for column in values.T]


def first_largest(table: Tensor) -> Tensor:
    """The column of each row's largest value; of equal ones, the first."""
    return torch.from_numpy(table.detach().numpy().argmax(1)) if table.is_cpu else table.argmax(1)


def tally(slots: Tensor, weights: Tensor | None, width: int) -> Tensor:
    """For each row of `slots`, `width` totals of its weights (or of ones), each added from left to right."""
    count = slots.shape[0]
    if slots.is_cpu and count and (weights is None or not weights.requires_grad):
        cells = slots.numpy() + np.arange(0, count * width, width)[:, None]
        totals = np.bincount(
            cells.ravel(), None if weights is None else weights.numpy().ravel(), count * width
        )
        return torch.from_numpy(totals.reshape(count, width))
    if weights is None:
        return slots.new_zeros((count, width)).scatter_add_(1, slots, torch.ones_like(slots))
    sums = weights.new_zeros((count, width))
    for slot, weight in zip(slots.split(1, 1), weights.split(1, 1), strict=True):
        sums.scatter_add_(1, slot, weight)  # one at a time: CUDA adds those of a single call in any order
    return sums


def take_except(values: Tensor, places: Tensor, absent: int) -> Tensor:
    """`values[places]` for int64 values, of which there is at least one. A place that is `absent` stays."""
    if not (values.is_cpu and places.is_cpu):
        return take(values, places.clamp(0, len(values) - 1)).masked_fill_(places == absent, absent)
    taken = values.numpy().take(places.numpy(), mode="clip")
    taken[places.numpy() == absent] = absent
    return torch.from_numpy(taken)


def replaced(values: Tensor, old: int, new: int) -> Tensor:
    """A copy with `new` in place of each `old`."""
    if not values.is_cpu:
        return values.masked_fill(values == old, new)
    return torch.from_numpy(np.where(values.numpy() == old, new, values.numpy()))


def remainder(values: Tensor, divisor: int) -> Tensor:
    """`values % divisor`. NumPy divides by one number many times faster than it takes a remainder."""
    if not values.is_cpu:
        return values % divisor
    whole = values.numpy() // divisor
    whole *= divisor
    return torch.from_numpy(np.subtract(values.numpy(), whole, out=whole))


def repeated(values: Tensor, times: int) -> Tensor:
    """Each of the flat values so many times in a row."""
    if not values.is_cpu:
        return values[:, None].expand(-1, times).flatten().contiguous()
    return torch.from_numpy(values.numpy().repeat(times))


def true_places(mask: Tensor) -> Tensor:
    """Where a flat mask is true."""
    return torch.from_numpy(np.flatnonzero(mask.numpy())) if mask.is_cpu else mask.nonzero()[:, 0]


def arange(start: int, stop: int, device: torch.device) -> Tensor:
    if device.type != "cpu":
        return torch.arange(start, stop, device=device)
    return torch.from_numpy(np.arange(start, stop, dtype=np.int64))


def filled(shape: tuple[int, ...], value: float, device: torch.device) -> Tensor:
    """A tensor of one int64 or float64."""
    whole = isinstance(value, int)
    if device.type != "cpu":
        return torch.full(shape, value, dtype=torch.int64 if whole else torch.float64, device=device)
    return torch.from_numpy(np.full(shape, value, np.int64 if whole else np.float64))


def put(target: Tensor, places: Tensor | slice, values: Tensor) -> None:
    """`target[places] = values`, for distinct places and values that autograd does not follow."""
    if target.is_cpu and values.is_cpu and target.dtype == values.dtype:
        to_numpy(target)[places if isinstance(places, slice) else places.numpy()] = to_numpy(values)
    elif isinstance(places, slice):
        target[places] = values
    else:
        target.index_copy_(0, places, values)


def in_order(values: Tensor) -> tuple[Tensor, Tensor | None]:
    """Flat int64 values, sorted stably, and where each came from unless they were in order already."""
    some = values.numpy() if values.is_cpu else values
    if bool((some[1:] >= some[:-1]).all()):
        return values.contiguous(), None
    shift = len(values).bit_length()
    if isinstance(some, Tensor) or max(int(some.max()), -int(some.min())) >= 1 << (63 - shift):
        ordered, order = values.sort(stable=True)
        return ordered, order
    keys = some << shift | np.arange(len(some))
    keys.sort()  # NumPy sorts values many times faster than it argsorts
    return torch.from_numpy(keys >> shift), torch.from_numpy(keys & ((1 << shift) - 1))


def equal_ranges(ordered: Tensor, values: Tensor) -> list[Tensor]:
    """Where the run of each value starts in a flat, sorted tensor, and where it stops."""
    if not ordered.is_cpu:
        return [torch.searchsorted(ordered, values, right=right) for right in (False, True)]
    known, sought = ordered.numpy(), values.numpy()
    return [
        torch.from_numpy(each) for each in (known.searchsorted(sought), known.searchsorted(sought, "right"))
    ]


def running_totals(counts: Tensor) -> Tensor:
    """0, and then the sum up to each of the flat counts."""
    if not counts.is_cpu:
        return torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    return torch.from_numpy(np.append(np.int64(0), counts.numpy().cumsum()))

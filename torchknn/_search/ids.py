"""The numbers by which callers know their rows."""

from collections.abc import Iterator, Set
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchknn._core import arrays
from torchknn._core.arrays import Source
from torchknn._util.errors import Argument, InputError, InputTypeError


def as_integers(name: str, values: Any, count: int | None = None, unit: str = "rows") -> np.ndarray:
    """An int64 copy of `count` whole numbers; with no `count`, of any number of them, or of a single one."""
    values = list(values) if isinstance(values, Set | Iterator) else values
    array = as_array(name, values)
    if array.dtype.kind not in "iu" and array.size:
        raise InputTypeError(
            Argument(name), f" must hold whole numbers of at most 64 bits; got {array.dtype}"
        )
    if array.ndim > 1 or (count is not None and array.shape != (count,)):
        wanted = "be a list of numbers" if count is None else f"have a number for each of the {count} {unit}"
        raise InputError(Argument(name), f" must {wanted}; got shape {array.shape}")
    if array.dtype == np.uint64 and array.max(initial=0) >= 2**63:
        raise InputError(Argument(name), f" must be below 2**63; got {array.max()}")
    return np.array(array, np.int64, ndmin=1)


def as_array(name: str, values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return arrays.as_array(Source(name), values)


def as_ids(ids: Any, count: int | None = None) -> np.ndarray:
    """Checked ids: distinct, and from 0 up."""
    array = as_integers("ids", ids, count)
    ordered = np.sort(array)
    if len(ordered) and ordered[0] < 0:
        raise InputError(Argument("ids"), f" must be at least 0; got {ordered[0]}")
    if (repeated := ordered[1:] == ordered[:-1]).any():
        raise InputError(
            Argument("ids"), f" must be distinct; got {ordered[repeated.argmax()]} more than once"
        )
    return array


class Directory:
    """The position of each id. It never changes: `extended` gives a new one, in amortised logarithmic time.

    Ids lie in sorted runs, each under half as long as the one before.
    """

    def __init__(self, runs: tuple[tuple[np.ndarray, np.ndarray], ...] = ()) -> None:
        self._runs = runs

    def extended(self, ids: np.ndarray, first_position: int) -> "Directory":
        runs, positions = list(self._runs), np.arange(first_position, first_position + len(ids))
        while runs and len(runs[-1][0]) <= 2 * len(ids):
            earlier_ids, earlier_positions = runs.pop()
            ids, positions = (
                np.concatenate([earlier_ids, ids]),
                np.concatenate([earlier_positions, positions]),
            )
        order = ids.argsort(kind="stable")
        return Directory((*runs, (ids[order], positions[order]))) if len(ids) else self

    def positions(self, ids: np.ndarray) -> np.ndarray:
        """The last position that each id was given, or -1."""
        found = np.full(len(ids), -1)
        for known, positions in self._runs:
            places = known.searchsorted(ids, "right") - 1
            found = np.where(known[places] == ids, positions[places], found)
        return found

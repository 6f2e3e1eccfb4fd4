"""Sparse rows. They stand in for a 2-D tensor wherever rows are only counted, sliced, taken or stored."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchknn._util.errors import Argument, InputError, InputTypeError

from .growing import Growing
from .inputs import as_numbers
from .ragged import entries

_SAVED = ("offsets", "columns", "values", "width")


class SparseRows:
    """Checked CSR rows, on the CPU, which never change.

    Row i has `values[offsets[i]:offsets[i + 1]]`, float32 or float64, in strictly ascending `columns`.
    """

    device, is_cpu, ndim, requires_grad = torch.device("cpu"), True, 2, False

    def __init__(self, offsets: Tensor, columns: Tensor, values: Tensor, width: int) -> None:
        self.offsets, self.columns, self.values = self.parts = offsets, columns, values
        self.shape, self.dtype = torch.Size((len(offsets) - 1, width)), values.dtype
        self.nbytes = offsets.nbytes + columns.nbytes + values.nbytes
        self._stores: list[Growing] = []

    @staticmethod
    def from_dense(rows: Tensor) -> "SparseRows":
        """The values of checked rows that are not 0."""
        table = (rows.float() if rows.dtype == torch.bfloat16 else rows).cpu().numpy()
        owners, columns = np.divmod(np.flatnonzero(table != 0), table.shape[1])
        values = table[owners, columns]
        return _from_arrays(owners.searchsorted(np.arange(len(table) + 1)), columns, values, table.shape[1])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, which: Any) -> "SparseRows":
        """The rows of a slice, which share these rows' memory, or of row numbers or a mask."""
        if isinstance(which, slice) and which.step in (None, 1):
            start, stop, _ = which.indices(len(self))
            offsets = self.offsets.numpy()[start : max(start, stop) + 1]
            span = slice(int(offsets[0]), int(offsets[-1]))
            rebased = torch.from_numpy(offsets - span.start)
            return SparseRows(rebased, self.columns[span], self.values[span], self.shape[1])
        which = which.cpu().numpy() if isinstance(which, Tensor) else which
        offsets, columns, values = self.arrays()
        first = offsets[:-1][which]
        counts = offsets[1:][which] - first
        owners, places = (part.numpy() for part in entries(torch.from_numpy(counts)))
        chosen = first.take(owners) + places
        offsets = np.append(0, counts.cumsum())
        return _from_arrays(offsets, columns.take(chosen), values.take(chosen), self.shape[1])

    def __reduce__(self) -> tuple[Any, ...]:
        return from_saved, ("rows", to_saved("rows", self))

    def element_size(self) -> int:
        return self.values.element_size()

    def is_floating_point(self) -> bool:
        return True

    def to(self, device: torch.device) -> "SparseRows":
        """These rows: they are searched on the CPU, whatever device is asked for."""
        return self

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `parts` as arrays."""
        return self.offsets.numpy(), self.columns.numpy(), self.values.numpy()

    def owners(self) -> np.ndarray:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets.numpy()))

    def to_dense(self) -> Tensor:
        _, columns, values = self.arrays()
        table = np.zeros(self.shape, values.dtype)
        table[self.owners(), columns] = values
        return torch.from_numpy(table)

    def largest(self) -> Tensor:
        """The greatest absolute value in each row."""
        return torch.from_numpy(self.reduced(np.maximum, np.abs(self.values.numpy())))

    def reduced(self, operation: np.ufunc, terms: np.ndarray) -> np.ndarray:
        """`operation` over each row's `terms`, of which there is one for each value; 0 for an empty row."""
        offsets, result = self.offsets.numpy(), np.zeros(len(self), terms.dtype)
        filled = np.flatnonzero(np.diff(offsets))
        result[filled] = operation.reduceat(terms, offsets[filled])
        return result

    def extended(self, more: "SparseRows") -> "SparseRows":
        """These rows and then `more`, in amortised time."""
        added = more.offsets[1:] + len(self.values), more.columns, more.values
        stores = [
            store.extended(new)
            for store, new in zip(self._stores or map(Growing, self.parts), added, strict=True)
        ]
        offsets, columns, values = (store.values for store in stores)
        grown = SparseRows(offsets, columns, values, self.shape[1])
        grown._stores = stores
        return grown


def as_sparse(name: str, data: Any, *, copy: bool = False) -> SparseRows:
    """Check a SciPy or torch matrix; a vector is one row."""
    if isinstance(data, SparseRows):
        return data
    if data.ndim not in (1, 2) or not data.shape[-1] or (isinstance(data, Tensor) and data.dense_dim()):
        needed = "it must be 2-D (rows, columns) with at least one column, and sparse in both"
        raise InputError(Argument(name), f" is sparse, so {needed}; got shape {tuple(data.shape)}")
    offsets, columns, values = (_torch_csr if isinstance(data, Tensor) else _scipy_csr)(name, data)
    if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
        at = finite.argmin()
        place = f"in row {offsets.searchsorted(at, 'right') - 1}, column {columns[at]}"
        found = "NaN" if np.isnan(values[at]) else "infinity"
        raise InputError(Argument(name), f" has {found} {place}; values must be finite")
    offsets, columns = (offsets.copy(), columns.copy()) if copy else (offsets, columns)
    return _from_arrays(offsets, columns, as_numbers(name, values, copy=copy).numpy(), data.shape[-1])


def stored_like(points: Any, rows: Any) -> Any:
    """Checked points as sparse rows if `rows` are sparse, and else as a tensor on their device."""
    if isinstance(rows, SparseRows):
        return points if isinstance(points, SparseRows) else SparseRows.from_dense(points)
    return points.to_dense().to(rows.device) if isinstance(points, SparseRows) else points


def to_saved(name: str, rows: Any) -> dict[str, Tensor]:
    """Dense or sparse rows as plain tensors, under names that start with `name`."""
    if not isinstance(rows, SparseRows):
        return {name: rows}
    parts = *(Growing(part).trimmed() for part in rows.parts), torch.tensor(rows.shape[1], device="cpu")
    return {f"{name}_{suffix}": part for suffix, part in zip(_SAVED, parts, strict=True)}


def from_saved(name: str, tensors: Mapping[str, Tensor]) -> Any:
    """The inverse of `to_saved`. Sparse rows are checked, as the kernels trust their structure."""
    if f"{name}_offsets" not in tensors:
        return tensors[name]
    offsets, columns, values, width = (tensors[f"{name}_{suffix}"].cpu() for suffix in _SAVED)
    if not _check_structure(name, offsets.numpy(), columns.numpy(), values.shape, int(width)):
        raise InputError(Argument(name), " is a damaged sparse matrix: a row's columns are out of order")
    return _from_arrays(offsets.numpy(), columns.numpy(), as_numbers(name, values).numpy(), int(width))


def _from_arrays(offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int) -> SparseRows:
    def stored(array: np.ndarray, dtype: Any) -> Tensor:
        return torch.from_numpy(np.require(array, dtype, ["C", "A", "W"]))

    return SparseRows(
        stored(offsets, np.int64),
        stored(columns, np.int32 if width < 2**31 else np.int64),
        stored(values, np.result_type(values.dtype, np.float32)),
        width,
    )


def _scipy_csr(name: str, data: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    matrix = (data if data.ndim == 2 else data.reshape(1, -1)).tocsr()
    count = matrix.indptr[-1]  # SciPy may leave spare room at the end
    shape = matrix.data[:count].shape
    if not _check_structure(name, matrix.indptr, matrix.indices[:count], shape, matrix.shape[1]):
        matrix = matrix.copy()
        matrix.sum_duplicates()
        count = matrix.indptr[-1]
    return matrix.indptr, matrix.indices[:count], matrix.data[:count]


def _torch_csr(name: str, data: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if data.is_complex() or data.is_meta:
        raise InputTypeError(Argument(name), f" must hold real numbers; got {data.dtype} on {data.device}")
    matrix = (data if data.ndim == 2 else data.unsqueeze(0)).detach().to_sparse_coo().cpu()
    places, values = matrix._indices(), matrix._values()
    values = values.float() if values.is_floating_point() and values.element_size() < 4 else values
    try:  # made anew, as torch takes its other layouts to be in order without looking
        matrix = torch.sparse_coo_tensor(
            places, values, matrix.shape, device="cpu", check_invariants=True
        ).coalesce()
    except RuntimeError as error:
        raise InputError(Argument(name), f" is a damaged sparse matrix: {error}") from None
    owners, columns = matrix.indices().numpy()
    # Copies, as these may be the caller's memory, which torch frees if it is sent to another process.
    return owners.searchsorted(np.arange(matrix.shape[0] + 1)), columns.copy(), matrix.values().numpy().copy()


def _check_structure(
    name: str, offsets: np.ndarray, columns: np.ndarray, values: tuple[int, ...], width: int
) -> bool:
    """Refuse a structure that points outside itself. Returns whether each row's columns strictly ascend."""
    shaped = offsets.ndim == 1 == columns.ndim and len(offsets) and columns.shape == tuple(values)
    if not (
        shaped
        and offsets.dtype.kind == "i" == columns.dtype.kind
        and (offsets[0], offsets[-1]) == (0, len(columns))
        and (offsets[1:] >= offsets[:-1]).all()
        and columns.min(initial=0) >= 0
        and columns.max(initial=0) < width
    ):
        raise InputError(Argument(name), " is a damaged sparse matrix: its indices do not fit its shape")
    ascends = np.ones(len(columns) + 1, bool)
    np.greater(columns[1:], columns[:-1], out=ascends[1:-1])
    ascends[offsets] = True
    return bool(ascends.all())

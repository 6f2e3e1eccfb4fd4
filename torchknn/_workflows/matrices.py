"""A table's features are a NumPy array or, from a wide LIBSVM file, a SciPy CSR matrix."""

from typing import Any

import numpy as np
import torch

from torchknn._core.sparse import as_sparse

Matrix = Any


def is_sparse(matrix: Matrix) -> bool:
    return not isinstance(matrix, np.ndarray)


def dense(matrix: Matrix) -> np.ndarray:
    """A small part of a matrix, as float64."""
    return (matrix.toarray() if is_sparse(matrix) else matrix).astype(np.float64, copy=False)


def busiest_columns(matrix: Matrix, most: int) -> np.ndarray:
    """All the columns of a dense matrix; of a sparse one, the `most` with the most entries."""
    if not is_sparse(matrix):
        return np.arange(matrix.shape[1])
    return np.sort(np.argsort(-np.bincount(matrix.indices, minlength=matrix.shape[1]), kind="stable")[:most])


def as_array(values: torch.Tensor | np.ndarray) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return values
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def as_matrix(rows: Any) -> Matrix:
    """A model's `rows_` as a `Matrix`."""
    if isinstance(rows, torch.Tensor) and rows.layout == torch.strided:
        return as_array(rows)
    from scipy.sparse import csr_array

    offsets, columns, values = as_sparse("X", rows).arrays()
    return csr_array((values, columns, offsets), shape=tuple(rows.shape))

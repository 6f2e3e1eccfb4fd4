"""The values of new LIBSVM rows at indices that the training table never had.

Every training row is 0 there. So such values add to each distance just what their norm does in one further
column, however many they are and however high their indices.
"""

import copy

import numpy as np
from torch.nn.functional import pad

from torchknn._core.metric import Metric

from .matrices import Matrix, is_sparse
from .settings import Model


def norms(unseen: Matrix, model: Model) -> np.ndarray:
    """The norm of each sparse row, by the model's p. Sizes are taken relative, so that no power overflows."""
    p, count = Metric.named(model.metric, model.p).p, unseen.shape[0]
    sizes, owners = np.abs(unseen.data), np.repeat(np.arange(count), np.diff(unseen.indptr))
    largest = np.zeros(count)
    np.maximum.at(largest, owners, sizes)
    shares = sizes / np.where(largest, largest, 1)[owners]
    return largest * np.bincount(owners, shares**p, count) ** (1 / p)


def with_column(matrix: Matrix, values: np.ndarray) -> Matrix:
    if not is_sparse(matrix):
        return np.column_stack([matrix, values])
    from scipy.sparse import csr_array, hstack

    return hstack([matrix, csr_array(values[:, None])], format="csr")


def with_zero_column(model: Model) -> Model:
    """A copy of a fitted model with a further column of zeros, which any scale leaves as it is."""
    state = model.state_dict()
    for name, fill in (("rows", 0), ("shift", 0), ("spread", 1)):
        if name in state:
            state[name] = pad(state[name], (0, 1), value=fill)
    if "rows_width" in state:
        state["rows_width"] += 1
    wider = copy.copy(model)
    wider.load_state_dict(state)
    return wider

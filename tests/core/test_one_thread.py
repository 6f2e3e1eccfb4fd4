"""The NumPy stand-ins for light tensor operations."""

import numpy as np
import pytest
import torch

from torchknn._util import one_thread


@pytest.mark.parametrize("largest", [5, 2**50, 2**63 - 1])
def test_values_are_sorted_stably_whatever_their_size(largest):
    values = torch.from_numpy(np.random.default_rng(0).choice([-largest - 1, -1, 0, 3, largest], 700))
    ordered, order = one_thread.in_order(values)
    assert order.tolist() == sorted(range(700), key=values.tolist().__getitem__)
    assert torch.equal(ordered, values[order]) and one_thread.in_order(ordered)[1] is None


@pytest.mark.parametrize("count", [1, 256, 700])
def test_the_ends_of_columns_are_found_in_any_row(count):
    for row in {0, count // 2, count - 1}:
        table = torch.zeros(count, 2)
        table[row] = torch.tensor([-3.0, 4.0])
        assert one_thread.column_ends(table) == [[min(each), max(each)] for each in table.T.tolist()]

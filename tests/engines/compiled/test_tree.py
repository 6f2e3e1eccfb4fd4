"""When `auto` builds a tree, and how often a walk returns to Python."""

import numpy as np
import oracle
import pytest

from torchknn import knn
from torchknn._engines.compiled.tree import engine as tree


@pytest.fixture
def built(monkeypatch):
    """The number of rows of each tree that is built."""
    sizes, build = [], tree.build
    monkeypatch.setattr(tree, "build", lambda *given: sizes.append(len(given[2])) or build(*given))
    return sizes


@pytest.mark.parametrize("shape", ["timestamps", "rank 2", "normal"])
def test_wide_rows_get_a_tree_just_if_it_prunes(built, shape):
    random = np.random.default_rng(0)
    points = random.standard_normal((65_000, 40), np.float32)
    if shape == "timestamps":
        points[:, 17] = random.uniform(0, 1e7, len(points))
    elif shape == "rank 2":
        points = points[:, :2] @ random.standard_normal((2, 40), np.float32)
    queries, rows = points[:5000], points[5000:]
    oracle.check([part[:5] for part in knn(queries, rows, 5)], queries[:5], rows, 5)
    assert built and (len(rows) in built) == (shape != "normal")


def test_one_long_list_pauses_for_ctrl_c(monkeypatch):
    costs, walk = [], tree.walk
    monkeypatch.setattr(tree, "walk", lambda *given: costs.append(walk(*given)) or costs[-1])
    rows = np.arange(2_500_000, dtype=np.float32)[:, None]
    assert np.array_equal(knn(rows[:1], rows, len(rows), engine="tree").indices[0], rows[:, 0])
    assert len(costs) > 1 and max(cost for _, _, cost in costs) < 1e8

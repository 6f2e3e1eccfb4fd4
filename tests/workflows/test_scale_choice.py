import numpy as np
import pytest

from torchknn._workflows import scale_choice
from torchknn._workflows.fingerprints import fingerprints, have_copies, sample_of

NO_CATEGORIES = np.zeros(3, dtype=bool)


def table(spreads, count=300, seed=0):
    """Only the first column tells the label."""
    rows = np.random.default_rng(seed).normal(size=(count, 3))
    return rows * spreads, rows[:, 0]


@pytest.mark.parametrize("task", ["classify", "regress"])
@pytest.mark.parametrize(
    ("spreads", "gains"), [([1, 100, 100], True), ([100, 1, 1], False), ([1, 1, 1], False)]
)
def test_scaling_is_chosen_where_it_helps(task, spreads, gains):
    rows, values = table(spreads)
    targets = values if task == "regress" else (values > 0).astype(int)
    assert (scale_choice.gain_by_scaling(rows, targets, task, NO_CATEGORIES, {}) is not None) == gains


def test_a_table_of_middling_length_is_tried_whole():
    rows, values = table([1, 100, 100], 1600)
    assert scale_choice.gain_by_scaling(rows, values, "regress", NO_CATEGORIES, {}).rows == 1600


def test_noise_is_seldom_taken_for_a_gain():
    """About one time in ten, not twenty, since neighbours' hits are not independent."""
    chosen = 0
    for seed in range(40):
        labels = np.random.default_rng(seed + 100).integers(2, size=100)
        chosen += bool(
            scale_choice.gain_by_scaling(
                table([1, 9, 50], 100, seed)[0], labels, "classify", NO_CATEGORIES, {}
            )
        )
    assert chosen <= 8


def test_the_order_of_the_rows_changes_neither_the_sample_nor_the_choice(monkeypatch):
    monkeypatch.setattr(scale_choice, "_MOST_ROWS", 120)
    rows, values = table([1, 20, 20])
    rows, labels = rows.round(), (values > 0).astype(int)
    order = np.random.default_rng(1).permutation(len(rows))
    assert (rows[sample_of(rows, labels, 50)] == rows[order][sample_of(rows[order], labels[order], 50)]).all()
    gains = [
        scale_choice.gain_by_scaling(rows[some], labels[some], "classify", NO_CATEGORIES, {})
        for some in (order, slice(None))
    ]
    assert gains[0] == gains[1] is not None


def test_copies_are_found_whatever_the_dtype():
    random = np.random.default_rng(0)
    rows, queries = (random.integers(4, size=(count, 5), dtype=np.uint8) for count in (500, 200))
    equal = (queries[:, None] == rows).all(2)
    assert have_copies(rows, np.where(queries, queries, -0.0)).tolist() == equal.any(1).tolist()
    assert have_copies(rows, None).tolist() == ((rows[:, None] == rows).all(2).sum(1) > 1).tolist()
    sparse = pytest.importorskip("scipy.sparse")
    assert (fingerprints(sparse.csr_matrix(rows)) == fingerprints(rows)).all()

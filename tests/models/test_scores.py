"""The scores against scikit-learn's."""

import numpy as np
import pytest

from torchknn._core.count import NO_CLASS
from torchknn._models.scores import AreaUnderCurve, ClassTotals, ErrorTotals

metrics = pytest.importorskip("sklearn.metrics")
pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")


@pytest.mark.parametrize("classes", [2, 7])
def test_class_scores_of_several_settings_in_chunks(classes):
    random = np.random.default_rng(classes)
    truth = random.choice(classes, 200, p=random.dirichlet(np.ones(classes) * 3))
    guesses = random.integers(classes + 1, size=(200, 3))  # with a class that no row has
    predicted = np.where(random.random((200, 3)) < 0.6, truth[:, None], guesses)
    totals = ClassTotals(classes + 2, settings=3)
    for part in (slice(70), slice(70, None)):
        totals.add(truth[part], predicted[part])
    for setting, answers in enumerate(predicted.T):
        assert {name: values[setting] for name, values in totals.scores().items()} == pytest.approx(
            {
                "accuracy": metrics.accuracy_score(truth, answers),
                "balanced": metrics.balanced_accuracy_score(truth, answers),
                "f1": metrics.f1_score(truth, answers, average="macro"),
                "kappa": metrics.cohen_kappa_score(truth, answers),
            }
        )


def test_no_answer_is_wrong_and_claims_no_class():
    totals = ClassTotals(2)
    totals.add(np.array([0, 0, 1, 1]), np.array([[0], [NO_CLASS], [1], [1]]))
    precision, recall, _, _ = totals.by_class()
    assert (precision.tolist(), recall.tolist()) == ([[1, 1]], [[0.5, 1]])
    assert totals.scores()["accuracy"] == 0.75


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("voters", [1, 3, 50])
def test_auc(classes, voters):
    random = np.random.default_rng(voters)
    truth = random.integers(classes, size=300)
    leaning = (np.eye(classes)[truth] + 1) / (classes + 1)
    probabilities = random.multinomial(voters, leaning) / voters
    area = AreaUnderCurve(classes + 1)
    for part in (slice(100), slice(100, None)):
        area.add(truth[part], np.pad(probabilities[part], [(0, 0), (0, 1)]))
    each = [metrics.roc_auc_score(truth == code, probabilities[:, code]) for code in range(classes)]
    assert area.score() == pytest.approx(np.mean(each))


def test_auc_of_one_class_or_of_no_votes():
    area = AreaUnderCurve(2)
    area.add(np.array([0, 0]), np.zeros((2, 2)))
    assert np.isnan(area.score())
    area.add(np.array([1]), np.zeros((1, 2)))
    assert area.score() == 0.5


def test_regression_scores():
    random = np.random.default_rng(0)
    truth = 1e9 + random.normal(size=100)
    predicted = truth[:, None] + random.normal(size=(100, 2))
    totals = ErrorTotals(2)
    for part in (slice(1), slice(1, None)):
        totals.add(truth[part], predicted[part])
        assert np.isnan(totals.scores()["r2"]).all() == (part.stop == 1)
    for setting, answers in enumerate(predicted.T):
        assert {name: values[setting] for name, values in totals.scores().items()} == pytest.approx(
            {
                "r2": metrics.r2_score(truth, answers),
                "rmse": metrics.root_mean_squared_error(truth, answers),
                "mae": metrics.mean_absolute_error(truth, answers),
            }
        )

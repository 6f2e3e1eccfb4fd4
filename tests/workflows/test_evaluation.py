import numpy as np
import pytest
from tabular import PEOPLE, read, write

from torchknn._tables.infer.queries import read_test
from torchknn._tables.infer.reading import read_examples
from torchknn._workflows import evaluation
from torchknn._workflows.boundary import regions
from torchknn._workflows.predictor import Predictor
from torchknn._workflows.settings import settings_of
from torchknn._workflows.tuning import tune_examples

IRIS = read_examples("iris")


def test_figures_of_a_small_example(tmp_path):
    predictor = Predictor.train(read(tmp_path, "x,class\n0.5,a\n1.5,b\n2.5,c\n"), {"k": 1})
    test = write(tmp_path, "x,class\n0.5,a\n0.5,a\n1.5,a\n1.5,b\n2.5,b\n", "test.csv")
    result = evaluation.evaluate_on(predictor, read_test(test, predictor.schema))
    assert result.scores["accuracy"] == 0.6
    assert result.confusion().tolist() == [[2, 1, 0, 0], [0, 1, 1, 0], [0, 0, 0, 0]]
    assert result.commonest_mistakes(1) == [("a", "b", 1)]
    expected = [[1, 0.5, 0], [2 / 3, 0.5, 0], [0.8, 0.5, 0], [3, 2, 0]]
    np.testing.assert_allclose(result.class_figures(), expected)


def test_very_many_classes_need_no_square_table(tmp_path):
    examples = read(
        tmp_path, "x,class\n" + "".join(f"{row + row // 2}.5,c{row // 2}\n" for row in range(2400))
    )
    result = evaluation.evaluate_folds(examples, {"k": 1}, None)
    assert result.confusion() is None and np.isnan(result.auc) and (result.class_figures().f1 == 1).all()


def test_a_fold_may_lack_a_class(tmp_path):
    examples = read(tmp_path, "x,class\n0.5,a\n5.5,b\n6.5,b\n20.5,c\n21.5,c\n")
    result = evaluation.evaluate_folds(examples, {"k": 1}, 5, extras=evaluation.Extras(grounds=True))
    order = np.argsort(result.tested.places)
    assert result.tested.predicted[order].tolist() == [1, 1, 1, 2, 2]
    assert result.grounds.probabilities[order].tolist() == np.eye(3)[[1, 1, 1, 2, 2]].tolist()


def test_iris_splits_are_seeded_and_average_as_expected():
    results = [evaluation.evaluate_split(IRIS, {"k": 12}, 0.8, seed) for seed in range(100)]
    assert {(result.n_train, result.n_test, *result.scales) for result in results} == {(120, 30, None)}
    assert np.mean([result.scores["accuracy"] for result in results]) == pytest.approx(0.965, abs=0.01)
    again = evaluation.evaluate_split(IRIS, {"k": 12})
    assert (
        again.tested.places.tolist() == results[0].tested.places.tolist() != results[1].tested.places.tolist()
    )


def test_as_many_folds_as_rows_is_leave_one_out():
    folds, alone = (
        evaluation.evaluate_folds(IRIS, {"k": 1, "scale": "none"}, folds) for folds in (150, None)
    )
    assert folds.confusion().tolist() == alone.confusion().tolist() and folds.auc == alone.auc
    assert folds.scores["accuracy"] == 0.96 and folds.tested.copied.sum() == alone.tested.copied.sum() > 0


def test_progress_runs_once_over_all_folds():
    calls = []
    evaluation.evaluate_folds(IRIS, {}, 3, progress=lambda *counts: calls.append(counts))
    assert calls == sorted(calls) and calls[-1] == (150, 150)


def test_the_interval_of_r2_covers_the_truth_about_as_often_as_it_says(tmp_path):
    random = np.random.default_rng(0)
    x = random.random(9000)
    y = x + random.normal(0, 0.2, 9000)
    examples = read(
        tmp_path, "x,y\n" + "".join(f"{a:.5f},{b:.5f}\n" for a, b in zip(x, y, strict=True)), label="y"
    )
    predictor = Predictor.train(examples.take(slice(100)), {})
    truth = evaluation.evaluate_on(predictor, examples.take(slice(1000, None))).scores["r2"]
    parts = (examples.take(slice(start, start + 100)) for start in range(1000, 9000, 100))
    low, high = np.array([evaluation.evaluate_on(predictor, part).interval for part in parts]).T
    assert 0.87 < np.mean((low < truth) & (truth < high)) < 1


@pytest.mark.parametrize("folds", [None, 4])
@pytest.mark.parametrize(("task", "score"), [("classify", "f1"), ("regress", "rmse")])
def test_tuning_agrees_with_evaluation_when_features_are_learnt(tmp_path, folds, task, score):
    random = np.random.default_rng(0)
    rows = [
        f"{'NA' if row % 7 == 0 else random.normal(row % 3)},{random.choice(list('pqrstuv'))},{row % 3}"
        for row in range(40)
    ]
    examples = read(tmp_path, "\n".join(["x,town,class", *rows]), impute=True, task=task)
    for trial in tune_examples(examples, {"k": [1, 4], "p": [2]}, {}, score, folds).results:
        settings = {"k": trial.k, "weights": trial.weights, "scale": trial.scale or "none"}
        assert evaluation.evaluate_folds(examples, settings, folds).scores[score] == pytest.approx(
            trial.score
        )


def test_a_test_file_with_a_new_class(tmp_path):
    predictor = Predictor.train(read(tmp_path, PEOPLE.replace("small", "2").replace("large", "10")), {"k": 1})
    test = write(
        tmp_path, "size,weight,height\n2.0,50,150\n10.0,90,180\n3,50,150\n,1,1\n2,NA,1\n", "test.csv"
    )
    result = evaluation.evaluate_on(predictor, read_test(test, predictor.schema))
    assert result.classes == ["2", "3", "10"] and result.dropped == 2
    assert result.confusion()[:, :-1].tolist() == [[1, 0, 0], [1, 0, 0], [0, 0, 1]]


def test_the_regions_are_the_nearest_rows_on_two_features():
    predictor = Predictor.train(IRIS, {"k": 1, "ties": "first"})
    found = regions(IRIS.schema, predictor.matrix, predictor.targets, [3, 0], settings_of(predictor.model))
    rows = predictor.matrix[:, [3, 0]]
    for across, up in np.random.default_rng(0).integers(len(found.xs), size=(200, 2)):
        nearest = np.linalg.norm(rows - [found.xs[across], found.ys[up]], axis=1).argmin()
        assert found.predicted[up, across] == IRIS.targets[nearest]

import numpy as np
import pytest
from tabular import PEOPLE, read, write

from torchknn._tables.infer.reading import read_examples
from torchknn._workflows import evaluation
from torchknn._workflows.predictor import Predictor

IRIS = read_examples("iris")


def outcome(truth, predicted, count):
    names = [f"c{code}" for code in range(count)]
    return evaluation.Evaluation("", names, np.array(truth), np.array(predicted), 0, {}, "cpu", 0.0)


def test_figures_of_a_small_example():
    result = outcome([0, 0, 0, 1, 1], [0, 0, 1, 1, 2], 3)
    assert result.accuracy == 0.6
    assert result.confusion().tolist() == [[2, 1, 0], [0, 1, 1], [0, 0, 0]]
    expected = [[1, 0.5, 0], [2 / 3, 0.5, 0], [0.8, 0.5, 0], [3, 2, 0]]
    np.testing.assert_allclose(result.class_figures(), expected)


def test_very_many_classes_need_no_square_table():
    result = outcome([5, 5, 199_999], [7, 7, 199_999], 200_000)
    assert result.confusion() is None
    assert result.commonest_mistakes(3) == [("c5", "c7", 2)]
    assert result.class_figures().f1[-1] == 1


def test_iris_splits_are_seeded_and_average_as_expected():
    results = [evaluation.evaluate_split(IRIS, {"k": 12}, 0.8, seed) for seed in range(100)]
    assert {(result.n_train, result.n_test) for result in results} == {(120, 30)}
    assert np.mean([result.accuracy for result in results]) == pytest.approx(0.965, abs=0.01)
    assert evaluation.evaluate_split(IRIS, {"k": 12}).truth.tolist() == results[0].truth.tolist()
    assert results[0].truth.tolist() != results[1].truth.tolist()


def test_as_many_folds_as_rows_is_leave_one_out():
    folds = evaluation.evaluate_folds(IRIS, {"k": 1}, 150)
    assert (
        folds.confusion().tolist() == evaluation.evaluate_leave_one_out(IRIS, {"k": 1}).confusion().tolist()
    )
    assert folds.accuracy == 0.96


def test_progress_runs_once_over_all_folds():
    calls = []
    evaluation.evaluate_folds(IRIS, {}, 3, progress=lambda *counts: calls.append(counts))
    assert calls == sorted(calls) and calls[-1] == (150, 150)


@pytest.mark.parametrize("folds", [None, 4])
def test_tuning_agrees_with_evaluation_when_features_are_learnt(tmp_path, folds):
    random = np.random.default_rng(0)
    rows = [
        f"{'NA' if row % 7 == 0 else random.normal(row % 3)},{random.choice(list('pqrstuv'))},c{row % 3}"
        for row in range(40)
    ]
    examples = read(tmp_path, "\n".join(["x,town,class", *rows]), impute=True)
    for trial in evaluation.tune_examples(examples, ks=[1, 4], ps=[2], folds=folds).results:
        settings = {"k": trial.k, "weights": trial.weights, "scale": trial.scale}
        if folds:
            assert evaluation.evaluate_folds(examples, settings, folds).accuracy == trial.accuracy
        else:
            assert evaluation.evaluate_leave_one_out(examples, settings).accuracy == trial.accuracy


def test_a_test_file_is_matched_by_name_and_its_labels_as_numbers(tmp_path):
    predictor = Predictor.train(read(tmp_path, PEOPLE.replace("small", "2").replace("large", "10")), {"k": 1})
    test = write(
        tmp_path, "size,weight,height\n2.0,50,150\n10.0,90,180\n3,50,150\n,1,1\n2,NA,1\n", "test.csv"
    )
    result = evaluation.evaluate_file(predictor, test)
    assert result.classes == ["2", "3", "10"]
    assert result.confusion().tolist() == [[1, 0, 0], [1, 0, 0], [0, 0, 1]]
    assert [
        word in note for word, note in zip(["missing", "no label", "mistakes: 3"], result.notes, strict=True)
    ] == [True] * 3


def test_a_stray_word_in_a_test_file_is_an_error(tmp_path):
    predictor = Predictor.train(read(tmp_path, PEOPLE), {"k": 1})
    with pytest.raises(ValueError, match="line 3, column 'weight': 'heavy'"):
        evaluation.evaluate_file(predictor, write(tmp_path, PEOPLE.replace("53", "heavy"), "test.csv"))

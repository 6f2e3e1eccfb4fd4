"""predict: points, the prompt, saved models and files."""

import csv
import gzip
import io
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from tabular import PEOPLE, attempt, refusal, run, write

import torchknn
from torchknn._tables import limits
from torchknn._tables.io import delimited
from torchknn._workflows import batch
from torchknn._workflows.predictor import Predictor

TOWNS = "age,town,class\n20,New York,a\n22,New York,a\n,New York,a\n60,Oslo,b\n62,Oslo,b\n"


@pytest.fixture
def model(tmp_path):
    run("fit", write(tmp_path, PEOPLE, "people.csv"), "-k", 3, "--output", tmp_path / "model.csv")
    return tmp_path / "model.csv"


def predicted(data, content, *options):
    return list(csv.reader(io.StringIO(run("predict", data, "--input", "-", *options, stdin=content).out)))


def test_a_point_shows_its_vote_and_neighbours():
    (answer,) = run("predict", "--point", "5.1,3.5,1.4,0.2", "-k", 2, "--json").json_lines
    assert answer == {
        "prediction": "setosa",
        "votes": {"setosa": 2},
        "probabilities": {"setosa": 1, "versicolor": 0, "virginica": 0},
        "neighbors": [
            {"row": 0, "label": "setosa", "distance": 0},
            {"row": 17, "label": "setosa", "distance": pytest.approx(0.1)},
        ],
    }
    text = run("predict", "--point", "5.1,3.5,1.4,0.2", "-k", 2).out
    assert "Prediction: setosa\nVotes: setosa 2\n" in text
    assert ["2", "17", "setosa", "0.1", "5.1", "3.5", "1.4", "0.3"] in [
        line.split() for line in text.splitlines()
    ]


def test_the_skin_example(shared_data):
    result = run(
        "predict", "skin", "--rows", "50300:51000", "-k", 17, "-p", 1, "--point", "183,124,264", "--json"
    )
    assert (result.json["prediction"], result.json["votes"]) == ("non-skin", {"non-skin": 9, "skin": 8})
    assert "red 264 is outside" in result.err


def test_the_prompt_survives_typos_and_ends_at_a_blank_line():
    typed = "5.1 3.5 1.4 0.2\n5.1,x,1,1\n1 2\n1 2 3 nan\n6,5; 3; 5,8; 2,2\n(99, 3, 6, 2)\n\n5 3 1 0\n"
    result = run("predict", "--json", stdin=typed)
    assert [answer["prediction"] for answer in result.json_lines] == ["setosa", "virginica", "virginica"]
    for part in (
        "4.3 to 7.9",
        "sepal_width: 'x' is not",
        "expected 4 values",
        "needs a value",
        "99 is outside",
    ):
        assert part in result.err


def test_points_with_categories_and_gaps(tmp_path):
    data = write(tmp_path, TOWNS)
    points = ["--point", "21, New York", "--point", '21 "New York"', "--point", "?,Oslo"]
    answers = run("predict", data, "--impute", "-k", 1, *points, "--json").json_lines
    assert [answer["prediction"] for answer in answers] == ["a", "a", "a"]
    assert answers[2]["neighbors"] == [{"row": 2, "label": "a", "distance": pytest.approx(2**0.5)}]
    assert "'Olso' is not one of New York, Oslo" in refusal("predict", data, "-k", 1, "--point", "21,Olso")


def test_a_saved_model_keeps_settings_spelling_and_row_numbers(tmp_path):
    data = write(tmp_path, "x,class\n1.5,10\nNA,10\n2.5,02\n9.5,02\n")
    run("fit", data, "-k", 1, "--output", tmp_path / "model")
    answer = run("predict", tmp_path / "model", "--point", "3", "--json").json
    assert answer["neighbors"] == [{"row": 2, "label": "02", "distance": 0.5}]
    assert run("predict", tmp_path / "model", "--point", "1", "-k", 2, "--json").json["prediction"] == "02"


@pytest.mark.parametrize("named", [False, True])
def test_a_model_saved_from_python(tmp_path, named):
    rows = pd.DataFrame({"a": [0.0, 9.0], "b": [0.0, 1.0]})
    torchknn.KNNClassifier(k=1).fit(rows if named else rows.to_numpy(), [3, 20]).save(tmp_path / "model")
    assert predicted(tmp_path / "model", "b,a\n1,9\n")[1][2] == ("20" if named else "3")


def test_what_a_saved_model_refuses(model, tmp_path):
    assert "--rows applies to a table" in refusal("predict", model, "--rows", "0:3", "--point", "1,2")
    assert "--scale is learnt" in refusal("predict", model, "--scale", "standard", "--point", "1,2")
    assert "truncated" in refusal("predict", write(tmp_path, model.read_bytes()[:-9]), "--point", "1,2")
    torchknn.KNNRegressor(k=1).fit([[0.0]], [[1.0, 2.0]]).save(model)
    assert "predicts 2 values a row" in refusal("predict", model, "--point", "1")


def test_columns_are_matched_by_name_and_rows_are_kept_as_written(model):
    rows = predicted(model, 'id,Weight,note,height\n007,90.0,"a, ""b""\nc",1.8e2\n008,50,,150\n')
    assert rows == [
        ["id", "Weight", "note", "height", "prediction", "probability_large", "probability_small"],
        ["007", "90.0", 'a, "b"\nc', "1.8e2", "large", "1", "0"],
        ["008", "50", "", "150", "small", "0", "1"],
    ]


@pytest.mark.parametrize("row", ["20,Oslo", "7,20,Oslo", "7,b,20,Oslo"])
def test_columns_without_a_header_are_matched_by_position(tmp_path, row):
    data = write(tmp_path, "id,class,age,town\n1,a,20,Oslo\n2,b,60,Rome\n")
    header, answer = predicted(data, row, "-k", 1)
    assert header[-5:-2] == ["age", "town", "prediction"] and answer[-5:-2] == ["20", "Oslo", "a"]


def test_rows_that_cannot_be_classified_keep_their_place(model):
    result = run(
        "predict", model, "--input", "-", stdin="height,weight\n150,50\n,50\n\n,\n150,heavy\n180,90\n"
    )
    assert [row[2] for row in csv.reader(io.StringIO(result.out))] == [
        "prediction",
        "small",
        "",
        "",
        "",
        "large",
    ]
    for part in ("Classified 2 of 5 rows", "2 rows got no prediction", "line 6, column 'weight': 'heavy'"):
        assert part in result.err


def test_an_empty_first_row_keeps_its_place(model):
    assert [row[2] for row in predicted(model, ",\n150,50\n")] == ["prediction", "", "small"]


def test_gaps_are_filled_and_new_categories_counted(tmp_path):
    options = ["--impute", "-k", 1, "--input", "-"]
    result = run("predict", write(tmp_path, TOWNS), *options, stdin="age,town\n,\n61,Bern\n")
    assert result.out.splitlines()[1:] == [",,a,1,0", "61,Bern,b,0,1"]
    assert "'Bern'" in result.err


def test_written_text_is_never_a_formula(tmp_path):
    data = write(tmp_path, "x,class\n-1,=1+1\n5,-2\n")
    assert predicted(data, "x,@note,n\n-1,+cmd,-1e-3\n5,-x,+4\n", "-k", 1) == [
        ["x", "'@note", "n", "prediction", "probability_-2", "probability_=1+1"],
        ["-1", "'+cmd", "-1e-3", "'=1+1", "0", "1"],
        ["5", "'-x", "+4", "-2", "1", "0"],
    ]


def test_semicolons_and_decimal_commas_are_kept(model):
    text = run("predict", model, "-k", 4, "--input", "-", stdin="height;weight\n150,5;50\n").out
    assert text.splitlines()[1] == "150,5;50;small;0,25;0,75"


def test_an_earlier_output_can_be_the_input(model):
    assert predicted(model, "height,weight,prediction\n150,50,old\n")[0][2:4] == [
        "prediction",
        "new_prediction",
    ]


@pytest.mark.parametrize("suffix", ["npz", "parquet", "xlsx"])
def test_typed_inputs(model, tmp_path, suffix):
    frame, path = pd.DataFrame({"height": [150.1, np.nan], "weight": [50, 90]}), tmp_path / f"new.{suffix}"
    if suffix == "npz":
        np.savez(path, X=frame.to_numpy())
    else:
        pytest.importorskip({"parquet": "pyarrow", "xlsx": "openpyxl"}[suffix])
        getattr(frame, "to_parquet" if suffix == "parquet" else "to_excel")(path, index=False)
    assert run("predict", model, "--input", path).out.splitlines()[1:] == ["150.1,50,small,0,1", ",90,,,"]


def test_blocks_change_nothing_and_stay_small(model, tmp_path, monkeypatch):
    source = write(
        tmp_path, "height,weight\n" + "".join(f"{140 + row},{row % 9 or ''}\n" for row in range(60))
    )
    whole = run("predict", model, "--input", source).out
    sizes, classify = [], Predictor.verdicts
    monkeypatch.setattr(
        Predictor,
        "verdicts",
        lambda self, rows: sizes.append(len(rows)) or classify(self, rows),
    )
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 8)
    monkeypatch.setattr(batch, "_RESULT_CELLS", 3)
    report = run("predict", model, "--input", source, "--output", tmp_path / "out.tsv.gz", "--json").json
    assert gzip.decompress((tmp_path / "out.tsv.gz").read_bytes()).decode() == whole.replace(",", "\t")
    assert (report["rows"], report["classified"], max(sizes)) == (60, 53, 1)


def test_very_many_classes_get_no_probability_columns(model, monkeypatch):
    monkeypatch.setattr(limits, "CLASSES_IN_FULL", 1)
    assert predicted(model, "150,50\n") == [["height", "weight", "prediction"], ["150", "50", "small"]]


@pytest.mark.parametrize(
    ("content", "output", "message"),
    [
        ("height,mass\n1,2\n", "out.csv", "no column named weight"),
        ("height,weight,weight\n1,2,3\n", "out.csv", "two columns named 'weight'"),
        ("1,2,3,4\n", "out.csv", "has 4 columns"),
        ("height,weight\n1,2 kg\n", "out.csv", "no row of new.csv can be classified"),
        ("height,weight\n" + "1,2\n" * 2000 + "1,2,3\n", "out.csv", "line 2002 has more values"),
        ("1,2\n", "out.xlsx", "Name a .csv"),
        ("1,2\n", "new.csv", "would overwrite"),
        ("1,2\n", "link.csv", "would overwrite"),
        ("1,2\n", "model.csv", "would overwrite"),
    ],
    ids=range(9),
)
def test_a_failure_changes_no_file(model, tmp_path, monkeypatch, content, output, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1000)
    os.link(write(tmp_path, content, "new.csv"), "link.csv")
    write(tmp_path, "earlier results", "out.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in refusal("predict", model, "--input", "new.csv", "--output", output)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_ctrl_c_leaves_no_half_file(model, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(Predictor, "verdicts", interrupt)
    before = set(tmp_path.iterdir())
    assert (
        attempt("predict", model, "--input", "-", "--output", tmp_path / "out.csv", stdin="1,2\n").status
        == 130
    )
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--point 1,2", "--point: expected 4 values"),
        ("--output out.csv", "--output needs --input"),
        ("--input new.csv --point 1", "cannot go with"),
        ("--input new.csv --json", "needs --output"),
        ("-", "--point or --input"),
    ],
)
def test_mistakes(arguments, message):
    assert message in refusal("predict", *arguments.split())


@pytest.mark.parametrize(
    "labels", [np.uint8([0, 200]), [False, True], np.float32([-0.1, 0.3]), [-1, 1], ["a", "b"]], ids=str
)
def test_any_model_from_python_can_be_given_a_greatest_distance(tmp_path, labels):
    torchknn.KNNClassifier(k=1).fit([[0.0], [9.0]], labels).save(tmp_path / "model")
    plain, near = (predicted(tmp_path / "model", "0\n5\n9\n", *more) for more in ([], ["--max-distance", 1]))
    assert near[1::2] == plain[1::2] and near[2][1:] == ["", "0", "0"] and plain[1][1] != plain[3][1]


def test_fit_replaces_a_model_and_no_other_file_of_tensors(model, tmp_path):
    run("fit", "iris", "--output", model)
    assert torchknn.load(model).n_features_in_ == 4
    safetensors.numpy.save_file({"weights": np.ones(3)}, model)
    assert "is not a model" in refusal("fit", "iris", "--output", model)
    assert list(safetensors.numpy.load_file(model)) == ["weights"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_sigterm_leaves_no_draft(model, tmp_path):
    before = set(tmp_path.iterdir())
    stopped = "Predictor.verdicts = lambda *_: (os.kill(os.getpid(), signal.SIGTERM), time.sleep(60))"
    script = (
        "import os, signal, time; from torchknn._workflows.predictor import Predictor; "
        f"from torchknn_cli.main import run; {stopped}; run()"
    )
    arguments = ["predict", model, "--input", "-", "--output", tmp_path / "out.csv"]
    ended = subprocess.run([sys.executable, "-c", script, *arguments], input=b"1,2\n", capture_output=True)
    assert ended.returncode in (-signal.SIGTERM, 143) and set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("ids", [[2, 0, 1], [700, 50, 9]])
def test_a_python_model_lists_its_rows_by_their_ids(tmp_path, ids):
    model, tested = tmp_path / "model", tmp_path / "tested.csv"
    torchknn.KNNClassifier(k=2).fit([[0.0], [5.0], [9.0]], ["a", "b", "c"], ids=ids).save(model)
    near = run("predict", model, "--point", 8, "--max-distance", 2, "--json").json["neighbors"]
    assert near == [{"row": ids[2], "label": "c", "distance": 1.0}]
    run("eval", model, "--test", write(tmp_path, "x,label\n1,a\n8,c\n"), "--predictions", tested)
    assert pd.read_csv(tested)["nearest"].tolist() == [f"{ids[0]} {ids[1]}", f"{ids[2]} {ids[1]}"]


def test_a_model_edited_in_python_keeps_its_rows_and_classes_apart(tmp_path):
    path = tmp_path / "model"
    run("fit", write(tmp_path, "x,class\nNA,01\n1.5,01\n5.5,02\n9.5,03\n"), "-k", 1, "--output", path)
    model = torchknn.load(path)
    model.remove([0]).save(path)
    assert run("predict", path, "--point", 9, "--json").json["neighbors"] == [
        {"row": 3, "label": "03", "distance": 0.5}
    ]
    model.fit([[1.0], [5.0], [9.0]], [2, 3, 4]).save(path)
    assert [row[1] for row in predicted(path, "x\n1\n5\n9\n")[1:]] == ["02", "03", "4"]


def test_a_python_model_is_tested_on_the_column_that_is_no_feature(tmp_path):
    model = tmp_path / "model"
    torchknn.KNNRegressor(k=1).fit(pd.DataFrame({"a": [0.0, 9.0]}), [3.0, 20.0]).save(model)
    assert run("eval", model, "--test", write(tmp_path, "cost,a\n4,1\n21,8\n"), "--json").json["mae"] == 1
    for content in ("id,a\n1,1\n2,8\n", "cost,a,b\n4,1,0\n21,8,1\n"):
        assert "no column named label" in refusal("eval", model, "--test", write(tmp_path, content))


def test_features_keep_the_order_that_they_are_named_in(tmp_path):
    data = write(tmp_path, "a,b,class\n1.5,9.5,p\n9.5,1.5,q\n")
    options = ["-k", 1, "--features", "b,a"]
    assert run("predict", data, *options, "--point", "9,1", "--json").json["prediction"] == "p"
    assert predicted(data, "a,b\n1,9\n", *options)[1][2] == "p"
    assert predicted(data, "1,9,q\n", *options)[1][3] == "p"
    assert "the model's (b, a)" in refusal("predict", data, *options, "--input", "-", stdin="9,1\n")


@pytest.mark.parametrize("highest", [2, 900])
def test_libsvm_indices_that_training_never_saw_are_named(tmp_path, highest):
    data = write(tmp_path, f"1 1:1\n2 {highest}:1\n")
    for content, noted in (("1 1:1 1000:5\n", True), (f"1 {highest}:1\n", False)):
        result = run("predict", data, "-k", 1, "--input", "-", stdin=content)
        assert ("1 row with an index that no training row has" in result.err) == noted


def test_an_outlier_label_that_is_a_class_is_explained(tmp_path):
    model = torchknn.KNNClassifier(k=1, max_distance=1, outlier_label="a").fit([[0.0], [5.0]], ["a", "b"])
    model.save(tmp_path / "model")
    assert "the model's outlier label" in run("predict", tmp_path / "model", "--point", 9).out

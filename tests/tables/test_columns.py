"""The features, and what is left out."""

import numpy as np
import pytest
from tabular import CODES, KINDS, PEOPLE, X, labels, matrix, read, run, table, write

from torchknn._tables import limits
from torchknn._tables.infer.options import Reading
from torchknn._tables.infer.reading import read_examples


@pytest.mark.parametrize(
    ("name", "options", "label", "rows", "features"),
    [
        ("iris.data", {}, "column 5", 150, 4),
        ("Iris.csv", {}, "Species", 150, 4),
        ("iris_R.csv", {}, "Species", 150, 4),
        ("wine.data", {"label": "1"}, "column 1", 178, 13),
        ("letter-recognition.data", {}, "column 1", 20_000, 16),
        ("breast-cancer-wisconsin.data", {"ignore": ["1"]}, "column 11", 683, 9),
        ("breast_cancer_kaggle_data.csv", {}, "diagnosis", 569, 30),
        ("winequality-red.csv", {}, "quality", 1599, 11),
        ("penguins.csv", {"label": "species"}, "species", 333, 7),
        ("seeds_dataset.txt", {}, "column 8", 210, 7),
        ("ionosphere.arff", {}, "Class", 351, 34),
        ("optdigits.tra", {}, "column 65", 3823, 64),
        ("optdigits.tes", {}, "column 65", 1797, 64),
        ("wdbc.data", {"label": "2"}, "column 2", 569, 30),
        ("adult.data.gz", {"label": "15"}, "salary", 30_162, 14),
        ("fruit_data_with_colors.txt", {"label": "fruit_name"}, "fruit_name", 59, 5),
        ("Caravan.csv.gz", {}, "Purchase", 5822, 85),
        ("insurance.csv", {"label": "charges"}, "charges", 1338, 6),
        ("heart_scale", {"label": "1"}, "label", 270, 13),
    ],
)
def test_real_tables(shared_data, name, options, label, rows, features):
    examples = read_examples(shared_data / "tables" / name, Reading(**options))
    assert (examples.schema.label, len(examples), len(examples.schema.features)) == (label, rows, features)


@pytest.mark.parametrize(("name", "advice"), [("wine.data", "label=1"), ("penguins.csv", "label='species'")])
def test_real_tables_whose_label_must_be_asked_for(shared_data, name, advice):
    with pytest.raises(ValueError, match=advice):
        read_examples(shared_data / "tables" / name)


def test_columns_are_chosen_by_name_or_number(tmp_path):
    content = table(a=X, b=X, c=X, d=X, Kind=KINDS)
    assert read(tmp_path, content, label="kind", ignore=["1", "b,3"]).schema.feature_names == ["d"]
    with pytest.raises(ValueError, match=r"ignore: there is no column '6'.*a, b, c, d, Kind"):
        read(tmp_path, content, ignore=["6"])
    with pytest.raises(ValueError, match="both name 'Kind'"):
        read(tmp_path, content, label="5", ignore=["Kind"])


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        (["10", "2", "-1.50"], ["-1.50", "2", "10"]),
        (["1", "01", "2"], ["01", "1", "2"]),
        (["Severe", "None", "Mild"], ["Mild", "None", "Severe"]),
        (["true", "FALSE", "nan"], ["FALSE", "nan", "true"]),
        (["9007199254740993", "9007199254740992", "1"], ["1", "9007199254740992", "9007199254740993"]),
    ],
)
def test_labels_keep_their_spelling(tmp_path, written, classes):
    examples = read(tmp_path, table(x=X, label=written * 4))
    assert (examples.schema.classes, labels(examples)) == (classes, written * 4)


def test_ids_row_numbers_and_free_text_are_left_out_and_named(tmp_path):
    notes = [f"note {row}" for row in range(12)]
    examples = read(
        tmp_path, table(n=range(1, 13), PatientID=CODES, acid=X, note=notes, gap=[""] * 12, kind=KINDS)
    )
    assert examples.schema.feature_names == ["acid"]
    assert "left out: n (row numbers), PatientID (an id), note (free text), gap (empty)" in examples.summary


def test_a_count_is_kept_where_it_is_the_only_feature(tmp_path):
    assert read(tmp_path, table(x=range(12), kind=KINDS)).schema.feature_names == ["x"]


def test_text_features_are_one_hot(tmp_path):
    examples = read(tmp_path, "town,x,class\nRome,1.5,a\nNone,2,b\nRome,3,a\n")
    assert examples.schema.matrix_names == ["town=None", "town=Rome", "x"]
    assert matrix(examples) == [[0, 1, 1.5], [1, 0, 2], [0, 1, 3]]


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        ("abc", "is not a number"),
        ("None", "is not a number"),
        ("1_0", "is not a number"),
        ("#DIV/0!", "is not a number"),
        ('"1,5"', "needs decimal='comma'"),
        ("-inf", "is infinite"),
        ("1e999", "has more digits"),
        ("9007199254740993", "has more digits"),
    ],
)
def test_a_stray_among_numbers_names_its_line_and_column(tmp_path, cell, reason):
    with pytest.raises(ValueError, match=f"line 5, column 'x': .* {reason}.*ignore='x'"):
        read(tmp_path, table(x=[*X[:3], cell, *X[4:]], kind=KINDS))


@pytest.mark.parametrize(
    ("form", "values"), [("{} kg", X), ("${}", X), ("{}%", X), ("{}0%", CODES), ("₹{}", CODES), ("CHF {}", X)]
)
def test_numbers_with_a_unit_are_never_categories(tmp_path, form, values):
    examples = read(tmp_path, table(w=[form.format(value) for value in values], kind=KINDS))
    assert matrix(examples) == [[value * (10 if "0" in form else 1)] for value in values]


def test_categorical_accepts_mixed_columns(tmp_path):
    examples = read(tmp_path, table(doors=[2, 4, "5more"] * 4, label=KINDS), categorical=["doors"])
    assert examples.schema.features[0].categories == ["2", "4", "5more"]


GAPS = "x,town,class\n1,Rome,a\n,Rome,b\nNA,Oslo,a\n7,?,b\n100,Oslo,a\n3,Oslo,\nnan,Oslo,b\n4,Bern,b\n"


def test_rows_with_gaps_are_dropped_and_counted(tmp_path):
    examples = read(tmp_path, GAPS)
    assert examples.rows.tolist() == [0, 4, 7]
    assert "1 row with no label, 4 rows with a missing value" in examples.summary


def test_fill_values_and_categories_come_from_the_training_rows_alone(tmp_path):
    examples = read(tmp_path, GAPS, impute=True)
    schema = examples.learn(np.array([0, 1, 3]))
    train, test = (schema.encode(examples.columns, np.array(rows)) for rows in ([0, 1, 3], [2, 4]))
    assert train.tolist() == [[1, 1], [4, 1], [7, 1]]
    assert test.tolist() == [[4, 0], [100, 0]]


def test_a_mostly_empty_column_costs_no_rows(tmp_path):
    examples = read(tmp_path, table(x=X, remark=["check", "ok"] + [""] * 10, label=KINDS))
    assert len(examples) == 12 and "remark (mostly empty)" in examples.summary


def test_a_rare_class_called_average_is_no_total(tmp_path):
    assert len(read(tmp_path, table(x=X, label=[*KINDS[:-1], "average"]))) == 12


def test_totals_are_neither_trained_on_nor_tested(tmp_path):
    content = table(
        name=[*"abcd", "Gesamtergebnis", "Source: us"], x=[1.5, 2, 8, 9, 20.5, ""], y=[0, 0, 1, 1, 2, ""]
    )
    path = write(tmp_path, content)
    result = run("eval", path, "-k", 1, "--ignore", "name", "--test", path, "--json")
    assert (result.json["n_train"], result.json["n_test"]) == (4, 4)
    assert result.err.count("totals from line 6 on") == 2


def test_figures_beside_the_table_are_no_feature(tmp_path):
    examples = read(tmp_path, table(**{"x": X, "code": CODES, "": [""] * 12, " ": X[:5] + [""] * 7}))
    assert (len(examples), examples.schema.feature_names) == (12, ["x"])
    assert "column 4 (beside the table)" in examples.summary


def test_true_and_false_match_in_any_letter_case(tmp_path):
    train = write(tmp_path, "member,class\nTRUE,TRUE\nFALSE,FALSE\n")
    test = write(tmp_path, "member,class\nTrue,true\nFalse,false\n", "test.csv")
    assert run("eval", train, "-k", 1, "--test", test, "--json").json["confusion"] == [[1, 0], [0, 1]]


def test_no_complete_row(tmp_path):
    with pytest.raises(ValueError, match="impute=True"):
        read(tmp_path, "x,y,class\n1,,a\n,2,b\n")


def test_rows_is_a_slice_that_keeps_the_row_numbers(tmp_path):
    examples = read(tmp_path, PEOPLE.replace("150.5", "oops"), rows=slice(-2, None))
    assert (examples.rows.tolist(), examples.schema.classes) == ([4, 5], ["large"])
    with pytest.raises(ValueError, match="rows selects none of the 6 rows"):
        read(tmp_path, PEOPLE, rows=slice(9, 12))


def test_look_alike_spellings_get_a_note(tmp_path):
    (note,) = read(tmp_path, PEOPLE.replace("95,large", "95,Large")).notes
    assert "line 6, column 'size': 'Large' looks like 'large'" in note


@pytest.mark.parametrize(("limit", "value"), [("CATEGORIES", 2), ("ONE_HOT_CELLS", 35)])
def test_limits_of_categories(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(ValueError, match=r"limit.*ignore"):
        read(tmp_path, table(town=["p", "q", "r"] * 4, label=KINDS))


def test_all_bad_columns_are_listed_at_once(tmp_path):
    content = table(a=["oops", *X[1:]], b=X, c=[*X[:-1], "what"], label=KINDS)
    with pytest.raises(ValueError, match=r"(?s)line 2, column 'a'.*line 13, column 'c'.*ignore='a,c'"):
        read(tmp_path, content)
    assert read(tmp_path, content, ignore=["a,c"]).schema.feature_names == ["b"]


def test_features_are_just_those_named_even_an_id(tmp_path):
    content = table(id=range(12), bad=["oops", *X[1:]], x=X, day=["2024-01-05"] * 12, label=KINDS)
    for label in (None, "label"):
        examples = read(tmp_path, content, label=label, features=["id,4"])
        assert (examples.schema.matrix_names, examples.left_out) == (["id", "day=2024-01-05"], [])
    assert "id (an id), bad (ignored), day (dates)" in read(tmp_path, content, ignore=["bad"]).summary
    with pytest.raises(ValueError, match="label and features both name 'x'"):
        read(tmp_path, content, label="x", features=["x"])


@pytest.mark.parametrize("code", [[1, 2], [0.5, -3], ["p", "q"]])
def test_the_label_under_another_name_is_left_out(tmp_path, code):
    content = table(code=code * 12, x=X * 2, label=KINDS * 2)
    assert "left out: code (the label under another name)" in read(tmp_path, content).summary
    assert read(tmp_path, content, features=["code", "x"]).schema.feature_names == ["code", "x"]
    assert read(tmp_path, content, rows=slice(19)).schema.feature_names == ["code", "x"]


def test_a_telling_feature_is_not_the_label_again(tmp_path):
    content = table(finer=[1, 2, 3] * 8, coarser=[0, 1, 0, 1, 1, 1] * 4, label=["a", "b", "b"] * 8)
    assert read(tmp_path, content).schema.feature_names == ["finer", "coarser"]


def test_ids_and_dates_are_known_by_name_in_any_place(tmp_path):
    content = table(x=X, order_number=IDS, hits=IDS, day=[45352, 45353] * 6, kind=KINDS)
    assert "order_number (looks like an id), day (dates)" in read(tmp_path, content).summary


def test_odd_spaces_make_no_new_category(tmp_path):
    content = table(town=["New York", "New\u00a0York", "\u200bNew York"] * 4, label=KINDS)
    assert read(tmp_path, content).schema.matrix_names == ["town=New York"]


def test_a_copy_of_a_measurement_is_left_out(tmp_path):
    values = np.arange(30) / 4
    assert read(tmp_path, table(a=values, b=2 * values, target=values)).schema.feature_names == ["b"]


IDS = [842302 + 7919 * row for row in range(12)]


@pytest.mark.parametrize(
    ("name", "values", "kept"),
    [
        (None, IDS, False),
        (None, [8670, *IDS[1:-1], IDS[1]], False),
        ("customer", IDS, False),
        ("income", IDS, True),
        (None, [30_000 + 500 * row for row in range(12)], True),
        (None, [value + 0.5 for value in IDS], True),
        (None, IDS[:6] * 2, True),
        (None, [value // 100 for value in IDS], True),
    ],
)
def test_an_id_with_no_such_name(tmp_path, name, values, kept):
    content = table(**{str(name): values}, x=X, kind=KINDS)
    examples = read(tmp_path, content if name else content.partition("\n")[2])
    assert (len(examples.columns), "looks like an id" in examples.summary) == (1 + kept, not kept)

"""Rows to test on and rows to predict."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from tabular import KINDS, X, labels, matrix, read, table, write

from torchknn._tables.infer.categories import places_in
from torchknn._tables.infer.points import parse_point
from torchknn._tables.infer.queries import open_queries, read_test
from torchknn._tables.infer.schema import Schema
from torchknn._tables.io import delimited
from torchknn._util.errors import InputError

TRAIN = "x,sex,class\n1,male,no\n2,female,yes\n"


@pytest.fixture
def schema(tmp_path):
    return read(tmp_path, TRAIN).schema


def predicted_rows(path, schema):
    """Which rows are usable, their matrix, and the notes."""
    with open_queries(path, schema) as queries:
        blocks = list(queries.blocks())
    usable = np.concatenate([block.usable for block in blocks]).tolist()
    return usable, np.vstack([block.matrix() for block in blocks]).tolist(), " ".join(queries.notes)


@pytest.mark.parametrize("block", [5, 1 << 20])
@pytest.mark.parametrize("copies", [1, 600])
def test_testing_and_predicting_see_the_same_rows(tmp_path, monkeypatch, schema, block, copies):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block * copies)
    rows = "Male,3,no\n,4,no\nother,5,yes\n" * copies
    path = write(tmp_path, f"SEX,x,class\n{rows}Total,12,\nSource: us,,\n", "new.csv")
    usable, rows, notes = predicted_rows(path, schema)
    test = read_test(path, schema)
    assert usable == [True, False, True] * copies + [False, False]
    assert rows == matrix(test) == [[3, 0, 1], [5, 0, 0]] * copies
    assert (test.dropped, test.rows.tolist()) == (copies, np.flatnonzero(usable).tolist())
    assert notes.replace("got no prediction", "left out") == " ".join(test.notes)
    assert f"totals from line {3 * copies + 2} on" in notes


def test_a_category_called_total_is_no_total(tmp_path):
    schema = read(tmp_path, "cover,x,class\nTotal,1,a\nPart,2,b\nTotal,3,a\n").schema
    assert predicted_rows(write(tmp_path, "cover,x\nPart,1\nPart,2\nTotal,3\n"), schema)[0] == [True] * 3


def test_near_twins_are_matched_and_said(tmp_path, schema):
    test = read_test(write(tmp_path, "x,sex,class\n1,Male,no.\n2,FEMALE,Yes.\n"), schema)
    assert (matrix(test), labels(test)) == ([[1, 0, 1], [2, 1, 0]], ["no", "yes"])
    assert "'no.' as 'no'" in test.notes[-1]
    assert parse_point(schema, "1,Male").matrix.tolist() == [[1, 0, 1]]


@pytest.mark.parametrize(
    ("known", "word", "place"),
    [
        (["New York", "Rome"], "new_york", 0),
        (["<=50K", ">50K"], "> 50k.", 1),
        (["1", "2"], "2.0", 1),
        (["1", "other"], "+1", 0),
        (["male", "Male"], "Male", 1),
        (["male", "Male"], "MALE", -1),
        (["1", "2"], "-1", -1),
        (["'1'", "x"], "'-1'", -1),
        (["A", "B"], "A-", -1),
        (["v15", "x"], "v1.5", -1),
        (["1-12", "x"], "11-2", -1),
        (["pH 1", "x"], "pH -1", -1),
    ],
)
def test_a_twin_counts_only_where_just_one_fits(known, word, place):
    assert places_in(known, [word]) == [place]


@pytest.mark.parametrize("pair", [("'1'", "'-1'"), ("A-", "A"), ("1.5x", "15x"), ("x=1", "x=-1")])
def test_false_twins_get_no_note(tmp_path, pair):
    assert read(tmp_path, table(x=X, label=pair * 6)).notes == []


def test_new_classes_join_the_known_ones_but_some_must_be_shared(tmp_path, schema):
    test = read_test(write(tmp_path, "x,sex,class\n1,male,maybe\n2,male,yes\n3,male,\n"), schema)
    assert (test.schema.classes, labels(test), test.dropped) == (["maybe", "no", "yes"], ["maybe", "yes"], 1)
    with pytest.raises(InputError, match=r"no class in common.*it has 0, 1, and they have no, yes"):
        read_test(write(tmp_path, "x,sex,class\n1,male,0\n2,male,1\n"), schema)


def test_a_header_that_lacks_only_the_labels_name(tmp_path, schema):
    assert labels(read_test(write(tmp_path, "x,sex\n1.5,male,no\n1.5,male,yes\n"), schema)) == ["no", "yes"]


def test_all_bad_test_columns_are_listed(tmp_path):
    schema = read(tmp_path, table(a=X, b=X, label=KINDS)).schema
    with pytest.raises(InputError, match=r"(?s)2 columns.*line 3, column 'a'.*line 2, column 'b'"):
        read_test(write(tmp_path, "a,b,label\n1,oops,a\nwhat,2,b\n"), schema)


def test_regression_targets(tmp_path):
    schema = read(tmp_path, table(x=X, target=[f"${value}" for value in X[::-1]])).schema
    test = read_test(write(tmp_path, "x,target\n1,$0.1\n2,NA\n3,7\n"), schema)
    assert (test.targets.tolist(), test.dropped) == ([0.1, 7], 1)


def test_new_rows_may_have_the_training_unit_or_none(tmp_path):
    schema = read(tmp_path, "w,class\n1.5 kg,a\n2.5 kg,b\n").schema
    usable, rows, notes = predicted_rows(write(tmp_path, "w,n\n2 kg,a\n3kg,b\n4,c\n5 g,d\n"), schema)
    assert (usable, rows) == ([True, True, True, False], [[2], [3], [4]])
    assert "'5 g' is not in kg" in notes
    assert (
        parse_point(schema, "2.5 kg").matrix.tolist() == parse_point(schema, "2.5").matrix.tolist() == [[2.5]]
    )


def test_a_stored_fraction_is_not_taken_for_a_percentage(tmp_path):
    schema = read(tmp_path, "rate,class\n8.9%,a\n9.1%,b\n").schema
    np.save(tmp_path / "new.npy", [[0.089]])
    with pytest.raises(InputError, match=r"in %.*fractions or percentages"):
        predicted_rows(tmp_path / "new.npy", schema)


def test_a_schema_survives_json_and_a_released_one_opens(tmp_path):
    schema = read(tmp_path, table(w=[f"{x}%" for x in X], kind=KINDS, target=X), impute=True).schema
    assert Schema.from_dict(json.loads(json.dumps(schema.as_dict()))) == schema
    with safe_open(Path(__file__).parents[1] / "saved/1-command.knn", "np") as file:
        saved = json.loads(file.metadata()["torchknn"])["metadata"]["table"]
    del saved["row_runs"]
    old = Schema.from_dict(saved)
    row = parse_point(old, "1,2,?,red").matrix[0]
    assert (old.task, old.one_hot.tolist()) == ("classify", [False] * 3 + [True] * 2)
    assert (row.tolist(), old.values(row)) == ([1, 2, 2, 0, 1], [1, 2, 2, "red"])

"""Which column is the label, and whether it is classified or regressed."""

import io
import sys

import numpy as np
import pytest
from tabular import CODES, KINDS, X, labels, read, table

from torchknn._tables.infer.label import LabelInDoubt
from torchknn._tables.infer.options import Reading
from torchknn._tables.infer.reading import read_examples
from torchknn._util.errors import InputError

DATES = ["2024-01-05", "2024-01-06"] * 6
PRICES = "area,price\n50,101500\n60,120900\n70,143000\n80,158200\n90,181000\n99,200400\n"


def candidates(folder, content, **options):
    with pytest.raises(LabelInDoubt) as caught:
        read(folder, content, **options)
    names = [candidate.name for candidate in caught.value.candidates]
    assert all(name in str(caught.value) for name in names)
    return names


@pytest.mark.parametrize(
    ("columns", "label"),
    [
        ({"Target": CODES, "kind": KINDS, "x": X}, "Target"),
        ({"class_label": CODES, "x": X}, "class_label"),
        ({"target": X, "kind": KINDS}, "target"),
        ({"kind": KINDS, "x": X}, "kind"),
        ({"x": X, "y": X, "side": KINDS}, "side"),
        ({"y": KINDS, "age": X, "weight": X}, "y"),
        ({"flower": KINDS, "petal_length": X, "petal_width": X}, "flower"),
        ({"diagnosis": KINDS, "radius": X, "texture": X}, "diagnosis"),
        ({"x": X, "kind": KINDS, "remark": ["ok"] * 12}, "kind"),
        ({"x": X, "kind": KINDS, "day": DATES}, "kind"),
        ({"day": DATES, "x": X, "code": CODES}, "code"),
        ({"x": X, "code": CODES}, "code"),
        ({"passenger_class": [1, 2, 3] * 4, "x": X, "survived": CODES}, "survived"),
        ({"price": X, "area": X, "type": KINDS}, "type"),
        ({"income": X, "age": X, "bought": KINDS}, "bought"),
        ({"age": X, "income": X, "segment": KINDS}, "segment"),
        ({"x": X, "code": ["01", "1"] * 6}, "code"),
    ],
)
def test_the_label_is_guessed(tmp_path, columns, label):
    assert read(tmp_path, table(**columns)).schema.label == label


@pytest.mark.parametrize(
    ("columns", "likeliest"),
    [
        ({"code": CODES, "x": X}, "code"),
        ({"code": CODES, "x": X, "year": [2007, 2008] * 6}, "code"),
        ({"kind": KINDS, "x": X, "town": ["p", "q", "r"] * 4}, "town"),
        ({"age": range(20, 32), "sex": KINDS, "bought": CODES}, "bought"),
        ({"x": X, "code": CODES, "remark": ["check", "redo"] + [""] * 10}, "code"),
        ({"kids": CODES, "sex": KINDS, "x": X, "quality": [1, 2, 3, 4, 5, 6] * 2}, "quality"),
        ({"class": KINDS, "x": X, "label": CODES}, "label"),
        ({"code": CODES, "x": X, "y": X, "floor": [1, 2, 3] * 4}, "floor"),
        ({"x": X, "code": CODES, "name": list("abcdefghijkl")}, "code"),
        ({"bought": CODES, "date": DATES, "temp": X}, "bought"),
        ({"area": X, "town": KINDS, "price": X}, "price"),
        ({"town": KINDS, "area": X, "price": X}, "price"),
        ({"area": X, "town": KINDS, "y": X}, "y"),
        ({"town": KINDS, "area": X, "y": X}, "y"),
        ({"y": CODES, "x": X, "sex": KINDS}, "y"),
        ({"town": KINDS, "area": X, "rent": X}, "town"),
        ({"type": KINDS, "area": X, "y": X}, "y"),
        ({"survived": CODES, "age": X, "sex": KINDS}, "survived"),
    ],
)
def test_a_doubtful_label_is_asked_for_with_the_likeliest_first(tmp_path, columns, likeliest):
    assert candidates(tmp_path, table(**columns))[0] == likeliest


@pytest.mark.parametrize("middle", [X, [1, 2, 3] * 4, [1, 0] * 6])
def test_no_header_and_two_values_at_both_ends(tmp_path, middle):
    content = table(a=CODES, b=middle, c=[0, 1] * 6).partition("\n")[2]
    assert candidates(tmp_path, content)[:2] == ["column 3", "column 1"]


def test_text_first_with_no_header_is_the_label_of_many_measurements(tmp_path):
    few, many = (table(t=KINDS, **dict.fromkeys(names, X)).partition("\n")[2] for names in ("ab", "abcd"))
    assert candidates(tmp_path, few)[:2] == ["column 1", "column 3"]
    assert read(tmp_path, few, task="classify").schema.label == "column 1"
    assert read(tmp_path, many).schema.label == "column 1"


@pytest.mark.parametrize("last", [KINDS, [1, 2, 3] * 4])
def test_an_outcome_that_comes_first_rivals_the_last_column(tmp_path, last):
    content = table(price=X, area=X, town=last)
    assert candidates(tmp_path, content)[:2] == ["town", "price"]
    assert read(tmp_path, content, task="classify").schema.label == "town"
    assert candidates(tmp_path, content, task="regress")[0] == "price"


def test_the_last_column_is_always_offered(tmp_path):
    assert candidates(tmp_path, table(**{f"t{at}": KINDS for at in range(30)}, z=X))[-1] == "z"


@pytest.mark.parametrize(
    "form",
    [
        "2024-01-0{}",
        "0{}/01/2024",
        "1/{}/24",
        "0{}.01.2024",
        "{}-Jan-24",
        "Jan {} 2024",
        "2024010{}",
        "2024-0{}",
        "2024-01-0{}T10:30:00Z",
        "2024-01-0{} 00:00:00",
    ],
)
def test_a_date_is_never_guessed(tmp_path, form):
    content = table(x=X, when=[form.format(1 + code) for code in CODES])
    assert candidates(tmp_path, content) == ["x"]
    assert len(read(tmp_path, content, label="when").schema.classes) == 2


def test_asking_reads_standard_input_once_and_keeps_the_spelling(monkeypatch):
    content = table(code=["01", "02"] * 6, x=X)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    assert labels(read_examples("-", ask=lambda doubt: doubt.candidates[0])) == ["01", "02"] * 6


def test_a_measurement_is_regressed(tmp_path):
    examples = read(tmp_path, PRICES, label="price")
    assert (examples.task, examples.schema.classes) == ("regress", [])
    assert examples.targets.tolist() == [101500, 120900, 143000, 158200, 181000, 200400]
    assert read(tmp_path, PRICES, task="regress").schema.label == "price"
    assert len(read(tmp_path, PRICES, label="price", task="classify").schema.classes) == 6
    assert read(tmp_path, PRICES, label="price", categorical=["price"]).task == "classify"


RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "values", "task"),
    [
        ("quality", RANDOM.binomial(6, 0.5, 600) + 3, "classify"),
        ("quality", [3, 5, 6, 7, 8], "classify"),
        ("stars", RANDOM.integers(2, 11, 600) / 2, "classify"),
        ("person", np.arange(400) % 40, "classify"),
        ("label", RANDOM.integers(300, size=600), "classify"),
        ("product_code", RANDOM.integers(40, size=600) ** 2, "classify"),
        ("age", RANDOM.normal(40, 10, 600).round(), "regress"),
        ("rings", RANDOM.geometric(0.15, 600), "regress"),
        ("target", RANDOM.normal(150, 70, 600).round(), "regress"),
        ("label", RANDOM.normal(size=600), "regress"),
        ("price", ["$100", "$250", "$975", "$30"], "regress"),
    ],
)
def test_the_task_follows_the_label(tmp_path, name, values, task):
    content = table(x=np.arange(len(values)) / 2, **{name: values})
    assert read(tmp_path, content, label=name).task == task


def test_very_many_classes_keep_their_spelling(tmp_path):
    codes = [f"{row % 150:04}" for row in range(600)]
    assert labels(read(tmp_path, table(x=np.arange(600) / 2, label=codes))) == codes


def test_a_regression_needs_numbers(tmp_path):
    with pytest.raises(InputError, match="needs a label of numbers, but 'kind' holds categories"):
        read(tmp_path, table(x=X, kind=KINDS), label="kind", task="regress")
    with pytest.raises(InputError, match=r"line 4, column 'price': 'sold' is not a number.*task='classify'"):
        read(tmp_path, PRICES.replace("143000", "sold"), label="price")
    with pytest.raises(InputError, match="task must be one of"):
        Reading(task="cluster")
    examples = read(tmp_path, PRICES.replace("143000", "N/A"), label="price")
    assert (examples.dropped, examples.rows.tolist()) == (1, [0, 1, 3, 4, 5])

"""Labels come back as they were given, and meet their equals whatever their type."""

import enum

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from torchknn import KNNClassifier, KNNRegressor
from torchknn._core.labels import as_label, as_labels, flat_labels, places_among

ROWS = [[0.0], [1.0]]
Colour = enum.Enum("Colour", {"RED": "red", "BLUE": "blue"}, type=str)
Size = enum.IntEnum("Size", {"SMALL": 1, "LARGE": 5})


@pytest.mark.parametrize("kind", [Colour, Size])
@pytest.mark.parametrize("container", [list, lambda kind: pd.Series(list(kind), dtype=object)])
def test_members_of_an_enum_are_their_values(kind, container):
    model = KNNClassifier(1).fit(ROWS, container(kind))
    assert model.predict(ROWS).tolist() == list(kind)
    assert model.score(ROWS, container(kind)) == model.score(ROWS, [member.value for member in kind]) == 1
    assert [type(as_label("y", member)) for member in kind] == [type(member.value) for member in kind]


@pytest.mark.parametrize(
    ("first", "second"), [(np.float32, np.float64), (np.float64, np.float32), (np.float16, np.float32)]
)
def test_a_fraction_is_one_class_in_any_precision(first, second):
    model = KNNClassifier(1).fit(ROWS, first([0.1, 1 / 3]))
    assert model.score(ROWS, second([0.1, 1 / 3])) == 1
    model.partial_fit([[2.0], [3.0]], second([0.1, 0.7]))
    assert len(model.classes_) == 3
    assert model.score([[0.0], [1.0], [2.0]], first([0.1, 1 / 3, 0.1])) == 1


def test_one_label_and_labels_of_any_shape():
    given = [np.float32(0.1), torch.tensor(0.1), np.float32(2**40), np.int8(3), np.True_, np.array("a")]
    assert list(map(repr, (as_label("y", value) for value in given))) == list(
        map(repr, [0.1, 0.1, 2.0**40, 3, True, "a"])
    )
    assert as_labels(flat_labels([list(Colour), ["red", "red"]])).tolist() == ["red", "blue", "red", "red"]
    assert as_labels(np.array(["é".encode()])).tolist() == ["é"]


def test_different_numbers_stay_different():
    assert places_among(np.float32([2**24]), np.float64([2**24 + 1, 2**24, 1e300])).tolist() == [-1, 0, -1]
    assert places_among(np.float64([0.1]), np.float64([0.1 + 1e-12])).tolist() == [-1]
    assert places_among(np.float64([0.5 - 1e-12, 0.5]), np.float32([0.5])).tolist() == [1]


@pytest.mark.parametrize("kind", [KNNClassifier, KNNRegressor])
def test_a_masked_label_is_refused(kind):
    masked = np.ma.masked_equal([1, -999], -999)
    for y in (masked, masked[:, None], list(masked)):
        with pytest.raises(ValueError, match=r"y has a masked .* (row|position) 1"):
            kind(1).fit(ROWS, y)
    assert kind(1).fit(ROWS, np.ma.masked_equal([3, 4], -999)).predict(ROWS).tolist() == [3, 4]


@pytest.mark.parametrize(
    "column", [pd.Series, pd.Categorical, pl.Series, pa.array, lambda y: pl.DataFrame({"y": y})]
)
@pytest.mark.parametrize("values", [["b", "a"], [2**53 + 1, 2**53], [True, False]])
def test_the_columns_of_every_library(column, values):
    assert as_labels(column(values)).tolist() == values
    with pytest.raises((ValueError, TypeError), match="row 1"):
        as_labels(column([values[0], None]))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([2**53 + 1, 0.5], "no one 64-bit type"),
        ([2**70, 1], "no one 64-bit type"),
        (list(enum.Enum("Plain", "A B")), r"\.value"),
        ([[0], [1, 2]], "same number of values"),
        (np.array(["2020", "2021"], "datetime64[Y]"), "datetime64"),
        (np.array([b"\xff"]), "bytes that are not text"),
        (torch.eye(2), "one label for each row"),
    ],
)
def test_refusals(y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        as_labels(y)

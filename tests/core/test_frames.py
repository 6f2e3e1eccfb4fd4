"""Frames of every library get the same checks, and are matched by name."""

import datetime
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from torchknn import KNNClassifier, KNNRegressor, NeighborIndex, knn
from torchknn._core.frames import check_aligned, column_positions
from torchknn._core.inputs import as_rows

LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "pyarrow": pa.table, "batch": pa.record_batch}
A, B = [1.0, 50.0], [50.0, 1.0]


@pytest.fixture(params=LIBRARIES)
def frame(request):
    return LIBRARIES[request.param]


@pytest.mark.parametrize("other", LIBRARIES)
def test_columns_are_matched_by_name_across_libraries(frame, other):
    rows, swapped = frame({"a": A, "b": B}), LIBRARIES[other]({"note": ["x", "y"], "b": B, "a": A})
    assert KNNClassifier(1).fit(rows, ["first", "second"]).predict(swapped).tolist() == ["first", "second"]
    assert knn(swapped, rows, 1).indices.tolist() == [[0], [1]]
    assert NeighborIndex(rows).add(swapped).search([[1, 50]], 2).indices.tolist() == [[0, 2]]


@pytest.mark.parametrize(
    "names",
    [[0, 1], [2020, 2021], [0.5, 1.5], ["age", 2020], pd.MultiIndex.from_tuples([("a", 1), ("a", 2)])],
)
def test_names_of_any_type_are_matched(names):
    rows = pd.DataFrame([A, B], columns=names)
    assert KNNClassifier(1).fit(rows, [7, 8]).predict(rows.iloc[:, ::-1]).tolist() == [7, 8]
    assert knn(rows.iloc[0, ::-1], rows, 1).indices.tolist() == [0]


def test_a_frame_that_was_never_named_meets_a_named_one_by_position():
    named, unnamed = pd.DataFrame({"a": A, "b": B}), pd.DataFrame([A, B])
    assert knn(named, unnamed, 1).indices.tolist() == knn(unnamed, named, 1).indices.tolist() == [[0], [1]]
    with pytest.raises(ValueError, match="must have 2 columns"):
        knn(pd.DataFrame([[1, 2, 3]]), unnamed, 1)


def test_a_list_of_pandas_rows_is_matched_by_name():
    rows = pd.DataFrame({"a": A, "b": B})
    listed = [rows.iloc[0], rows.iloc[1, ::-1]]
    assert knn(listed, rows, 1).distances.tolist() == knn(rows, listed, 1).distances.tolist() == [[0], [0]]


def test_a_frame_with_no_rows(frame):
    assert knn(frame({"a": [], "b": []}), frame({"a": A, "b": B}), 1).indices.shape == (0, 1)
    assert knn(pd.DataFrame(columns=["a", "b"]), frame({"a": A, "b": B}), 1).indices.shape == (0, 1)


def test_a_missing_column_is_named(frame):
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        knn(frame({"a": A, "c": B}), frame({"a": A, "b": B}), 1)


def test_repeated_names_must_keep_their_order():
    rows = pd.DataFrame([[1, 2, 3], [3, 2, 1]], columns=["a", "a", "b"])
    assert knn(rows, rows, 1).indices.tolist() == [[0], [1]]
    for queries, references in [(rows.iloc[:, ::-1], rows), (rows, rows.iloc[:, 1:])]:
        with pytest.raises(ValueError, match="names repeat"):
            knn(queries, references, 1)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([2**53, 2**53 + 1], r"9007199254740993 in row 1, column 1 \('odd'\), which float64 cannot hold"),
        ([datetime.datetime(2020, 1, 1)] * 2, r"real numbers; got Datetime.* in column 1 \('odd'\)"),
        ([datetime.date(2020, 1, 1)] * 2, r"real numbers; got .*column 1 \('odd'\)"),
        ([datetime.timedelta(1)] * 2, "real numbers; got Duration"),
        (["1", "2"], r"real numbers; got text in column 1 \('odd'\)"),
        ([[1.0], [2.0]], r"real numbers; got .*column 1 \('odd'\)"),
        ([1, None], r"NaN in row 1, column 1 \('odd'\)"),
        ([True, None], r"None in row 1, column 1 \('odd'\)"),
    ],
    ids=["rounded", "datetime", "date", "duration", "text", "lists", "null", "null boolean"],
)
def test_every_library_gets_the_same_refusals(frame, column, message):
    with pytest.raises((ValueError, TypeError), match=message):
        KNNClassifier(1).fit(frame({"size": A, "odd": column}), [0, 1])


@pytest.mark.parametrize(
    ("dtypes", "stored"),
    [
        (("float32", "bool"), torch.float32),
        (("float16", "int8"), torch.float16),
        (("uint8", "bool"), torch.uint8),
        (("uint8", "int8"), torch.float32),
        (("int32", "float32"), torch.float64),
        (("int64", "uint64"), torch.float64),
        (("int8", "int8"), torch.int8),
    ],
)
@pytest.mark.parametrize("columns", [2, 25])
def test_mixed_columns_are_joined_exactly(frame, dtypes, stored, columns):
    values = np.random.default_rng(0).integers(0, 100, (columns, 5))
    typed = {f"c{place}": column.astype(dtypes[place % 2]) for place, column in enumerate(values)}
    rows = as_rows("X", frame(typed))
    assert rows.dtype == stored and rows.T.tolist() == [column.tolist() for column in typed.values()]


def test_the_column_types_of_one_library():
    pandas = pd.DataFrame(
        {
            "nullable": pd.array([1, 2], "Int64"),
            "arrow": pd.array([1, 2], "float32[pyarrow]"),
            "category": pd.Categorical([1, 2]),
            "sparse": pd.arrays.SparseArray([1.0, 2.0]),
            "objects": np.array([1, 2.0], object),
        }
    )
    assert as_rows("X", pandas).tolist() == [[1] * 5, [2] * 5]
    assert as_rows("X", pl.DataFrame({"a": pl.Series([2**70], dtype=pl.Int128)})).item() == 2**70
    with pytest.raises(TypeError, match="collect it first"):
        as_rows("X", pl.LazyFrame({"a": A}))
    with pytest.raises(ValueError, match="must not repeat"):
        as_rows("X", pa.table([A, B], names=["a", "a"]))


def test_several_targets_are_matched_by_name(frame):
    model = KNNRegressor(1).fit([[0], [1]], frame({"a": A, "b": B}))
    assert model.score([[0], [1]], frame({"b": B, "a": A})) == 1


def test_an_index_in_another_order_is_refused():
    X, y = pd.DataFrame({"a": [0, 1, 2]}, index=list("pqr")), pd.Series([0, 1, 2], index=list("pqr"))
    check_aligned(X, y=y, ids=y.reset_index(drop=True)[::-1], sample_weight=None, mask=[1, 2, 3])
    for values in (y[::-1], y[::-1].to_frame()):
        with pytest.raises(ValueError, match="y has the rows' index in another order: 'r' at position 0"):
            KNNClassifier(1).fit(X, values)
        with pytest.raises(ValueError, match="another order"):
            KNNRegressor(1).fit([(X, values)])


def test_columns_are_chosen_by_name_or_position():
    assert column_positions("unscaled", ["c", 0, -1], ["a", "b", "c"], 3) == [0, 2]
    assert column_positions("unscaled", "b", ["a", "b"], 2) == [1]
    assert column_positions("unscaled", np.array([], int), None, 2) == []
    for columns, message in [(["z"], "no names"), ([2], "position 2"), ([True], "names or positions")]:
        with pytest.raises((ValueError, TypeError), match=message):
            column_positions("unscaled", columns, None, 2)


def test_arrays_do_not_load_a_frame_library():
    code = "import sys, torchknn; torchknn.knn([[0]], [[1]], 1); assert 'narwhals' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)

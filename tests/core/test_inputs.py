"""What is accepted, as which dtype, and what each refusal says."""

import numpy as np
import pandas as pd
import pytest
import torch

from torchknn import KNNClassifier, KNNRegressor, knn
from torchknn._util.devices import resolve_device, room_for

ROWS, LABELS = [[0, 1], [2, 3], [4, 6]], [0, 1, 1]


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        *(
            (name, torch.float32)
            for name in ("bool", "uint8", "int8", "int16", "uint16", "float16", "bfloat16", "float32")
        ),
        *((name, torch.float64) for name in ("int32", "uint32", "int64", "uint64", "float64")),
    ],
)
def test_the_dtype_of_distances(dtype, result):
    rows = torch.tensor([[0], [1]]).to(getattr(torch, dtype))
    distances = knn(rows, rows, 2).distances
    assert distances.dtype == result and distances.tolist() == [[0, 1], [0, 1]]


def test_no_digit_is_lost():
    assert knn([[2**53 - 1]], [[2**53 - 4], [2**53 - 2], [2**60]], 1).indices.item() == 1
    assert knn(np.float64([[1 + 1e-12]]), np.float32([[1]]), 1).distances.item() == pytest.approx(
        1e-12, rel=1e-3
    )


@pytest.mark.parametrize(
    "rows",
    [
        np.array([[2**53 + 1, 0]]),
        torch.tensor([[2**63 - 1, 0]]),
        [[2**53 + 1, 0.5]],
        [[10**30 + 1, 0]],
        pd.DataFrame({"a": [2**53 + 1], "b": [0.5]}),
    ],
    ids=["array", "tensor", "mixed list", "long", "frame"],
)
def test_integers_that_float64_cannot_hold_are_refused(rows):
    with pytest.raises(ValueError, match=r"row 0, column 0.*, which float64 cannot hold"):
        knn([[0, 0]], rows, 1)


def test_the_default_dtype_and_device_do_not_matter():
    expected = KNNClassifier(2, weights="softmax").fit(ROWS, LABELS)(ROWS)
    torch.set_default_dtype(torch.float16)
    try:
        with torch.device("meta"):
            assert torch.equal(KNNClassifier(2, weights="softmax").fit(ROWS, LABELS)(ROWS), expected)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must be at least 1"),
        ({"k": 2.0}, "k must be a whole number"),
        ({"k": True}, "k must be a whole number"),
        ({"p": 0}, "p must be a number above 0"),
        ({"p": float("nan")}, "p must be a number above 0"),
        ({"p": "2"}, "p must be a number"),
        ({"metric": "hamming"}, "metric must be one of"),
        ({"weights": "rank"}, "weights must be one of"),
        ({"weights": lambda d: d[:, 0]}, "weights must return the shape"),
        ({"weights": lambda d: 1 / d}, "weights must return finite"),
        ({"temperature": 0}, "temperature must be"),
        ({"tie_break": "random"}, "tie_break must be one of"),
        ({"class_weight": "auto"}, "class_weight must be None"),
        ({"class_weight": {0: -1}}, "class_weight must be finite"),
        ({"class_weight": {"0": 2}}, "'0', which is not a class"),
        ({"scale": "log"}, "scale must be one of"),
        ({"engine": "ball"}, "engine must be one of"),
        ({"chunk_size": 0}, "chunk_size must be at least 1"),
        ({"progress": True}, "progress must be a function"),
        ({"device": "tpu"}, "device must be"),
        ({"device": "cuda:99"}, "device is cuda:99, but"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        KNNClassifier(**{"k": 2} | options).fit(ROWS, LABELS).predict(ROWS)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (([1, 2, 3], LABELS), "X must be 2-D"),
        ((np.zeros((3, 0)), LABELS), "at least one column"),
        ((np.zeros((0, 2)), []), "at least one row"),
        (([[1, 2], [3]], [0, 1]), "same number of values"),
        (([["a"]], [0]), "X must hold real numbers; got text"),
        (([[1j]], [0]), "X must hold real numbers"),
        (([[1, None]], [0]), "None in row 0, column 1"),
        (([[1e301]], [0]), "at most 1e\\+300"),
        ((np.ma.masked_equal(ROWS, 3), LABELS), "masked value in row 1"),
        ((ROWS, LABELS, torch.ones(3).to_sparse()), "dense tensor"),
        ((ROWS, [0, 1]), "each of the 3 rows"),
        ((ROWS, ["a", 1, "b"]), "all numbers or all text"),
        ((ROWS, [0, None, 1]), "None in row 1"),
        ((ROWS, [0, np.nan, 1]), "nan in row 1"),
        ((ROWS,), "or y must be given"),
        ((ROWS, LABELS, [1, -1, 1]), "sample_weight must be at least 0"),
        ((ROWS, LABELS, [1, 1]), "sample_weight must have one number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_is_refused_and_the_old_fit_stays(data, message):
    model = KNNClassifier(1).fit(ROWS, LABELS)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(*data)
    assert model.predict(ROWS).tolist() == LABELS


def test_queries_must_have_the_columns():
    with pytest.raises(ValueError, match=r"X must have 2 columns.* got 3"):
        KNNRegressor(1).fit(ROWS, LABELS).predict([[1, 2, 3]])


def test_a_vector_too_short_for_cosine(engine):
    with pytest.raises(ValueError, match="reach 1e-300"):
        knn([[1e-310, 0]], ROWS, 1, metric="cosine", **engine)
    model = KNNClassifier(1, metric="cosine", **engine).fit(ROWS, LABELS)
    with pytest.raises(ValueError, match="reach 1e-300"):
        model.partial_fit([[1e-310, 0]], [5])
    assert model.predict(ROWS).tolist() == LABELS


def test_a_scale_cannot_change_after_fit():
    model = KNNClassifier(1).fit(ROWS, LABELS)
    model.scale = "standard"
    with pytest.raises(ValueError, match="fitted with None"):
        model.predict(ROWS)


@pytest.mark.parametrize("kind", [KNNClassifier, KNNRegressor])
def test_a_score_needs_some_weight(kind):
    with pytest.raises(ValueError, match="only zeros"):
        kind(1).fit(ROWS, LABELS).score(ROWS, LABELS, [0, 0, 0])


def test_use_before_fit():
    with pytest.raises(ValueError, match="call fit first"):
        KNNClassifier().predict(ROWS)
    with pytest.raises(AttributeError, match="call fit first"):
        _ = KNNClassifier().classes_


def test_auto_takes_cuda_only_for_a_large_job(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert resolve_device("auto", rows=120, queries=30, columns=4).type == "cpu"
    assert resolve_device("auto", rows=10**6, queries=10**4, columns=768).type == "cuda"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert resolve_device("auto", rows=10**6, queries=10**4, columns=768).type == "cpu"


def test_running_out_of_device_memory_is_explained():
    with (
        pytest.raises(MemoryError, match="3 rows of 2 columns"),
        room_for(torch.tensor(ROWS), torch.device("cuda")),
    ):
        raise torch.OutOfMemoryError


def test_a_list_of_tensors_that_numpy_cannot_read():
    with pytest.raises(TypeError, match=r"queries .*torch\.stack"):
        knn([torch.ones(2, requires_grad=True)], ROWS, 1)

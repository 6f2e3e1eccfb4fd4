"""The formats of LIBSVM, Orange and Weka."""

import json
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from tabular import labels, matrix, read, write

from torchknn._tables.infer.points import parse_point
from torchknn._tables.infer.queries import open_queries, read_test
from torchknn._tables.infer.schema import Schema
from torchknn._tables.io import libsvm
from torchknn._util.errors import InputError

NARROW = "+1 1:0.5 3:1\n-1 2:-2e1 \n"
WIDE = "+1 1:0.5 3000000:1\n-1 7:2\n-1\n"


@pytest.mark.parametrize(
    "content",
    [
        NARROW,
        NARROW.replace(" ", "\t").replace("\n", "\r\n"),
        "# made by us\n\n+1 qid:4 3:1 1:0.5 # first\n-1 qid:4 2:-20",
        "+1 0:0.5 2:1\n-1 1:-20\n",
    ],
)
def test_libsvm(tmp_path, content):
    examples = read(tmp_path, content)
    assert (matrix(examples), labels(examples)) == ([[0.5, 0, 1], [0, -20, 0]], ["+1", "-1"])


def test_libsvm_rows_match_by_index(tmp_path):
    schema = read(tmp_path, NARROW, ignore=["feature 1"]).schema
    test = read_test(write(tmp_path, "1 2:4\n-1 1:6 3:5 9:1\n"), schema)
    assert (matrix(test), labels(test)) == ([[4, 0], [0, 5]], ["+1", "-1"])
    assert (
        parse_point(schema, "3:5").matrix.tolist() == parse_point(schema, "0,5").matrix.tolist() == [[0, 5]]
    )
    with pytest.raises(InputError, match="is a LIBSVM file, but the training table was not"):
        plain = read(tmp_path, "1,2,3,a\n4,5,6,b\n").schema
        read_test(write(tmp_path, NARROW), plain)


@pytest.mark.parametrize("zero_based", [False, True])
def test_wide_libsvm_is_what_scikit_learn_wrote(tmp_path, monkeypatch, zero_based):
    datasets = pytest.importorskip("sklearn.datasets")
    monkeypatch.setattr(libsvm, "_BLOCK_CHARACTERS", 500)
    random = np.random.default_rng(0)
    rows = random.normal(size=(60, 400)).round(6) * (random.random((60, 400)) < 0.02)
    rows[0, [0, -1]] = 1
    targets = random.normal(size=60).round(6)
    datasets.dump_svmlight_file(rows, targets, str(tmp_path / "rows"), zero_based=zero_based)
    examples = read(tmp_path, (tmp_path / "rows").read_bytes(), rows=slice(10, None))
    test = read_test(tmp_path / "rows", examples.schema)
    assert examples.matrix().toarray().tolist() == rows[10:].tolist()
    assert (test.matrix().toarray().tolist(), test.targets.tolist()) == (rows.tolist(), targets.tolist())
    assert matrix(test.take(slice(5)).only([399, 0])) == rows[:5, [399, 0]].tolist()


def test_wide_libsvm_is_never_dense(tmp_path):
    tracemalloc.start()
    try:
        examples = read(tmp_path, WIDE)
        schema = Schema.from_dict(json.loads(json.dumps(examples.schema.as_dict())))
        assert "3,000,000 features (feature 1," in examples.summary
        with open_queries(write(tmp_path, "7:3 4000000:1\n"), schema) as queries:
            (new,) = (block.matrix() for block in queries.blocks())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 12e6  # half of one dense row
    assert sparse.find(examples.matrix())[1].tolist() == [0, 2999999, 6]
    assert (new.shape, new.nnz, new[0, 6]) == ((1, 3_000_000), 1, 3)
    assert (parse_point(schema, "7:3").matrix != new).nnz == 0
    with pytest.raises(InputError, match="must be a LIBSVM file"):
        read_test(write(tmp_path, "1,2\n"), schema)
    with pytest.raises(InputError, match="ignore does not apply"):
        read(tmp_path, WIDE, ignore=["2"])


def test_libsvm_with_words_for_labels(tmp_path):
    assert matrix(read(tmp_path, "cat 1:12 2:30\ndog 2:0.5\n")) == [[12, 30], [0, 0.5]]


@pytest.mark.parametrize("content", ["1,12:30,a\n2,12:30,b\n", "1 12:30\n2 12:30\n"])
def test_times_of_day_are_no_libsvm(tmp_path, content):
    assert read(tmp_path, content, label="1", header=False).schema.matrix_names[0] == "column 2=12:30"


@pytest.mark.parametrize(
    "header",
    [
        "continuous\tdiscrete\tstring\tdiscrete\tc\n\tclass\tmeta\t\tignore\n",
        "c\ta b\ts\td\tc\n\tc\tm\t\ti\n",
    ],
)
def test_orange(tmp_path, header):
    examples = read(tmp_path, f"x\tkind\tname\tdoors\tcost\n{header}1.5\ta\tp\t2\t9\n2.5\tb\tp\t4\t8\n")
    assert (examples.schema.matrix_names, labels(examples)) == (["x", "doors=2", "doors=4"], ["a", "b"])
    assert matrix(examples) == [[1.5, 1, 0], [2.5, 0, 1]]


ARFF = "@relation r\n@attribute a real\n@attribute b {x}\n@data\n"
UNREADABLE = [
    ("is sparse ARFF", ARFF + "{0 1, 1 x}\n"),
    ("is sparse ARFF", ARFF + "1,x\n" * 2000 + "{0 1}\n"),
    ("is ARFF with row weights", ARFF + "1,x\n2,x,{0.5}\n"),
    ("is ARFF with row weights", ARFF + "2,x {3}\n"),
    ("is relational ARFF", ARFF.replace("real", "relational\n@attribute c real\n@end a") + "'1',x\n"),
    ("Orange table with row weights", "x\tw\ty\nc\tc\td\n\tweight\tclass\n1\t2\ta\n"),
    ("line 1: this is multi-label LIBSVM", "1,2 1:5\n"),
    ("line 2: LIBSVM needs", "1 1:5\n1 2 3:4\n"),
    ("line 2: '3:x' has no finite number", "1 1:5\n1 2:1 3:x\n"),
    ("line 1: '2:4' repeats an index", "1 2:5 1:1 2:4\n"),
    ("line 1: '99999999999:1' is past the limit", "1 99999999999:1\n"),
]


@pytest.mark.parametrize(("message", "content"), UNREADABLE, ids=range(len(UNREADABLE)))
def test_what_cannot_be_read_is_refused_by_name(tmp_path, message, content):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)

"""The commands on sparse tables, and with the metrics that are no Minkowski distance."""

import shlex

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from tabular import run, write

import torchknn

PLACES = "lat,lon,class\n0.1,3.1,east\n0.2,3.0,east\n0.1,-2.0,west\n0.2,-2.1,west\n"


def test_haversine_goes_round_the_globe(tmp_path):
    data, plot = write(tmp_path, PLACES), tmp_path / "plot.svg"
    options = [data, "-k", 1, "--metric", "haversine"]
    answer = run(
        "predict", *options, "--point", "0.1,-3.1", "--boundary", "lon,lat", "--plot", plot, "--json"
    )
    assert answer.json["prediction"] == "east" and ">lon<" in plot.read_text()
    tuning = run("tune", *options, "--json").json
    assert {trial["scale"] for trial in tuning["results"]} == {None} and " -p " not in tuning["command"]


@pytest.mark.parametrize(
    ("metric", "distance"), [("manhattan", 7), ("euclidean", 5), ("chebyshev", 4), ("dot", -8)]
)
def test_metrics_by_name(tmp_path, metric, distance):
    data = write(tmp_path, "x,y,class\n4,4,a\n-90.5,90,b\n")
    point = "1,1" if metric == "dot" else "1,0"
    answer = run("predict", data, "-k", 1, "--metric", metric, "--point", point, "--json").json
    assert answer["neighbors"] == [{"row": 0, "label": "a", "distance": distance}]


def test_a_wide_libsvm_table_stays_sparse_through_every_command(tmp_path):
    pytest.importorskip("scipy")
    rare = np.random.default_rng(0).choice(np.arange(10, 90_000), 60, replace=False)
    data = write(
        tmp_path, "".join(f"{row % 2} {1 + row % 2}:1 {rare[row]}:0.5\n" for row in range(60)), "wide.svm"
    )
    model, options = tmp_path / "model", ["--engine", "sparse-direct", "--json"]
    report = run("eval", data, "--folds", 2, "--plot", tmp_path / "eval.svg", *options).json
    assert (report["accuracy"], report["scale"], report["copies"]) == (1, None, 0)
    command = run("tune", data, "-k", "1,3", *options).json["command"]
    run(*shlex.split(command)[1:-1], model)
    assert torchknn.load(model).rows_.is_sparse
    answer = run(
        "predict", model, "--plot", tmp_path / "point.svg", *options, stdin=f"2:1 {rare[7]}:0.5\n"
    ).json
    assert answer["neighbors"] == [{"row": 7, "label": "1", "distance": 0}]
    assert run("eval", model, "--test", data, *options).json["copies"] == 60
    written = run("predict", model, "--input", data, *options[:2]).out.splitlines()
    assert [line.split(",")[1] for line in written[1:]] == ["0", "1"] * 30


def libsvm(rows, labels):
    pairs = (" ".join(f"{at}:{row[at]}" for at in np.flatnonzero(row)) for row in rows)
    return "".join(f"{label} {line}\n" for label, line in zip(labels, pairs, strict=True))


@pytest.mark.parametrize(
    ("highest", "options", "oracle_options"),
    [
        (900, [], {}),
        (900, ["-p", 1], {"metric": "cityblock"}),
        (900, ["--metric", "cosine"], {"metric": "cosine"}),
        (3, ["--metric", "cosine"], {"metric": "cosine"}),
        (3, ["-p", 3], {"metric": "minkowski", "p": 3}),
        (3, ["-p", "inf"], {"metric": "chebyshev"}),
        (3, ["--scale", "standard"], {"metric": "seuclidean"}),
    ],
)
def test_libsvm_indices_that_training_never_had_count(tmp_path, highest, options, oracle_options):
    random = np.random.default_rng(0)
    rows, queries, targets = np.zeros((6, 2000)), np.zeros((3, 2000)), random.normal(size=6).round(3)
    rows[:, [1, 2, highest]], queries[:, [1, 2, highest]] = np.split(random.normal(size=(9, 3)), [6])
    queries[:2, [0, 901, 1999]] = [[1, -2, 3], [0, 0, 0.5]]
    if "--scale" in options:
        oracle_options = {**oracle_options, "V": np.where(rows.any(axis=0), rows.var(axis=0), 1)}
    distances = cdist(queries, rows, **oracle_options)
    estimates = (targets / distances).sum(axis=1) / (1 / distances).sum(axis=1)

    data, new = write(tmp_path, libsvm(rows, targets)), write(tmp_path, libsvm(queries, estimates), "new")
    model, engine = tmp_path / "model", ["--engine", "direct" if highest == 3 else "sparse-direct"]
    run("fit", data, "-k", 6, "--weights", "distance", "--scale", "none", *options, *engine, "-o", model)
    answer = run("predict", model, *engine, "--point", libsvm(queries[:1], [""]), "--json").json
    assert [each["distance"] for each in answer["neighbors"]] == pytest.approx(sorted(distances[0]))
    written = run("predict", model, *engine, "--input", new).out.splitlines()[1:]
    assert [float(line.split(",")[-1]) for line in written] == pytest.approx(estimates)
    assert run("eval", model, *engine, "--test", new, "--json").json["mae"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("options", "abstained"), [([], 1), (["--ignore", "feature 1"], 1), (["--features", "feature 2"], 0)]
)
def test_a_row_that_differs_only_at_a_new_index_is_far_away(tmp_path, options, abstained):
    data, test = (
        write(tmp_path, "a 1:1 2:1\nb 1:2 2:5\n"),
        write(tmp_path, "a 1:1 2:1 7:9\nb 1:2 2:5\n", "test"),
    )
    limit = ["-k", 1, "--max-distance", 0.5, "--importance", "--json"]
    report = run("eval", data, "--test", test, *limit, *options).json
    assert (report["abstained"], report["copies"]) == (abstained, 2 - abstained)

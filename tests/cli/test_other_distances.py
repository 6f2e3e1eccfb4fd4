"""The commands on sparse tables, and with the metrics that are no Minkowski distance."""

import shlex

import numpy as np
import pytest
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

"""With the label named and nothing else, a table gets a right answer."""

import csv
import io
import shlex

import numpy as np
import pandas as pd
import pytest
from tabular import PEOPLE, refusal, run, write

import torchknn

INCOMES = (
    "height,income,class\n1.5,30000,a\n1.5,50000,a\n1.5,70000,a\n1.9,31000,b\n1.9,51000,b\n1.9,71000,b\n"
)
PRICES = "area,price\n50,101500\n60,120900\n70,143000\n80,158200\n90,181000\n99,200400\n"


def saved(folder, name="table.csv", **columns):
    pd.DataFrame(columns).to_csv(folder / name, index=False)
    return folder / name


@pytest.fixture
def buyers(tmp_path):
    """One row in twelve is a buyer, and buyers are nowhere the majority."""
    random = np.random.default_rng(0)
    bought = np.arange(360) % 12 == 0
    age, visits = (random.normal(0.9 * bought).round(3) for _ in range(2))
    return saved(tmp_path, age=age, visits=visits, label=np.where(bought, "yes", "no"))


def test_a_column_that_swamps_the_others_is_scaled_and_saved_so(tmp_path):
    data, model = write(tmp_path, INCOMES), tmp_path / "model"
    result = run("predict", data, "-k", 1, "--point", "1.9,50100", "--json")
    assert (
        result.json["prediction"] == "b" and "standard scale" in result.err and "--scale none" in result.err
    )
    assert (
        run("predict", data, "-k", 1, "--point", "1.9,50100", "--scale", "none", "--json").json["prediction"]
        == "a"
    )
    assert run("fit", data, "-k", 1, "--output", model, "--json").json["scale"] == "standard"
    assert torchknn.load(model).scale == "standard"
    assert (
        run("predict", model, "--scale", "auto", "--point", "1.9,50100", "--json").json["prediction"] == "b"
    )
    assert "standard scale" in run("eval", data, "-k", 1, "--loo").out


def test_the_scale_is_chosen_afresh_in_each_fold(tmp_path):
    """Three rows cannot show a gain, though all six do."""
    report = run("eval", write(tmp_path, INCOMES), "-k", 1, "--folds", 2, "--json").json
    assert [fold["scale"] for fold in report["folds"]] == [None, None] and report["scale"] is None


def test_a_greatest_distance_keeps_the_units(tmp_path):
    result = run(
        "predict", write(tmp_path, INCOMES), "-k", 1, "--max-distance", 50, "--point", "1.9,50100", "--json"
    )
    assert result.json["prediction"] is None and "With --scale standard" in result.err


@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_one_hot_columns_are_never_scaled(tmp_path, scale):
    data = saved(tmp_path, x=[1.5] * 40, town=["Bern"] + ["Oslo"] * 39, label=["a", "b"] * 20)
    run("fit", data, "-k", 40, "--scale", scale, "--features", "x,town", "--output", tmp_path / "model")
    for source in ([data, "-k", 40, "--scale", scale, "--features", "x,town"], [tmp_path / "model"]):
        neighbors = run("predict", *source, "--point", "1.5,Bern", "--json").json["neighbors"]
        assert neighbors[-1]["distance"] == pytest.approx(2**0.5)


def test_a_measurement_is_regressed_by_every_command(tmp_path):
    data, model = write(tmp_path, PRICES), tmp_path / "model"
    options = [data, "--label", "price", "-k", 3]
    answer = run("predict", *options, "--point", 82, "--json").json
    assert answer["prediction"] == pytest.approx(160733.33) and "votes" not in answer
    assert [near["label"] for near in answer["neighbors"]] == [158200, 181000, 143000]
    assert "Prediction: 160733.3\n" in run("predict", *options, "--point", 82).out
    assert (
        run("predict", *options, "--task", "classify", "--point", 82, "--json").json["prediction"] == "143000"
    )

    assert run("fit", *options, "--output", model, "--json").json["task"] == "regress"
    assert isinstance(torchknn.load(model), torchknn.KNNRegressor)
    rows = list(csv.reader(io.StringIO(run("predict", model, "--input", "-", stdin="area\n82\nNA\n").out)))
    assert rows[0] == ["area", "prediction"] and rows[2] == ["NA", ""]
    assert float(rows[1][1]) == pytest.approx(160733.33)

    report = run("eval", model, "--test", data, "-k", 1, "--json").json
    assert [report[key] for key in ("task", "r2", "rmse", "mae")] == ["regress", 1, 0, 0]
    assert report["baseline"] == pytest.approx(0) and not {"accuracy", "classes", "auc"} & set(report)

    tuning = run("tune", data, "--label", "price", "--json").json
    assert tuning["score"] == "r2" and "accuracy" not in tuning["best"]
    run(*shlex.split(tuning["command"])[1:-1], model)
    assert torchknn.load(model).score() == pytest.approx(tuning["best"]["r2"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("eval --loo --class-weight balanced", "--class-weight is for classes"),
        ("tune --tie-break nearest", "--task classify"),
        ("tune --score auc", "--score auc does not suit price"),
    ],
)
def test_options_for_classes_are_refused_in_a_regression(tmp_path, arguments, message):
    assert message in refusal(*arguments.split(), write(tmp_path, PRICES), "--label", "price")


def test_a_label_in_doubt_is_an_error_away_from_a_terminal(tmp_path):
    data = write(tmp_path, "age,sex,bought\n20,F,0\n25,M,0\n40,F,1\n45,M,1\n")
    assert "--label bought" in refusal("eval", data, stdin="1\n")


def test_tune_looks_for_a_rare_class(buyers):
    result = run("tune", buyers, "--json")
    best = result.json["best"]
    assert result.json["score"] == "balanced" and best["class_weight"] == "balanced"
    assert "92% of the rows are no" in result.err and "optimistic" in result.err
    report = run("eval", *shlex.split(result.json["command"])[2:-2], "--loo", "--json").json
    assert report["balanced_accuracy"] == pytest.approx(best["balanced"]) and report["recall"][1] > 0.5
    plain = run("tune", buyers, "--score", "accuracy", "--class-weight", "none", "--json")
    assert plain.json["best"]["accuracy"] > best["accuracy"] and "92%" not in plain.err


def test_eval_says_when_the_baseline_is_not_beaten(buyers, tmp_path):
    text = run("eval", buyers, "--loo", "-k", 1).out
    assert "Baseline 91.67% (always answering no)" in text and "does not beat the baseline" in text
    assert "does not beat" not in run("eval", write(tmp_path, PEOPLE, "people.csv"), "--loo", "-k", 1).out


@pytest.mark.parametrize("seed", range(4))
def test_iris_stays_unscaled(seed):
    report = run("eval", "--folds", 10, "--seed", seed, "-k", 1 + 4 * seed, "--json").json
    assert {fold["scale"] for fold in report["folds"]} == {None}


def test_skin_and_digits_stay_unscaled(shared_data):
    report = run("eval", shared_data / "tables/optdigits.tra", "--folds", 3, "--json").json
    assert {fold["scale"] for fold in report["folds"]} == {None}
    report = run("eval", "skin", "-k", 17, "--json").json
    assert report["scale"] is None and report["n_train"] + report["n_test"] == 245_057
    assert report["accuracy"] == pytest.approx(0.999, abs=0.0008)
    assert report["copies"] / report["n_test"] == pytest.approx(0.86, abs=0.005)
    assert 0.99 < report["without_copies"] < report["accuracy"]


@pytest.mark.parametrize(
    ("name", "label", "reference", "giveaways"),
    [
        ("wdbc.data", 2, 0.965, []),
        ("adult.data.gz", "salary", 0.834, []),
        ("fruit_data_with_colors.txt", "fruit_name", 0.948, ["fruit_subtype"]),
        ("Caravan.csv.gz", "Purchase", 0.937, []),
    ],
)
def test_real_tables_come_near_a_careful_pipeline(shared_data, name, label, reference, giveaways):
    report = run("eval", shared_data / "tables" / name, "--label", label, "--folds", 5, "--json").json
    assert report["accuracy"] > reference - 0.02 and report["giveaways"] == giveaways


def test_real_tables_of_other_kinds(shared_data):
    tables = shared_data / "tables"
    assert (
        run("eval", tables / "insurance.csv", "--label", "charges", "--folds", 5, "--json").json["r2"] > 0.7
    )
    assert run("eval", tables / "heart_scale", "--folds", 5, "--json").json["accuracy"] > 0.78
    wines = run("eval", tables / "winequality-red.csv", "--label", "quality", "-k", 9, "--loo", "--json").json
    assert (wines["task"], wines["scale"]) == ("classify", "standard")


@pytest.mark.parametrize(("copies", "noted"), [(0, False), (5, True)])
def test_tune_says_when_copies_flatter_the_scores(tmp_path, copies, noted):
    x = np.resize(np.arange(20 - copies) / 2, 20)
    notes = run("tune", saved(tmp_path, x=x, label=np.arange(20) % 2), "-k", 1).err
    assert ("50% of the rows have a copy" in notes) == ("copy" in notes) == noted


def test_tune_finds_a_third_of_caravans_buyers(shared_data):
    command = run("tune", shared_data / "tables/Caravan.csv.gz", "--label", "Purchase", "--json").json[
        "command"
    ]
    report = run("eval", *shlex.split(command)[2:-2], "--loo", "--json").json
    assert report["classes"][1] == "Yes" and report["confusion"][1][1] >= 348 / 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_the_unit_of_a_measurement_changes_no_score(tmp_path, unit):
    x, z, noise = np.random.default_rng(0).normal(size=(3, 40))
    found = []
    for factor in (1, unit):
        table = [saved(tmp_path, x=x, z=z, y=(x + noise / 3) * factor), "--label", "y", "--task", "regress"]
        report = run("eval", *table, "--folds", 3, "--importance", "--json").json
        best = run("tune", *table, "-k", "1-5", "--class-weight", "none", "--json").json["best"]
        errors = [report["rmse"] / factor, report["mae"] / factor]
        found.append([report["r2"], *report["interval"], *errors, report["importance"]["x"], best["r2"]])
    assert found[1] == pytest.approx(found[0])


def test_dollars_between_semicolons_have_no_three_decimals(tmp_path):
    data = write(tmp_path, "size;cost;class\n1;$100;a\n2;$1,200;b\n")
    for point in ("2,1100", "2;$1,100"):
        assert run("predict", data, "-k", 1, "--point", point, "--json").json["neighbors"] == [
            {"row": 1, "label": "b", "distance": 100}
        ]

"""What eval tells beside its score: the figures, the warnings, and the files that it writes."""

import base64
import csv
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from tabular import PEOPLE, refusal, run, write

from torchknn.datasets import load_iris

FAR = "x,class\n0.5,a\n1.5,a\n2.5,a\n10.5,b\n11.5,b\n50.5,b\n"


def test_the_figures_are_those_of_the_written_predictions(tmp_path):
    metrics = pytest.importorskip("sklearn.metrics")
    path = tmp_path / "tested.csv"
    options = [
        "--folds",
        4,
        "--rows",
        "30:",
        "--features",
        "sepal_length,sepal_width",
        "--weights",
        "distance",
    ]
    report = run("eval", *options, "--predictions", path, "--json").json
    table, iris = pd.read_csv(path), load_iris()
    assert table.row.tolist() == list(range(30, 150)) and table.truth.tolist() == iris.labels[30:].tolist()
    assert table.sepal_width.tolist() == iris.features[30:, 1].tolist()
    truth, predicted, shares = table.truth, table.prediction, table.filter(like="probability_")
    expected = {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted),
        "macro_f1": metrics.f1_score(truth, predicted, average="macro"),
        "kappa": metrics.cohen_kappa_score(truth, predicted),
        "auc": metrics.roc_auc_score(truth, shares.astype(np.float32), multi_class="ovr"),
    }
    assert {name: report[name] for name in expected} == pytest.approx(expected)
    by_fold = (truth == predicted).groupby(table.fold).mean().tolist()
    assert [fold["accuracy"] for fold in report["folds"]] == pytest.approx(by_fold)
    fold_of = dict(zip(table.row, table.fold, strict=True))
    for row in table.itertuples():
        others = [at for at, fold in fold_of.items() if fold != row.fold]
        distances = np.linalg.norm(iris.features[:, :2] - iris.features[row.row, :2], axis=1)
        assert distances[list(map(int, row.nearest.split()))] == pytest.approx(np.sort(distances[others])[:5])


def test_the_baseline_comes_from_the_training_rows(tmp_path):
    train = write(tmp_path, "x,class\n1.5,b\n2.5,b\n9.5,c\n")
    test = write(tmp_path, "x,class\n1.5,b\n9.1,c\n9.2,c\n9.3,a\n,c\n", "test.csv")
    report = run("eval", train, "--test", test, "-k", 1, "--json").json
    assert [report[key] for key in ("accuracy", "baseline", "dropped", "copies")] == [0.75, 0.25, 1, 1]
    assert report["classes"] == ["a", "b", "c"] and report["without_copies"] == pytest.approx(2 / 3)


def test_the_interval_is_wilsons():
    stats = pytest.importorskip("scipy.stats")
    report = run("eval", "--loo", "-k", 1, "--json").json
    assert report["interval"] == pytest.approx(stats.binomtest(144, 150).proportion_ci(method="wilson"))


def test_undefined_figures_are_null(tmp_path):
    report = run("eval", write(tmp_path, PEOPLE), "--rows", ":3", "--loo", "-k", 1, "--json").json
    assert (report["accuracy"], report["auc"], report["kappa"]) == (1, None, None)


def test_many_dropped_rows_and_copies_get_a_line(tmp_path):
    text = run("eval", write(tmp_path, PEOPLE + "150.5,50,small\n,50,small\n"), "--loo", "-k", 1).out
    assert "\n1 row (12%) dropped" in text
    assert (
        "29% of the test rows have a copy among the training rows. On the other 5: accuracy 100.00%" in text
    )
    assert "copy" not in (text := run("eval", "--loo").out) and "dropped" not in text


def test_a_feature_that_gives_the_label_away_is_named(tmp_path):
    random = np.random.default_rng(0)
    kind = random.integers(6, size=60)
    table = {
        "size": random.normal(size=60),
        "kind": [f"k{at}" for at in kind],
        "class": np.where(kind % 2, "a", "b"),
    }
    pd.DataFrame(table).to_csv(data := tmp_path / "table.csv", index=False)
    assert "kind gives the label away" in run("eval", data).out
    assert "kind gives the label away" in run("tune", data, "-k", 1).err
    assert run("eval", "--json").json["giveaways"] == []


@pytest.mark.parametrize("method", [[], ["--loo"], ["--folds", 60]], ids=["split", "loo", "small folds"])
def test_importance_finds_the_features_that_matter(tmp_path, method):
    random = np.random.default_rng(0)
    x, town = random.random(120), random.choice(["Oslo", "Rome"], 120)
    table = {"noise": random.random(120) / 20, "town": town, "x": x, "class": (x > 0.5) ^ (town == "Oslo")}
    pd.DataFrame(table).to_csv(data := tmp_path / "table.csv", index=False)
    falls = run("eval", data, *method, "--scale", "none", "--importance", "--json").json["importance"]
    assert (
        falls == pytest.approx({"town": 0.47, "x": 0.47, "noise": 0}, abs=0.13) and list(falls)[-1] == "noise"
    )


def test_no_answer_reads_clearly_in_every_command(tmp_path):
    data, model = write(tmp_path, FAR), tmp_path / "model"
    options = [data, "-k", 1, "--max-distance", 2]
    result = run("eval", *options, "--loo", "--predictions", tmp_path / "tested.csv")
    assert "Accuracy 83.33%" in result.out and "On the other 5: accuracy 100.00%" in result.out
    assert ["b", "0", "2", "1"] in [line.split() for line in result.out.splitlines()]
    assert (tmp_path / "tested.csv").read_text().splitlines()[-1] == "5,50.5,b,,0,0,"
    report = run("eval", *options, "--loo", "--json").json
    assert (report["abstained"], report["confusion"], report["max_distance"]) == (1, [[3, 0], [0, 2]], 2)

    best = run("tune", *options, "--json").json["best"]
    assert (best["accuracy"], best["abstained"]) == (5 / 6, 1) and "No answer" in run("tune", *options).out

    run("fit", *options, "--output", model)
    run("fit", data, "-k", 1, "--output", tmp_path / "plain")
    for source in (options, [model], [tmp_path / "plain", "--max-distance", 2]):
        assert (
            "Prediction: no answer (no training row is within 2)"
            in run("predict", *source, "--point", 30).out
        )
        result = run("predict", *source, "--input", "-", stdin="x\n30\n12\n")
        assert result.out.splitlines()[1:] == ["30,,0,0", "12,b,0,1"] and "no answer for 1" in result.err
    answer = run("predict", model, "-k", 3, "--point", 13, "--json").json
    assert (answer["votes"], len(answer["neighbors"])) == ({"b": 1}, 1)


def test_a_regression_with_no_answer_is_scored_as_the_mean(tmp_path):
    data = write(tmp_path, "x,y\n0.5,1\n1.5,2\n50.5,9\n")
    options = [data, "--label", "y", "--task", "regress", "-k", 1, "--max-distance", 2]
    assert run("eval", *options, "--loo", "--json").json["mae"] == pytest.approx((1 + 1 + 5) / 3)
    assert run("tune", *options, "--score", "mae", "--json").json["best"]["mae"] == pytest.approx(7 / 3)
    assert run("predict", *options, "--input", "-", stdin="x\n30\n1.4\n").out == "x,prediction\n30,\n1.4,2\n"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("command", "pictures"), [(["eval", "--loo", "--importance", "--boundary", "1,2"], 4), (["tune"], 1)]
)
def test_the_report_is_one_file_in_which_text_stays_text(tmp_path, command, pictures):
    odd = ["<script>a</script>", "<b>{{ 7*7 }}", "<i>&amp;"]
    content = PEOPLE.replace("small", odd[0]).replace("size", odd[1]).replace("height", odd[2])
    run(*command, write(tmp_path, content), "-k", 1, "--report", tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert not page.tags & {"script", "b", "i", "link", "a"} and "Baseline" in page.text
    assert all(text in page.text for text in odd[command == ["tune"] :])
    assert len(page.links) == pictures and not re.search(r"url\(|@import", page.text)
    for link in page.links:
        picture = base64.b64decode(link.removeprefix("data:image/svg+xml;base64,"), validate=True).decode()
        assert "<svg" in picture and "<script" not in picture


def test_the_distributions_are_of_the_most_telling_features(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(200, 14))).add_prefix("f")
    table.assign(label=table.f13 + table.f11 > 0).to_csv(tmp_path / "table.csv", index=False)
    run("eval", tmp_path / "table.csv", "--plot", tmp_path / "plot.svg")
    drawn = re.findall(r">(f\d+)<", (tmp_path / "plot.svg").read_text())
    assert len(drawn) == 9 and set(drawn[:2]) == {"f11", "f13"}


def test_the_predictions_of_a_test_file_have_its_row_numbers(tmp_path):
    test = write(tmp_path, "weight,height,size\n,1,small\n91,181,small\n", "test.csv")
    run("eval", write(tmp_path, PEOPLE), "--test", test, "-k", 2, "--predictions", tmp_path / "tested.tsv")
    rows = list(csv.reader((tmp_path / "tested.tsv").read_text().splitlines(), delimiter="\t"))
    assert rows[1:] == [["1", "181", "91", "small", "large", "1", "0", "3 4"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("eval --boundary 1,2", "--boundary needs --plot"),
        ("eval --boundary sepal_length --plot a.png", "The numeric ones are sepal_length"),
        ("eval --boundary 1,1 --plot a.png", "--boundary needs two"),
        ("predict --boundary 1,5 --plot a.png", "--boundary needs two"),
        ("eval table.csv --predictions table.csv", "--predictions table.csv would overwrite"),
        ("eval --predictions a.xlsx", "--predictions"),
        ("eval --predictions a.png --plot ./a.png", "both name"),
        ("tune --report table.csv", "must end in .html"),
        ("fit iris --output table.csv", "is not a model"),
    ],
)
def test_a_refusal_comes_before_any_result(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, PEOPLE)
    assert message in refusal(*arguments.split())
    assert [path.read_text() for path in tmp_path.iterdir()] == [PEOPLE]

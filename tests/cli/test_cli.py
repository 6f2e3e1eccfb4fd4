"""eval, tune, fit, and what all commands share."""

import os
import shlex
import signal
import subprocess

import pandas as pd
import pytest
import torch
from PIL import Image
from tabular import COMMAND, PEOPLE, attempt, modules_loaded_by, refusal, run, write

import torchknn
from torchknn._core.metric import METRICS
from torchknn._engines import registry
from torchknn._tables import limits
from torchknn_cli import options

ODD_LABELS = "x,y,class\n" + "".join(
    f"{10 * at + step},0.5,{label}\n"
    for at, label in enumerate(["[/bold]", "$x^$", "=1+1", "_a"])
    for step in range(3)
)


def test_help_imports_no_torch():
    assert not {"torch", "numpy"} & modules_loaded_by("eval", "--help")


def test_eval_on_iris_imports_nothing_heavy_but_torch():
    loaded = modules_loaded_by("eval")
    assert "torch" in loaded and not {"numba", "pandas", "matplotlib"} & loaded


@pytest.mark.parametrize("command", ["eval", "predict", "tune", "fit", "segment"])
def test_help_has_examples_and_the_model_options(command):
    text = run(command, "--help").out
    assert all(
        part in text for part in ("Examples:", "--metric", "--weights", "--scale", "--engine", "--device")
    )


def test_help_shows_no_value_for_a_switch():
    assert not [
        line for line in run("eval", "--help").out.splitlines() if "<bool>" in line and "--help" not in line
    ]


def test_help_names_the_librarys_engines_and_metrics():
    assert options.ENGINES == registry.NAMES and options.METRICS == METRICS


@pytest.mark.parametrize("kind", [TypeError, ValueError, KeyError, RuntimeError])
def test_a_bug_is_told_apart_from_bad_input(monkeypatch, kind):
    def broken(*arguments):
        raise kind("k went astray")

    assert attempt("eval", "-k", 121).status == 1
    monkeypatch.setattr(torchknn.KNNClassifier, "fit", broken)
    result = attempt("eval")
    assert result.status == 70 and all(part in result.err for part in ("Traceback", "a bug in torchknn"))
    assert "-k went" not in result.err


def test_users_text_is_never_taken_for_an_argument(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "Error: scale has no rows" in refusal("eval", write(tmp_path, "a,b\n", "scale").name)


def test_eval_shows_its_figures():
    result = run("eval", "--loo", "-k", 1)
    assert "Accuracy 96.00% (144 of 150" in result.out and "on cpu" in result.out
    rows = [line.split() for line in result.out.splitlines()]
    assert ["versicolor", "0", "47", "3"] in rows and ["versicolor", "0.940", "0.940", "0.940", "50"] in rows
    assert result.err.startswith("iris: 150 rows; label species (3 classes); 4 features")


def test_eval_json():
    report = run("eval", "-k", 12, "-p", "inf", "--train-fraction", 0.8, "--engine", "direct", "--json").json
    assert (report["n_train"], report["n_test"], report["k"], report["p"]) == (120, 30, 12, "inf")
    assert (report["label"], report["device"], report["engine"]) == ("species", "cpu", "direct")
    assert report["classes"] == ["setosa", "versicolor", "virginica"] and len(report["features"]) == 4
    assert sum(report["confusion"][at][at] for at in range(3)) / 30 == report["accuracy"]


def test_eval_reproduces_a_published_accuracy(shared_data):
    train, test = (shared_data / "tables" / name for name in ("optdigits.tra", "optdigits.tes"))
    assert (
        round(
            100 * run("eval", train, "--test", test, "-k", 11, "--ties", "first", "--json").json["accuracy"],
            2,
        )
        == 97.89
    )


def test_eval_reads_standard_input():
    assert run("eval", "-", "--folds", 3, "-k", 1, "--json", stdin=PEOPLE).json["confusion"] == [
        [3, 0],
        [0, 3],
    ]


def test_long_class_names_still_get_a_matrix(tmp_path):
    names = [f"a rather long name, number {at}" for at in range(5)]
    content = "x,class\n" + "".join(f'{row}.5,"{names[row // 3]}"\n' for row in range(15))
    rows = [line.split() for line in run("eval", write(tmp_path, content), "--loo", "-k", 1).out.splitlines()]
    assert ["(1)", *names[0].split(), "3", "0", "0", "0", "0"] in rows


def test_many_classes_are_summarised(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CLASSES_IN_FULL", 55)
    path = write(tmp_path, "x,class\n" + "".join(f"{row}.5,c{row // 2}\n" for row in range(120)))
    text = run("eval", path, "--loo", "-k", 1, "--plot", tmp_path / "plot.png").out
    assert "Commonest mistakes" in text and "50 weakest of 60 classes" in text
    assert run("eval", path, "--loo", "-k", 1, "--json").json["confusion"] is None


@pytest.mark.parametrize("command", [["eval", "--loo"], ["predict", "--point", "0,0", "--point", "9,1"]])
def test_text_stays_text_in_tables_and_plots(tmp_path, command):
    plot = tmp_path / "plot.svg"
    text = run(*command, write(tmp_path, ODD_LABELS), "-k", 11, "--plot", plot).out
    for label in ("[/bold]", "$x^$", "=1+1", "_a"):
        assert label in text and f">{label}<" in plot.read_text()


def test_control_characters_never_reach_the_terminal(tmp_path):
    result = run("eval", write(tmp_path, PEOPLE.replace("small", "\x1b[2Jsmall")), "--loo", "-k", 1)
    assert "\x1b[2J" not in result.out + result.err and r"\x1b[2Jsmall" in result.out


@pytest.mark.parametrize(
    "arguments",
    [
        ["tune", "-k", "1-4"],
        ["eval", "--label", "petal_width", "--importance"],
        ["eval", "--label", "petal_width", "--boundary", "Sepal length,3", "--max-distance", "1"],
        ["predict", "--boundary", "petal_length,petal_width", "--point", "6 3 5 1.5"],
        ["predict", "--label", "petal_width", "--point", "6 3 5 setosa"],
        ["predict", "--max-distance", "1", "--point", "16 3 5 1.5"],
        ["predict", "--point", "6 3 5 1.5", "--scale", "standard"],
        ["predict", "--ignore", "1", "--point", "3 5 1.5"],
        ["predict", "--ignore", "1,2,3", "--point", "1.5"],
    ],
)
def test_plots_are_drawn(tmp_path, arguments):
    run(*arguments, "--plot", tmp_path / "plot.png")
    with Image.open(tmp_path / "plot.png") as picture:
        assert len(picture.getcolors(1 << 20)) > 100


def test_show_needs_a_window(monkeypatch):
    from matplotlib import pyplot

    from torchknn_cli.plots import canvas

    pyplot.switch_backend("agg")
    assert "--plot FILE" in refusal("eval", "--show")
    shown = []
    monkeypatch.setattr(canvas, "_has_window", lambda: True)
    monkeypatch.setattr(pyplot, "show", lambda: shown.append(len(pyplot.gcf().axes)))
    run("eval", "--show")
    assert shown == [5] and not pyplot.get_fignums()


def test_tune_ranks_and_prints_a_fit_command_that_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, PEOPLE.replace("height", "body height"), "my people.csv")
    flags = ["my people.csv", "--ignore", "body height", "--tie-break", "nearest", "--rows", "-6:"]
    report = run("tune", *flags, "--json").json
    accuracies = [trial["accuracy"] for trial in report["results"]]
    assert accuracies == sorted(accuracies, reverse=True) and len(accuracies) == 5 * 2 * 2 * 2
    assert report["best"] == {
        "k": 1,
        "p": 1,
        "weights": "uniform",
        "scale": None,
        "class_weight": None,
        "accuracy": 1,
    }
    run(*shlex.split(run("tune", *flags).out.splitlines()[-1])[1:])
    model = torchknn.load("model.knn")
    assert (model.k, model.p, model.tie_break, model.feature_names_in_) == (1, 1, "nearest", ["weight"])


def test_tune_takes_lists_and_ranges():
    flags = ["-k", "1-3,9", "-k", 12, "-p", "inf", "--weights", "distance", "--scale", "none", "--folds", 3]
    results = run("tune", *flags, "--json").json["results"]
    assert sorted(trial["k"] for trial in results) == [1, 2, 3, 9, 12]
    assert {(trial["p"], trial["weights"], trial["scale"]) for trial in results} == {
        ("inf", "distance", None)
    }


def test_a_fitted_model_works_in_python_and_in_eval(tmp_path):
    data, path = write(tmp_path, PEOPLE), tmp_path / "model"
    assert run("fit", data, "-k", 3, "--output", path, "--json").json["n_train"] == 6
    assert torchknn.load(path).predict(pd.DataFrame({"weight": [90], "height": [180]})).tolist() == ["large"]
    assert run("eval", path, "--test", data, "--json").json["accuracy"] == 1
    assert "saved model" in refusal("eval", path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("eval -k 121", "-k is 121"),
        ("eval -k 0", "-k"),
        ("eval -p 0", "-p must"),
        ("eval --metric taxi", "--metric must"),
        ("eval --weights heavy", "--weights must"),
        ("eval --tie-break coin", "--tie-break must"),
        ("eval --ties all", "--ties must"),
        ("eval --class-weight heavy", "--class-weight must"),
        ("eval --max-distance -1", "--max-distance must"),
        ("eval --task cluster", "--task must"),
        ("tune --score luck", "--score must"),
        ("tune --score rmse", "--score rmse does not suit species"),
        ("eval --scale log", "--scale must"),
        ("eval --engine warp", "--engine must"),
        ("eval --device abacus", "--device"),
        ("eval --train-fraction 80", "--train-fraction must"),
        ("eval --train-fraction 0.001", "--train-fraction must"),
        ("eval --train-fraction nan", "--train-fraction must"),
        ("eval --folds 151", "--folds is 151"),
        ("eval --loo --folds 5", "Choose one"),
        ("eval --rows 5", "--rows needs"),
        ("eval --label colour", "--label: there is no column 'colour'"),
        ("eval absent.csv", "absent.csv: no such file"),
        ("eval --test absent.csv", "absent.csv: No such file"),
        ("eval - --test -", "only one table"),
        ("eval --plot plot.txt", "--plot plot.txt must end"),
        ("eval --plot absent/plot.png", "no folder absent"),
        ("tune -k 9-3", "-k needs"),
        ("tune -k 500", "-k is 500"),
        ("tune -p x", "-p needs"),
        ("tune --scale log", "--scale must"),
        ("fit iris -k 151 --output model", "-k is 151"),
        ("fit table.csv --output ./table.csv", "would overwrite"),
    ],
)
def test_mistakes_name_the_flag(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, PEOPLE)
    assert message in refusal(*arguments.split())
    assert [path.read_text() for path in tmp_path.iterdir()] == [PEOPLE]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_cuda_is_never_silently_the_cpu():
    assert "--device" in refusal("eval", "--device", "cuda")


def test_the_librarys_log_is_shown_on_standard_error(monkeypatch):
    import logging

    fit = torchknn.KNNClassifier.fit

    def announced(*arguments):
        logging.getLogger("torchknn").info("compiling kernels")
        return fit(*arguments)

    monkeypatch.setattr(torchknn.KNNClassifier, "fit", announced)
    result = run("eval", "--json", "--scale", "none")
    assert result.err.count("compiling kernels") == 1 and result.json["n_test"] == 30


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_at_the_prompt_leaves_cleanly():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        [*COMMAND, "predict", "--json"],
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **pipes,
    ) as process:
        print("5.1 3.5 1.4 0.2", file=process.stdin, flush=True)
        assert "setosa" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
        assert "Traceback" not in process.stderr.read()

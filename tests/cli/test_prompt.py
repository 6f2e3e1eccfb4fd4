"""What predict shows of a point, and the questions that are asked at a terminal."""

import os
import re
import subprocess
from contextlib import suppress

import pytest
from tabular import COMMAND, run, write

TOWNS = "age,town,class\n" + "".join(
    f"{20 + 3 * (row % 7)},Town number {row // 2},{'ab'[row % 2]}\n" for row in range(24)
)
TIED = "x,class\n1.5,a\n1.5,b\n-1.5,b\n"


def test_the_neighbours_values_are_shown_as_far_as_they_fit(tmp_path):
    text = run("predict", write(tmp_path, TOWNS), "-k", 1, "--point", "24,Town number 0").out
    assert re.search(r"point +24 +Town number 0 *\n +1 +1 +b +1 +23 +Town number 0", text)
    wide = "".join(",".join(f"{row + at}.5" for at in range(40)) + f",{'ab'[row % 2]}\n" for row in range(4))
    text = run("predict", write(tmp_path, wide), "-k", 1, "--point", ",".join(["1"] * 40)).out
    assert "of 40 features" in text and max(map(len, text.splitlines())) <= 100


def test_votes_for_numeric_classes(tmp_path):
    data = write(tmp_path, "x,class\n1.5,0\n2.5,0\n3.5,0\n4.5,1\n5.5,1\n")
    assert "Votes: 3 for class 0, 2 for class 1\n" in run("predict", data, "--point", 1).out


def test_tied_rows_share_the_vote_and_are_told_of(tmp_path):
    options = [write(tmp_path, TIED), "-k", 1, "--point", 0]
    answer = run("predict", *options, "--json").json
    assert answer["prediction"] == "b" and answer["votes"] == pytest.approx({"b": 2 / 3, "a": 1 / 3})
    assert "2 more rows tie at 1.5: all 3 rows there share the last place" in run("predict", *options).out
    first = run("predict", *options, "--ties", "first", "--json")
    assert first.json["votes"] == {"a": 1} and "2 more rows tie at 1.5, with no vote" in first.err
    assert "tie" not in run("predict", options[0], "-k", 1, "--point", -1).out


def test_a_saved_model_keeps_its_rule_for_ties(tmp_path):
    run("fit", write(tmp_path, TIED), "-k", 1, "--ties", "first", "--output", model := tmp_path / "model")
    assert run("predict", model, "--point", 0, "--json").json["prediction"] == "a"
    assert run("predict", model, "--point", 0, "--ties", "share", "--json").json["prediction"] == "b"


def test_help_and_quit(tmp_path):
    typed = "HELP\nhelp Town\nhelp colour\n20,Town number 3\nquit\n20,Town number 3\n"
    result = run("predict", write(tmp_path, TOWNS), "--json", stdin=typed)
    assert len(result.json_lines) == 1 and result.err.count("Type 2 values") == 2
    assert result.err.count("Town number 9") == 1 and "no feature 'colour'" in result.err


def test_a_category_may_be_called_quit(tmp_path):
    data = write(tmp_path, "act,class\nquit,a\nquit,a\nstay,b\nstay,b\n")
    answers = run("predict", data, "--label", "class", "-k", 1, "--json", stdin="quit\nstay\n").json_lines
    assert [answer["prediction"] for answer in answers] == ["a", "b"]


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_whole_talk_at_a_terminal(tmp_path):
    import pty

    data = write(tmp_path, TOWNS.replace("class", "verdict"))
    ours, theirs = pty.openpty()
    environment = {**os.environ, "COLUMNS": "80", "TERM": "dumb"}
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    talk = [("label? ", "9"), ("label? ", "verdict"), ("point> ", "help town"), ("point> ", "20,Olso")]
    screen = b""
    with subprocess.Popen(
        [*COMMAND, "predict", data.name], cwd=tmp_path, env=environment, **streams
    ) as process:
        os.close(theirs)
        for prompt, typed in [*talk, ("point> ", "20,Town number 0"), ("point> ", "quit")]:
            seen = len(screen)
            while prompt.encode() not in screen[seen:]:
                screen += os.read(ours, 4096)
            os.write(ours, typed.encode() + b"\n")
        with suppress(OSError):  # Linux's way to say that the other end has closed
            while more := os.read(ours, 4096):
                screen += more
        assert process.wait(60) == 0
    os.close(ours)
    text = screen.decode()
    assert re.search(r"\d +verdict", text) and "label verdict" in text and "Prediction: " in text
    assert max(map(len, text.splitlines())) <= 80
    assert text.split("help town")[1].split("point>")[0].split().count("number") == 12

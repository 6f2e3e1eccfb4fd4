"""Written files are whole, streams are added to, and text stays text."""

import os
import signal
import subprocess
import sys
import threading

import pytest

from torchknn._tables.io.overwriting import refuse_overwrite
from torchknn._tables.io.writing import table_writer
from torchknn._util.atomic import replacing
from torchknn._util.errors import InputError

posix = pytest.mark.skipif(os.name != "posix", reason="needs /dev/fd, pipes and signals")


def write_table(path):
    with table_writer(path, ",") as write:
        write([["new"]])


def write_draft(path):
    with replacing(path) as draft:
        draft.write_text("new\n")


@pytest.mark.parametrize("cell", ["+", "-", "--", "+/-", "=", "-5", "-5%", "-$1.50", "+1", "A-"])
def test_harmless_text_is_written_as_it_is(tmp_path, cell):
    with table_writer(tmp_path / "out.csv", ",") as write:
        write([[cell, "=1+1", "-2+3", "@SUM(A1)", "+cmd|x!A0", "-A1"]])
    assert (tmp_path / "out.csv").read_text().split() == [
        cell,
        "'=1+1",
        "'-2+3",
        "'@SUM(A1)",
        "'+cmd|x!A0",
        "'-A1",
    ]


@posix
@pytest.mark.parametrize("write", [write_table, write_draft])
@pytest.mark.parametrize("mode", ["a", "w"])
def test_an_open_file_is_added_to(tmp_path, write, mode):
    with open(tmp_path / "all.csv", mode) as file:
        print("before", file=file, flush=True)
        (tmp_path / "link").symlink_to(f"/dev/fd/{file.fileno()}")
        write(tmp_path / "link")
        print("after", file=file)
    assert (tmp_path / "all.csv").read_text() == "before\nnew\nafter\n"


@posix
@pytest.mark.parametrize("write", [write_table, write_draft])
def test_a_pipe(tmp_path, write):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=write, args=[tmp_path / "pipe"])
    writer.start()
    assert (tmp_path / "pipe").read_text() == "new\n"
    writer.join()
    assert [path.is_fifo() for path in tmp_path.iterdir()] == [True]


def test_standard_output_may_not_be_the_input(tmp_path, monkeypatch):
    with open(tmp_path / "new.csv", "a") as file:
        monkeypatch.setattr(sys, "stdout", file)
        with pytest.raises(InputError, match="would overwrite an input"):
            refuse_overwrite("-", [tmp_path / "new.csv"], "output")


SAVING = """
import os, signal, sys, types
# Only this module is loaded, as importing torch would take seconds.
sys.modules["torchknn"] = types.ModuleType("torchknn")
sys.modules["torchknn"].__path__ = [sys.argv[1]]
from torchknn._util.atomic import replacing
with replacing("kept") as draft, replacing("other"):
    draft.with_name(".the writer's own draft").touch()
    os.kill(os.getpid(), int(sys.argv[2]))
    signal.pause()
"""


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_ends_the_process_and_leaves_no_draft(tmp_path, name):
    import torchknn

    number = getattr(signal, name)
    (tmp_path / "kept").write_text("old")
    command = [sys.executable, "-c", SAVING, torchknn.__path__[0], str(int(number))]
    ended = subprocess.run(
        command, cwd=tmp_path, timeout=60, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    )
    assert ended.returncode == -number
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept": "old"}


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN, lambda *_: None])
def test_signal_handlers_are_left_as_found(tmp_path, handler):
    before = signal.signal(signal.SIGTERM, handler)
    try:
        with replacing(tmp_path / "file"):
            assert handler is signal.SIG_DFL or signal.getsignal(signal.SIGTERM) is handler
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, before)

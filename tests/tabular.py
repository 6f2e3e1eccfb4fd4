"""Helpers for the tests of tables and of the command line."""

import json
import subprocess
import sys
from dataclasses import dataclass
from unittest import mock

import numpy as np
from typer.testing import CliRunner

from torchknn._tables.infer.options import Reading
from torchknn._tables.infer.reading import read_examples
from torchknn_cli.main import app

COMMAND = [sys.executable, "-m", "torchknn_cli"]

PEOPLE = """height,weight,size
150.5,50,small
152.5,53,small
155.5,51,small
181.5,90,large
184.5,95,large
188.5,92,large
"""


def table(**columns):
    rows = zip(*columns.values(), strict=True)
    return "\n".join(",".join(map(str, row)) for row in [columns, *rows]) + "\n"


X = [0.5 + 1.25 * row for row in range(12)]
KINDS = ["a", "b"] * 6
CODES = [0, 1, 1] * 4


def write(folder, content, name="table.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(folder, content, **options):
    return read_examples(write(folder, content), Reading(**options))


def matrix(examples):
    return examples.matrix().tolist()


def labels(examples):
    return [examples.schema.classes[code] for code in examples.targets]


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


def attempt(*arguments, stdin=None):
    """Run the command line in this process. Any traceback fails the test."""
    with mock.patch.dict("os.environ", {"COLUMNS": "100"}):
        result = CliRunner().invoke(
            app, [str(word) for word in arguments], input=stdin, catch_exceptions=False
        )
    return Run(result.exit_code, result.stdout, result.stderr)


def run(*arguments, stdin=None):
    result = attempt(*arguments, stdin=stdin)
    assert result.status == 0, result.err
    return result


def refusal(*arguments, stdin=None):
    """The message of a run that must fail."""
    result = attempt(*arguments, stdin=stdin)
    assert result.status != 0
    assert result.out == ""
    return result.err


def modules_loaded_by(*arguments):
    """The top-level modules that a real process imports."""
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {
        line.rpartition("|")[2].strip().partition(".")[0] for line in lines if line.startswith("import time")
    }


def small_skin_file(folder):
    """A stand-in for the skin data, in which reddish colours are skin and bluish or grey ones are not."""
    jitter = np.arange(10)[:, None]
    centres = [(120, 150, 220, 1), (220, 150, 120, 2), (0, 0, 0, 2), (128, 128, 128, 2), (245, 245, 245, 2)]
    rows = np.vstack([centre + jitter * [1, 1, 1, 0] for centre in centres])
    np.savetxt(folder / "Skin_NonSkin.txt", rows, fmt="%d", delimiter="\t", newline="\r\n")
    return folder / "Skin_NonSkin.txt"

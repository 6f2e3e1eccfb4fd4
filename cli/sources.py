"""Turning the DATA argument into examples or a model, and checking the files that a command will write."""

import os
from pathlib import Path
from typing import Any

from torchknn._tables.infer.examples import Examples
from torchknn._tables.infer.reading import BUILT_IN, read_examples
from torchknn._tables.io.overwriting import refuse_overwrite
from torchknn._util.tensor_file import is_tensor_file
from torchknn._workflows.predictor import Predictor

from . import terminal
from .command import Refusal
from .flags import as_arguments, flag
from .options import Columns, Picture

MANY_QUERIES = 100_000  # what a file of unknown length counts as, in choosing the device


def is_saved_model(data: str) -> bool:
    return data not in BUILT_IN and data != "-" and os.path.isfile(data) and is_tensor_file(data)


def examples_from(data: str, columns: Columns) -> Examples:
    """Read DATA, and say what was read."""
    if is_saved_model(data):
        raise Refusal(
            f"{data} is a saved model, and a table is needed. Use it with predict, or with eval --test"
        )
    if data not in BUILT_IN and data != "-" and not os.path.exists(data):
        raise Refusal(f"{data}: no such file. DATA is iris, skin, a file, or - for standard input")
    with terminal.progress("Downloading the skin data" if data == "skin" else "Reading") as progress:
        examples = read_examples(data, columns.reading(), progress)
    terminal.tell(examples.summary)
    terminal.notes(examples.notes)
    return examples


def saved_model(path: str, columns: Columns, settings: dict[str, Any], queries: int) -> Predictor:
    if flags := as_arguments({**vars(columns), "header": None, "decimal": None}):
        raise Refusal(f"{flags[0]} applies to a table, and {path} is a saved model. Give it to fit instead")
    return Predictor.load(path, settings, queries)


def check_files(
    inputs: list[str | None], output: str | Path | None = None, picture: Picture | None = None
) -> None:
    """Refuse, before any work, what would fail or lose data at its end."""
    if inputs.count("-") > 1:
        raise Refusal("only one table can come from standard input")
    for name, path in {"output": output, "plot": picture and picture.plot}.items():
        if path and path != "-":
            refuse_overwrite(path, [source for source in inputs if source not in BUILT_IN], name)
            if not Path(path).parent.is_dir():
                raise Refusal(f"{flag(name)} {path}: there is no folder {Path(path).parent}")
    if picture and picture.wanted:
        from .figures import check_picture

        check_picture(picture)

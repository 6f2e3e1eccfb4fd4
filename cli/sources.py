"""Turning the DATA argument into examples or a model, and checking the files that a command will write."""

import os
import sys
from pathlib import Path

from torchknn._tables.infer.examples import Examples
from torchknn._tables.infer.label import Candidate, LabelInDoubt
from torchknn._tables.infer.reading import BUILT_IN, read_examples
from torchknn._tables.io.overwriting import refuse_overwrite
from torchknn._util.atomic import is_stream
from torchknn._util.tensor_file import is_tensor_file
from torchknn._workflows.model_files import holds_model
from torchknn._workflows.predictor import Predictor
from torchknn._workflows.settings import Settings

from . import terminal
from .command import Refusal
from .flags import as_arguments, flag, spelt
from .options import Columns
from .views.blocks import Grid, Line
from .views.wording import scale_notes

MANY_QUERIES = 100_000  # what a file of unknown length counts as, in choosing the device
_MOST_CHOICES = 20


def is_saved_model(data: str) -> bool:
    return data not in BUILT_IN and data != "-" and is_tensor_file(data)


def examples_from(data: str, columns: Columns) -> Examples:
    """Read DATA, and say what was read. A label that the user is asked for is put in `columns`."""
    if is_saved_model(data):
        raise Refusal(
            f"{data} is a saved model, and a table is needed. Use it with predict, or with eval --test"
        )
    if data not in BUILT_IN and data != "-" and not os.path.exists(data):
        raise Refusal(f"{data}: no such file. DATA is iris, skin, a file, or - for standard input")

    def ask(doubt: LabelInDoubt) -> Candidate:
        progress.hide()
        chosen = _choose_label(doubt)
        columns.label = chosen.name
        return chosen

    at_terminal = data != "-" and sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
    with terminal.Progress("Downloading the skin data" if data == "skin" else "Reading") as progress:
        examples = read_examples(data, columns.reading(), progress, ask if at_terminal else None)
    terminal.tell(examples.summary)
    terminal.notes(examples.notes)
    return examples


def _choose_label(doubt: LabelInDoubt) -> Candidate:
    shown = {str(number): one for number, one in enumerate(doubt.candidates[:_MOST_CHOICES], 1)}
    rows = [[number, one.name, one.description] for number, one in shown.items()]
    choices = Grid(None, ["choice", "column", "holds"], rows, left={1, 2})
    terminal.show([Line(f"{spelt(doubt.reason)}."), choices, Line()], terminal.err)
    known = {one.name: one for one in doubt.candidates} | shown
    while answer := terminal.ask("Which is the label? ").strip():
        if answer in known:
            return known[answer]
        terminal.error("type a choice's number or name. A blank line ends; --label takes any column")
    raise doubt


def trained(examples: Examples, settings: Settings, queries: int = 1, to_save: bool = False) -> Predictor:
    """Fit a model, and say how its scale was chosen."""
    predictor = Predictor.train(examples, settings, queries, to_save=to_save)
    terminal.notes(scale_notes([predictor.gain], [predictor.model.scale]))
    return predictor


def saved_model(path: str, columns: Columns, settings: Settings, queries: int) -> Predictor:
    for_any_table = dict.fromkeys(["header", "decimal", "encoding", "task"])
    if flags := as_arguments({**vars(columns), **for_any_table}):
        raise Refusal(f"{flags[0]} applies to a table, and {path} is a saved model. Give it to fit instead")
    predictor = Predictor.load(path, settings, queries)
    if columns.task not in (None, "auto", predictor.schema.task):
        raise Refusal(f"--task is {columns.task}, but {path} was fitted to {predictor.schema.task}")
    return predictor


def check_files(inputs: list[str | None], **outputs: str | Path | None) -> None:
    """Refuse, before any work, what would fail or lose data at its end. `outputs` go by their options."""
    if inputs.count("-") > 1:
        raise Refusal("only one table can come from standard input")
    taken: dict[str, str] = {}
    for name, path in outputs.items():
        if path:
            refuse_overwrite(path, [source for source in inputs if source not in BUILT_IN], name)
        if path and path != "-":
            if not Path(path).parent.is_dir():
                raise Refusal(f"{flag(name)} {path}: there is no folder {Path(path).parent}")
            if Path(path).is_dir():
                raise Refusal(f"{flag(name)} {path} is a folder, and a file name is needed")
            if (other := taken.setdefault(os.path.realpath(path), name)) != name:
                raise Refusal(f"{flag(other)} and {flag(name)} both name {path}")
    if (report := outputs.get("report")) and Path(report).suffix.lower() not in (".html", ".htm"):
        raise Refusal(f"--report {report} must end in .html")


def check_model_file(path: Path) -> None:
    """A model's name has no suffix to go by, so a slip could cost any file. Only a model may be replaced."""
    if not is_stream(path) and path.is_file() and path.stat().st_size and not holds_model(path):
        raise Refusal(f"--output {path} exists, and is not a model. Name another file, or delete it first")

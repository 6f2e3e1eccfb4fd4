"""Reading training data, from a file or from a built-in set."""

import os
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from torchknn import datasets
from torchknn._tables.io.table import Progress, Table
from torchknn._tables.names import is_label_name
from torchknn._util.errors import Argument, InputError

from .columns import Column
from .examples import Examples
from .label import Candidate, LabelInDoubt
from .options import Reading, chosen_columns
from .selection import Selection
from .sparse import read_sparse
from .totals import mark_totals

Ask = Callable[[LabelInDoubt], Candidate]

BUILT_IN = {"iris": "species", "skin": "class"}  # and the names of their labels


def read_examples(
    data: str | os.PathLike[str],
    reading: Reading | None = None,
    progress: Progress | None = None,
    ask: Ask | None = None,
) -> Examples:
    """Read `iris`, `skin`, a file, or `-` for standard input. `progress` follows a download or a long read.

    Where the label is in doubt, `ask` chooses it; with no `ask`, the doubt is raised.

    >>> read_examples("iris", Reading(ignore=["1"], rows=slice(0, 100))).schema.classes
    ['setosa', 'versicolor']
    """
    reading = reading or Reading()
    if data in BUILT_IN:
        selection = Selection(*_built_in(str(data), progress), reading)
        return selection.examples(_label(selection, ask))
    from torchknn._tables.io.formats import open_table

    with open_table(data, reading) as table:
        if not table.sparse:
            return _read_table(table, reading, progress, ask)
        found = read_sparse(table, reading, progress)
        examples = found if isinstance(found, Examples) else _read_table(found, reading, progress, ask)
        return replace(examples, schema=replace(examples.schema, any_index=not reading.features))


def _read_table(table: Table, reading: Reading, progress: Progress | None, ask: Ask | None) -> Examples:
    chosen = chosen_columns(table, reading)
    wanted = [at for at in range(len(table.names)) if at not in chosen.ignored]
    if chosen.features and chosen.label is not None:
        wanted = sorted({*chosen.features, chosen.label})
    # Classes keep their spelling, so a likely label is read as text. Any other is read again.
    named = [at for at in wanted if at == table.label or is_label_name(table.names[at])]
    labels = (named or wanted[-1:]) if chosen.label is None else [chosen.label]
    measurements = table.varied if reading.task != "classify" else ()
    as_written = {*chosen.categorical, *(at for at in labels if at not in measurements)}
    selection = Selection(table, *_read_columns(table, wanted, as_written, progress), reading)
    label = _label(selection, ask)
    if label not in as_written and selection.written[label].words is None and not selection.regresses(label):
        selection.written |= _read_columns(table, [label], {label}, None)[1]
    return selection.examples(label)


def _label(selection: Selection, ask: Ask | None) -> int:
    try:
        return selection.label()
    except LabelInDoubt as doubt:
        if ask is None:
            raise
        return ask(doubt).position


def _read_columns(
    table: Table, wanted: list[int], as_written: Collection[int], progress: Progress | None
) -> tuple[np.ndarray, dict[int, Column]]:
    """The line numbers of all the rows but totals, and the wanted columns by position."""
    lines = []
    pieces: dict[int, list[Column]] = {at: [] for at in wanted}
    for block, count in mark_totals(table, table.blocks(as_written, False)):
        lines.append(block.lines[:count])
        for at, column in pieces.items():
            column.append(Column.of(table.names[at], block.cells[at][:count]))
        if progress:
            progress(round(1000 * block.done), 1000)
    if not lines:
        hint = (" below its header. If that line is a row, add ", Argument("header", False))
        raise InputError(f"{table.name} has no rows", *(hint if table.has_header else ()))
    return np.concatenate(lines), {at: Column.joined(pieces.pop(at), table.notation.decimal) for at in wanted}


def _built_in(name: str, progress: Progress | None) -> tuple[Table, np.ndarray, dict[int, Column]]:
    if name == "iris":
        features, labels, names = datasets.load_iris()
        classes, codes = np.unique(labels, return_inverse=True)
        label = Column(BUILT_IN[name], codes, classes.tolist())
    else:
        features, labels, names = datasets.load_skin(progress=progress)
        label = Column(BUILT_IN[name], (labels == "skin").astype(np.intp), list(datasets.SKIN_CLASSES))
    columns = [*map(Column, names, features.T.copy()), label]
    header = [column.name for column in columns]
    table = Table(name, header, lambda *_: iter(()), unit="row", label=len(names), only_features=True)
    return table, np.arange(len(labels)) + 1, dict(enumerate(columns))

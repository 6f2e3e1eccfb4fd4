"""Reading training data, from a file or from a built-in set."""

import os
from collections.abc import Callable, Collection, Iterable

import numpy as np

from torchknn import datasets
from torchknn._tables.io.table import Block, Table

from .columns import Column, compacted
from .examples import Examples
from .roles import is_label_name
from .selection import Reading, Selection, chosen_columns
from .totals import without_totals

BUILT_IN = {"iris": "species", "skin": "class"}  # and the names of their labels


def read_examples(
    data: str | os.PathLike[str],
    reading: Reading | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Examples:
    """Read `iris`, `skin`, a file, or `-` for standard input. `progress` follows a download or a long read.

    >>> read_examples("iris", Reading(ignore=["1"], rows=slice(0, 100))).schema.classes
    ['setosa', 'versicolor']
    """
    reading = reading or Reading()
    if data in BUILT_IN:
        return _built_in(str(data), reading, progress)
    from torchknn._tables.io.formats import open_table

    with open_table(data, reading) as table:
        label, ignored, categorical = chosen_columns(table, reading)
        # Any column that may turn out to be the label must keep its spelling.
        named = [at for at, name in enumerate(table.names) if is_label_name(name)]
        wanted = [at for at in range(len(table.names)) if at not in ignored]
        as_written = categorical | ({label} if label is not None else {*named, *wanted[-1:]})
        lines, columns = read_columns(table, table.blocks(as_written, False), wanted, progress)
    return Selection(table, lines, columns, reading).examples()


def read_columns(
    table: Table,
    blocks: Iterable[Block],
    wanted: Collection[int],
    progress: Callable[[int, int], None] | None = None,
) -> tuple[np.ndarray, dict[int, Column]]:
    """The line numbers of all the rows but totals, and the wanted columns by position."""
    lines = []
    pieces: dict[int, list[np.ndarray]] = {at: [] for at in sorted({0, *wanted})}  # the first names a total
    for block in blocks:
        lines.append(block.lines)
        for at, column in pieces.items():
            column.append(compacted(block.cells[at]))
        if progress:
            progress(round(1000 * block.done), 1000)
    if not sum(map(len, lines)):
        hint = " below its header. If that line is a row, add --no-header" if table.has_header else ""
        raise ValueError(f"{table.name} has no rows{hint}")
    columns = {at: Column.of(table.names[at], pieces.pop(at)) for at in list(pieces)}
    return without_totals(table, np.concatenate(lines), columns)


def _built_in(name: str, reading: Reading, progress: Callable[[int, int], None] | None) -> Examples:
    if name == "iris":
        features, labels, names = datasets.load_iris()
        classes, codes = np.unique(labels, return_inverse=True)
        label = Column(BUILT_IN[name], codes, classes.tolist())
    else:
        features, labels, names = datasets.load_skin(progress=progress)
        label = Column(BUILT_IN[name], (labels == "skin").astype(np.intp), list(datasets.SKIN_CLASSES))
    columns = [*map(Column, names, features.T.copy()), label]
    table = Table(
        name, [column.name for column in columns], lambda *_: iter(()), unit="row", label=len(names)
    )
    return Selection(table, np.arange(len(labels)) + 1, dict(enumerate(columns)), reading).examples()

"""Classifying a file of any length, in bounded memory."""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from torchknn._tables import limits
from torchknn._tables.infer.columns import Column, compacted, distinct_texts
from torchknn._tables.infer.queries import Queries, match_columns
from torchknn._tables.io.formats import open_table
from torchknn._tables.io.overwriting import refuse_overwrite
from torchknn._tables.io.table import Hints, Table
from torchknn._tables.io.writing import separator_for, table_writer
from torchknn._util.errors import InputError

from .predictor import Predictor

_RESULT_CELLS = 1 << 22  # rows at a time, times the widest of their matrix, neighbours and probabilities


class Outcome(NamedTuple):
    rows: int
    classified: int
    notes: list[str]


def predict_file(
    predictor: Predictor,
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    hints: Hints | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Outcome:
    """Write each row of `source` to `output`, with its prediction and the classes' probabilities.

    A row that cannot be classified keeps its place, with those cells empty. `-` is standard input or output.
    """
    refuse_overwrite(output, [source], "output")
    schema = predictor.schema
    shown = schema.classes if len(schema.classes) <= limits.CLASSES_IN_FULL else []
    step = max(_RESULT_CELLS // max(schema.offsets[-1], predictor.model.k, len(shown)), 1)
    rows = classified = 0
    with open_table(source, hints, schema.feature_names) as table:
        positions = match_columns(schema, table)
        queries = Queries(schema, table, positions)
        separator = separator_for(output, table.separator)
        decimal = table.notation.decimal if table.notation.known and separator != "," else "."
        with table_writer(output, separator) as write:
            write(
                [
                    [name]
                    for name in _header(table, dict(zip(positions, schema.feature_names, strict=True)), shown)
                ]
            )
            for block in table.blocks(range(len(table.header)), True):
                written = [Column.of(table.names[at], [compacted(block.cells[at])]) for at in positions]
                columns, usable = queries.typed(block.lines, written)
                for start in range(0, len(usable), step):
                    part = slice(start, start + step)
                    matrix = schema.encode(columns, start + np.flatnonzero(usable[part]))
                    results = _results(predictor, matrix, bool(shown), decimal)
                    echoed = [_texts(cells[part], table.unit == "line") for cells in block.cells]
                    write(echoed + [_spread(cells, usable[part]) for cells in results])
                rows += len(usable)
                classified += int(usable.sum())
                if progress:
                    progress(round(1000 * block.done), 1000)
            if rows and not classified:
                raise InputError(f"no row of {table.name} can be classified: {'; '.join(queries.notes)}")
    notes = [] if shown else [f"probabilities are not written for over {limits.CLASSES_IN_FULL:,} classes"]
    return Outcome(rows, classified, queries.notes + notes)


def _header(table: Table, matched: dict[int, str], classes: list[str]) -> list[str]:
    names = (
        table.header if table.has_header else [matched.get(at, name) for at, name in enumerate(table.names)]
    )
    taken = set(names)
    added = ["prediction", *(f"probability_{name}" for name in classes)]
    while not taken.isdisjoint(added):  # The input may be an earlier output.
        added = [f"new_{name}" for name in added]
    return names + added


def _results(predictor: Predictor, matrix: np.ndarray, probabilities: bool, decimal: str) -> list[np.ndarray]:
    """The text of the predictions, and of each class's probabilities."""
    names = np.array(predictor.schema.classes, dtype=object)
    if not probabilities:
        return [names[predictor.predict(matrix)]]
    codes, shares = predictor.predict_with_probabilities(matrix)
    places, texts = distinct_texts(shares.T.ravel())
    spelt = np.array(
        texts if decimal == "." else [text.replace(".", decimal) for text in texts], dtype=object
    )
    return [names[codes], *spelt[places].reshape(shares.T.shape)]


def _spread(cells: np.ndarray, usable: np.ndarray) -> list[str]:
    if len(cells) == len(usable):
        return cells.tolist()
    spread = np.full(len(usable), "", dtype=object)
    spread[usable] = cells
    return spread.tolist()


def _texts(cells: np.ndarray, is_text: bool) -> list[str]:
    if is_text:
        return cells.tolist()
    places, texts = distinct_texts(cells)
    return np.array(texts, dtype=object)[places].tolist()

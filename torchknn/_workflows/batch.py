"""Tables of predictions: for a file of any length in bounded memory, and for the rows of a test."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from torchknn._tables import limits
from torchknn._tables.infer.columns import Column, distinct_texts
from torchknn._tables.infer.queries import open_queries
from torchknn._tables.infer.schema import Schema
from torchknn._tables.io.overwriting import refuse_overwrite
from torchknn._tables.io.table import Hints
from torchknn._tables.io.writing import separator_for, table_writer

from .matrices import Matrix
from .predictor import Predictor, is_unanswered
from .results import Evaluation

_RESULT_CELLS = 1 << 22  # rows at a time, times the widest of their matrix, neighbours and probabilities


class Outcome(NamedTuple):
    rows: int
    classified: int
    abstained: int  # rows that could be read, but had no voter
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
    shown = _shown_classes(schema)
    width = 1 if schema.sparse else schema.offsets[-1]
    step = max(_RESULT_CELLS // max(width, predictor.model.k, len(shown)), 1)
    abstained = 0
    with open_queries(source, schema, hints) as queries:
        separator = separator_for(output, queries.separator)
        decimal = queries.decimal(separator)
        with table_writer(output, separator) as write:
            write([[name] for name in [*queries.header, *_unlike(queries.header, _result_names(shown))]])
            for block in queries.blocks(progress):
                for start in range(0, len(block.usable), step):
                    part = slice(start, start + step)
                    asked = predictor.meeting(block.matrix(part), block.unseen_in(part))
                    predicted, shares = _predict(*asked, len(shown))
                    abstained += int(is_unanswered(predicted).sum())
                    results = [_labels(schema, predicted, decimal), *_numbers(shares.T, decimal)]
                    write(block.texts(part) + [_spread(cells, block.usable[part]) for cells in results])
    notes: list[str] = list(queries.notes)
    if schema.classes and not shown:
        notes.append(f"probabilities are not written for over {limits.CLASSES_IN_FULL:,} classes")
    return Outcome(queries.rows, queries.usable - abstained, abstained, notes)


def check_tested_output(output: str | os.PathLike[str]) -> None:
    """Refuse a name that `write_tested` would."""
    separator_for(output, ",", "predictions")


def write_tested(result: Evaluation, output: str | os.PathLike[str]) -> None:
    """Write each tested row, in its table's order, with its truth, prediction and nearest rows."""
    assert result.grounds is not None
    examples, tested, schema = result.examples, result.tested, result.examples.schema
    columns = [] if schema.sparse else examples.columns
    names = [column.name for column in columns]
    folds = ["fold"] * (len(result.scales) > 1)
    row, *added = _unlike(names, ["row", *folds, "truth", *_result_names(_shown_classes(schema)), "nearest"])
    order = np.argsort(examples.rows[tested.places])
    step = max(_RESULT_CELLS // 8 // (len(names) + len(added) + result.grounds.nearest.shape[1]), 1)
    with table_writer(output, separator_for(output, ",", "predictions")) as write:
        write([[name] for name in [row, *names, *added]])
        for some in np.split(order, range(step, len(order), step)):
            places, nearest = tested.places[some], result.grounds.nearest[some].tolist()
            cells = [
                _numbers(examples.rows[places]),
                *(_values(column.take(places)) for column in columns),
                *(_numbers(tested.fold[some] + 1) for _ in folds),
                _labels(schema, tested.truth[some]),
                _labels(schema, tested.predicted[some]),
                *_numbers(result.grounds.probabilities[some].T),
            ]
            lists = [" ".join(str(row) for row in rows if row >= 0) for rows in nearest]
            write([*(column.tolist() for column in cells), lists])


def _shown_classes(schema: Schema) -> list[str]:
    return schema.classes if len(schema.classes) <= limits.CLASSES_IN_FULL else []


def _result_names(classes: list[str]) -> list[str]:
    return ["prediction", *(f"probability_{name}" for name in classes)]


def _unlike(taken: Sequence[str], names: list[str]) -> list[str]:
    """Names for added columns. The input may be an earlier output."""
    while not set(taken).isdisjoint(names):
        names = [f"new_{name}" for name in names]
    return names


def _predict(predictor: Predictor, matrix: Matrix, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The predictions, and the probabilities if any `classes` are to be shown."""
    if not classes or not matrix.shape[0]:
        return predictor.predict(matrix), np.empty((matrix.shape[0], classes))
    predicted, shares, _ = zip(*predictor.verdicts(matrix), strict=True)
    return np.concatenate(predicted), np.concatenate(shares)


def _labels(schema: Schema, predicted: np.ndarray, decimal: str = ".") -> np.ndarray:
    """The text of classes or estimates; empty for no answer."""
    if schema.task == "regress":
        return _numbers(predicted, decimal)
    return np.array([*schema.classes, ""], dtype=object)[predicted]


def _values(column: Column) -> np.ndarray:
    if column.words is None:
        return _numbers(column.values)
    return np.array([*column.words, ""], dtype=object)[column.values]


def _numbers(values: np.ndarray, decimal: str = ".") -> np.ndarray:
    """The text of each number; empty for NaN."""
    places, texts = distinct_texts(values.ravel())
    texts = texts if decimal == "." else [text.replace(".", decimal) for text in texts]
    return np.array(texts, dtype=object)[places].reshape(values.shape)


def _spread(cells: np.ndarray, usable: np.ndarray) -> list[str]:
    if len(cells) == len(usable):
        return cells.tolist()
    spread = np.full(len(usable), "", dtype=object)
    spread[usable] = cells
    return spread.tolist()

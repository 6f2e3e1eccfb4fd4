"""LIBSVM's format: a label, then `index:value` for each feature that is not 0."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from torchknn._tables import limits
from torchknn._tables.wording import shortened
from torchknn._util.errors import InputError

from .numerals import Notation, to_numbers
from .table import Block, Table, rows_at_a_time
from .text import TextFile

_LINE = re.compile(r"\s*+(?:([^\s:]++)(?!\S))?(?:\s++qid:\d++)?((?:\s*+\d++:[^\s:]++)*+)\s*+", re.A)
_DELIMITED = re.compile(r":\S*[,;|]")
_TIMES = re.compile(r"[^:]*\d:[0-5]\d(?:\s+\d\d?:[0-5]\d)*\s*")
_BLOCK_CHARACTERS = 1 << 20


def is_libsvm(lines: list[str]) -> bool:
    """Whether the first lines with more than a label are in this format, and hold more than times of day."""
    rows = [row for line in lines[:100] if ":" in (row := line.partition("#")[0]) or len(row.split()) > 1]
    fits = [":" in row and bool(_LINE.fullmatch(row)) and not _DELIMITED.search(row) for row in rows]
    return bool(rows) and fits[0] and 2 * sum(fits) >= len(fits) and not all(map(_TIMES.fullmatch, rows))


def feature_name(index: int) -> str:
    return f"feature {index}"


def feature_index(name: str) -> int | None:
    return int(name.split()[1]) if re.fullmatch(r"feature \d+", name) else None


def libsvm_table(file: TextFile) -> Table:
    """A table whose only cells are the labels. Its blocks have the rest as `entries`."""

    def blocks(as_written: Collection[int], keep_empty: bool) -> Iterator[Block]:
        line = 1
        with file.opened() as read:
            while text := read(_BLOCK_CHARACTERS):
                lines, labels, entries = parse_lines(file.name, text, line)
                yield Block(lines, [labels], file.done(), entries)
                line += text.count("\n")

    return Table(file.name, ["label"], blocks, label=0, only_features=True, sparse=True)


def with_columns(table: Table, indices: Collection[int]) -> Table:
    """A LIBSVM table as an ordinary one, with a column for each of these features."""

    def blocks(as_written: Collection[int], keep_empty: bool) -> Iterator[Block]:
        step = rows_at_a_time(len(indices))
        for block in table.blocks(as_written, keep_empty):
            for start in range(0, len(block.lines), step):
                part = block.take(slice(start, start + step))
                values = columns_of(part.entries, indices).toarray(order="F")
                yield part._replace(cells=[*part.cells, *values.T])

    return replace(table, header=["label", *map(feature_name, indices)], blocks=blocks, sparse=False)


def columns_of(entries: Any, indices: Collection[int]) -> Any:
    """The CSR matrix of these features."""
    if isinstance(indices, range):
        return entries[:, indices.start : indices.stop]
    return columns_of(entries, range(max(indices) + 1))[:, list(indices)]


def columns_outside(entries: Any, indices: range) -> Any:
    """The CSR matrix of all but these features."""
    from scipy.sparse import hstack

    return hstack([entries[:, : indices.start], entries[:, indices.stop :]], format="csr")


def stacked(matrices: Collection[Any]) -> Any:
    from scipy.sparse import vstack

    return vstack(list(matrices), format="csr")


def parse_lines(name: str, text: str, first_line: int) -> tuple[np.ndarray, np.ndarray, Any]:
    """The line numbers and labels of the rows, and a CSR matrix with a column for each possible index."""
    from scipy.sparse import csr_matrix

    lines, labels, pairs = [], [], []
    for line, written in enumerate(text.split("\n"), first_line):
        if row := written.partition("#")[0].strip():
            if not (found := _LINE.fullmatch(row)):
                raise InputError(f"{name}, line {line}: LIBSVM needs a label and then index:value pairs")
            if "," in (found[1] or ""):
                raise InputError(f"{name}, line {line}: this is multi-label LIBSVM, which cannot be read")
            lines.append(line)
            labels.append(found[1] or "")
            pairs.append(found[2])
    starts = np.cumsum([0, *(row.count(":") for row in pairs)])
    words = " ".join(pairs).replace(":", " ").split()

    def refuse(faulty: np.ndarray, fault: str) -> None:
        if faulty.any():
            at = int(faulty.argmax())
            line, pair = lines[np.searchsorted(starts, at, "right") - 1], ":".join(words[2 * at : 2 * at + 2])
            raise InputError(f"{name}, line {line}: {shortened(pair)!r} {fault}")

    indices, values = _numbers(words).reshape(-1, 2).T
    refuse(~np.isfinite(values), "has no finite number for a value")
    refuse(indices > limits.SPARSE_INDEX, f"is past the limit of {limits.SPARSE_INDEX:,} for an index")
    shape = len(lines), limits.SPARSE_INDEX + 1
    entries = csr_matrix((values.copy(), indices.astype(np.int32), starts), shape)
    entries.sort_indices()
    if not entries.has_canonical_format:
        keys = np.repeat(np.arange(len(lines)), np.diff(starts)) * shape[1] + indices
        refuse(~np.isin(np.arange(len(keys)), np.unique(keys, return_index=True)[1]), "repeats an index")
    return np.array(lines, dtype=np.intp), np.array(labels, dtype=object), entries


def _numbers(words: list[str]) -> np.ndarray:
    """The words as float64, with NaN for any that is no number."""
    try:
        return np.fromiter(map(float, words), np.float64, len(words))
    except ValueError:
        return to_numbers(words, Notation(known=True))

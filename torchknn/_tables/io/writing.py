"""Writing a table as CSV or TSV, a block at a time."""

import gzip
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from torchknn._util.atomic import writing
from torchknn._util.errors import Argument, InputError

from .numerals import is_numeral
from .units import split_unit

_OTHER_FORMATS = {
    ".xlsx",
    ".xls",
    ".ods",
    ".parquet",
    ".npz",
    ".npy",
    ".arff",
    ".json",
    ".zip",
    ".bz2",
    ".xz",
}
_FORMULA_STARTS = ("=", "+", "-", "@")
# Finds a cell that may need an apostrophe, in a column joined by line ends, without a look at each.
_SUSPECT = re.compile(r"\n[ \t\r]*(?:[=@]|[+-](?![0-9]+(?:[.,][0-9]*)?(?:[eE][+-]?[0-9]{1,4})?\n))")


def separator_for(path: str | os.PathLike[str], usual: str, argument: str = "output") -> str:
    """Tabs for .tsv. Otherwise semicolons if those are `usual`, as in much of the world, and else commas."""
    suffix = Path(os.fspath(path).lower().removesuffix(".gz")).suffix
    if suffix in _OTHER_FORMATS:
        raise InputError(
            Argument(argument), f": predictions are written as text, not {suffix}. Name a .csv or .tsv file"
        )
    return "\t" if suffix in (".tsv", ".tab") else ";" if usual == ";" else ","


@contextmanager
def table_writer(
    path: str | os.PathLike[str], separator: str
) -> Iterator[Callable[[Sequence[list[str]]], None]]:
    """Yield a function that appends rows, given column by column. `-` is standard output."""
    with ExitStack() as stack:
        file: BinaryIO | gzip.GzipFile
        if path == "-":
            file = sys.stdout.buffer
        else:
            file = stack.enter_context(writing(path))
            if os.fspath(path).lower().endswith(".gz"):
                file = stack.enter_context(gzip.GzipFile("", "wb", 1, file))

        def write(columns: Sequence[list[str]]) -> None:
            if columns[0]:
                rows = zip(*(_escaped(cells, separator) for cells in columns), strict=True)
                file.write(("\n".join(map(separator.join, rows)) + "\n").encode())

        yield write
        file.flush()


def _escaped(cells: list[str], separator: str) -> list[str]:
    """Cells that a spreadsheet reads back as the same text, and never as a formula."""
    joined = "\n".join(["", *cells, ""])
    if any(start in joined for start in _FORMULA_STARTS) and _SUSPECT.search(joined):
        cells = [f"'{cell}" if _is_formula(cell) else cell for cell in cells]
    if separator in joined or '"' in joined or "\r" in joined or joined.count("\n") > len(cells) + 1:
        special = re.compile(f'["\r\n{separator}]')
        cells = ['"' + cell.replace('"', '""') + '"' if special.search(cell) else cell for cell in cells]
    return cells


def _is_formula(cell: str) -> bool:
    """Signs alone, as in `+` or `+/-`, compute nothing; nor does a number such as `-5%`."""
    text = cell.strip()
    if not text.startswith(_FORMULA_STARTS) or not text.strip("=+-@/*<> "):
        return False
    return not is_numeral(split_unit(text)[0])

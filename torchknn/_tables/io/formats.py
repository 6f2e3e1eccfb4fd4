"""Opening a table. The format is recognised by content, whatever the file's name."""

import csv
import gzip
import importlib
import os
import shutil
import sys
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import islice
from types import ModuleType
from typing import IO, Any, cast

import numpy as np

from torchknn._util.errors import InputError

from .cells import spelt
from .delimited import text_table
from .table import Block, Hints, Table, check_width, find_named

_BLOCK_CELLS = 1 << 21


@contextmanager
def open_table(
    path: str | os.PathLike[str], hints: Hints | None = None, expected: Collection[str] = ()
) -> Iterator[Table]:
    """Open a file, or standard input for `-`.

    Any column names that are `expected` help to tell whether a text table or sheet has a header.
    """
    hints = hints or Hints()
    name = "standard input" if path == "-" else os.fspath(path)
    with ExitStack() as stack:
        raw = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        if path == "-" or not raw.seekable():
            pipe, raw = raw, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, raw)
        file, done = raw, _share_read(raw)
        try:
            if _start(file).startswith(b"\x1f\x8b"):
                file = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=raw, mode="rb")))
            start = _start(file)
            members = zipfile.ZipFile(file).namelist() if start.startswith(b"PK\x03\x04") else []
            if hints.sheet is not None and "xl/workbook.xml" not in members:
                raise InputError(f"{name} is not an .xlsx workbook, so it has no sheet {hints.sheet!r}")
            if start.startswith(b"PAR1"):
                yield _parquet(name, file)
            elif "xl/workbook.xml" in members:
                yield _workbook(name, file, stack, hints, expected)
            elif start.startswith(b"\x93NUMPY") or any(member.endswith(".npy") for member in members):
                yield _arrays(name, file)
            elif members:
                raise InputError(
                    f"{name} is a zip archive, but not .xlsx or .npz. Unzip it, or save it as CSV"
                )
            elif start.startswith(b"\xd0\xcf\x11\xe0"):
                raise InputError(f"{name} is an old or encrypted Excel file. Save it as .xlsx or CSV")
            else:
                yield text_table(name, file, done, hints, expected)
        except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{name} is damaged or cut short: {error}") from None


def _start(file: IO[bytes]) -> bytes:
    file.seek(0)
    start = file.read(8)
    file.seek(0)
    return start


def _share_read(file: IO[bytes]) -> Callable[[], float]:
    size = max(file.seek(0, os.SEEK_END), 1)
    return lambda: file.tell() / size


def _optional(module: str, extra: str, name: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ImportError(
            f"reading {name} needs the {extra} extra: pip install {module.partition('.')[0]}"
        ) from None


@contextmanager
def _reading(name: str, kind: str) -> Iterator[None]:
    """Other libraries' readers raise errors of many types on a damaged file."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise InputError(f"{name} cannot be read as {kind}: {error}") from None


def _workbook(name: str, file: IO[bytes], stack: ExitStack, hints: Hints, expected: Collection[str]) -> Table:
    """One visible sheet, by way of text: sheets have titles and gaps just as text has."""
    openpyxl = _optional("openpyxl", "excel", name)
    text = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8-sig", newline=""))  # noqa: SIM115
    with _reading_workbook(name):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        widths = {
            sheet.title: [len(cells) for cells in islice(_sheet_rows(sheet), 100) if cells]
            for sheet in book.worksheets
            if sheet.sheet_state == "visible"
        }
        # A cover sheet has a line or two, or a single column.
        used = max(widths, key=lambda title: (sum(w > 1 for w in widths[title]) > 2, bool(widths[title])))
    if hints.sheet is not None:
        used = list(widths)[find_named(list(widths), hints.sheet, f"{name} has no sheet {hints.sheet!r}")]
    with _reading_workbook(name):
        width = _copy_sheet(book[used], text, "," if hints.decimal == "comma" else ".")
    others = [f"sheet {title!r}" for title in widths if widths[title] and title != used]
    if others:
        name += f" (sheet {used!r}, one of {len(others) + 1})"
    copy = cast(IO[bytes], text.buffer)
    table = text_table(name, copy, _share_read(copy), hints, expected, width)
    return replace(table, unit="row", left_out=table.left_out + others)


@contextmanager
def _reading_workbook(name: str) -> Iterator[None]:
    with _reading(name, "an Excel workbook"), warnings.catch_warnings(action="ignore", category=UserWarning):
        yield


def _copy_sheet(sheet: Any, text: IO[str], decimal: str) -> int:
    """Write a sheet as CSV, and give its width. In quotes, a cell that starts with # is no comment."""
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    gap = width = 0
    for cells in _sheet_rows(sheet, decimal):
        if cells:
            writer.writerows([[""]] * gap + [cells])
        gap, width = 0 if cells else gap + 1, max(width, len(cells))
    text.flush()
    return width


def _sheet_rows(sheet: Any, decimal: str = ".") -> Iterator[list[str]]:
    """Each row's cells, up to the last that is filled."""
    sheet.reset_dimensions()  # Some programs record a wrong size.
    for row in sheet.iter_rows(values_only=True):
        cells = [
            spelt(value).replace(".", decimal) if type(value) is float else spelt(value) for value in row
        ]
        while cells and not cells[-1]:
            cells.pop()
        yield cells


def _parquet(name: str, file: IO[bytes]) -> Table:
    parquet = _optional("pyarrow.parquet", "parquet", name)
    types = importlib.import_module("pyarrow.types")
    with _reading(name, "Parquet"):
        source = parquet.ParquetFile(file)
    names = source.schema_arrow.names

    def cells(column: Any) -> np.ndarray:
        plain = (
            types.is_floating(column.type)
            or types.is_string(column.type)
            or types.is_large_string(column.type)
        )
        if plain or (types.is_integer(column.type) and not column.null_count):
            return column.to_numpy(zero_copy_only=False)
        return np.fromiter(column.to_pylist(), dtype=object, count=len(column))

    def blocks(as_written: Collection[int], keep_empty: bool) -> Iterator[Block]:
        start = 0
        with _reading(name, "Parquet"):
            for batch in source.iter_batches(_block_rows(len(names))):
                lines = np.arange(start + 1, (start := start + len(batch)) + 1)
                yield Block(lines, list(map(cells, batch.columns)), start / max(source.metadata.num_rows, 1))

    return Table(name, names, blocks, unit="row")


def _arrays(name: str, file: IO[bytes]) -> Table:
    """An .npz with `X` and perhaps `y`, or an .npy with the table alone."""
    file.seek(0)
    with _reading(name, "NumPy arrays (arrays of objects are pickles, which are never loaded)"):
        stored = np.load(file, allow_pickle=False)
        keys = [] if isinstance(stored, np.ndarray) else list(stored)
        X = stored if isinstance(stored, np.ndarray) else stored.get("X" if "X" in keys else "x")
        y = stored["y"] if "y" in keys else None
    if X is None:
        raise InputError(f"{name} needs arrays named X and y, but has {', '.join(keys)}")
    if X.ndim == 0 or X.size == 0 or X.dtype.kind not in "biufUS":
        raise InputError(
            f"{name}: X must be rows of real numbers, but has shape {X.shape} and type {X.dtype}"
        )
    if y is not None and y.shape not in ((len(X),), (len(X), 1)):
        raise InputError(
            f"{name}: y must hold a label for each of X's {len(X):,} rows, but has shape {y.shape}"
        )
    X = (X.view(np.uint8) if X.dtype == bool else X).reshape(len(X), -1)
    width = X.shape[1]
    check_width(name, width)

    def blocks(as_written: Collection[int], keep_empty: bool) -> Iterator[Block]:
        step = _block_rows(width)
        for start in range(0, len(X), step):
            stop = min(start + step, len(X))
            labels = [] if y is None else [y[start:stop].ravel()]
            yield Block(np.arange(start, stop) + 1, [*X[start:stop].T.copy(), *labels], stop / len(X))

    return Table(
        name,
        [""] * (width + (y is not None)),
        blocks,
        unit="row",
        label=None if y is None else width,
        only_features=y is not None,
    )


def _block_rows(width: int) -> int:
    return min(max(_BLOCK_CELLS // max(width, 1), 2048), 1 << 17)

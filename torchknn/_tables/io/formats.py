"""Opening a table. The format is recognised by content, whatever the file's name."""

import gzip
import os
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, cast

from torchknn._util.errors import InputError

from .arrays import numpy_table, parquet_table
from .delimited import text_table
from .table import Hints, Table, share_read
from .text import TextFile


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
        file, done = raw, share_read(raw)
        try:
            if _start(file).startswith(b"\x1f\x8b"):
                file = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=raw, mode="rb")))
            start = _start(file)
            members = zipfile.ZipFile(file).namelist() if start.startswith(b"PK\x03\x04") else []
            if hints.sheet is not None and "xl/workbook.xml" not in members:
                raise InputError(f"{name} is not an .xlsx workbook, so it has no sheet {hints.sheet!r}")
            if start.startswith(b"PAR1"):
                yield parquet_table(name, file)
            elif "xl/workbook.xml" in members:
                from .excel import excel_table

                yield excel_table(name, file, stack, hints, expected)
            elif start.startswith(b"\x93NUMPY") or any(member.endswith(".npy") for member in members):
                yield numpy_table(name, file)
            elif members:
                raise InputError(
                    f"{name} is a zip archive, but not .xlsx or .npz. Unzip it, or save it as CSV"
                )
            elif start.startswith(b"\xd0\xcf\x11\xe0"):
                raise InputError(f"{name} is an old or encrypted Excel file. Save it as .xlsx or CSV")
            else:
                yield text_table(TextFile(name, file, done, hints.encoding), hints, expected)
        except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{name} is damaged or cut short: {error}") from None


def _start(file: IO[bytes]) -> bytes:
    file.seek(0)
    start = file.read(8)
    file.seek(0)
    return start

"""One sheet of an .xlsx workbook, by way of text: sheets have titles and gaps just as text has."""

import csv
import posixpath
import re
import tempfile
import zipfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from typing import IO, Any, cast
from xml.etree import ElementTree

from torchknn._tables import limits
from torchknn._util.errors import InputError

from .cells import spelt
from .delimited import text_table
from .foreign import optional_module, reading_as
from .table import Hints, Table, find_named, share_read
from .text import TextFile

_KIND = "an Excel workbook"
_FILLED_CELL = re.compile(rb""" r=["']([A-Z]+)([0-9]+)["'][^>/]*+>(?!</)""")


def excel_table(
    name: str, file: IO[bytes], stack: ExitStack, hints: Hints, expected: Collection[str]
) -> Table:
    """The sheet in the `hints`, or else the first visible one with a table."""
    calamine = optional_module("python_calamine", "excel", name)
    with reading_as(name, _KIND):
        archive = zipfile.ZipFile(file)
        _check_inflation(name, archive)
        parts = _visible_sheets(archive)
        file.seek(0)
        book = calamine.load_workbook(file)
        filled = [title for title, part in parts.items() if any(_filled_cells(archive, part))]

        def load(title: str) -> Any:
            _check_extent(f"{name}, sheet {title!r}", archive, parts[title])
            return book.get_sheet_by_name(title, load_merged_cells=False)

        if hints.sheet is None:
            sheet = next(filter(_holds_a_table, map(load, parts)), None) or load((filled or list(parts))[0])
        else:
            sheet = load(
                list(parts)[find_named(list(parts), hints.sheet, f"{name} has no sheet {hints.sheet!r}")]
            )
    text = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8", newline=""))  # noqa: SIM115
    width = _copy_sheet(sheet, text, "," if hints.decimal == "comma" else ".")
    others = [f"sheet {title!r}" for title in filled if title != sheet.name]
    if others:
        name += f" (sheet {sheet.name!r}, one of {len(others) + 1})"
    copy = cast(IO[bytes], text.buffer)
    table = text_table(TextFile(name, copy, share_read(copy), "utf-8"), hints, expected, width)
    return replace(table, unit="row", left_out=table.left_out + others)


def _holds_a_table(sheet: Any) -> bool:
    """A cover sheet has a line or two, or a single column."""
    return sum(len(cells) > 1 for cells in islice(_rows(sheet), 100)) > 2


def _rows(sheet: Any, decimal: str = ".") -> Iterator[list[str]]:
    """The text of each row's cells, from column A to the last that is filled."""
    margin = [""] * sheet.start[1] if sheet.start else []
    for row in sheet.iter_rows(preserve_errors=True) if sheet.start else ():
        if row.count("") == len(row):
            yield []
            continue
        while row[-1] == "":
            row.pop()
        yield margin + [
            repr(cell).removesuffix(".0").replace(".", decimal)
            if type(cell) is float
            else spelt(getattr(cell, "value", cell))  # An error, such as #N/A, has its text there.
            for cell in row
        ]


def _copy_sheet(sheet: Any, text: IO[str], decimal: str) -> int:
    """Write a sheet as CSV, and give its width. In quotes, a cell that starts with # is no comment."""
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    width = 0
    for cells in _rows(sheet, decimal):
        writer.writerow(cells)
        width = max(width, len(cells))
    text.flush()
    return width


def _visible_sheets(archive: zipfile.ZipFile) -> dict[str, str]:
    """The member of the archive that holds each visible worksheet."""
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    members = {
        link.get("Id"): posixpath.normpath(posixpath.join("/xl", link.attrib["Target"]))[1:]
        for link in links
        if link.attrib["Type"].endswith("/worksheet")
    }
    return {
        sheet.attrib["name"]: members[value]
        for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/*")
        for key, value in sheet.items()
        if key.endswith("}id") and value in members and sheet.get("state", "visible") == "visible"
    }


def _filled_cells(archive: zipfile.ZipFile, member: str) -> Iterator[list[tuple[bytes, bytes]]]:
    """The column letters and row numbers of a sheet's cells, a few at a time."""
    with archive.open(member) as xml:
        tail = b""
        while piece := xml.read(1 << 20):
            yield _FILLED_CELL.findall(tail + piece)
            tail = piece[-200:]


def _check_inflation(name: str, archive: zipfile.ZipFile) -> None:
    for member in archive.infolist():
        if member.file_size > max(limits.LINE_CHARACTERS, limits.INFLATION * member.compress_size):
            raise InputError(
                f"{name} unpacks to {member.file_size:,} bytes from {member.compress_size:,}, past the limit "
                f"of {limits.INFLATION} times its size. Delete any huge cell, or save the table as CSV"
            )


def _check_extent(name: str, archive: zipfile.ZipFile, member: str) -> None:
    """The reader holds the whole rectangle around a sheet's cells, so one far-off cell could fill memory."""
    count, height, letters = 0, 0, {b"A"}
    for cells in filter(None, _filled_cells(archive, member)):
        count += len(cells)
        height = max(height, int(cells[-1][1]))
        letters.update(column for column, _ in cells)
    last = max(letters, key=lambda column: (len(column), column)).decode()
    width = sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(last)))
    if height * width > limits.EMPTY_SHEET_CELLS + 10 * count:
        raise InputError(
            f"{name} reaches to row {height:,} and column {last}, and is nearly all empty, which is past the "
            "limit. Delete the cells that lie far from the table"
        )

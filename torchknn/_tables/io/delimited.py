"""Opening a table of text."""

import re
from collections.abc import Collection, Iterator
from functools import partial

from torchknn._tables import limits
from torchknn._tables.wording import counted
from torchknn._util.errors import InputError

from .arff import arff_layout, is_arff, plain_arff_rows
from .layout import find_layout
from .libsvm import is_libsvm, libsvm_table
from .orange import orange_layout
from .table import Block, Hints, Table, check_width
from .text import TextFile

BLOCK_CHARACTERS = 1 << 21
_BLOCK_ROWS = 4000  # at least, or the cost of each column of a wide table would add up


def text_table(file: TextFile, hints: Hints, expected: Collection[str], sheet_width: int = 0) -> Table:
    """A file of delimited text, or in the format of LIBSVM, Weka or Orange."""
    name, lines = file.name, _first_lines(file)
    if not sheet_width and is_libsvm(lines):
        return libsvm_table(file)
    if arff := is_arff(lines):
        with file.opened() as read:
            layout = arff_layout(name, iter(partial(read, 0), ""))
    else:
        layout = orange_layout(name, lines) or find_layout(name, lines, hints, expected, sheet_width)
    left_out = [f"{counted(layout.titles, 'line')} above the table"] if layout.titles else []

    def blocks(as_written: Collection[int], keep_empty: bool) -> Iterator[Block]:
        from .parsing import Parser  # and so pandas, which a refusal need not wait for

        parser = Parser(name, layout, as_written, keep_empty)
        size = max(BLOCK_CHARACTERS, min(_BLOCK_ROWS * len(lines[-1]), 8 * BLOCK_CHARACTERS))
        with file.opened() as read:
            for _ in range(layout.start):
                read(0)
            pieces = iter(partial(read, size), "")
            for rows in parser.rows(plain_arff_rows(name, pieces) if arff else pieces):
                yield Block(*rows, file.done())
        if parser.comments and not arff:
            table.leave_out(f"{counted(parser.comments, 'comment')} (starting with {layout.comment})")

    table = Table(
        name,
        layout.header,
        blocks,
        layout.separator,
        layout.notation,
        categorical=layout.categorical,
        label=layout.label,
        ignored=layout.ignored,
        varied=layout.varied,
        left_out=left_out,
        encoding=file.unusual_encoding,
    )
    return table


def _first_lines(file: TextFile) -> list[str]:
    """Enough lines to judge the layout by, however many comments come first."""
    lines: list[str] = []
    rows = characters = 0
    with file.opened() as read:
        while (rows < 5 or (rows < 1000 and characters < 1 << 17)) and (line := read(0)):
            lines.append(line)
            if len(line) > limits.COLUMNS and '"' not in line:  # Splitting such a line would take long.
                check_width(file.name, 1 + max(map(line.count, ",;|")))
            if line.strip() and not line.startswith(("# ", "%")):
                rows += 1
                characters += len(line)
    start = "".join(lines[:100])[:4096]
    if len(re.findall(r"[\x00-\x08\x0e-\x1a]", start)) > 1 + len(start) // 20:
        raise file.not_text()
    if re.match(r'\s*[\[{]\s*["\[{]', start):
        raise InputError(f"{file.name} is JSON, not a table. Save it as CSV")
    return lines

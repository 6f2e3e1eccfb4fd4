"""The header of Weka's ARFF format. The rows below it are delimited text."""

import re
from itertools import islice
from typing import IO

from torchknn._util.errors import InputError

from .layout import WHITESPACE, Layout

_ATTRIBUTE = re.compile(r"""@attribute\s+(?:'((?:[^'\\]|\\.)*)'|"([^"]*)"|([^\s{]+))\s*(\S.*)""", re.I)


def is_arff(lines: list[str]) -> bool:
    return (
        next((line for line in map(str.strip, lines) if line[:1] not in "%"), "")
        .lower()
        .startswith("@relation")
    )


def arff_layout(name: str, text: IO[str]) -> tuple[Layout, frozenset[int]]:
    """The layout of the rows, and which columns are nominal."""
    names: list[str] = []
    kinds: list[str] = []
    start = 0
    for start, line in enumerate(map(str.strip, text), 1):
        if found := _ATTRIBUTE.fullmatch(line):
            names.append(re.sub(r"\\(.)", r"\1", found[1] or found[2] or found[3] or ""))
            kinds.append(found[4].lower())
        elif line.lower().startswith("@data"):
            break
        elif line[:1] not in "%" and not line.lower().startswith("@relation"):
            raise InputError(f"{name}, line {start}: ARFF needs @attribute or @data here")
    rows = [line for line in islice(map(str.strip, text), 1000) if line[:1] not in "%"]
    if not names or not rows:
        raise InputError(f"{name} has no rows")
    if any(row.startswith("{") for row in rows) or any(kind.startswith("relational") for kind in kinds):
        raise InputError(
            f"{name} is sparse or relational ARFF, which cannot be read. Save it as plain ARFF or CSV"
        )
    quote = re.search("['\"]", "".join(rows))
    layout = Layout(
        names,
        start,
        "," if "," in rows[0] else WHITESPACE,
        text_columns={
            at for at, kind in enumerate(kinds) if not kind.startswith(("numeric", "real", "integer"))
        },
        quote=quote[0] if quote else "'",
        escape="\\",
        comment="%",
    )
    return layout, frozenset(at for at, kind in enumerate(kinds) if kind.startswith("{"))

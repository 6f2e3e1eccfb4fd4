"""The header of Weka's ARFF format. The rows below it are delimited text."""

import re
from collections.abc import Iterator
from itertools import islice

from torchknn._util.errors import InputError

from .layout import Layout
from .records import WHITESPACE

_ATTRIBUTE = re.compile(r"""@attribute\s+(?:'((?:[^'\\]|\\.)*)'|"([^"]*)"|([^\s{]+))\s*(\S.*)""", re.I)
_UNREADABLE = {
    "sparse ARFF": re.compile(r"^ *\{", re.M),
    "ARFF with row weights": re.compile(r"[, ]\{ *[0-9.eE+-]+ *\} *$", re.M),
}


def is_arff(lines: list[str]) -> bool:
    first = next((line for line in map(str.strip, lines) if line[:1] not in "%"), "")
    return first.lower().startswith("@relation")


def arff_layout(name: str, lines: Iterator[str]) -> Layout:
    names: list[str] = []
    kinds: list[str] = []
    start = 0
    for start, line in enumerate(map(str.strip, lines), 1):
        if found := _ATTRIBUTE.fullmatch(line):
            names.append(re.sub(r"\\(.)", r"\1", found[1] or found[2] or found[3] or ""))
            kinds.append(found[4].lower())
            if kinds[-1].startswith("relational"):
                raise _unreadable(name, "relational ARFF")
        elif line.lower().startswith("@data"):
            break
        elif line[:1] not in "%" and not line.lower().startswith("@relation"):
            raise InputError(f"{name}, line {start}: ARFF needs @attribute or @data here")
    rows = [line for line in islice(map(str.strip, lines), 1000) if line[:1] not in "%"]
    if not names or not rows:
        raise InputError(f"{name} has no rows")
    quote = re.search("['\"]", "".join(rows))
    nominal = frozenset(at for at, kind in enumerate(kinds) if kind.startswith("{"))
    return Layout(
        names,
        start,
        "," if "," in rows[0] else WHITESPACE,
        text_columns={
            at for at, kind in enumerate(kinds) if not kind.startswith(("numeric", "real", "integer"))
        },
        quote=quote[0] if quote else "'",
        escape="\\",
        comment="%",
        categorical=nominal,
        label=len(names) - 1 if len(names) - 1 in nominal else None,
    )


def plain_arff_rows(name: str, pieces: Iterator[str]) -> Iterator[str]:
    """Pass the text on, but refuse the kinds of row that would be misread as plain ones."""
    for text in pieces:
        for kind, pattern in _UNREADABLE.items():
            if "{" in text and pattern.search(text):
                raise _unreadable(name, kind)
        yield text


def _unreadable(name: str, kind: str) -> InputError:
    return InputError(f"{name} is {kind}, which cannot be read. Save it as plain ARFF or CSV")

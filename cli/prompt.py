"""The prompt of `predict`: a point a line, with `help` and `quit`."""

import sys
from collections.abc import Iterator

from torchknn._tables.infer.points import Point, parse_point
from torchknn._tables.infer.schema import Schema
from torchknn._tables.io.cells import folded
from torchknn._tables.wording import listed
from torchknn._util.errors import BadInput
from torchknn._workflows.answers import Ranges

from . import terminal
from .views import answers as view

_ENDINGS = ("quit", "exit", "q")
_HELP = ("help", "h", "?", "list", "categories")


def typed_points(schema: Schema, ranges: Ranges, decimal: str | None) -> Iterator[Point]:
    """Each point from standard input, until a blank line, `quit` or the end."""
    terminal.show(view.features(schema, ranges), terminal.err)
    while line := _next_line().strip():
        try:  # A point comes first, as a category may be called help.
            point = parse_point(schema, line, decimal)
        except BadInput as error:
            word, _, rest = line.partition(" ")
            if line.lower() in _ENDINGS:
                return
            if word.lower() in _HELP and (not rest or word != "?"):
                _help(schema, ranges, rest.strip(), word.lower())
            else:
                terminal.error(error.message)
        else:
            yield point


def _next_line() -> str:
    return terminal.ask("point> ") if sys.stdin.isatty() else sys.stdin.readline()


def _help(schema: Schema, ranges: Ranges, name: str, word: str) -> None:
    names, name = ([], "") if schema.sparse else (schema.feature_names, name)
    if name:
        asked = [at for at, known in enumerate(names) if folded(known) == folded(name)]
    else:
        lists = word in ("list", "categories") and not schema.sparse
        asked = [at for at, feature in enumerate(schema.features) if feature.categories] if lists else []
    if asked:
        terminal.show([view.feature_help(schema.features[at], ranges) for at in asked], terminal.err)
    elif name:
        terminal.error(f"there is no feature {name!r}. They are {listed(names, 20)}")
    else:
        terminal.show(view.features(schema, ranges), terminal.err)

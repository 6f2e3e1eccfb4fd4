"""The parts of a result, which the terminal and the HTML page each show in their own way."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

Tone = Literal["plain", "strong", "good", "bad", "faint", "warning"]


class Toned(NamedTuple):
    text: str
    tone: Tone = "plain"


Cell = str | Toned


class Line:
    """A sentence, in parts."""

    def __init__(self, *parts: Cell) -> None:
        self.parts = [toned(part) for part in parts]


class Command(NamedTuple):
    """A line to copy, which is never wrapped."""

    title: str
    text: str


class Grid(NamedTuple):
    """A table. Columns are set to the right, as numbers are, except those in `left`."""

    title: str | None
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    left: Collection[int] = (0,)


Block = Line | Command | Grid


def toned(cell: Cell) -> Toned:
    return cell if isinstance(cell, Toned) else Toned(cell)


def warning(text: str) -> Line:
    return Line(Toned(text, "warning"))

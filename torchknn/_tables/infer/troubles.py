"""What can be amiss in a new row, and the count of such rows that the user is told."""

from collections import Counter

import numpy as np

from torchknn._tables.io.table import Table
from torchknn._tables.wording import counted, shortened
from torchknn._util.errors import Argument, Message

from .columns import Column
from .kinds import describe_stray

UNLABELLED = Message("with no label")
STRAY = Message("for a value that is no usable number")
GAP = Message("for a missing value; training with ", Argument("impute", True), " would fill it")
UNSEEN = Message("with a category that no training row has")
TWIN = Message("with a category that the training rows spell differently")
_FATAL = (UNLABELLED, STRAY, GAP)  # A row that has several counts for the first.


class Troubles:
    """Tallies the troubles of a table's rows, a block at a time: `start`, any number of `add`, `finish`."""

    def __init__(self, table: Table, fate: str) -> None:
        self.table = table
        self.fate = fate  # of a row that is not usable, in words
        self.strays: dict[int, Message] = {}  # the first in each column
        self._rows: Counter[Message] = Counter()
        self._first_case: dict[Message, Message] = {}

    def start(self, lines: np.ndarray, count: int) -> None:
        """Begin a block, of which only the first `count` rows matter."""
        self._lines = lines
        self._wanted = np.arange(len(lines)) < count
        self._masks = {trouble: np.zeros(len(lines), dtype=bool) for trouble in (*_FATAL, UNSEEN, TWIN)}

    def add(self, trouble: Message, rows: np.ndarray, position: int, written: Column, unit: str = "") -> None:
        """Record a mask of rows with a trouble in one column."""
        rows = rows & self._wanted & ~self._masks[UNLABELLED]
        if not rows.any():
            return
        self._masks[trouble] |= rows
        row = int(rows.argmax())
        case = Message(self.table.where(self._lines[row], position))
        if trouble is STRAY:
            case = Message(case, ": ", describe_stray(written.word(row), self.table.notation, unit))
            self.strays.setdefault(position, case)
        elif trouble not in _FATAL:
            case = Message(f"{case}: {shortened(written.word(row))!r}")
        self._first_case.setdefault(trouble, case)

    def finish(self) -> np.ndarray:
        """A mask of the block's usable rows."""
        usable = self._wanted
        for trouble, rows in self._masks.items():
            self._rows[trouble] += int(np.count_nonzero(rows & usable))
            if trouble in _FATAL:
                usable &= ~rows
        return usable

    def notes(self) -> list[Message]:
        notes = []
        for trouble, rows in (+self._rows).items():
            subject = counted(rows, "row") + (f" {self.fate}, " if trouble in _FATAL else " ")
            notes.append(Message(subject, trouble, " (see ", self._first_case[trouble], ")"))
        return notes

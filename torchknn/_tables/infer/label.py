"""Which column is the label, and whether it holds classes or a measurement."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from torchknn._tables.io.table import Table
from torchknn._tables.names import are_alike, is_code_name, is_label_name, is_outcome_name, is_verdict_name
from torchknn._tables.wording import counted, shortened
from torchknn._util.errors import Argument, InputError

from .columns import Column, is_whole
from .exclusions import is_mostly_empty

_FEW_CLASSES = 20
_MOST_CANDIDATES = 7
_FEW_NAMELESS = 4  # columns; among more, the last does not stand out


class Candidate(NamedTuple):
    """A column that may be the label."""

    name: str
    position: int
    description: str


class LabelInDoubt(InputError):
    """No column is clearly the label. The `candidates` come likeliest first, and include the last column."""

    def __init__(self, table: Table, reason: str, candidates: list[Candidate]) -> None:
        self.reason = f"{table.name}: cannot tell which column is the label, since {reason}"
        self.candidates = candidates
        described = ", ".join(f"{shortened(name)} ({description})" for name, _, description in candidates)
        example = Argument("label", table.handle(candidates[0].position))
        super().__init__(f"{self.reason}. Candidates: {described}. Choose one, for example with ", example)


def is_measurement(column: Column, named: bool) -> bool:
    """Whether a label is an amount, and no rating or code. `named` tells if it has a name of its own."""
    if column.words is not None:
        return False
    values, counts = np.unique(column.present.astype(np.float64), return_counts=True)
    if len(values) <= 2 or len(values) <= min(_FEW_CLASSES, counts.sum() / 2):
        return False
    if column.unit or not is_whole(values):
        return True
    # Classes tend to be alike in size, while the extremes of a measurement are rare.
    even = 2 <= counts.min() >= counts.max() / 2
    if even or np.abs(values).max() <= 10 or is_code_name(column.name):
        return False
    numbered = values[0] in (0, 1) and values[-1] - values[0] < 1.5 * len(values)
    return not numbered or (named and not is_label_name(column.name) and len(values) > _FEW_CLASSES)


def guess_label(table: Table, columns: Mapping[int, Column], task: str, passed_over: Column | None) -> int:
    """The position of the label among the usable `columns`; or `LabelInDoubt`.

    `passed_over` is a last column that is not usable, as it holds free text.
    """
    named = [at for at, column in columns.items() if is_label_name(column.name)]
    if len(named) == 1:
        return named[0]
    if not named and table.label is not None and table.label in columns:
        return table.label
    contenders = _Contenders(table, columns, task)
    guess = contenders.last if task == "regress" or not contenders.text else contenders.text[0]
    if named:
        reason = "several columns are named like one"
    elif passed_over and guess == contenders.last and guess not in contenders.text:
        reason = f"the last column, {passed_over.name!r}, looks like free text"
    elif not (reason := contenders.doubt_about(guess)):
        return guess
    raise LabelInDoubt(table, reason, contenders.candidates())


class _Contenders:
    """The columns that compete to be the label."""

    def __init__(self, table: Table, columns: Mapping[int, Column], task: str) -> None:
        self.table = table
        self.columns = columns
        self.task = task
        self._classes: dict[int, int] = {}
        # By custom y is what is predicted, unless it follows an x as a coordinate.
        letters = [at for at, column in columns.items() if column.name.lower() in ("x", "y")]
        self.y = letters[0] if letters and columns[letters[0]].name.lower() == "y" else None
        self.text = [at for at, column in columns.items() if column.words is not None and self.classes(at)]
        varied = [at for at, column in columns.items() if column.words is None or at in self.text]
        self.first, self.last = min(varied or columns), max(varied or columns)

    def classes(self, at: int) -> int:
        """How many classes a column would give; 0 for a constant, a measurement or a year."""
        if at not in self._classes:
            column = self.columns[at]
            count = column.distinct()
            unfit = column.words is None and not (
                is_whole(column.values)
                and count <= max(len(column.values) / 2, 2)
                and not 1900 <= float(column.present.min()) <= float(column.present.max()) <= 2100
                and not is_measurement(column, self.table.has_header)
            )
            self._classes[at] = 0 if unfit or count < 2 else count
        return self._classes[at]

    def doubt_about(self, guess: int) -> str:
        """Why the only text column, or else the last column, may not be the label; empty if it surely is."""
        column = self.columns[guess]
        if is_mostly_empty(column.missing):
            return f"{column.name!r} is mostly empty"
        # A price is a feature as often as not, so it casts doubt only from the first column, or on a
        # label that does not come last.
        is_rival = is_verdict_name if guess == self.last else is_outcome_name
        rivals = [other.name for at, other in self.columns.items() if is_rival(other.name) or at == self.y]
        named = is_outcome_name(column.name) or guess == self.y
        if rivals and not named and (len(self.text) < 2 or self.task == "regress"):
            return f"{rivals[-1]!r} is named like one"
        if self._first_rivals(guess) and not named:
            return f"the first column, {self.columns[self.first].name!r}, is named like one"
        if self.task == "regress":
            fits = is_measurement(column, self.table.has_header)
            return "" if fits else "the last column is no measurement"
        return self._doubt_about_text(guess) if self.text else self._doubt_about_codes()

    def _first_rivals(self, guess: int) -> bool:
        """Whether an outcome comes first, as labels often do, and the guess's name does not outweigh that."""
        first = self.columns[self.first]
        unfit = not self.classes(self.first) if self.task == "classify" else self.first == guess
        return is_outcome_name(first.name) and not unfit and not is_code_name(self.columns[guess].name)

    def _doubt_about_text(self, text: int) -> str:
        if len(self.text) > 1:
            return "several columns hold categories"
        # A last column of codes rivals text that comes first, unless it is one of several like it.
        codes = self.classes(self.last)
        unrivalled = codes > 5 and self._with_classes() > 2 if codes else not self._measurement_rivals(text)
        if text == self.last or (text == self.first and unrivalled):
            return ""
        return "the last column is as likely as the text column"

    def _measurement_rivals(self, text: int) -> bool:
        """Whether the last column may be a measurement to predict, with the text as one of its features."""
        name, last = self.columns[text].name, self.columns[self.last]
        if text == self.last or self.task == "classify" or not is_measurement(last, self.table.has_header):
            return False
        if not self.table.has_header:
            return len(self.columns) <= _FEW_NAMELESS
        if is_outcome_name(name) or text == self.y:
            return False
        previous = self.columns[max(at for at in self.columns if at < self.last)]
        return not (is_code_name(name) or are_alike(last.name, previous.name))

    def _doubt_about_codes(self) -> str:
        first, last = self.classes(self.first), self.classes(self.last)
        if not last:
            constant = self.columns[self.last].distinct() == 1
            return "the last column " + ("is constant" if constant else "looks like a measurement")
        if self.first == self.last or not 0 < first <= last:
            return ""
        # Where most columns hold small numbers, as pixels do, the first stands out only by being two-valued.
        if first == 2 or 2 * self._with_classes() <= len(self.columns):
            return "the first column is as likely as the last"
        return ""

    def _with_classes(self) -> int:
        return sum(bool(self.classes(at)) for at in self.columns)

    def candidates(self) -> list[Candidate]:
        """The likeliest columns, and the last."""
        likely = sorted(self.columns, key=self._likelihood, reverse=True)[:_MOST_CANDIDATES]
        return [
            Candidate(self.columns[at].name, at, self._description(at))
            for at in dict.fromkeys([*likely, self.last, max(self.columns)])
        ]

    def _likelihood(self, at: int) -> tuple[bool, ...]:
        """The signs that a column is the label, strongest first."""
        column = self.columns[at]
        has_classes = self.classes(at) > 0
        suits = column.words is None and not has_classes if self.task == "regress" else has_classes
        return (
            is_label_name(column.name),
            is_verdict_name(column.name) or (is_outcome_name(column.name) and at == self.last),
            at == self.y,
            suits and not is_mostly_empty(column.missing),
            is_outcome_name(column.name),
            at == self.last,
            at == self.first,
            at in self.text,
        )

    def _description(self, at: int) -> str:
        column = self.columns[at]
        if is_measurement(column, self.table.has_header):
            return "a measurement"
        return counted(column.distinct(), "value")

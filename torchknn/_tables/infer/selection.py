"""Which of a table's columns and rows to learn from, and what to tell the user about the rest."""

import numpy as np

from torchknn._tables.io.table import Table
from torchknn._tables.names import is_label_name
from torchknn._tables.wording import joined, listed
from torchknn._util.errors import Argument, InputError, Message

from . import exclusions
from .categories import places_in
from .checks import check_categories, near_twins, refuse_columns
from .columns import Column
from .examples import Examples
from .exclusions import EMPTY, FREE_TEXT, LABEL_AGAIN, LIKELY_ID, ROW_NUMBERS
from .kinds import Typed, describe_stray, typed
from .label import guess_label, is_measurement
from .options import Reading, chosen_columns
from .rows import complete_rows, labelled_rows, selected_rows
from .schema import Feature, Schema

_BESIDE = "beside the table"
_ONE_COLUMN = "It needs a label and another column, separated by commas, semicolons, tabs or spaces"


class Selection:
    """Narrows a table's columns and rows down to examples, keeping account of what it leaves out."""

    def __init__(self, table: Table, lines: np.ndarray, written: dict[int, Column], reading: Reading) -> None:
        self.table = table
        self.lines = lines
        self.reading = reading
        self.chosen = chosen = chosen_columns(table, reading)
        self.written = {at: column for at, column in written.items() if at not in chosen.ignored}
        self.typed = {
            at: Typed(column.as_words()) if at in chosen.categorical else typed(column, table.notation)
            for at, column in self.written.items()
        }
        self.unused = dict.fromkeys(chosen.ignored, "ignored") | self._useless_columns()
        self.left_out: list[str] = []  # rows

    def label(self) -> int:
        """The label's position, as given or guessed."""
        if self.chosen.label is not None:
            return self.chosen.label
        excluded = self.unused.keys() | self.chosen.features
        candidates = {at: column for at, (column, _) in self.typed.items() if at not in excluded}
        if not candidates:
            raise InputError(self._lacks("label"), ". Name it with ", Argument("label"))
        last = max(at for at in self.typed if self.unused.get(at) not in (EMPTY, _BESIDE))
        if last in candidates and _has_padded_codes(self.written[last]):
            candidates[last] = self.written[last]
        passed_over = self.written[last] if self.unused.get(last) == FREE_TEXT else None
        return guess_label(self.table, candidates, self.reading.task, passed_over)

    def examples(self, label: int) -> Examples:
        table = self.table
        self.unused.pop(label, None)
        regress = self.regresses(label)
        labels = self.typed[label].column if regress else self.written[label].as_labels()
        selected = selected_rows(table.name, len(self.lines), self.reading.rows)
        if regress and (fault := self._stray(label, selected)):
            mend = ". Correct it, or take the label as classes with "
            raise InputError(fault, mend, Argument("task", "classify"))
        rows = labelled_rows(table.name, labels, selected, self.left_out)
        features = {} if table.sparse else self._features(label, rows)
        refuse_columns([(table.handle(at), fault) for at in features if (fault := self._stray(at, rows))])
        if not self.reading.impute:
            rows = complete_rows(table.name, features.values(), rows, self.left_out)
        kept = slice(None) if len(rows) == len(self.lines) and rows[0] == 0 else rows
        features = {at: column.take(kept) for at, column in features.items()}
        labels = labels.take(kept)

        classes = Feature.learnt(labels, label, impute=False).categories or []
        if regress:
            targets = labels.values.astype(np.float64)
            copies = exclusions.copies_of_values(features, targets)
        else:
            targets = labels.mapped(places_in(classes, labels.words or []), -1)
            copies = exclusions.copies_of_classes(features, targets)
        if len(copies) < len(features) and not self.chosen.features and not table.only_features:
            self.unused |= dict.fromkeys(copies, LABEL_AGAIN)
            features = {at: column for at, column in features.items() if at not in copies}

        schema = Schema(
            [Feature.learnt(column, at, self.reading.impute) for at, column in features.items()],
            labels.name,
            classes,
            label,
            len(table.header),
            table.has_header,
            "regress" if regress else "classify",
            labels.unit,
        )
        check_categories(table.name, schema, len(rows))
        lines = self.lines[kept]
        notes = [near_twins(table, at, column, lines) for at, column in {label: labels, **features}.items()]
        return Examples(
            table.name,
            schema,
            list(features.values()),
            targets,
            rows,
            self.reading.impute,
            len(selected) - len(rows),
            self._all_left_out(),
            list(filter(None, notes)),
            table.encoding,
        )

    def _useless_columns(self) -> dict[int, str]:
        """The columns that are neither a feature nor a likely label, each with the reason."""
        table, chosen = self.table, self.chosen
        asked_for = {*chosen.features, *chosen.categorical}
        reasons = {}
        # Nameless columns that an empty one parts from the table are side notes.
        last_named = max((at for at, name in enumerate(table.header) if name), default=len(table.header))
        parted = False
        for at, (column, strays) in self.typed.items():
            reason = exclusions.why_no_feature(column, at, table)
            if reason == EMPTY and strays is not None and strays.any():
                reason = None
            parted |= reason == EMPTY and at > last_named
            may_be_label = chosen.label is None and (at == table.label or is_label_name(column.name))
            if reason != EMPTY and (may_be_label or at in asked_for):
                continue
            if reason or parted:
                reasons[at] = reason or _BESIDE
        return reasons

    def regresses(self, label: int) -> bool:
        column = self.typed[label].column
        if self.reading.task == "auto":
            padded = _has_padded_codes(self.written[label])
            return not padded and is_measurement(column, self.table.has_header)
        if self.reading.task == "regress" and column.words is not None:
            holds = (
                f" needs a label of numbers, but {column.name!r} holds categories ({listed(column.words, 3)})"
            )
            raise InputError(Argument("task", "regress"), holds)
        return self.reading.task == "regress"

    def _features(self, label: int, rows: np.ndarray) -> dict[int, Column]:
        """The columns to learn from, without those, such as remarks, whose gaps would cost most rows."""
        asked_for = self.chosen.features
        columns = {at: self.typed[at].column for at in asked_for or self.typed}
        columns.pop(label, None)
        if asked_for:
            self.unused = {}
        elif columns.keys() <= self.unused.keys():  # Then what looks like a count must be the measurement.
            self.unused = {at: why for at, why in self.unused.items() if why not in (ROW_NUMBERS, LIKELY_ID)}
        for at, column in columns.items():
            if at not in self.unused and column.has_gaps and not self._stray(at, rows):
                missing = column.missing[rows]
                if missing.all():
                    self.unused[at] = EMPTY
                elif exclusions.is_mostly_empty(missing) and not self.reading.impute and not asked_for:
                    self.unused[at] = "mostly empty"
        if columns.keys() <= self.unused.keys():
            mend = ("Name one to use with ", Argument("features")) if columns else (_ONE_COLUMN,)
            raise InputError(self._lacks("features"), ". ", *mend)
        return {at: column for at, column in columns.items() if at not in self.unused}

    def _stray(self, at: int, rows: np.ndarray) -> Message | None:
        """The first cell in these rows of a numeric column that is no number."""
        column, strays = self.typed[at]
        if strays is None or not strays[rows].any():
            return None
        row = rows[strays[rows].argmax()]
        fault = describe_stray(self.written[at].word(row), self.table.notation, column.unit)
        return Message(self.table.where(self.lines[row], at), ": ", fault)

    def _all_left_out(self) -> list[str]:
        by_reason: dict[str, list[str]] = {}
        for at, reason in sorted(self.unused.items()):
            by_reason.setdefault(reason, []).append(self.table.names[at])
        columns = [f"{listed(names, 4)} ({reason})" for reason, names in by_reason.items()]
        return [*self.table.left_out, *columns, *self.left_out]

    def _lacks(self, what: str) -> Message:
        left_out = self._all_left_out()
        aside = Message(" (left out: ", joined(", ", left_out), ")") if left_out else ""
        return Message(f"{self.table.name} has no {what}", aside)


def _has_padded_codes(column: Column) -> bool:
    """Whether a column has both `01` and `1`, which no measurement would."""
    words = column.words or []
    return all(map(str.isdecimal, words)) and len({word.lstrip("0") for word in words}) < len(words)

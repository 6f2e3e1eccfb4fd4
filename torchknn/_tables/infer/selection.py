"""Which of a table's columns and rows to learn from, and what to tell the user about the rest."""

import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from torchknn._tables import limits
from torchknn._tables.io.cells import MISSING_NUMBERS, folded
from torchknn._tables.io.numerals import is_number, why_not_a_number
from torchknn._tables.io.table import Hints, Table, find_column, find_columns
from torchknn._tables.wording import counted, listed, shortened

from .columns import Column
from .examples import Examples, learn_feature
from .roles import ROW_NUMBERS, guess_label, is_dressed_number, is_label_name, is_sparse, why_no_feature
from .schema import Schema, places_in

_BESIDE = "beside the table"
_ONE_COLUMN = "It needs a label and another column, separated by commas, semicolons, tabs or spaces"


@dataclass(frozen=True, kw_only=True)
class Reading(Hints):
    """How to read a table. A column is given by its name, or by its number from 1."""

    label: str | None = None
    ignore: Collection[str] = ()
    categorical: Collection[str] = ()
    rows: slice | None = None
    impute: bool = False


def chosen_columns(table: Table, reading: Reading) -> tuple[int | None, set[int], set[int]]:
    """The positions of the label, the ignored columns and the categorical ones."""
    label = None if reading.label is None else find_column(table, reading.label, "--label")
    ignored = find_columns(table, reading.ignore, "--ignore")
    if label is not None and label in ignored:
        raise ValueError(f"--label and --ignore both name {table.names[label]!r}")
    return label, ignored, find_columns(table, reading.categorical, "--categorical") | table.categorical


def label_words(column: Column) -> Column:
    """A column as labels. Among numbers, `nan` and its like are missing labels rather than a class."""
    labels = column.as_words()
    words = labels.words or []
    if MISSING_NUMBERS.isdisjoint(words) or not all(is_number(w) or w in MISSING_NUMBERS for w in words):
        return labels
    places = [-1 if word in MISSING_NUMBERS else place for place, word in enumerate(words)]
    return Column(labels.name, labels.mapped(places, -1), words)


class Selection:
    """Narrows a table's columns and rows down to examples, keeping account of what it leaves out."""

    def __init__(self, table: Table, lines: np.ndarray, columns: dict[int, Column], reading: Reading) -> None:
        self.table = table
        self.lines = lines
        self.reading = reading
        self.label, self.ignored, self.categorical = chosen_columns(table, reading)
        self.written = {at: column for at, column in columns.items() if at not in self.ignored}
        self.strays: dict[int, np.ndarray] = {}
        self.unused = dict.fromkeys(self.ignored, "ignored")
        self.left_out = list(table.left_out)

    def examples(self) -> Examples:
        columns = {at: self._typed(at) for at in self.written}
        label = self._choose_columns(columns)
        if all(at == label or at in self.unused for at in columns):  # Then 1, 2, 3 must be the measurement.
            self.unused = {at: reason for at, reason in self.unused.items() if reason != ROW_NUMBERS}
        labels = label_words(self.written[label])
        rows = self._labelled_rows(labels)
        features = {at: column for at, column in columns.items() if at != label and at not in self.unused}
        self._drop_sparse(features, rows)
        self.left_out += self._unused_columns()
        if not features:
            raise ValueError(f"{self.table.name} has no features{self._left_out_so_far()}. {_ONE_COLUMN}")
        for at, column in features.items():
            self._check_feature(at, column, rows)
        if not self.reading.impute:
            rows = self._complete_rows(features.values(), rows)
        kept = slice(None) if len(rows) == len(self.lines) else rows
        notes = [self._look_alikes(at, column, rows) for at, column in {label: labels, **features}.items()]
        features = {at: column.take(kept) for at, column in features.items()}
        labels = labels.take(kept)
        classes = learn_feature(labels, label, impute=False).categories or []
        schema = Schema(
            [learn_feature(column, at, self.reading.impute) for at, column in features.items()],
            labels.name,
            classes,
            label,
            len(self.table.header),
            self.table.has_header,
        )
        _check_one_hot(self.table.name, schema, len(rows))
        codes = labels.mapped(places_in(classes, labels.words or []), -1)
        return Examples(
            self.table.name,
            schema,
            list(features.values()),
            codes,
            rows,
            self.reading.impute,
            self.left_out,
            [note for note in notes if note],
        )

    def _typed(self, at: int) -> Column:
        """A column is numeric if at least half of its values are numbers; its other words are strays."""
        column = self.written[at]
        if at in self.categorical or at == self.label:
            return column.as_words()
        if column.words is None:
            return column
        numbers, stray = column.as_numbers(self.table.notation)
        if np.count_nonzero(stray) > np.count_nonzero(~numbers.missing):
            return column
        self.strays[at] = stray
        return numbers

    def _choose_columns(self, columns: dict[int, Column]) -> int:
        """Note the columns that are no use, and give the label's position."""
        for at, column in columns.items():
            reason = why_no_feature(column, at, self.table)
            is_label = at == self.label or (
                self.label is None and (at == self.table.label or is_label_name(column.name))
            )
            if reason == "free text" and is_dressed_number(column):
                continue
            if reason == "empty" or (reason and not is_label and at not in self.categorical):
                self.unused[at] = reason
        self._drop_side_notes(columns)
        if self.label is not None:
            return self.label
        usable = {at: column for at, column in columns.items() if at not in self.unused}
        dressed = {
            at for at, column in usable.items() if at not in self.categorical and is_dressed_number(column)
        }
        candidates = {
            at: column for at, column in usable.items() if at not in dressed or is_label_name(column.name)
        }
        if not candidates:
            self.left_out += self._unused_columns()
            raise ValueError(f"{self.table.name} has no label{self._left_out_so_far()}. Name it with --label")
        last = max(at for at in columns if self.unused.get(at) not in ("empty", _BESIDE))
        if last in candidates and _has_padded_codes(self.written[last]):
            candidates[last] = self.written[last]
        passed_over = last in dressed or self.unused.get(last) == "free text"
        return guess_label(self.table, candidates, columns[last].name if passed_over else None)

    def _drop_side_notes(self, columns: dict[int, Column]) -> None:
        """Leave out the nameless columns that an empty one parts from the table."""
        named = max((at for at, name in enumerate(self.table.header) if name), default=len(self.table.header))
        gap = next(
            (at for at in columns if at > named and self.unused.get(at) == "empty"), len(self.table.header)
        )
        for at in columns:
            if at > gap and at != self.label:
                self.unused.setdefault(at, _BESIDE)

    def _labelled_rows(self, labels: Column) -> np.ndarray:
        rows = np.arange(len(self.lines))[self.reading.rows or slice(None)]
        if not len(rows):
            raise ValueError(
                f"--rows selects none of the {counted(len(self.lines), 'row')} of {self.table.name}"
            )
        unlabelled = labels.missing[rows]
        if unlabelled.all():
            raise ValueError(
                f"{self.table.name}: the label {labels.name!r} is empty. Name another with --label"
            )
        if unlabelled.any():
            self.left_out.append(f"{counted(int(unlabelled.sum()), 'row')} with no label")
        return rows[~unlabelled]

    def _drop_sparse(self, features: dict[int, Column], rows: np.ndarray) -> None:
        """Leave out columns, such as remarks, whose gaps would cost nearly all the rows."""
        for at, column in list(features.items()):
            missing = column.missing[rows] if column.missing.any() else np.zeros(1, dtype=bool)
            if missing.all() or (is_sparse(missing) and not self.reading.impute):
                self.unused[at] = "empty" if missing.all() else "mostly empty"
                del features[at]

    def _complete_rows(self, features: Iterable[Column], rows: np.ndarray) -> np.ndarray:
        incomplete = np.zeros(len(rows), dtype=bool)
        gaps = {}
        for column in features:
            if column.values.dtype != np.uint8 and (missing := column.missing[rows]).any():
                incomplete |= missing
                gaps[column.name] = int(missing.sum())
        names = listed(sorted(gaps, key=gaps.__getitem__, reverse=True), 3)
        if incomplete.all():
            raise ValueError(
                f"{self.table.name}: every row has a missing value (in {names}). "
                "Fill them with --impute, or leave a column out with --ignore"
            )
        if gaps:
            count = counted(int(incomplete.sum()), "row")
            self.left_out.append(f"{count} with a missing value (in {names}; --impute fills them)")
        return rows[~incomplete]

    def _check_feature(self, at: int, column: Column, rows: np.ndarray) -> None:
        strays = self.strays.get(at)
        if column.words is not None and at not in self.categorical and is_dressed_number(column):
            strays = column.as_numbers(self.table.notation)[1]
        name = shlex.quote(column.name) if self.table.header[at] else at + 1
        if strays is not None and strays[rows].any():
            row = rows[strays[rows].argmax()]
            word = self.written[at].word(row)
            raise ValueError(
                f"{self.table.where(self.lines[row], at)}: {shortened(word)!r} "
                f"{why_not_a_number(word, self.table.notation)}. Correct it, or use --ignore {name} "
                f"to leave the column out, or --categorical {name} if it holds categories"
            )
        if column.words and (count := np.count_nonzero(column.take(rows).counts())) > limits.CATEGORIES:
            raise ValueError(
                f"{self.table.name}: {column.name!r} has {count:,} categories, and the limit is "
                f"{limits.CATEGORIES:,}. Leave it out with --ignore {name}"
            )

    def _look_alikes(self, at: int, column: Column, rows: np.ndarray) -> str | None:
        """A note on two spellings that were probably meant as one."""
        if column.words is None:
            return None
        counts = column.take(rows).counts()
        seen: dict[str, str] = {}
        for place in np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), limits.CATEGORIES)]:
            word = column.words[place]
            if len(word) > 1 and (usual := seen.setdefault(_gist(word), word)) != word:
                line = self.lines[rows[(column.values[rows] == place).argmax()]]
                return (
                    f"{self.table.where(line, at)}: {shortened(word)!r} looks like {shortened(usual)!r}, "
                    "but is spelt differently and so counts as another value"
                )
        return None

    def _unused_columns(self) -> list[str]:
        by_reason: dict[str, list[str]] = {}
        for at, reason in sorted(self.unused.items()):
            by_reason.setdefault(reason, []).append(self.table.names[at])
        return [f"{listed(names, 4)} ({reason})" for reason, names in by_reason.items()]

    def _left_out_so_far(self) -> str:
        return f" (left out: {', '.join(self.left_out)})" if self.left_out else ""


def _has_padded_codes(column: Column) -> bool:
    """Whether a column has both `01` and `1`, which no measurement would."""
    words = column.words or []
    return all(map(str.isdecimal, words)) and len({word.lstrip("0") for word in words}) < len(words)


def _gist(word: str) -> str:
    """What is left of a word without accidents of typing. A final minus, as in `A-`, is no accident."""
    if is_number(word):
        return repr(float(word.replace(",", ".")))
    return folded(word) + "-" * word.endswith("-")


def _check_one_hot(name: str, schema: Schema, rows: int) -> None:
    categories = {feature.name: len(feature.categories) for feature in schema.features if feature.categories}
    total = sum(categories.values())
    if rows * total > limits.ONE_HOT_CELLS or total > limits.COLUMNS:
        widest = listed(sorted(categories, key=categories.__getitem__, reverse=True), 3)
        raise ValueError(
            f"{name}: {total:,} categories in {counted(rows, 'row')} are past the limit of "
            f"{limits.ONE_HOT_CELLS:,} one-hot cells or {limits.COLUMNS:,} columns. "
            f"Leave out the columns with the most ({widest}) with --ignore"
        )

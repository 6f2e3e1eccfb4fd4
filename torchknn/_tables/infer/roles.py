"""What each column is for: the label, a feature, or nothing."""

import re
import shlex
from collections.abc import Mapping

import numpy as np

from torchknn._tables.io.cells import MISSING_NUMBERS
from torchknn._tables.io.numerals import is_number
from torchknn._tables.io.table import Table
from torchknn._tables.wording import counted, listed

from .columns import Column

ROW_NUMBERS = "row numbers"

_LABEL_WORDS = {"class", "classes", "label", "labels", "target", "targets"}
_LABEL_QUALIFIERS = {"name", "id", "code", "value", "variable", "true"}
_ID_WORDS = {"id", "uuid", "guid"}
_ROW_NAMES = re.compile(
    r"unnamed: \d+(\.\d+)?|__index_level_\d+__|row[ ._]?names?|id[ ._]?(number|no)\.?", re.I
)
_MONEY = r"[A-Z]{0,2}[$£¥\u20a0-\u20c0]|CHF|EUR|GBP|USD|Rs\.?|kr\.?"
_DRESSED = re.compile(rf"[+-]?({_MONEY})?\s?[+-]?[0-9][0-9.,'\s]{{0,40}}?(\s?[^\d\s.,'][^\d]{{0,9}})?")
_DOTTED = re.compile(r"[0-9]+(\.[0-9]+){2,}")  # a date, a version or an address
_COUNTER_NAMES = re.compile(r"index|idx|row|#|no\.?|nr\.?|(row|serial)[ ._]?(number|num|no)\.?", re.I)


def _tokens(name: str) -> list[str]:
    """The words of `patient_id`, `PatientID` or `patient id`."""
    return [token.lower() for token in re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))]


def is_label_name(name: str) -> bool:
    tokens = set(_tokens(name))
    return bool(tokens & _LABEL_WORDS) and tokens <= _LABEL_WORDS | _LABEL_QUALIFIERS


def is_key_name(name: str) -> bool:
    """Whether a name suits a column in which each row differs."""
    return bool(set(_tokens(name)) & {*_ID_WORDS, "name", "date", "time"} or _COUNTER_NAMES.fullmatch(name))


def is_dressed_number(column: Column) -> bool:
    """Whether words are measurements with a unit or a thousands separator, rather than categories."""
    words = [word for word in (column.words or [])[:100] if word not in MISSING_NUMBERS]
    if words and all(is_number(word, ".") for word in words):  # with too many digits to be read
        return True
    found = [match for word in words if (match := _DRESSED.fullmatch(word)) and not _DOTTED.fullmatch(word)]
    units = {(match[1] or "") + (match[2] or "").strip() for match in found if not is_number(match[0], ".")}
    if 2 * len(found) <= len(words) or len(units) != 1:
        return False
    if re.fullmatch(f"%|{_MONEY}", units.pop()):
        return True
    return len(found) > 10 or any(re.search(r"[0-9][.,][0-9]", match[0]) for match in found)


def is_sparse(missing: np.ndarray) -> bool:
    """Whether a column is mostly empty, as one of remarks is."""
    return bool(4 * np.count_nonzero(missing) > 3 * len(missing))


def why_no_feature(column: Column, position: int, table: Table) -> str | None:
    """Why a column would only mislead a model, if it would."""
    values = column.values[~column.missing]
    if not len(values):
        return "empty"
    tokens = _tokens(column.name)
    if (tokens and tokens[-1] in _ID_WORDS) or tokens[:1] == ["id"] or _ROW_NAMES.fullmatch(column.name):
        return "an id"
    is_index = not table.header[position] and table.has_header and not any(table.header[:position])
    if column.words is not None:
        distinct = np.count_nonzero(column.counts())
        if is_index and distinct == len(values):
            return "row names"
        return "free text" if distinct == len(values) > 3 or distinct > max(20, len(values) / 2) else None
    if is_index and _is_whole(values):
        return ROW_NUMBERS
    # A short run of 1, 2, 3 may be a measurement by chance, and an array holds nothing but features.
    fewest = 5 if position == 0 else 20
    counts_up = (
        values.min() in (0, 1) and float(values.max()) - float(values.min()) + 1 == len(values) >= fewest
    )
    if (counts_up and table.label is None) or _COUNTER_NAMES.fullmatch(column.name):
        return ROW_NUMBERS if _is_whole(values) and len(np.unique(values)) == len(values) else None
    return None


def guess_label(table: Table, columns: Mapping[int, Column], passed_over: str | None) -> int:
    """The position of the label among the usable `columns`. A doubtful guess is an error.

    `passed_over` is the name of a last column that holds free text, or numbers with units.
    """
    named = [at for at, column in columns.items() if is_label_name(column.name)]
    text = [at for at, column in columns.items() if column.words is not None and _distinct(column) > 1]
    varied = [at for at, column in columns.items() if column.words is None or at in text] or list(columns)
    first, last = varied[0], varied[-1]
    if len(named) > 1:
        raise _doubt(table, columns, "several columns are named like one", named)
    if named:
        column = columns[named[0]]
        if column.words is None and not _is_whole(column.values) and _distinct(column) > 20:
            raise _doubt(table, columns, f"{column.name!r} looks like a measurement", named)
        return named[0]
    if table.label is not None and table.label in columns:
        return table.label
    if len(text) > 1:
        raise _doubt(table, columns, "several columns hold categories", text)
    classes = _class_count(columns[last])
    if text:
        # A last column of codes is as likely, unless the text comes first and it is one of many measurements.
        if text != [last] and classes and (classes <= 5 or text != [first] or len(_candidates(columns)) == 2):
            raise _doubt(table, columns, "the last column is as likely as the text column", [*text, last])
        return _unless_sparse(table, columns, text[0])
    if passed_over:
        raise _doubt(
            table, columns, f"the last column, {passed_over!r}, looks like free text or a measurement", []
        )
    if not classes:
        looks = "is constant" if _distinct(columns[last]) == 1 else "looks like a measurement"
        raise _doubt(table, columns, f"the last column {looks}", [])
    if (
        first != last
        and 0 < _class_count(columns[first]) <= classes
        and 2 * len(_candidates(columns)) <= len(columns)
    ):
        raise _doubt(table, columns, "the first column is as likely as the last", [first, last])
    return _unless_sparse(table, columns, last)


def _unless_sparse(table: Table, columns: Mapping[int, Column], guess: int) -> int:
    if is_sparse(columns[guess].missing):
        raise _doubt(table, columns, f"{columns[guess].name!r} is mostly empty", [])
    return guess


def _is_whole(values: np.ndarray) -> bool:
    return values.dtype == np.uint8 or not (np.floor(values) < values).any()


def _distinct(column: Column) -> int:
    return len(np.unique(column.values[~column.missing]))


def _class_count(column: Column) -> int:
    """How many classes a column would give, or 0 if it looks like a measurement."""
    if column.words is not None:
        return _distinct(column) if _distinct(column) > 1 else 0
    if not _is_whole(column.values):
        return 0
    values = np.unique(column.values[~column.missing]).astype(np.float64)
    rows = len(column.values)
    if len(values) < 2 or len(values) > max(rows / 2, 2) or 1900 <= values[0] <= values[-1] <= 2100:
        return 0
    numbered = values[0] in (0, 1) and values[-1] - values[0] < 1.1 * len(values)
    return len(values) if numbered or len(values) <= 20 else 0


def _candidates(columns: Mapping[int, Column]) -> list[int]:
    return [at for at, column in columns.items() if _class_count(column)]


def _doubt(table: Table, columns: Mapping[int, Column], reason: str, likely: list[int]) -> ValueError:
    candidates = list(dict.fromkeys(likely + _candidates(columns))) or [max(columns)]
    described = [f"{columns[at].name} ({counted(_distinct(columns[at]), 'value')})" for at in candidates]
    best = candidates[0]
    example = shlex.quote(table.names[best]) if table.header[best] else best + 1
    return ValueError(
        f"{table.name}: cannot tell which column is the label, since {reason}. Candidates: "
        f"{listed(described)}. Choose with --label, for example --label {example}"
    )

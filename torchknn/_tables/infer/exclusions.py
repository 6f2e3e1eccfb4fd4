"""Columns that would only mislead a model: ids, row numbers, dates, free text, and the label again."""

import re

import numpy as np

from torchknn._tables.io.table import Table
from torchknn._tables.names import (
    is_counter_name,
    is_date_name,
    is_id_name,
    is_numbered_name,
    is_quantity_name,
)

from .columns import Column, is_whole

EMPTY = "empty"
FREE_TEXT = "free text"
ROW_NUMBERS = "row numbers"
LIKELY_ID = "looks like an id"
LABEL_AGAIN = "the label under another name"

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|[0-3]\d[-.][0-3]\d[-.]\d\d",
    r"(19|20)\d\d[-/](0[1-9]|1[0-2])",
    rf"(\d\d?[-. ]+)?{_MONTH}[- ](\d\d?,? )?(\d\d|\d{{4}})",
)
_DATE = re.compile(rf"([a-z]+, )?({'|'.join(_DAYS)})([t, ]+\d\d?:\d\d.*)?", re.I)
_SAMPLE = 100  # rows or words that settle most questions


def why_no_feature(column: Column, position: int, table: Table) -> str | None:
    """Why a column is left out, if it is."""
    values = column.present
    if not len(values):
        return EMPTY
    if is_id_name(column.name):
        return "an id"
    is_index = not table.header[position] and table.has_header and not any(table.header[:position])
    if column.words is not None:
        distinct = column.distinct()
        if is_index and distinct == len(values):
            return "row names"
        if _are_dates(column.words[:_SAMPLE]):
            return "dates"
        return FREE_TEXT if distinct == len(values) > 3 or distinct > max(20, len(values) / 2) else None
    if is_index and is_whole(values):
        return ROW_NUMBERS
    if is_counter_name(column.name) or (not table.only_features and _counts_up(values, position)):
        return ROW_NUMBERS if is_whole(values) and column.distinct() == len(values) else None
    if table.only_features or column.unit or is_quantity_name(column.name):
        return None
    if _are_date_numbers(values) or (is_date_name(column.name) and _are_day_counts(values)):
        return "dates"
    return LIKELY_ID if (position == 0 or is_numbered_name(column.name)) and _are_ids(values) else None


def is_mostly_empty(missing: np.ndarray) -> bool:
    """As a column of remarks is."""
    return bool(4 * np.count_nonzero(missing) > 3 * len(missing))


def copies_of_classes(features: dict[int, Column], codes: np.ndarray) -> list[int]:
    """The features that have one value for each class, and another for every other class."""
    counts = np.bincount(codes)
    if len(codes) < max(20, 2 * len(counts)) or len(codes) - counts.max() < 3:  # It could be chance.
        return []
    example = np.empty(len(counts), dtype=np.intp)
    example[codes] = np.arange(len(codes))
    peers = example[codes]  # for each row, one and the same row of its class
    sample = slice(None, None, len(codes) // _SAMPLE + 1)

    def agrees(column: Column, rows: slice) -> bool:
        return np.array_equal(column.values[rows], column.values[peers[rows]])

    return [
        at
        for at, column in features.items()
        if agrees(column, sample) and agrees(column, slice(None)) and column.distinct() == len(counts)
    ]


def copies_of_values(features: dict[int, Column], targets: np.ndarray) -> list[int]:
    """The features that are equal to the targets of a regression."""
    numeric = {at: column.values for at, column in features.items() if column.words is None}
    return [at for at, values in numeric.items() if len(values) >= 20 and np.array_equal(values, targets)]


def _are_dates(words: list[str]) -> bool:
    return 2 * sum(bool(_DATE.fullmatch(word)) for word in words) > len(words)


def _are_date_numbers(values: np.ndarray) -> bool:
    """Whether all are like 20240131."""
    if not 1900_01_01 <= float(values[0]) <= 2100_12_31 or not is_whole(values):
        return False
    year, month, day = values // 10_000, values // 100 % 100, values % 100
    return bool(
        ((year >= 1900) & (year <= 2100) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all()
    )


def _are_day_counts(values: np.ndarray) -> bool:
    """Whether all could be dates from 1970 to 2050, as a spreadsheet stores them."""
    return 25_569 <= float(values.min()) <= float(values.max()) <= 54_789


def _counts_up(values: np.ndarray, position: int) -> bool:
    """Whether the values span 0 or 1 to their number. A short run of them may be a measurement by chance."""
    low = float(values.min())
    return low in (0, 1) and float(values.max()) - low + 1 == len(values) >= (20 if position else 5)


def _are_ids(values: np.ndarray) -> bool:
    """Whether nearly all are distinct whole numbers of five digits or more. Round ones are amounts."""
    nearly_all = 0.9 * len(values)
    return bool(
        len(values) >= 5
        and np.count_nonzero(values >= 10_000.0) >= nearly_all
        and is_whole(values)
        and len(np.unique(values)) >= nearly_all > np.count_nonzero(values % 10 == 0)
    )

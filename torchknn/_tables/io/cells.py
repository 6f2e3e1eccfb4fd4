"""Cells' text, the marks of a missing value, and the smallest type for a column of numbers."""

import math
import re
import unicodedata

import numpy as np

MISSING = frozenset({"", "NA", "?"})
# Among numbers these mean nothing too. Among words they may be someone's category.
MISSING_NUMBERS = MISSING | {"NaN", "nan", "NAN", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null"}
_INVISIBLE = str.maketrans("\u00a0\u202f", "  ", "\u200b\ufeff")


def cleaned(cell: str) -> str:
    """A cell without padding, with plain spaces and composed accents: words that look equal are equal."""
    return unicodedata.normalize("NFC", cell.translate(_INVISIBLE).strip())


def all_cleaned(cells: list[str]) -> list[str]:
    """`cleaned` of each cell; ASCII has no accents, which saves most of the time."""
    return list(map(str.strip if "".join(cells).isascii() else cleaned, cells))


def folded(word: str) -> str:
    """A word without letter case, spaces and punctuation, for loose comparison."""
    return re.sub(r"^# |[\s_.'-]+", "", unicodedata.normalize("NFKC", word).casefold())


def spelt(value: object) -> str:
    """The text of a cell from a file that stores typed values."""
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value)


def narrowed(values: np.ndarray) -> np.ndarray:
    """The same numbers as uint8, float32 or float64, whichever is the smallest to hold them exactly."""
    if values.dtype == np.uint8:
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        if ((small := values.astype(np.uint8)) == values).all():
            return small
        if (((single := values.astype(np.float32, copy=False)) == values) | np.isnan(single)).all():
            return single
    return values.astype(np.float64, copy=False)

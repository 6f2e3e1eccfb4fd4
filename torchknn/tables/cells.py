"""What one cell means: a number, a word, or nothing."""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

import numpy as np

MISSING = frozenset({"", "NA", "?"})
# Among numbers these mean nothing too. Among words they may be someone's category.
MISSING_NUMBERS = MISSING | {"NaN", "nan", "NAN", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null"}
EXACT_INTEGERS = 2.0**53  # float64 holds every integer below this

NUMBER = {
    mark: re.compile(rf"[+-]?(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]{{1,4}})?")
    for mark in ".,"
}


def cleaned(cell: str) -> str:
    """A cell without its padding, and with accents composed, so that equal-looking words are equal."""
    return unicodedata.normalize("NFC", cell.strip())


def all_cleaned(cells: list[str]) -> list[str]:
    """`cleaned` of each cell; ASCII has no accents, which saves most of the time."""
    return list(map(str.strip if "".join(cells).isascii() else cleaned, cells))


def folded(word: str) -> str:
    """A word without letter case, spaces and punctuation, for loose comparison."""
    return re.sub(r"[\s_.-]+", "", unicodedata.normalize("NFKC", word).casefold())


def spelt(value: object) -> str:
    """The text of a cell from a file that stores typed values."""
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value)


def is_number(word: str, marks: str = ".,") -> bool:
    """Whether a word is a number under one of these decimal marks."""
    return any(NUMBER[mark].fullmatch(word) for mark in marks)


def exact_value(word: str) -> Decimal | None:
    """A word's value with all its digits, or None if it is no number."""
    return Decimal(word.replace(",", ".")) if is_number(word) else None


def to_number(word: str, decimal: str) -> float:
    """The nearest float64; NaN for no number, an infinite one, or an integer that would lose digits."""
    if not NUMBER[decimal].fullmatch(word):
        return math.nan
    value = float(word.replace(",", "."))
    if abs(value) >= EXACT_INTEGERS and (
        math.isinf(value) or (word.lstrip("+-").isdigit() and Decimal(word) != Decimal(value))
    ):
        return math.nan
    return value


def to_numbers(words: Sequence[str], decimal: str) -> np.ndarray:
    """`to_number` of each word; in one step where all are ordinary numbers."""
    joined = "\n".join(words)
    if not joined.encode(errors="replace").translate(None, f"0123456789+-eE\n{decimal}".encode()):
        with suppress(ValueError):
            pointed = words if decimal == "." else [word.replace(",", ".") for word in words]
            values = np.fromiter(map(float, pointed), np.float64, len(words))
            if not is_vast(values):
                return values
    return np.array([to_number(word, decimal) for word in words], dtype=np.float64)


def is_vast(values: np.ndarray) -> bool:
    """Whether some number is infinite, or so large that reading it as a float may have lost digits."""
    if not values.size:
        return False
    return max(float(np.fmax.reduce(values)), -float(np.fmin.reduce(values))) >= EXACT_INTEGERS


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


def why_not_a_number(word: str, decimal: str) -> str:
    """The reason that `to_number` refuses a word, as the end of a sentence."""
    if word.lstrip("+-").lower() in ("inf", "infinity"):
        return "is infinite"
    if is_number(word, decimal):
        return "has more digits than a 64-bit float holds"
    if re.fullmatch(r"[+-]?[0-9][0-9.,'\s]*", word):
        mark = "point" if decimal == "." else "comma"
        return f"is not a plain number (one with a decimal {mark} and no thousands separator)"
    return "is not a number"

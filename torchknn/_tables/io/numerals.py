"""Numbers as people write them: with either decimal mark, and with or without thousands separators."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from torchknn._util.errors import Argument, Message

from .units import is_money, split_unit

EXACT_INTEGERS = 2.0**53  # float64 holds every integer below this
_EXACT_DIGITS = 15  # and so every one of this many digits

MARK_NAMES = {".": "point", ",": "comma"}
_OTHER = {".": ",", ",": "."}
_MINUS = "\u2212"  # which Nordic locales write
_SEPARATORS = "' \u00a0\u2009\u202f\u2019"  # of thousands, besides the mark that is not the decimal one
_ONES = str.maketrans("23456789", "1" * 8)
_NO_DIGITS = bytes(set(range(256)) - set(b"0123456789\0"))
_LATER_ZERO = re.compile(r"0(?<=[0-9.,]0)")
_DOLLAR_THOUSANDS = re.compile(r"[(+-]?[$£] ?-?[0-9]+,")
_PLAIN = {
    mark: re.compile(rf"[+-]?(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]{{1,4}})?")
    for mark in (*_OTHER, ".,")
}
_GROUPED = {
    mark: re.compile(
        rf"[+-]?[1-9][0-9]{{0,2}}([{other}{_SEPARATORS}])[0-9]{{3}}(?:\1[0-9]{{3}})*(?:[{mark}][0-9]+)?"
    )
    for mark, other in _OTHER.items()
}


class Notation(NamedTuple):
    """How a table writes its numbers."""

    decimal: str = "."
    known: bool = False  # if not, a number that can only have the other decimal mark is read with that
    grouped: bool = False  # whether the other mark, alone before three digits, surely parts thousands


def find_notation(columns: Iterable[Sequence[str]], separator: str, given: str | None) -> Notation:
    """The `given` notation, or the one that the first cells of these columns show."""
    if given is not None:
        return Notation("," if given == "comma" else ".", known=True, grouped=True)
    usual = "," if separator == ";" else "."
    other = _OTHER[usual]
    votes: Counter[str] = Counter()
    doubtful, like_thousands = False, False
    for cells in columns:
        numerals: Counter[str] = Counter()
        for form, count in Counter(_forms(cells)).items():
            if is_numeral(number := split_unit(form)[0]):
                numerals[number] += count
        if 2 * numerals.total() < len(cells):
            continue  # A figure among remarks says nothing about the measurements.
        unsure = [cell for cell in numerals if _is_doubtful(cell)]
        alike = sum(count for cell, count in numerals.items() if not _plain(cell, other))
        unlike = sum(count for cell, count in numerals.items() if other in cell and not _plain(cell, usual))
        doubtful |= any(usual in cell for cell in unsure)
        if alike or unlike:
            votes[other if unlike > alike else usual] += 1
        elif any(other in cell for cell in unsure) and any(map(str.isdecimal, numerals)):
            like_thousands = True
        elif unsure and any(_DOLLAR_THOUSANDS.match(cell) for cell in cells):
            votes["."] += 1
    if votes[other] > votes[usual]:
        return Notation(usual) if like_thousands else Notation(other, known=True)
    return Notation(usual, known=doubtful or votes[usual] > 0, grouped=votes[usual] > votes[other] == 0)


def is_number(word: str, marks: str = ".,") -> bool:
    """Whether a word is a plain number under one of these decimal marks."""
    return bool(_PLAIN[marks].fullmatch(word))


def is_numeral(word: str) -> bool:
    """Whether a word is a number in any notation."""
    return bool(_PLAIN[".,"].fullmatch(word) or _plain(word, ".") or _plain(word, ","))


def exact_value(word: str) -> Decimal | None:
    """A plain number's value with all its digits, or None for any other word."""
    return Decimal(word.replace(",", ".")) if is_number(word) else None


def to_number(word: str, notation: Notation, unit: str = "") -> float:
    """The nearest float64; NaN for no number, a doubtful or infinite one, or an integer that loses digits.

    The number may have the `unit`, or none.
    """
    digits = _digits(*_without_unit(word, notation, unit))
    if not digits:
        return math.nan
    value = float(digits)
    if abs(value) >= EXACT_INTEGERS and (
        math.isinf(value) or (digits.lstrip("+-").isdigit() and Decimal(digits) != Decimal(value))
    ):
        return math.nan
    return value


def to_numbers(words: Sequence[str], notation: Notation, unit: str = "") -> np.ndarray:
    """`to_number` of each word; in one step where all are ordinary numbers, and else a form at a time."""
    joined, decimal = "\n".join(words), notation.decimal
    if not joined.encode(errors="replace").translate(None, f"0123456789+-eE\n{decimal}".encode()):
        with suppress(ValueError):
            pointed = words if decimal == "." else [word.replace(",", ".") for word in words]
            values = np.fromiter(map(float, pointed), np.float64, len(words))
            if not is_vast(values):
                return values
    divisors = by_form(lambda form: _divisor(form, notation, unit), words)
    digits = _joined(words).encode(errors="replace").translate(None, _NO_DIGITS).split(b"\0")
    odd = divisors == 0
    values = np.array([float(whole or 0) for whole in digits]) / np.where(odd, np.nan, divisors)
    values[odd] = [to_number(words[at], notation, unit) for at in np.flatnonzero(odd).tolist()]
    return values


def by_form(judge: Callable[[str], object], words: Sequence[str]) -> np.ndarray:
    """`judge` of each word's form: the word with each digit but a leading zero made a 1. Few are distinct."""
    forms = _forms(words)
    judged = {form: judge(form) for form in set(forms)}
    return np.array([judged[form] for form in forms])


def why_not_a_number(word: str, notation: Notation, unit: str = "") -> str:
    """The reason that `to_number` refuses a word, as the end of a sentence."""
    word, notation = _without_unit(word, notation, unit)
    if split_unit(word)[1]:
        return f"is not in {unit}, as the column is" if unit else "is not a number: the column has no unit"
    if word.lstrip("+-").lower() in ("inf", "infinity"):
        return "is infinite"
    if _digits(word, notation):
        return "has more digits than a 64-bit float holds"
    if _is_doubtful(word):
        return Message(
            "may have a decimal mark or a thousands separator (say which with ",
            *(Argument("decimal", "point"), " or ", Argument("decimal", "comma"), ")"),
        )
    if is_numeral(word):
        own, others = MARK_NAMES[_OTHER[notation.decimal]], MARK_NAMES[notation.decimal]
        return Message("needs ", Argument("decimal", own), f", but the table is read with a decimal {others}")
    return "is not a number"


def is_vast(values: np.ndarray) -> bool:
    """Whether some number is infinite, or so large that reading it as a float may have lost digits."""
    if not values.size:
        return False
    return max(float(np.fmax.reduce(values)), -float(np.fmin.reduce(values))) >= EXACT_INTEGERS


def _without_unit(word: str, notation: Notation, unit: str) -> tuple[str, Notation]:
    """A word without this unit, and its notation. Money has no three decimals, so `$1,200` is in no doubt."""
    number, own = split_unit(word) if unit else (word, "")
    if not own or own != unit:
        return word, notation
    return number, notation._replace(grouped=True) if is_money(unit) else notation


def _divisor(form: str, notation: Notation, unit: str) -> float:
    """What turns the digits of words of this form, as one integer, into their value.

    It is NaN for no number, and 0 where the division would not give the nearest float64.
    """
    number = _digits(*_without_unit(form, notation, unit))
    if not number:
        return math.nan
    if len(number) > _EXACT_DIGITS or "e" in number.lower():
        return 0.0
    return float((-1 if number.startswith("-") else 1) * 10 ** len(number.partition(".")[2]))


def _joined(words: Sequence[str]) -> str:
    """The words with NUL between them, and nowhere else."""
    joined = "\0".join(words)
    return (
        joined if joined.count("\0") < len(words) else "\0".join(word.replace("\0", "\1") for word in words)
    )


def _forms(words: Sequence[str]) -> list[str]:
    return _LATER_ZERO.sub("1", _joined(words).translate(_ONES)).split("\0") if words else []


@lru_cache(maxsize=1024)  # The same few forms are judged in every column.
def _plain(word: str, decimal: str) -> str:
    """A number with this decimal mark as Python writes it; empty for any other word."""
    word = word.replace(_MINUS, "-")
    if _PLAIN[decimal].fullmatch(word):
        return word.replace(",", ".")
    grouped = _GROUPED[decimal].fullmatch(word)
    return word.replace(grouped[1], "").replace(",", ".") if grouped else ""


def _is_doubtful(word: str) -> bool:
    """Whether a word is a different number under each decimal mark, as `1,234` is."""
    point, comma = _plain(word, "."), _plain(word, ",")
    return bool(point and comma and point != comma)


def _digits(word: str, notation: Notation) -> str:
    decimal, other = notation.decimal, _OTHER[notation.decimal]
    if digits := _plain(word, decimal):
        return "" if other in word and not notation.grouped and _is_doubtful(word) else digits
    return _plain(word, other) if other in word and not notation.known else ""

"""Numbers with a unit: `8.9%`, `$1,200`, `5 kg`."""

import re
from collections import Counter
from collections.abc import Iterable

_MONEY = r"[A-Z]{0,2}[$£¥\u20a0-\u20c0]|CHF|EUR|GBP|USD|Rs\.?|kr\.?"
_SIGN = r"[+\u2212-]?"
_DIGITS = r"[.,]?[0-9](?:[0-9.,'\u2019\s]{0,40}[0-9])?"
_SUFFIX = r"(?:[^\W\d_]|[%‰°$£¥\u20a0-\u20c0])(?:[^\W\d]|[ /.°$])" + "{0,11}"
_WITH_UNIT = re.compile(rf"({_SIGN})(?:({_MONEY})\s?({_SIGN}{_DIGITS})|({_DIGITS})\s?({_SUFFIX}))")


def split_unit(word: str) -> tuple[str, str]:
    """A word's number and its unit; or the word and no unit. Accountants write `-$5` as `($5)`."""
    bracketed = word.startswith("(") and word.endswith(")")
    found = _WITH_UNIT.fullmatch("-" + word[1:-1].strip() if bracketed else word)
    unit = (found[2] or found[5]) if found else ""
    if not found or (bracketed and not is_money(unit)):
        return word, ""
    return found[1] + (found[3] or found[4]), unit


def is_money(unit: str) -> bool:
    return bool(re.fullmatch(_MONEY, unit))


def find_unit(words: Iterable[str]) -> str:
    """The commonest unit of distinct words that are measurements. `2nd`, `3D` and `12A` are categories."""
    pairs = list(map(split_unit, words))
    units = Counter(unit for _, unit in pairs if unit)
    if 2 * units.total() <= len(pairs):
        return ""
    unit = units.most_common(1)[0][0]
    fractions = any(re.search("[.,]", number) for number, own in pairs if own)
    return unit if unit == "%" or is_money(unit) or fractions or units[unit] == units.total() > 10 else ""

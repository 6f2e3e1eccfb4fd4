"""The words of a label or a text feature: their order, and which spellings mean the same."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from decimal import Decimal

from torchknn._tables.io.numerals import exact_value

# A mark that is a sign, or stands between digits, has a meaning: `-1`, `A-`, `1.5`, `1-2`.
_ACCIDENTS = re.compile(
    r"(?<=[^\W\d])(?:[\s_]+|\.\s?|-)(?=\w)|(?<=\d)[\s_-]+(?=[^\W\d])|(?<!\d)\s|\s(?!\d)|\.$"
)


def numeric_values(words: Collection[str]) -> dict[Decimal, str] | None:
    """The words by their values, if they are all numbers, and distinct as numbers."""
    by_value = {}
    for word in words:
        value = exact_value(word)
        if value is None or value in by_value:
            return None
        by_value[value] = word
    return by_value


def sorted_words(words: Collection[str]) -> list[str]:
    """Distinct numbers sort as numbers, `2` before `10`; anything else sorts as text."""
    by_value = numeric_values(words)
    return sorted(words) if by_value is None else [by_value[value] for value in sorted(by_value)]


def gist(word: str) -> str | Decimal:
    """What near twins share: `Male` and `male`, `no.` and `no`, `New York` and `new_york`, `1.0` and `1`."""
    value = exact_value(word)
    return _ACCIDENTS.sub("", unicodedata.normalize("NFKC", word).casefold()) if value is None else value


def places_in(known: list[str], words: Sequence[str]) -> list[int]:
    """Each word's place in `known`; else that of its near twin, if it has just one there; else -1."""
    place_of = {word: place for place, word in enumerate(known)}
    if all(word in place_of for word in words):
        return [place_of[word] for word in words]
    twins: dict[str | Decimal, int] = {}
    for place, shared in enumerate(map(gist, known)):
        twins[shared] = -1 if shared in twins else place
    return [place_of[word] if word in place_of else twins.get(gist(word), -1) for word in words]

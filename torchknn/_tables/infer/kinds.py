"""Whether a column holds numbers or categories, and the cells that do not fit."""

from typing import NamedTuple

import numpy as np

from torchknn._tables.io.cells import MISSING_NUMBERS
from torchknn._tables.io.numerals import Notation, by_form, is_numeral, why_not_a_number
from torchknn._tables.io.units import find_unit, split_unit
from torchknn._tables.wording import shortened
from torchknn._util.errors import Message

from .columns import Column

_SAMPLE = 100  # distinct words that show a column's unit


class Typed(NamedTuple):
    column: Column
    strays: np.ndarray | None = None  # among numbers, a mask of the rows with something else


def typed(written: Column, notation: Notation) -> Typed:
    """A column is numeric if at least half of its values are numbers, bare or with its one unit."""
    if written.words is None:
        return Typed(written)
    sample = [word for word in written.words[:_SAMPLE] if word not in MISSING_NUMBERS]
    unit = find_unit(sample)
    if len(sample) == _SAMPLE and not unit and not any(map(is_numeral, sample)):
        return Typed(written)  # Text, however long, is spared the parsing.
    numbers, strays = written.as_numbers(notation, unit)
    if unit:  # Beside `5%`, a bare 0.1 could be a tenth or a thousandth. Zero is the same in any unit.
        bare = written.mapped(by_form(lambda form: not split_unit(form)[1], written.words), False)
        return Typed(numbers, strays | (bare & (np.abs(numbers.values) > 0)))
    # Numbers with too many digits, a doubtful mark, or a minus written `(5)` or `5-`, are numbers still.
    unreadable = any(map(is_numeral, sample)) and all(is_numeral(word.strip("()-")) for word in sample)
    if np.count_nonzero(strays) > np.count_nonzero(~numbers.missing) and not unreadable:
        return Typed(written)
    return Typed(numbers, strays)


def describe_stray(word: str, notation: Notation, unit: str) -> Message:
    """What is wrong with a word among numbers."""
    if unit and is_numeral(word):
        return Message(f"{shortened(word)!r} lacks the column's unit, {unit}")
    return Message(f"{shortened(word)!r} ", why_not_a_number(word, notation, unit))

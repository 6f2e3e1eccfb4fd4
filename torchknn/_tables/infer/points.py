"""A point that a user types."""

import re
from typing import Any, NamedTuple

import numpy as np

from torchknn._tables.io.cells import MISSING, MISSING_NUMBERS, cleaned
from torchknn._tables.io.libsvm import columns_of, parse_lines
from torchknn._tables.io.numerals import Notation, find_notation, to_number, why_not_a_number
from torchknn._tables.io.units import split_unit
from torchknn._tables.wording import counted, listed, shortened
from torchknn._util.errors import InputError

from .categories import places_in
from .columns import Column
from .schema import Feature, Schema


class Point(NamedTuple):
    matrix: Any  # of one row
    unseen: Any = None  # as `Schema.unseen` gives it


def parse_point(schema: Schema, text: str, decimal: str | None = None) -> Point:
    """A point from typed values with commas, semicolons or spaces between them.

    For a model of a LIBSVM file, they may be `index:value` pairs.
    """
    if schema.sparse or (":" in text and schema.indices):
        entries = parse_lines("the point", text.replace(",", " "), 1)[2]
        if entries.shape[0] != 1 or ":" not in text:
            raise InputError("expected index:value pairs, such as 3:0.5 17:1")
        matrix = columns_of(entries, schema.indices or ())
        if not schema.sparse:
            matrix = schema.encode(list(map(Column, schema.feature_names, matrix.toarray().T)))
        return Point(matrix, schema.unseen(entries))
    values = _split_point(text, len(schema.features))
    if len(values) != len(schema.features):
        raise InputError(
            f"expected {counted(len(schema.features), 'value')} ({listed(schema.feature_names)}), "
            f"but got {len(values)}"
        )
    notation = find_notation(zip(values), ";" if ";" in text else ",", decimal)._replace(known=False)
    cells = [_one_cell(*pair, notation) for pair in zip(schema.features, values, strict=True)]
    return Point(schema.encode(cells))


def _split_point(text: str, count: int) -> list[str]:
    text = cleaned(text).removeprefix("\ufeff")
    if text[:1] + text[-1:] in ("()", "[]"):
        text = text[1:-1].strip()
    # Semicolons come first, as they allow decimal commas; spaces last, as categories may hold them.
    patterns = [";"] if ";" in text else ["\t", ",", r"\s*,\s*|\s+"]
    for pattern in patterns:
        values = re.split(f'(?:{pattern})(?=(?:[^"]*"[^"]*")*[^"]*$)' if '"' in text else pattern, text)
        values = [value.strip().strip('"') for value in values]
        if len(values) == count and (pattern != "\t" or count > 1):
            break
    return values


def _one_cell(feature: Feature, word: str, notation: Notation) -> Column:
    missing = word in (MISSING_NUMBERS if feature.categories is None else MISSING)
    if missing and feature.fill is None:
        raise InputError(f"{feature.name} needs a value")
    if feature.categories is None:
        spaced = " " in split_unit(word)[0]  # A space may stand for a lost comma.
        value = np.nan if spaced else to_number(word, notation, feature.unit)
        if np.isnan(value) and not missing:
            why = "is not one number" if spaced else why_not_a_number(word, notation, feature.unit)
            raise InputError(f"{feature.name}: {shortened(word)!r} ", why)
        return Column(feature.name, np.array([value]))
    place = places_in(feature.categories, [word])[0]
    if place < 0 and not missing:
        raise InputError(
            f"{feature.name}: {shortened(word)!r} is not one of {listed(feature.categories, 20)}"
        )
    return Column(feature.name, np.array([place]), feature.categories)

"""New rows for a model: finding its columns in another table, and reading their cells."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from torchknn._tables.io.cells import MISSING, MISSING_NUMBERS, cleaned, folded
from torchknn._tables.io.numerals import Notation, find_notation, to_number, why_not_a_number
from torchknn._tables.io.table import Table
from torchknn._tables.wording import counted, listed, shortened

from .columns import Column
from .schema import Feature, Schema, places_in


def match_columns(schema: Schema, table: Table, labelled: bool = False) -> list[int]:
    """Where each feature is in `table`, followed by the label if `labelled`.

    Columns match by name where both tables have names, and else by position.
    """
    if schema.named and table.has_header:
        return _by_name(schema.feature_names + [schema.label] * labelled, table)
    positions = [feature.position for feature in schema.features] + [schema.label_position] * labelled
    width = len(table.header)
    if width == schema.width:
        return positions
    if width == len(positions):
        ranks = {at: rank for rank, at in enumerate(sorted(positions))}
        return [ranks[at] for at in positions]
    if width == schema.width - 1 and not labelled:
        return [at - (at > schema.label_position) for at in positions]
    needed = counted(len(schema.features), "feature") + " and the label" * labelled
    raise ValueError(
        f"{table.name} has {counted(width, 'column')}. With no names to match by, it needs the {needed} "
        f"({listed(schema.feature_names)}) in order, or all {schema.width} columns of the training table"
    )


def _by_name(wanted: list[str], table: Table) -> list[int]:
    exact = {name: at for at, name in enumerate(table.names)}
    alike: dict[str, list[int]] = {}
    taken = set(wanted)
    for name, at in exact.items():
        if name not in taken:
            alike.setdefault(folded(name), []).append(at)
    found = {name: [exact[name]] if name in exact else alike.pop(folded(name), []) for name in wanted}
    if absent := [name for name in wanted if len(found[name]) != 1]:
        raise ValueError(
            f"{table.name} has no column named {listed(absent)}; it has {listed(table.names)}. "
            "Rename its columns, or remove its header to match by position"
        )
    for name in wanted:
        if f"{name} (2)" in exact and f"{name} (2)" not in taken:
            raise ValueError(f"{table.name} has two columns named {name!r}. Rename or remove one")
    return [found[name][0] for name in wanted]


@dataclass
class Tally:
    """How many rows have had some trouble, and the first case."""

    rows: int = 0
    first: str = ""


class Queries:
    """Types the cells of a table's rows as a schema's features, and keeps count of the trouble."""

    def __init__(self, schema: Schema, table: Table, positions: Sequence[int]) -> None:
        self.schema = schema
        self.table = table
        self.positions = positions[: len(schema.features)]
        self.strays = Tally()  # a word among numbers
        self.gaps = Tally()  # a missing value with nothing to fill it
        self.unseen = Tally()  # a category that training never saw

    def typed(self, lines: np.ndarray, columns: Sequence[Column]) -> tuple[list[Column], np.ndarray]:
        """The columns, ready for `Schema.encode`, and a mask of the rows that can be classified."""
        typed = []
        strays, gaps, unseen = (np.zeros(len(lines), dtype=bool) for _ in range(3))
        for feature, written, at in zip(self.schema.features, columns, self.positions, strict=True):
            if feature.categories is None:
                column, odd = written.as_numbers(self.table.notation)
                strays |= odd
            else:
                column = written.as_words()
                odd = (feature.encode(column) < 0) & ~column.missing
                unseen |= odd
            tally = self.strays if feature.categories is None else self.unseen
            if not tally.first and odd.any():
                word = written.word(row := int(odd.argmax()))
                why = why_not_a_number(word, self.table.notation) if tally is self.strays else "is new"
                tally.first = f"{self.table.where(lines[row], at)}: {shortened(word)!r} {why}"
            if feature.fill is None and (missing := column.missing & ~odd).any():
                gaps |= missing
                self.gaps.first = self.gaps.first or self.table.where(lines[missing.argmax()], at)
            typed.append(column)
        usable = ~(strays | gaps)
        self.strays.rows += int(strays.sum())
        self.gaps.rows += int((gaps & ~strays).sum())
        self.unseen.rows += int((unseen & usable).sum())
        return typed, usable

    @property
    def notes(self) -> list[str]:
        troubles = [
            (self.strays, "not classified, for a value that is no usable number"),
            (self.gaps, "not classified, for a missing value; training with --impute would fill it"),
            (self.unseen, "classified with a category that no training row has"),
        ]
        notes = [
            f"{counted(tally.rows, 'row')} {what} (see {tally.first})"
            for tally, what in troubles
            if tally.rows
        ]
        if self.table.left_out:
            notes.append(f"left out of {self.table.name}: {', '.join(self.table.left_out)}")
        return notes


def parse_point(schema: Schema, text: str, decimal: str | None = None) -> np.ndarray:
    """A matrix of one row, from typed values with commas, semicolons or spaces between them."""
    values = _split_point(text, len(schema.features))
    if len(values) != len(schema.features):
        raise ValueError(
            f"expected {counted(len(schema.features), 'value')} ({listed(schema.feature_names)}), "
            f"but got {len(values)}"
        )
    notation = find_notation(zip(values), ";" if ";" in text else ",", decimal)._replace(known=False)
    return schema.encode([_one_cell(*pair, notation) for pair in zip(schema.features, values, strict=True)])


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
        raise ValueError(f"{feature.name} needs a value")
    if feature.categories is None:
        value = np.nan if " " in word else to_number(word, notation)  # A space may stand for a lost comma.
        if np.isnan(value) and not missing:
            why = "is not one number" if " " in word else why_not_a_number(word, notation)
            raise ValueError(f"{feature.name}: {shortened(word)!r} {why}")
        return Column(feature.name, np.array([value]))
    place = places_in(feature.categories, [word])[0]
    if place < 0 and not missing:
        raise ValueError(
            f"{feature.name}: {shortened(word)!r} is not one of {listed(feature.categories, 20)}"
        )
    return Column(feature.name, np.array([place]), feature.categories)

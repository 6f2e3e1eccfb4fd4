"""One column of a table, as numbers or as words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from torchknn._tables.io.cells import MISSING, MISSING_NUMBERS, all_cleaned, narrowed, spelt
from torchknn._tables.io.numerals import Notation, is_number, is_vast, to_numbers


@dataclass(frozen=True)
class Column:
    """`values` holds numbers, with NaN for missing ones; or else places in `words`, with -1."""

    name: str
    values: np.ndarray
    words: list[str] | None = None
    unit: str = ""  # that its numbers were written with

    @classmethod
    def of(cls, name: str, cells: np.ndarray) -> "Column":
        """Ordinary numbers, in their smallest exact type; anything else as words."""
        if cells.dtype == np.uint8 or (cells.dtype.kind in "iuf" and not is_vast(cells)):
            return cls(name, narrowed(cells))
        return cls._of_words(name, cells.astype(object, copy=False))

    @classmethod
    def _of_words(cls, name: str, cells: np.ndarray) -> "Column":
        places, words = distinct_texts(cells)
        tidy = all_cleaned(words)
        if tidy == words and MISSING.isdisjoint(tidy) and len(set(tidy)) == len(tidy):
            return cls(name, places, tidy)
        place_of = {
            word: place for place, word in enumerate(dict.fromkeys(w for w in tidy if w not in MISSING))
        }
        renumbered = np.array([place_of.get(word, -1) for word in tidy], dtype=np.intp)
        return cls(name, renumbered[places], list(place_of))

    @classmethod
    def joined(cls, pieces: Sequence["Column"], decimal: str = ".") -> "Column":
        """Consecutive pieces as one. If any holds words, the others are spelt with this `decimal` mark."""
        if len(pieces) == 1:
            return pieces[0]
        if all(piece.words is None for piece in pieces):
            return cls(pieces[0].name, np.concatenate([piece.values for piece in pieces]))
        pieces = [piece._spelt(decimal) if piece.words is None else piece for piece in pieces]
        spellings = [np.array(piece.words, dtype=object) for piece in pieces]
        places, words = distinct_texts(np.concatenate(spellings))
        own_places = np.split(places, np.cumsum(list(map(len, spellings)))[:-1])
        values = [piece.mapped(own, -1) for piece, own in zip(pieces, own_places, strict=True)]
        return cls(pieces[0].name, np.concatenate(values), words)

    def _spelt(self, decimal: str) -> "Column":
        exact = self._of_words(self.name, self.values.astype(np.float64))
        return Column(self.name, exact.values, [word.replace(".", decimal) for word in exact.words or ()])

    @property
    def missing(self) -> np.ndarray:
        return np.isnan(self.values) if self.words is None else self.values < 0

    @property
    def has_gaps(self) -> bool:
        return self.values.dtype != np.uint8 and bool(self.missing.any())

    @property
    def present(self) -> np.ndarray:
        """The values that are not missing."""
        return self.values[~self.missing] if self.has_gaps else self.values

    def take(self, rows: np.ndarray | slice) -> "Column":
        return Column(self.name, self.values[rows], self.words, self.unit)

    def word(self, row: int) -> str:
        """The text of a cell that is not missing."""
        return spelt(self.values[row]) if self.words is None else self.words[self.values[row]]

    def counts(self) -> np.ndarray:
        """How often each of `words` occurs."""
        return np.bincount(self.values + 1, minlength=len(self.words or ()) + 1)[1:]

    def distinct(self) -> int:
        """How many different values there are."""
        return len(np.unique(self.present)) if self.words is None else int(np.count_nonzero(self.counts()))

    def mapped(self, per_word: Sequence[object] | np.ndarray, missing: object) -> np.ndarray:
        """For each row, its word's entry in `per_word`."""
        return np.append(np.asarray(per_word, dtype=np.asarray(missing).dtype), [missing])[self.values]

    def as_words(self) -> "Column":
        """The column as its distinct words."""
        if self.words is not None:
            return self
        # As float32, a million would be spelt 1e+06; as float64, a stored float32 0.1 would gain digits.
        return self._spelt(".") if is_whole(self.values) else self._of_words(self.name, self.values)

    def as_labels(self) -> "Column":
        """The column as words. Among numbers, `nan` and its like are missing labels rather than a class."""
        labels = self.as_words()
        words = labels.words or []
        if MISSING_NUMBERS.isdisjoint(words) or not all(is_number(w) or w in MISSING_NUMBERS for w in words):
            return labels
        places = [-1 if word in MISSING_NUMBERS else place for place, word in enumerate(words)]
        return Column(self.name, labels.mapped(places, -1), words)

    def as_numbers(self, notation: Notation, unit: str = "") -> tuple["Column", np.ndarray]:
        """The column as numbers, and a mask of the rows whose words are no usable number (and become NaN).

        A number may have the `unit`, or none.
        """
        if self.words is None:
            return self, np.zeros(len(self.values), dtype=bool)
        numbers = to_numbers(self.words, notation, unit)
        stray = np.isnan(numbers)
        stray[stray] = [self.words[place] not in MISSING_NUMBERS for place in np.flatnonzero(stray).tolist()]
        return Column(self.name, narrowed(self.mapped(numbers, np.nan)), unit=unit), self.mapped(stray, False)


def is_whole(values: np.ndarray) -> bool:
    return values.dtype == np.uint8 or not (np.floor(values) < values).any()


def distinct_texts(cells: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each cell's place among the distinct cells, and the text of those."""
    import pandas as pd

    try:
        places, distinct = pd.factorize(cells.astype(np.float32) if cells.dtype == np.float16 else cells)
    except TypeError:  # Lists and the like cannot be hashed.
        places, distinct = np.arange(len(cells)), cells
    if pd.api.types.infer_dtype(distinct, skipna=False) == "string":
        texts = distinct.tolist()
    else:
        texts = [spelt(value) for value in (distinct if cells.dtype == np.float32 else distinct.tolist())]
    if (absent := places < 0).any():
        places[absent] = len(texts)
        texts.append("")
    return places, texts

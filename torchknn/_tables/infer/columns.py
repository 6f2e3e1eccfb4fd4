"""One column of a table, as numbers or as words."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from torchknn._tables.io.cells import MISSING, MISSING_NUMBERS, all_cleaned, narrowed, spelt
from torchknn._tables.io.numerals import Notation, is_vast, to_numbers


@dataclass(frozen=True)
class Column:
    """`values` holds numbers, with NaN for missing ones; or else places in `words`, with -1."""

    name: str
    values: np.ndarray
    words: list[str] | None = None

    @classmethod
    def of(cls, name: str, pieces: Sequence[np.ndarray]) -> "Column":
        """Join consecutive pieces, each from `compacted`."""
        if all(piece.dtype != object for piece in pieces):
            return cls(name, np.concatenate(pieces))
        return cls._of_words(name, np.concatenate(pieces, dtype=object))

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

    @property
    def missing(self) -> np.ndarray:
        return np.isnan(self.values) if self.words is None else self.values < 0

    def take(self, rows: np.ndarray | slice) -> "Column":
        return replace(self, values=self.values[rows])

    def word(self, row: int) -> str:
        """The text of a cell that is not missing."""
        return spelt(self.values[row]) if self.words is None else self.words[self.values[row]]

    def counts(self) -> np.ndarray:
        """How often each of `words` occurs."""
        return np.bincount(self.values + 1, minlength=len(self.words or ()) + 1)[1:]

    def mapped(self, per_word: Sequence[object] | np.ndarray, missing: object) -> np.ndarray:
        """For each row, its word's entry in `per_word`."""
        return np.append(np.asarray(per_word, dtype=np.asarray(missing).dtype), [missing])[self.values]

    def as_words(self) -> "Column":
        """The column as its distinct words."""
        return self._of_words(self.name, self.values) if self.words is None else self

    def as_numbers(self, notation: Notation) -> tuple["Column", np.ndarray]:
        """The column as numbers, and a mask of the rows whose words are no usable number (and become NaN)."""
        if self.words is None:
            return self, np.zeros(len(self.values), dtype=bool)
        numbers = to_numbers(self.words, notation)
        stray = np.isnan(numbers)
        stray[stray] = [self.words[place] not in MISSING_NUMBERS for place in np.flatnonzero(stray).tolist()]
        return Column(self.name, narrowed(self.mapped(numbers, np.nan))), self.mapped(stray, False)


def compacted(cells: np.ndarray) -> np.ndarray:
    """Ordinary numbers in their smallest exact type; anything else as objects, to be looked at as text."""
    return (
        narrowed(cells)
        if cells.dtype.kind in "iuf" and not is_vast(cells)
        else cells.astype(object, copy=False)
    )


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

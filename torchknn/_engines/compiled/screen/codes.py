"""What the codes of a screen are, and where they are kept. encoding.py makes them."""

import math
from typing import NamedTuple

import numpy as np

from torchknn._engines.compiled.codegen.jit import aligned

from .byte_products import STEP, SUM_WORD, start_words
from .panels import PANEL
from .products import IN_BYTES, Product

SCALE, NORM, ERROR, WHOLE = range(4)
TERMS = 4
"""Each coded point has four float32 terms.

For the dot products: the size of a code's unit, the coded point's squared length (too small, by its
rounding error), and its distance from the framed point (too large). For the other products only ERROR is
used; for those in float32 it is the largest coordinate. For the rows of the `dot` metric, see bounds.py.

WHOLE is -1 unless the code's bytes are exactly the point's stored values less the centre. Then it is the
sum of their squares, which is under 2^24, or 0 on a grid.
"""
NO_CODES = np.empty(0, np.float32)


class Coding(NamedTuple):
    """How points become codes: framed (`sampling.Frame`), perhaps projected on `axes`, then rounded."""

    product: int
    centre: np.ndarray  # padded with zeros to `width`
    gain: float
    clamp: float  # a framed coordinate is from -clamp - 1 to clamp
    whole: float  # the same for points of whole numbers that bytes may hold exactly; 0 if none are sought
    inner: bool  # whether the metric is `dot`
    axes: np.ndarray  # float32 panels of orthonormal axes, the last one zero; or empty
    width: int  # the columns, padded
    coded: int  # the coordinates of a code, padded
    words: int
    query_words: int
    epsilon: float  # covers the relative error of a float32 sum over the columns
    axes_epsilon: float  # the same for the length of a projection

    @staticmethod
    def of(
        product: Product,
        centre: np.ndarray,
        gain: float,
        clamp: float,
        *,
        whole: float = 0.0,
        inner: bool = False,
        axes: np.ndarray | None = None,
    ) -> "Coding":
        """`axes` is (columns, m), where m + 1 is a multiple of 64."""
        columns = len(centre)
        width = math.ceil(columns / STEP) * STEP
        padded = np.zeros(width)
        padded[:columns] = centre
        size, coded, packed = columns, width, NO_CODES
        if axes is not None:
            size = coded = axes.shape[1] + 1
            packed = aligned(size * columns, np.float32)
            packed[:] = np.pad(axes, ((0, 0), (0, 1))).reshape(columns, -1, PANEL).transpose(1, 0, 2).ravel()
        group = SUM_WORD if product == Product.BYTE_SUM else 4
        words = math.ceil(size / group) * group // 4 if product in IN_BYTES else size
        query_words = words + (start_words(words) if product == Product.BYTE_DOT else 0)
        epsilon = (columns + 64) * 2.0**-23
        frame = padded, float(gain), float(clamp), float(whole), inner, packed
        return Coding(
            int(product), *frame, width, coded, words, query_words, epsilon, epsilon * size**0.5 / 2
        )


class Codes(NamedTuple):
    """Coded points, in groups of `lanes` stored word by word and term by term: panels, or single queries."""

    words: np.ndarray
    terms: np.ndarray
    lanes: int

    @staticmethod
    def for_rows(coding: Coding, count: int) -> "Codes":
        """Room for `count` rows, and zeros up to the end of their last panel."""
        padded = math.ceil(count / PANEL) * PANEL
        words, terms = aligned(padded * coding.words, np.int32), aligned(padded * TERMS, np.float32)
        words[-PANEL * coding.words :] = terms[-PANEL * TERMS :] = 0
        return Codes(words, terms, PANEL)

    @staticmethod
    def for_queries(coding: Coding, count: int) -> "Codes":
        return Codes(np.empty(count * coding.query_words, np.int32), np.empty(count * TERMS, np.float32), 1)

    def term(self, which: int) -> np.ndarray:
        """A view of one term of all the points, as (groups, lanes)."""
        return self.terms.reshape(-1, TERMS, self.lanes)[:, which]

    def part(self, start: int, stop: int) -> "Codes":
        """Some of these queries."""
        count = len(self.terms) // TERMS
        words, terms = (array.reshape(count, -1)[start:stop].ravel() for array in (self.words, self.terms))
        return Codes(words, terms, 1)

"""The centres of the cells: a few rounds of k-means on the codes of a sample. They steer speed alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types

from torchknn._core.metric import Euclidean
from torchknn._engines.compiled.codegen.jit import aligned, inline, kernel
from torchknn._engines.compiled.codegen.simd import Memory, Value, Variable, constant, loop
from torchknn._engines.compiled.measure import Rows
from torchknn._engines.compiled.screen.byte_products import ROW_BIAS
from torchknn._engines.compiled.screen.codes import NORM, SCALE, TERMS, Codes, Coding
from torchknn._engines.compiled.screen.encoding import encode_queries, encode_rows
from torchknn._engines.compiled.screen.panels import BAND, PANEL
from torchknn._engines.compiled.screen.products import Product
from torchknn._engines.compiled.screen.seeds import score_band
from torchknn._engines.sampling import CLAMP
from torchknn._util.threads import even_step, parallel_for

from .costs import ROUNDS, sample_size

_CODED_AT_ONCE = 1 << 18


class Centres(NamedTuple):
    """Points in the space of a screen's codes. A centre is exactly what its code says."""

    coding: Coding
    codes: Codes
    cells: int
    padded: int

    @staticmethod
    def at(points: np.ndarray) -> "Centres":
        """The centres that these float32 points round to."""
        coding = Coding.of(Product.BYTE_DOT, np.zeros(points.shape[1]), 1.0, CLAMP)
        codes = encode_rows(coding, Rows.of(torch.from_numpy(points), Euclidean()), np.arange(len(points)))
        norms = codes.term(NORM)
        norms[-1, (len(points) - 1) % PANEL + 1 :] = np.inf  # no point is near the padding
        return Centres(coding, codes, len(points), norms.size)

    def points(self) -> np.ndarray:
        """Their exact coordinates, padded with zeros to a multiple of 16."""
        panels = self.codes.words.view(np.uint8).reshape(-1, self.coding.words, PANEL, 4)
        signed = (panels.transpose(0, 2, 1, 3).reshape(self.padded, -1) - np.uint8(ROW_BIAS)).view(np.int8)
        points = np.zeros((self.padded, self.coding.width))
        points[:, : signed.shape[1]] = signed
        points *= self.codes.term(SCALE).reshape(-1, 1)
        return points[: self.cells]

    def scratch(self) -> np.ndarray:
        """Room for `score_band`."""
        return aligned(BAND * self.padded, np.float32)

    def nearest(self, count: int, encode: Callable[[int, int], Codes]) -> np.ndarray:
        """The nearest centre of `count` points; `encode(start, stop)` codes some of them as queries."""
        homes, most = np.empty(count, np.int16), 1 + _CODED_AT_ONCE // (4 * self.coding.words)

        def task(start: int, stop: int) -> None:
            _assign(self, encode(start, stop), self.scratch(), homes[start:stop])

        parallel_for(task, count, even_step(count, min(most, 512), most))
        return homes


def learn(coding: Coding, rows: Rows, which: np.ndarray, count: int) -> Centres:
    """`count` centres for the rows `which`, numbered so that neighbours mostly follow one another."""
    size = sample_size(len(which), count)
    codes = encode_queries(
        coding, rows, np.random.default_rng(0).choice(which, size, replace=False), shared=True
    )
    points, homes = np.zeros((count, 4 * coding.words), np.float32), np.arange(count, dtype=np.int16)
    for number in range(ROUNDS + 1):
        if number:
            homes = Centres.at(points).nearest(size, codes.part)
        sums, sizes = np.zeros_like(points), np.bincount(homes, minlength=count)[:, None]
        _add_up(coding, codes, homes, sums)
        np.divide(sums, sizes, out=points, where=sizes > 0)
    return Centres.at(points[_by_place(points, np.arange(count))])


def _by_place(points: np.ndarray, which: np.ndarray) -> np.ndarray:
    """Halve the points across the line between two far ones, and so on."""
    if len(which) <= 8:
        return which
    offsets = points[which] - points[which[0]]
    offsets -= offsets[np.einsum("ij,ij->i", offsets, offsets).argmax()]
    along = np.einsum("ij,j->i", offsets, offsets[np.einsum("ij,ij->i", offsets, offsets).argmax()])
    ordered, half = which[along.argsort()], len(which) // 2
    return np.concatenate([_by_place(points, ordered[:half]), _by_place(points, ordered[half:])])


@kernel
def _assign(centres: Centres, codes: Codes, scores: np.ndarray, homes: np.ndarray) -> None:
    for first in range(0, len(homes), BAND):
        score_band(centres.coding, centres.codes, 0, centres.padded, codes, first, len(homes), scores)
        for member in range(min(BAND, len(homes) - first)):
            homes[first + member] = _least_at(scores, member * centres.padded, centres.padded)


@inline(types.int32)
def _least_at(scores: Memory, start: Value, count: Value) -> Value:
    least, places = (
        Variable(constant(torch.inf, torch.float32, PANEL)),
        Variable(constant(0, torch.int32, PANEL)),
    )
    with loop(0, count, PANEL) as first:
        values = scores.load(start + first, PANEL)
        places.value = first.to(torch.int32).where(values < least.value, places.value)
        least.value = least.value.minimum(values)
    numbers = places.value + constant(list(range(PANEL)), torch.int32, PANEL)
    return numbers.where(least.value == least.value.fold(Value.minimum), 0).fold(Value.maximum)


@kernel
def _add_up(coding: Coding, codes: Codes, homes: np.ndarray, sums: np.ndarray) -> None:
    for point in range(len(homes)):
        _add(coding, codes, point, sums, homes[point])


@inline()
def _add(coding: Any, codes: Any, point: Value, sums: Memory, home: Value) -> None:
    """Add a coded point to its home's sum."""
    code, total = (codes.words + point * coding.query_words).view(torch.int8), sums + home * coding.words * 4
    with loop(0, coding.words * 4, 4) as column:
        values = code.load(column, 4).to(torch.float32)
        total[column] = total.load(column, 4).addcmul(values, codes.terms[point * TERMS + SCALE])

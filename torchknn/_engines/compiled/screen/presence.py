"""Which positions of a screen hold a row that may be found, as the bits that a sweep takes."""

import math

import numpy as np

from torchknn._engines.compiled.copies import Searched

from .panels import PANEL


class Presence:
    """For positions that hold the rows `order`, except where they are not `filled`."""

    def __init__(self, order: np.ndarray, filled: np.ndarray | bool = True) -> None:
        self._order, self._filled = order, filled
        self.all = self._packed(filled)
        self._last: tuple[Searched | None, np.ndarray] = None, self.all

    def under(self, searched: Searched) -> np.ndarray:
        """`Screen.present` under a mask. The last one is remembered."""
        if not len(searched.allowed):
            return self.all
        made_for, bits = self._last
        if made_for is not searched:
            bits = self._packed((searched.weights.take(self._order) > 0) & self._filled)
            self._last = searched, bits
        return bits

    def _packed(self, flags: np.ndarray | bool) -> np.ndarray:
        padded = np.zeros(math.ceil(len(self._order) / PANEL) * PANEL, np.bool_)
        padded[: len(self._order)] = flags
        return np.packbits(padded, bitorder="little").view(f"<u{PANEL // 8}").astype(np.int64)

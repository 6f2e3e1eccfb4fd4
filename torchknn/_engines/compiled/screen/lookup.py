"""A pass that is made once and run again for each few queries, as making it takes longer than a sweep."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchknn._engines.compiled.answers import as_found
from torchknn._engines.compiled.codegen.jit import pinned
from torchknn._engines.interface import Found

from .advance import advance
from .codes import Codes
from .encoding import encode, encoding_scratch
from .passes import Pass
from .state import Scratch, Visits

_advance, _encode = pinned(advance), pinned(encode)
_LONGEST_REST = 64


class Rerun:
    """One thread's pass over the first rung, for queries of one shape and dtype."""

    def __init__(
        self, make_pass: Callable[[Tensor], Pass], guessing: bool, shape: tuple[int, int], dtype: np.dtype
    ) -> None:
        total = shape[0]
        self._queries, self._numbers = np.zeros(shape, dtype), np.arange(total)
        self._work = work = make_pass(torch.from_numpy(self._queries))
        self._codes, self._spare = Codes.for_queries(work.coding, total), encoding_scratch(work.coding)
        self._block, lists = work.block(self._numbers, self._codes, guessing)
        self._scratch, self._results = Scratch.of(total), work.answers.results
        visits = Visits.through_all(len(work.screen.order), total)
        whole = work.budget()._replace(pause=math.inf)  # the engine hands over no pass that is long
        self._arguments = work.screen, work.answers.searched, work.points, self._block, lists, visits, whole
        self._rest = self._last_rest = 0

    def nearest(self, queries: np.ndarray, narrow: bool) -> Found | None:
        """None if a list is not proved. It then rests, longer each time, as the rows may be hard."""
        if self._rest:
            self._rest -= 1
            return None
        work, block, scratch, total = self._work, self._block, self._scratch, len(queries)
        self._queries[...] = queries
        work.reread()
        _encode(work.coding, work.coded, self._numbers, self._codes, 0, total, self._spare)
        for array in block.state, block.radii, block.outcomes, scratch.cursor, scratch.done:
            array.fill(0)
        work.begin(block)
        _advance(*self._arguments, scratch, self._results)
        if np.count_nonzero(block.outcomes):
            self._rest, self._last_rest = self._last_rest, min(2 * self._last_rest + 1, _LONGEST_REST)
            return None
        self._last_rest = 0
        work.conclude(self._numbers)
        distances = self._results.distances
        return as_found(distances if narrow else distances.copy(), self._results.rows.copy(), narrow)

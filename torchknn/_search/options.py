"""How a search runs. None of it changes the answer."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from torchknn._core.sparse import SparseRows
from torchknn._engines.registry import NAMES
from torchknn._util.devices import working_bytes
from torchknn._util.errors import Argument, InputTypeError
from torchknn._util.options import check_choice, check_count

Progress = Callable[[int, int], object]


class SearchOptions(NamedTuple):
    engine: str = "auto"
    chunk_size: int | None = None
    progress: Progress | None = None

    def check(self) -> "SearchOptions":
        check_choice("engine", self.engine, NAMES)
        if self.chunk_size is not None:
            check_count("chunk_size", self.chunk_size)
        if self.progress is not None and not callable(self.progress):
            needed = "a function of (done, total), or None"
            raise InputTypeError(Argument("progress"), f" must be {needed}; got {self.progress!r}")
        return self

    def overridden(self, *options: Any) -> "SearchOptions":
        """These options, except for those given that are not None."""
        chosen: list[Any] = [
            own if given is None else given for own, given in zip(self, options, strict=True)
        ]
        return SearchOptions(*chosen)

    def chunk_for(self, total: int, k: int, rows: Tensor, own: bool = False) -> int:
        """How many of `total` queries to take at a time. They may be the searcher's `own` rows."""
        if self.chunk_size is not None or total <= 1:
            return self.chunk_size or 1
        value_bytes = rows.element_size() if rows.is_cpu else 8  # queries of any dtype may go to the card
        dense = value_bytes * rows.shape[1]
        row_bytes = 8 * rows.nbytes // max(1, len(rows)) if isinstance(rows, SparseRows) else dense
        fitting = max(1, 2 * working_bytes(rows.device) // (64 * k + row_bytes))
        if own and rows.is_cpu:  # engines gain by seeing many at once, and hold little but the lists
            lists = 4 * working_bytes(rows.device) // (24 * k)
            # A chunk outlives the search for the next.
            fitting = max(fitting, lists if total <= lists else lists // 2)
        least = 2048 if rows.is_cpu else 65_536  # a card needs large chunks to be busy
        return fitting if self.progress is None else min(fitting, max(least, total // 32))

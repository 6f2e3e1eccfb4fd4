"""Working arrays that outlive a search, as making them takes longer than answering a query."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Made = TypeVar("Made")

_KEPT_KINDS = 8
_KEPT_BYTES = 1 << 20


class Pool(Generic[Made]):
    """Lends what `make(*key)` makes to one borrower at a time."""

    def __init__(self, make: Callable[..., Made]) -> None:
        self._make = make
        self._spare: dict[tuple[Hashable, ...], list[Made]] = {}

    def take(self, key: tuple[Hashable, ...]) -> Made:
        try:
            return self._spare[key].pop()
        except LookupError:
            return self._make(*key)

    def give_back(self, key: tuple[Hashable, ...], made: Made, size: int) -> None:
        """Keep something of `size` bytes, unless it is large."""
        if size <= _KEPT_BYTES:
            if len(self._spare) >= _KEPT_KINDS and key not in self._spare:
                self._spare = {}
            self._spare.setdefault(key, []).append(made)

"""Errors that blame the input. Any other exception from the library is a bug, or comes from the system.

A message names the library's arguments as `Argument`s, so that a front end can show them in its own terms.

>>> error = InputError(Argument("k"), " is 9, but there are only 4 rows")
>>> str(error), error.message.spelt(lambda argument: "-" + argument.name)
('k is 9, but there are only 4 rows', '-k is 9, but there are only 4 rows')
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self


class Argument(NamedTuple):
    """An argument that a message is about or, with a `value`, one that it suggests."""

    name: str
    value: Any = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


class Message(str):
    """Text that remembers which of its parts are arguments. A part may be a `Message` itself."""

    parts: tuple[str | Argument, ...]

    def __new__(cls, *parts: str | Argument) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = tuple(piece for part in parts for piece in getattr(part, "parts", (part,)))
        return message

    def spelt(self, spell: Callable[[Argument], str]) -> str:
        """The text, with `spell(argument)` for each argument."""
        return "".join(spell(part) if isinstance(part, Argument) else part for part in self.parts)


class BadInput(Exception):
    """The base of the errors that a user can mend. It takes the parts of a `Message`."""

    def __init__(self, *parts: str | Argument) -> None:
        self.message = Message(*parts)
        super().__init__(self.message)


class InputError(BadInput, ValueError):
    """A value, or a file, that cannot be used."""


class InputTypeError(BadInput, TypeError):
    """A value of the wrong kind."""

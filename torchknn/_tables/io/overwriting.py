"""The check that a result never takes the place of an input."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress

from torchknn._util.errors import Argument, InputError


def refuse_overwrite(
    output: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str] | None], argument: str
) -> None:
    """Raise if `output` is one of the `inputs`, under any name. An input of `-` is standard input."""
    if output == "-" or not os.path.isfile(output):
        return
    for source in filter(None, inputs):
        with suppress(OSError):  # An input that cannot be opened gets its own error when it is read.
            status = os.fstat(sys.stdin.fileno()) if source == "-" else os.stat(source)
            if os.path.samestat(status, os.stat(output)):
                raise InputError(
                    Argument(argument, os.fspath(output)), " would overwrite an input. Name another file"
                )

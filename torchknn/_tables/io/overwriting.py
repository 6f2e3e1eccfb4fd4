"""The check that a result never takes the place of an input."""

import os
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress

from torchknn._util.errors import Argument, InputError


def refuse_overwrite(
    output: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str] | None], argument: str
) -> None:
    """Raise if `output` is one of the `inputs`, under any name. `-` is standard output, or input."""
    for source in filter(None, inputs):
        with suppress(OSError):  # An input that cannot be opened gets its own error when it is read.
            written = os.stat(sys.stdout.fileno() if output == "-" else output)
            read = os.stat(sys.stdin.fileno() if source == "-" else source)
            if stat.S_ISREG(written.st_mode) and os.path.samestat(read, written):
                raise InputError(
                    Argument(argument, os.fspath(output)), " would overwrite an input. Name another file"
                )

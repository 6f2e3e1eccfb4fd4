"""A file's bytes as whole lines of text."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from torchknn._tables import limits
from torchknn._util.errors import Argument, InputError

_KNOWN = {"utf-8": "", "windows-1252": "Windows-1252", "utf-16le": "UTF-16", "utf-16be": "UTF-16"}
_PIECE = 1 << 20


class TextFile:
    """A seekable file of text. `done()` tells what share of it has been read."""

    def __init__(self, name: str, file: IO[bytes], done: Callable[[], float], encoding: str | None) -> None:
        self.name = name
        self.file = file
        self.done = done
        self.given = encoding
        self.encoding = encoding or _encoding(_first_not_ascii(file))
        if not encoding and self.encoding not in _KNOWN:
            raise self.not_text()

    @property
    def unusual_encoding(self) -> str:
        """The encoding's name, unless it is UTF-8."""
        return "" if self.encoding.lower() in ("utf8", "utf-8") else self.given or _KNOWN[self.encoding]

    def not_text(self) -> InputError:
        return InputError(
            f"{self.name} is not a table: it is not text in UTF-8, Windows-1252 or UTF-16 with a byte-order "
            "mark, nor .xlsx, Parquet or .npz. Name any other encoding with ",
            Argument("encoding"),
        )

    @contextmanager
    def opened(self) -> Iterator[Callable[[int], str]]:
        """Yield a function that reads on from the start: so many characters, and the rest of their line."""
        self.file.seek(0)
        text = io.TextIOWrapper(self.file, self.encoding)

        def read(size: int) -> str:
            piece, rest = text.read(size), text.readline(limits.LINE_CHARACTERS)
            if len(rest) == limits.LINE_CHARACTERS:
                limit = f"{limits.LINE_CHARACTERS:,} characters, which is the limit"
                raise InputError(f"{self.name} has a line of over {limit}")
            return (piece + rest).removeprefix("\ufeff")

        try:
            yield read
        except UnicodeError:
            fault = f"is not {self.given} text" if self.given else "mixes text encodings, or is damaged"
            mend = ". Save it as UTF-8, or name its encoding with "
            raise InputError(f"{self.name} {fault}", mend, Argument("encoding")) from None
        finally:
            if not self.file.closed:
                text.detach()


def _encoding(sample: bytes) -> str:
    if not sample:
        return "utf-8"
    from bs4 import UnicodeDammit

    # Any bytes are Latin-1, so naming it last keeps the library from guessing by statistics.
    return UnicodeDammit(sample, user_encodings=["utf-8", "windows-1252", "latin-1"]).original_encoding or ""


def _first_not_ascii(file: IO[bytes]) -> bytes:
    """A few characters from the first place where encodings differ. An endless line ends the search."""
    file.seek(0)
    while (piece := file.read(_PIECE)).isascii():
        if b"\n" not in piece and b"\r" not in piece:
            return b""
    sample = (piece + file.read(1 << 12)).lstrip(bytes(range(128)))
    whole_characters = (end for end in range(64, len(sample), 2) if sample[end - 1] < 128)
    return sample[: next(whole_characters, None)]

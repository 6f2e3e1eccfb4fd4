"""Writing a file whole or not at all. A stream, such as a pipe or /dev/stdout, is added to instead."""

import os
import re
import shutil
import signal
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from .errors import InputError

_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_draft_folders: dict[Path, int] = {}  # and the process that made each, since a fork copies this


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether a path names a pipe, a terminal or the like, or a file that the process was handed open."""
    return _descriptor(path) is not None or Path(path).is_fifo() or Path(path).is_char_device()


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file to write. A stream gets the bytes as they come; any other path, if the block succeeds."""
    if is_stream(path):
        descriptor = _descriptor(path)
        if descriptor == 1:
            sys.stdout.flush()
        # Opening /dev/stdout afresh would lose the place in the file that the shell opened.
        with _naming(path), open(path if descriptor is None else os.dup(descriptor), "wb") as file:
            yield file
    else:
        with replacing(path) as draft, draft.open("wb") as file:
            yield file


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the path of a draft, with the same suffix, which replaces `path` if the block succeeds."""
    stream = is_stream(path)
    target = Path(os.path.realpath(path))
    if not stream and target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is a folder or a device, and a file name is needed")
    # The draft has a folder, since some writers put drafts of their own beside it.
    folder = Path(tempfile.gettempdir() if stream else target.parent, f".{uuid.uuid4().hex}")
    draft = folder / f"draft{Path(path).suffix}"
    with _naming(path, folder, draft), _temporary(folder):
        draft.touch()
        if not stream and target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as written:
            if stream:
                with writing(path) as file:
                    shutil.copyfileobj(written, file)
                return
            os.fsync(written.fileno())
        draft.replace(target)


def _descriptor(path: str | os.PathLike[str]) -> int | None:
    """The open file that a name such as /dev/stdout or /dev/fd/3 stands for."""
    link = Path(path)
    for _ in range(40):  # as many links as Linux follows
        folder = os.path.realpath(link.parent)
        if link.name.isdecimal() and re.fullmatch(r"/dev/fd|/proc/\d+(/task/\d+)?/fd", folder):
            own = folder == "/dev/fd" or Path(folder).is_relative_to(os.path.realpath("/proc/self"))
            return int(link.name) if own else None
        if not link.is_symlink():
            break
        link = folder / link.readlink()
    return None


@contextmanager
def _naming(path: str | os.PathLike[str], *drafts: Path) -> Iterator[None]:
    """Make an `OSError` about a draft name `path`, the file that the user knows."""
    try:
        yield
    except OSError as error:
        if error.errno is None or error.filename not in (None, *map(str, drafts)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


@contextmanager
def _temporary(folder: Path) -> Iterator[None]:
    """Make a folder, and remove it afterwards, even if a signal ends the process.

    A signal that the program handles or ignores is left alone; any other still ends the process.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()  # No other may set a handler.
    borrowed = [number for number in _ENDING_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    _draft_folders[folder] = os.getpid()
    try:
        for number in borrowed if in_main_thread else ():
            signal.signal(number, _remove_drafts_and_end)
        folder.mkdir()
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        del _draft_folders[folder]
        for number in borrowed if in_main_thread else ():
            if signal.getsignal(number) is _remove_drafts_and_end:
                signal.signal(number, signal.SIG_DFL)


def _remove_drafts_and_end(number: int, frame: object) -> None:
    for folder, process in list(_draft_folders.items()):
        if process == os.getpid():
            shutil.rmtree(folder, ignore_errors=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # The first process of a container outlives the signal.

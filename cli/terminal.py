"""Results go to standard output; notes, errors and progress go to standard error."""

import json
import logging
import math
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from rich.console import Console
from rich.text import Text

from .flags import spelt

out = Console(highlight=False, markup=False, emoji=False)
err = Console(highlight=False, markup=False, emoji=False, stderr=True)

_QUIET_SECONDS = 0.5  # Shorter work gets no progress bar.


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that a file cannot drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


def literal(text: str, style: str = "") -> Text:
    """Users' text, never read as markup."""
    return Text(printable(spelt(text)), style)


def lines(text: str) -> Text:
    """As `literal`, for a message that may have several lines."""
    return Text("\n").join(map(literal, spelt(text).split("\n")))


def say(text: str, style: str = "") -> None:
    out.print(literal(text, style), soft_wrap=True)


def tell(text: str) -> None:
    err.print(literal(text, "dim"), soft_wrap=True)


def notes(texts: Iterable[str]) -> None:
    for text in texts:
        err.print(Text("Note:", "yellow"), literal(text), soft_wrap=True)


def error(text: str) -> None:
    err.print(Text("Error:", "bold red"), lines(text), soft_wrap=True)


def print_json(value: Any) -> None:
    """One line of strict JSON, which has no infinity: that is written as the string `inf`."""

    def strict(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: strict(entry) for key, entry in item.items()}
        if isinstance(item, list) and item and isinstance(item[0], dict):
            return [strict(entry) for entry in item]
        return str(item) if isinstance(item, float) and not math.isfinite(item) else item

    print(json.dumps(strict(value)), flush=True)


class NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a `progress(done, total)` callback. A bar appears on a terminal once the work proves long."""
    started = time.monotonic()
    bar = None
    with ExitStack() as stack:

        def update(done: int, total: int) -> None:
            nonlocal bar
            if (
                bar is None
                and done != total
                and time.monotonic() - started > _QUIET_SECONDS
                and sys.stderr.isatty()
            ):
                from rich.progress import Progress

                bar = stack.enter_context(Progress(console=err, transient=True, redirect_stdout=False))
                bar.add_task(description)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done, total=total or None)

        yield update

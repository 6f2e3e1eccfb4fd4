"""Results go to standard output; notes, errors and progress go to standard error."""

import json
import logging
import math
import re
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .flags import spelt
from .views.blocks import Block, Cell, Command, Grid, Line, toned

out = Console(highlight=False, markup=False, emoji=False)
err = Console(highlight=False, markup=False, emoji=False, stderr=True)

_STYLES = {
    "plain": "",
    "strong": "bold",
    "good": "bold green",
    "bad": "red",
    "faint": "dim",
    "warning": "yellow",
}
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


def show(blocks: Iterable[Block], console: Console = out) -> None:
    for block in blocks:
        if isinstance(block, Line):
            _print(console, Text.assemble(*map(_styled, block.parts)))
        elif isinstance(block, Command):
            console.print(literal(block.title))
            console.print(literal(f"  {block.text}", "bold"), soft_wrap=True)
        else:
            console.print()
            if block.title:
                _print(console, literal(block.title, "bold"))
            console.print(_table(block))


def _table(grid: Grid) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for at, name in enumerate(grid.header):
        table.add_column(lines(name), justify="left" if at in grid.left else "right", overflow="fold")
    for row in grid.rows:
        table.add_row(*map(_styled, row))
    return table


def _styled(cell: Cell) -> Text:
    text, tone = toned(cell)
    return literal(text, _STYLES[tone])


def _print(console: Console, *parts: Text) -> None:
    """On a screen, lines break between words. In a file or a pipe they stay whole."""
    console.print(*parts, soft_wrap=not console.is_terminal)


def say(text: str) -> None:
    _print(out, literal(text))


def tell(text: str) -> None:
    _print(err, literal(text, "dim"))


def notes(texts: Iterable[str]) -> None:
    for text in texts:
        _print(err, Text("Note:", "yellow"), literal(text))


def error(text: str) -> None:
    _print(err, Text("Error:", "bold red"), lines(text))


def ask(prompt: str) -> str:
    """A line typed at the terminal; empty after Ctrl-D."""
    # `input` can edit lines but prompts on standard output, so it prompts only if that is the terminal.
    on_screen = sys.stdout.isatty()
    if on_screen:
        with suppress(ImportError):
            import readline  # noqa: F401
    else:
        print(prompt, end="", file=sys.stderr, flush=True)
    try:
        return input(prompt if on_screen else "")
    except (EOFError, KeyboardInterrupt) as ending:
        print(file=sys.stderr)
        if isinstance(ending, KeyboardInterrupt):
            raise
        return ""


def print_json(value: Any) -> None:
    """One line of strict JSON. Infinity is written as the string `inf`, and an undefined figure as null."""

    def strict(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: strict(entry) for key, entry in item.items()}
        if isinstance(item, list) and item and isinstance(item[0], dict | float):
            return [strict(entry) for entry in item]
        if isinstance(item, float) and not math.isfinite(item):
            return None if math.isnan(item) else str(item)
        return item

    print(json.dumps(strict(value)), flush=True)


class NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


class Progress:
    """A `progress(done, total)` callback. A bar appears on a terminal once the work proves long."""

    def __init__(self, description: str) -> None:
        self._description, self._started = description, time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.hide()

    def __call__(self, done: int, total: int) -> None:
        long = time.monotonic() - self._started > _QUIET_SECONDS
        if self._bar is None and done != total and long and sys.stderr.isatty():
            from rich import progress

            self._bar = progress.Progress(console=err, transient=True, redirect_stdout=False)
            self._bar.add_task(self._description)
            self._bar.start()
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=done, total=total or None)

    def hide(self) -> None:
        if self._bar is not None:
            self._bar.stop()
        self._bar = None

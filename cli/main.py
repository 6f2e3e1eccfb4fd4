"""The program: its commands, and how it starts and ends.

Nothing that is imported from here may import torch or NumPy before a command runs, or `--help` would wait.
"""

import gc
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

import typer

from . import evaluate, fit, predict, segment, tune
from .command import command
from .options import option

app = typer.Typer(
    name="torchknn",
    help="Exact, fast k-nearest-neighbour classification and regression, on the CPU or CUDA.",
    epilog="Start with:  torchknn eval\n\nThen:  torchknn predict",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _add(name: str, function: Callable[..., None], examples: list[str]) -> None:
    app.command(name, epilog="\n\n".join(["Examples:", *examples]))(command(function))


_add("eval", evaluate.evaluate, evaluate.EXAMPLES)
_add("predict", predict.predict, predict.EXAMPLES)
_add("tune", tune.tune, tune.EXAMPLES)
_add("fit", fit.fit, fit.EXAMPLES)
_add("segment", segment.segment, segment.EXAMPLES)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("torchknn", version("torchknn"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def run() -> None:
    """Run the command line, and end the process."""
    # Importing torch makes about a million lasting objects. Collecting among them as they come, and
    # taking them apart at exit, would each cost more than a small job does.
    gc.set_threshold(1_000_000, 50, 100)
    # torch's threads otherwise spin between operations, and take the cores from the search's own threads.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        with suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = 0
    try:
        app()
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else int(bool(ending.code))
    except KeyboardInterrupt:
        status = 130
    for stream in (sys.stdout, sys.stderr):
        # Each command has flushed its result, and reported any failure.
        with suppress(OSError, AttributeError):
            stream.flush()
    os._exit(status)

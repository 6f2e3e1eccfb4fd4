"""What every command has in common: groups of options, notes from the library, and errors as messages."""

import dataclasses
import functools
import inspect
import logging
import sys
import traceback
from collections.abc import Callable
from typing import Any

import typer

from .flags import spelt

BUG = 70  # the exit status that sysexits.h gives to an internal error


class Refusal(Exception):
    """Options that cannot be used as given. Unlike the library's errors, raising one needs no torch."""


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Adapt a function for Typer. A dataclass parameter becomes one option for each of its fields."""
    groups = {}
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(function).parameters.values():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            parameters += inspect.signature(parameter.annotation).parameters.values()  # type: ignore[arg-type]
        else:
            parameters.append(parameter)

    @functools.wraps(function)
    def run(**values: Any) -> None:
        from . import terminal

        for name, group in groups.items():
            fields = {field.name: values.pop(field.name) for field in dataclasses.fields(group)}
            values[name] = group(**fields)  # type: ignore[operator]
        logger, handler = logging.getLogger("torchknn"), terminal.NoteHandler()
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            function(**values)
            sys.stdout.flush()
        except BrokenPipeError:
            raise typer.Exit(141) from None
        except Exception as error:
            if (message := describe(error)) is not None:
                terminal.error(message)
                raise typer.Exit(1) from None
            terminal.err.print(terminal.lines(traceback.format_exc().rstrip()), soft_wrap=True)
            terminal.error(
                "this is a bug in torchknn, not a fault in your input. Please report the lines above"
            )
            raise typer.Exit(BUG) from None
        finally:
            logger.removeHandler(handler)

    keywords = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def describe(error: Exception) -> str | None:
    """What the user can mend, in the command line's terms; None for a bug."""
    # torch's way to say that the CPU's memory has run out is a RuntimeError.
    if isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and "allocate" in str(error)):
        detail = f" ({error})" if isinstance(error, MemoryError) and str(error) else ""
        return f"out of memory{detail}. Use less of the data, with --rows or --ignore"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, Refusal | OSError | ImportError):
        return str(error)
    from torchknn._util.errors import BadInput

    return spelt(error.message) if isinstance(error, BadInput) else None

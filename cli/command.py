"""What every command has in common: groups of options, notes from the library, and errors as messages."""

import dataclasses
import functools
import inspect
import logging
import re
import sys
from collections.abc import Callable
from typing import Any

import typer

# A library error that starts with one of these arguments is about the flag.
_FLAGS = {
    "k": "-k",
    "ks": "-k",
    "p": "-p",
    "ps": "-p",
    "metric": "--metric",
    "weights": "--weights",
    "temperature": "--temperature",
    "tie_break": "--tie-break",
    "scale": "--scale",
    "scales": "--scale",
    "engine": "--engine",
    "device": "--device",
    "decimal": "--decimal",
    "folds": "--folds",
    "train_fraction": "--train-fraction",
}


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
        except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
            terminal.error(describe(error))
            raise typer.Exit(1) from None
        except RuntimeError as error:
            if "allocate" not in str(error):  # torch's way to say that memory has run out
                raise
            terminal.error(describe(MemoryError()))
            raise typer.Exit(1) from None
        finally:
            logger.removeHandler(handler)

    keywords = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def describe(error: Exception) -> str:
    """An error in the command line's terms."""
    if isinstance(error, MemoryError):
        detail = f" ({error})" if str(error) else ""
        return f"out of memory{detail}. Use less of the data, with --rows or --ignore"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return re.sub(r"^\w+(?=[ =])", lambda found: _FLAGS.get(found[0], found[0]), str(error))

"""Calling the other libraries that read a format."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from torchknn._util.errors import InputError


def optional_module(module: str, extra: str, name: str) -> ModuleType:
    """Import what the file of this `name` needs, or say which `extra` brings it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0].replace("_", "-")
        raise ImportError(f"reading {name} needs the {extra} extra: pip install {package}") from None


@contextmanager
def reading_as(name: str, kind: str) -> Iterator[None]:
    """Blame the file for any error, since readers raise many types on a damaged one."""
    try:
        yield
    except (MemoryError, InputError):
        raise
    except Exception as error:
        raise InputError(f"{name} cannot be read as {kind}: {error}") from None

"""Checks of the options that users pass. Each error names the option, what it got and what it needs."""

import math
from collections.abc import Callable, Collection, Iterable
from numbers import Integral, Real
from typing import Any

from .errors import Argument, InputError, InputTypeError


def check_choice(name: str, value: Any, choices: Collection[str | None]) -> None:
    """Refuse a value that is not among `choices`."""
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise InputError(Argument(name), f" must be one of {', '.join(map(repr, choices))}; got {value!r}")


def check_count(name: str, value: Any, least: int = 1) -> int:
    """Return a whole number of at least `least` as an int."""
    value = value if type(value) is int else _plain(value)
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise InputTypeError(Argument(name), f" must be a whole number; got {value!r}")
    if value < least:
        raise InputError(Argument(name), f" must be at least {least}; got {value}")
    return int(value)


def check_positive(name: str, value: Any, *, infinite: bool = False) -> float:
    """Return a real number above 0 as a float."""
    value = value if type(value) is float else _plain(value)
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise InputTypeError(Argument(name), f" must be a number; got {value!r}")
    number = float(value)
    if not number > 0 or (number == math.inf and not infinite):
        needed = "a number above 0, or inf" if infinite else "a finite number above 0"
        raise InputError(Argument(name), f" must be {needed}; got {value}")
    return number


def check_k(k: Any, rows: int, *, leave_one_out: bool = False) -> int:
    """Return k if `rows` reference rows can give that many neighbours."""
    count = check_count("k", k)
    if count > rows - leave_one_out:
        left_out = f", so {rows - 1} with one left out" if leave_one_out else ""
        only = "is only 1 row" if rows == 1 else f"are only {rows} rows"
        raise InputError(Argument("k"), f" is {count}, but there {only} to search{left_out}; use a smaller k")
    return count


def check_distance(name: str, value: Any) -> float:
    """Return a limit on distances as a float. It may be negative, as a distance is under `dot`."""
    value = value if type(value) is float else _plain(value)
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise InputTypeError(Argument(name), f" must be a number; got {value!r}")
    if math.isnan(value):
        raise InputError(Argument(name), " must be a number; got NaN")
    return float(value)


def check_grid(name: str, values: Any, check: Callable[[Any], object] = lambda _: None) -> list[Any]:
    """The distinct, checked values of one setting; a lone value stands for itself."""
    values = values.tolist() if hasattr(values, "tolist") else values
    listed = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    if not listed:
        raise InputError(Argument(name), " must have at least one value; got none")
    for value in listed:
        check(value)
    return list(dict.fromkeys(listed))


def _plain(value: Any) -> Any:
    """The number in a tensor or an array with no dimensions."""
    return value.item() if getattr(value, "shape", None) == () else value

"""Data frames of any library, through narwhals: their values, their columns' names, and pandas' row index."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from torchknn._util.errors import Argument, InputError, InputTypeError
from torchknn._util.options import check_grid

from .arrays import SMALL, Source, checked, in_blocks, is_plainly_finite, reaches_whole, real_array

_FEW_COLUMNS = 8
"""Up to this many, columns are quicker to fetch one by one than as a frame."""


class Values(NamedTuple):
    """Data on its way to being an array, what errors call it, and whether that array is ours alone."""

    source: Source
    data: Any
    fresh: bool


def frame_values(name: str, data: Any, stored: Callable[[np.dtype], np.dtype]) -> Values:
    """A frame as an array of exactly its values. Other data is left as it is.

    Columns of several dtypes are joined in `stored(dtype)`, for the dtype that holds them all.
    """
    if isinstance(data, list | tuple):
        return Values(Source(name), match_columns(name, data, column_names(data)), True)
    if (values := _plain_values(data, stored)) is not None:
        return Values(Source(name), values, True)
    if (frame := _frame(name, data)) is None:
        return Values(Source(name), data, False)
    names = column_names(data) if hasattr(data, "iloc") else frame.columns
    source = Source(name, list(enumerate(names or ())))
    parts = list(_parts(source, frame))
    if len(parts) <= 1:
        return Values(source, parts[0][1] if parts else np.empty((len(frame), 0)), False)
    whole = np.empty(frame.shape, stored(np.result_type(*{values.dtype for _, values in parts})))

    def join(start: int, stop: int) -> None:
        for places, values in parts:
            columns = places if len(places) > 1 else slice(places[0], places[0] + 1)  # a slice is faster
            whole[start:stop, columns] = values[start:stop]

    in_blocks(join, whole)
    return Values(source, whole, True)


def column_names(data: Any) -> list[str] | None:
    """The names of a frame's columns, or of the values in one of its rows, as text; None for other data."""
    if _holds_pandas(data):
        return column_names(data[0])
    if hasattr(data, "iloc"):
        return list(map(str, (data.columns if data.ndim == 2 else data.index).tolist()))
    return None if (frame := _frame("a frame", data)) is None else frame.columns


def match_columns(name: str, data: Any, wanted: list[str] | None) -> Any:
    """Put a frame's columns in the order `wanted`. Data without names is matched by position."""
    if wanted is None:
        return data
    if _holds_pandas(data):
        return [match_columns(name, item, wanted) for item in data]
    found = column_names(data)
    if found is None or found == wanted:
        return data
    unrelated = not set(wanted) & set(found)
    if (_is_unnamed(wanted) and _is_unnamed(found)) or (unrelated and any(map(_is_unnamed, (wanted, found)))):
        return data
    counts = Counter(found)
    if missing := [column for column in wanted if column not in counts]:
        advice = "to match by position, pass its .to_numpy()"
        raise InputError(
            Argument(name), f" lacks the columns {_some(missing)}; it has {_some(found)}; {advice}"
        )
    if len(set(wanted)) < len(wanted) or any(counts[column] > 1 for column in wanted):
        needed = f"the columns {_some(wanted)} in that order, as names repeat"
        raise InputError(Argument(name), f" must have {needed}; got {_some(found)}")
    place_of = {column: place for place, column in enumerate(found)}
    places = [place_of[column] for column in wanted]
    if hasattr(data, "iloc"):
        return data.iloc[:, places] if data.ndim == 2 else data.iloc[places]
    return _frame(name, data)[:, places].to_native()


def column_positions(name: str, columns: Any, names: list[str] | None, count: int) -> list[int]:
    """The sorted positions of a user's `columns`, each a name or a position, among `count` columns."""
    listed = columns.tolist() if hasattr(columns, "tolist") else columns
    if listed is None or (hasattr(listed, "__len__") and not len(listed)):
        return []
    places: dict[str, list[int]] = defaultdict(list)
    for place, column in enumerate(names or ()):
        places[column].append(place)
    positions: set[int] = set()
    for column in check_grid(name, listed):
        if isinstance(column, str) and column in places:
            positions.update(places[column])
        elif isinstance(column, str):
            known = "the rows' columns have no names" if names is None else f"the columns are {_some(names)}"
            raise InputError(Argument(name), f" has {column!r}, but {known}")
        elif isinstance(column, bool) or not isinstance(column, Integral):
            raise InputTypeError(Argument(name), f" must hold names or positions of columns; got {column!r}")
        elif -count <= int(column) < count:
            positions.add(int(column) % count)
        else:
            raise InputError(Argument(name), f" has the position {column}, but there are {count} columns")
    return sorted(positions)


def check_aligned(rows: Any, **companions: Any) -> None:
    """Refuse pandas data that has the index of `rows` in another order: values are paired by position."""
    if not hasattr(rows, "iloc") or rows.ndim != 2:
        return
    for name, values in companions.items():
        if not hasattr(values, "iloc") or len(values) != len(rows) or values.index.equals(rows.index):
            continue
        own, theirs = values.index.tolist(), rows.index.tolist()
        if own != theirs and set(own) == set(theirs):
            row = next(
                row for row, labels in enumerate(zip(own, theirs, strict=True)) if len(set(labels)) > 1
            )
            raise InputError(
                Argument(name),
                f" has the rows' index in another order: {own[row]!r} at position {row}, where they have "
                f"{theirs[row]!r}. Pair them by index with .loc[X.index], or by position with .to_numpy()",
            )


def _frame(name: str, data: Any) -> Any:
    """`data` as a narwhals frame, if it is a frame."""
    if not hasattr(type(data), "columns"):
        return None
    import narwhals as nw

    if hasattr(data, "iloc"):  # pandas' names may repeat, or be of any type
        data = data.copy(deep=False)
        data.columns = range(data.shape[1])
    try:
        frame = nw.from_native(data, pass_through=True)
        if frame is data and hasattr(data, "num_columns") and hasattr(data, "__arrow_c_stream__"):
            frame = nw.from_arrow(data, backend="pyarrow")  # a record batch
    except nw.exceptions.DuplicateError as error:
        raise InputError(Argument(name), f" must not repeat a column's name: {error}") from None
    if isinstance(frame, nw.LazyFrame):
        raise InputTypeError(Argument(name), " is a lazy frame; collect it first")
    return frame if isinstance(frame, nw.DataFrame) else None


def _plain_values(data: Any, stored: Callable[[np.dtype], np.dtype]) -> np.ndarray | None:
    """The short way for a small pandas frame of NumPy's numbers, if no value needs a closer look."""
    if not hasattr(data, "iloc") or data.ndim != 2 or data.size > SMALL:
        return None
    dtypes = set(data.dtypes.tolist())
    if not dtypes or not all(
        isinstance(dtype, np.dtype) and dtype.char in "?bBhHiIlLqQfd" for dtype in dtypes
    ):
        return None
    values = np.array(data.to_numpy(stored(np.result_type(*dtypes))), order="C")
    return values if is_plainly_finite(values) and not reaches_whole(values) else None


def _parts(source: Source, frame: Any) -> Iterator[tuple[list[int], np.ndarray]]:
    """Columns of one dtype at a time, so that no library rounds them by joining: their places and values."""
    import narwhals as nw

    by_dtype: dict[Any, list[int]] = defaultdict(list)
    for place, dtype in enumerate(frame.schema.dtypes()):
        by_dtype[dtype].append(place)
    names, columns = frame.columns, source.columns or ()
    for dtype, places in by_dtype.items():
        if dtype.is_temporal() or dtype.is_nested() or (dtype == nw.String and len(frame)):
            found = f"{'text' if dtype == nw.String else dtype} in {source.column(places[0])}"
            raise InputTypeError(Argument(source.name), f" must hold real numbers; got {found}")
        huge = dtype in (nw.Int128, nw.UInt128)
        plain = (dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean) and not huge
        together = plain and (len(by_dtype) == 1 or len(places) > _FEW_COLUMNS)
        for some in [places] if together else ([place] for place in places):
            if together:
                values = (frame if len(by_dtype) == 1 else frame[:, some]).to_numpy()
            else:
                column = frame.get_column(names[some[0]])
                values = (np.array(column.to_list(), object) if huge else column.to_numpy())[:, None]
            part = Source(source.name, [columns[place] for place in some])
            values = real_array(part, values)
            if len(some) < len(names) and (values.dtype.kind != "f" or values.itemsize > 8):
                checked(part, values, np.dtype(np.float64) if values.itemsize > 8 else None)
            yield some, values


def _holds_pandas(data: Any) -> bool:
    """Whether `data` is a list of pandas rows or frames."""
    return type(data) in (list, tuple) and len(data) > 0 and hasattr(data[0], "iloc")


def _is_unnamed(names: list[str]) -> bool:
    """Whether these are the numbers that pandas gives to columns without names."""
    return all(name == str(place) for place, name in enumerate(names))


def _some(names: list[str]) -> str:
    return str(names) if len(names) <= 20 else f"{str(names[:20])[:-1]} and {len(names) - 20:,} more]"

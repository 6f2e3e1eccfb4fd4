"""The formats that store typed values: Parquet, and NumPy's .npy and .npz."""

import importlib
from collections.abc import Collection, Iterator
from typing import IO, Any

import numpy as np

from torchknn._util.errors import InputError

from .foreign import optional_module, reading_as
from .table import Block, Table, check_width, rows_at_a_time


def parquet_table(name: str, file: IO[bytes]) -> Table:
    parquet = optional_module("pyarrow.parquet", "parquet", name)
    types = importlib.import_module("pyarrow.types")
    with reading_as(name, "Parquet"):
        source = parquet.ParquetFile(file)
    names = source.schema_arrow.names

    def cells(column: Any) -> np.ndarray:
        plain = (
            types.is_floating(column.type)
            or types.is_string(column.type)
            or types.is_large_string(column.type)
        )
        if plain or (types.is_integer(column.type) and not column.null_count):
            return column.to_numpy(zero_copy_only=False)
        return np.fromiter(column.to_pylist(), dtype=object, count=len(column))

    def blocks(as_written: Collection[int], keep_empty: bool) -> Iterator[Block]:
        start = 0
        with reading_as(name, "Parquet"):
            for batch in source.iter_batches(rows_at_a_time(len(names))):
                lines = np.arange(start + 1, (start := start + len(batch)) + 1)
                yield Block(lines, list(map(cells, batch.columns)), start / max(source.metadata.num_rows, 1))

    return Table(name, names, blocks, unit="row")


def numpy_table(name: str, file: IO[bytes]) -> Table:
    """An .npz with `X` and perhaps `y`, or an .npy with the table alone."""
    file.seek(0)
    with reading_as(name, "NumPy arrays (arrays of objects are pickles, which are never loaded)"):
        stored = np.load(file, allow_pickle=False)
        keys = [] if isinstance(stored, np.ndarray) else list(stored)
        X = stored if isinstance(stored, np.ndarray) else stored.get("X" if "X" in keys else "x")
        y = stored["y"] if "y" in keys else None
    if X is None:
        raise InputError(f"{name} needs arrays named X and y, but has {', '.join(keys)}")
    if X.ndim == 0 or X.size == 0 or X.dtype.kind not in "biufUS":
        raise InputError(
            f"{name}: X must be rows of real numbers, but has shape {X.shape} and type {X.dtype}"
        )
    if y is not None and y.shape not in ((len(X),), (len(X), 1)):
        raise InputError(
            f"{name}: y must hold a label for each of X's {len(X):,} rows, but has shape {y.shape}"
        )
    X = (X.view(np.uint8) if X.dtype == bool else X).reshape(len(X), -1)
    width = X.shape[1]
    check_width(name, width)

    def blocks(as_written: Collection[int], keep_empty: bool) -> Iterator[Block]:
        step = rows_at_a_time(width)
        for start in range(0, len(X), step):
            stop = min(start + step, len(X))
            labels = [] if y is None else [y[start:stop].ravel()]
            yield Block(np.arange(start, stop) + 1, [*X[start:stop].T.copy(), *labels], stop / len(X))

    return Table(
        name,
        [""] * (width + (y is not None)),
        blocks,
        unit="row",
        label=None if y is None else width,
        only_features=y is not None,
    )

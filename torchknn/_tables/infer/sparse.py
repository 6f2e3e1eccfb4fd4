"""A LIBSVM training file: an ordinary table if it is narrow or full, and otherwise a CSR matrix."""

from dataclasses import replace

import numpy as np

from torchknn._tables import limits
from torchknn._tables.io.libsvm import columns_of, stacked, with_columns
from torchknn._tables.io.table import Progress, Table
from torchknn._util.errors import Argument, InputError

from .columns import Column
from .examples import Examples
from .options import Reading
from .schema import SparseFeatures
from .selection import Selection

_NARROW = 100  # features
_FULL = 0.1  # of the cells


def read_sparse(table: Table, reading: Reading, progress: Progress | None) -> Table | Examples:
    """The examples of a wide file; or for any other, the table to read them from."""
    blocks = []
    for block in table.blocks((), False):
        blocks.append(block)
        if progress:
            progress(round(1000 * block.done), 1000)
    entries = stacked([block.entries for block in blocks])
    indices = range(min(int(entries.indices.min()), 1), int(entries.indices.max()) + 1)
    full = entries.nnz >= _FULL * entries.shape[0] * len(indices)
    if len(indices) <= _NARROW or (full and len(indices) < limits.COLUMNS):
        return with_columns(replace(table, blocks=lambda *_: iter(blocks)), indices)

    for argument in ("features", "ignore", "categorical"):
        if getattr(reading, argument):
            wide = f" does not apply to {table.name}, whose {len(indices):,} features are kept sparse"
            raise InputError(Argument(argument), wide)
    lines = np.concatenate([block.lines for block in blocks])
    labels = Column.of(table.names[0], np.concatenate([block.cells[0] for block in blocks]))
    blocks.clear()
    examples = Selection(table, lines, {0: labels}, reading).examples(0)
    schema = replace(examples.schema, features=SparseFeatures(indices), width=1 + len(indices))
    return replace(examples, schema=schema, entries=columns_of(entries, indices)[examples.rows])

"""What is wrong, or looks wrong, in the columns that a model is to learn from."""

from collections.abc import Sequence

import numpy as np

from torchknn._tables import limits
from torchknn._tables.io.table import Table
from torchknn._tables.wording import counted, joined, listed, shortened
from torchknn._util.errors import Argument, InputError, Message

from .categories import gist
from .columns import Column
from .schema import Schema

_MOST_FAULTS = 20


def refuse_columns(faults: Sequence[tuple[str | int, Message]]) -> None:
    """Raise one error for all the features that cannot be used. Each has its handle, and a fault."""
    if not faults:
        return
    handles = ",".join(str(handle) for handle, _ in faults)
    ignore, categorical = Argument("ignore", handles), Argument("categorical", handles)
    if len(faults) == 1:
        mend = (". Correct it, or use ", ignore, " to leave the column out, or ", categorical)
        raise InputError(faults[0][1], *mend, " if it holds categories")
    raise InputError(
        listed_faults([fault for _, fault in faults]),
        "\nCorrect them, or leave them out with ",
        ignore,
        ", or name any that hold categories with ",
        Argument("categorical"),
    )


def listed_faults(faults: Sequence[Message]) -> Message:
    """The faults of columns, with a line for each if there are several."""
    if len(faults) == 1:
        return faults[0]
    more = [f"and {len(faults) - _MOST_FAULTS:,} more"] if len(faults) > _MOST_FAULTS else []
    return joined("\n  ", [f"{len(faults):,} columns cannot be used:", *faults[:_MOST_FAULTS], *more])


def check_categories(name: str, schema: Schema, rows: int) -> None:
    """Refuse more categories than can be one-hot encoded."""
    counts = {feature.name: len(feature.categories) for feature in schema.features if feature.categories}
    if past := [feature for feature, count in counts.items() if count > limits.CATEGORIES]:
        have = ", ".join(f"{feature!r} has {counts[feature]:,} categories" for feature in past)
        mend = ("Leave out such a column with ", Argument("ignore", ",".join(past)))
        raise InputError(f"{name}: {have}, and the limit is {limits.CATEGORIES:,}. ", *mend)
    total = sum(counts.values())
    if rows * total > limits.ONE_HOT_CELLS or total > limits.COLUMNS:
        widest = listed(sorted(counts, key=counts.__getitem__, reverse=True), 3)
        raise InputError(
            f"{name}: {total:,} categories in {counted(rows, 'row')} are past the limit of "
            f"{limits.ONE_HOT_CELLS:,} one-hot cells or {limits.COLUMNS:,} columns. "
            f"Leave out the columns with the most ({widest}) with ",
            Argument("ignore"),
        )


def near_twins(table: Table, position: int, column: Column, lines: np.ndarray) -> Message | None:
    """A note on two spellings in a column that were probably meant as one."""
    if column.words is None:
        return None
    counts = column.counts()
    seen: dict[object, str] = {}
    for place in np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), limits.CATEGORIES)]:
        word = column.words[place]
        if len(word) > 1 and (usual := seen.setdefault(gist(word), word)) != word:
            return Message(
                f"{table.where(lines[(column.values == place).argmax()], position)}: {shortened(word)!r} "
                f"looks like {shortened(usual)!r}, but is spelt differently and so counts as another value"
            )
    return None

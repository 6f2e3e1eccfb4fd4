"""What a user can say about a training table, and the columns that it names."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from torchknn._tables.io.table import Hints, Table, find_column, find_columns
from torchknn._util.errors import Argument, InputError
from torchknn._util.options import check_choice

TASKS = ("auto", "classify", "regress")


@dataclass(frozen=True, kw_only=True)
class Reading(Hints):
    """How to read a table. A column is given by its name, or by its number from 1."""

    label: str | None = None
    features: Collection[str] = ()  # just these, even one that would be left out
    ignore: Collection[str] = ()
    categorical: Collection[str] = ()
    rows: slice | None = None
    impute: bool = False
    task: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("task", self.task, TASKS)


class Chosen(NamedTuple):
    """The positions of the columns that a `Reading`, or the file itself, gives a role."""

    label: int | None
    features: list[int]  # in the order given
    ignored: set[int]
    categorical: set[int]


def chosen_columns(table: Table, reading: Reading) -> Chosen:
    label = None if reading.label is None else find_column(table, reading.label, "label")
    features = find_columns(table, reading.features, "features")
    ignored = set(find_columns(table, reading.ignore, "ignore"))
    categorical = set(find_columns(table, reading.categorical, "categorical"))
    for one, other, both in [
        ("label", "ignore", ignored & {label}),
        ("label", "features", set(features) & {label}),
        ("features", "ignore", set(features) & ignored),
    ]:
        if both:
            raise InputError(
                Argument(one), " and ", Argument(other), f" both name {table.names[min(both)]!r}"
            )
    ignored |= table.ignored - set(features) - categorical - {label}
    return Chosen(label, features, ignored, categorical | table.categorical)

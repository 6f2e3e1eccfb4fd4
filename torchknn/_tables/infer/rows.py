"""Which rows of a training table to learn from. Each step adds what it drops to `left_out`."""

from collections.abc import Iterable

import numpy as np

from torchknn._tables.wording import counted, listed
from torchknn._util.errors import Argument, InputError, Message

from .columns import Column


def selected_rows(name: str, count: int, wanted: slice | None) -> np.ndarray:
    rows = np.arange(count)[wanted or slice(None)]
    if not len(rows):
        raise InputError(Argument("rows"), f" selects none of the {counted(count, 'row')} of {name}")
    return rows


def labelled_rows(name: str, labels: Column, rows: np.ndarray, left_out: list[str]) -> np.ndarray:
    unlabelled = labels.missing[rows]
    if unlabelled.all():
        raise InputError(f"{name}: the label {labels.name!r} is empty. Name another with ", Argument("label"))
    if unlabelled.any():
        left_out.append(f"{counted(int(unlabelled.sum()), 'row')} with no label")
    return rows[~unlabelled]


def complete_rows(name: str, features: Iterable[Column], rows: np.ndarray, left_out: list[str]) -> np.ndarray:
    incomplete = np.zeros(len(rows), dtype=bool)
    gaps = {}
    for column in features:
        if column.has_gaps and (missing := column.missing[rows]).any():
            incomplete |= missing
            gaps[column.name] = int(missing.sum())
    names = listed(sorted(gaps, key=gaps.__getitem__, reverse=True), 3)
    impute = Argument("impute", True)
    if incomplete.all():
        fault = f"{name}: every row has a missing value (in {names}). Fill them with "
        raise InputError(fault, impute, ", or leave a column out with ", Argument("ignore"))
    if gaps:
        count = counted(int(incomplete.sum()), "row")
        left_out.append(Message(f"{count} with a missing value (in {names}; ", impute, " fills them)"))
    return rows[~incomplete]

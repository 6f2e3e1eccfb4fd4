"""Cross-validation: the folds, and the loop over them that `tune` and the commands share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from torchknn._search.options import Progress
from torchknn._util.errors import Argument, InputError
from torchknn._util.options import check_count

Split = tuple[np.ndarray, np.ndarray | None]
"""The numbers of the training rows and of the test rows, which are None for leave-one-out."""

Features = TypeVar("Features")


def stratified_folds(codes: np.ndarray, folds: int, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Ascending (training rows, test rows) of each fold. Each class is shuffled and dealt out evenly."""
    check_count("folds", folds, least=2)
    if folds > len(codes):
        raise InputError(
            Argument("folds"), f" is {folds}, but there are only {len(codes)} rows; use fewer folds"
        )
    shuffled = np.random.default_rng(check_count("seed", seed, least=0)).permutation(len(codes))
    fold_of = np.empty(len(codes), np.int64)
    fold_of[shuffled[np.argsort(np.asarray(codes)[shuffled], kind="stable")]] = np.arange(len(codes)) % folds
    return ((np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in range(folds))


def splits_of(strata: np.ndarray, folds: int | None, seed: int) -> Iterator[Split]:
    """The splits of that many stratified folds; or with None, the one of leave-one-out."""
    return iter([(np.arange(len(strata)), None)]) if folds is None else stratified_folds(strata, folds, seed)


@dataclass(frozen=True)
class Fold(Generic[Features]):
    train: np.ndarray  # the numbers of the rows
    tested: np.ndarray
    features: Features
    progress: Progress | None  # takes this fold's own counts


def each_fold(
    splits: Iterable[Split],
    prepare: Callable[[np.ndarray, np.ndarray | None], Features],
    progress: Progress | None,
    total: int,
) -> Iterator[Fold[Features]]:
    """Prepare the features of one fold at a time. `progress` counts up to the `total` of tested rows."""
    done = 0
    for train, test in splits:
        tested = train if test is None else test
        yield Fold(train, tested, prepare(train, test), part_of(progress, done, total))
        done += len(tested)


def part_of(progress: Progress | None, done: int, total: int) -> Progress | None:
    """`progress` for a part of the work that starts at `done`."""
    return None if progress is None else lambda answered, _: progress(done + answered, total)

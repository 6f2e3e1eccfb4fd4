"""Cross-validation folds."""

from collections.abc import Iterator

import numpy as np

from torchknn._util.errors import Argument, InputError
from torchknn._util.options import check_count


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

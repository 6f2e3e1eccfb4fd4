"""How well a model does on rows that it was not trained on.

>>> from torchknn._tables.infer.reading import read_examples
>>> evaluate_split(read_examples("iris"), {"k": 12}).n_test
30
"""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from torchknn._models.folds import stratified_folds
from torchknn._models.tuning import Tuning, tune
from torchknn._search.options import Progress
from torchknn._tables import limits
from torchknn._tables.infer.examples import Examples
from torchknn._tables.infer.queries import Queries, match_columns
from torchknn._tables.infer.reading import read_columns
from torchknn._tables.infer.schema import places_in, sorted_words
from torchknn._tables.infer.selection import label_words
from torchknn._tables.io.table import Hints
from torchknn._tables.wording import counted, listed
from torchknn._util.devices import resolve_device
from torchknn._util.errors import Argument, InputError

from .predictor import Predictor, as_array, new_model, settings_of


class ClassFigures(NamedTuple):
    """A value for each class. A ratio with nothing to divide by is 0."""

    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray
    support: np.ndarray


@dataclass(frozen=True)
class Evaluation:
    method: str
    classes: list[str]
    truth: np.ndarray  # places in `classes`
    predicted: np.ndarray
    n_train: int  # rows that served for training, in any fold
    settings: dict[str, Any]
    device: str
    seconds: float
    notes: list[str] = field(default_factory=list)

    @property
    def n_test(self) -> int:
        return len(self.truth)

    @property
    def correct(self) -> int:
        return int(np.count_nonzero(self.truth == self.predicted))

    @property
    def accuracy(self) -> float:
        return self.correct / self.n_test

    def confusion(self) -> np.ndarray | None:
        """Counts with a row for each true class; None for very many classes."""
        count = len(self.classes)
        if count > limits.CLASSES_IN_FULL:
            return None
        return np.bincount(self.truth * count + self.predicted, minlength=count * count).reshape(count, count)

    def commonest_mistakes(self, most: int) -> list[tuple[str, str, int]]:
        """The true class, the predicted one, and how often."""
        count = len(self.classes)
        wrong = self.truth != self.predicted
        pairs, times = np.unique(self.truth[wrong] * count + self.predicted[wrong], return_counts=True)
        return [
            (self.classes[pairs[at] // count], self.classes[pairs[at] % count], int(times[at]))
            for at in np.argsort(-times, kind="stable")[:most]
        ]

    def class_figures(self) -> ClassFigures:
        support, claimed, hits = (
            np.bincount(codes, minlength=len(self.classes))
            for codes in (self.truth, self.predicted, self.truth[self.truth == self.predicted])
        )
        f1 = 2 * hits / np.maximum(support + claimed, 1)
        return ClassFigures(hits / np.maximum(claimed, 1), hits / np.maximum(support, 1), f1, support)


def evaluate_split(
    examples: Examples,
    settings: Mapping[str, Any],
    train_fraction: float = 0.8,
    seed: int = 0,
    progress: Progress | None = None,
) -> Evaluation:
    """Shuffle the rows, train on the first share of them, and test on the rest."""
    count = int(train_fraction * len(examples) + 1e-6) if 0 < train_fraction < 1 else 0
    if not 0 < count < len(examples):
        raise InputError(
            Argument("train_fraction"),
            f" must be between 0 and 1 and leave rows on both sides, "
            f"but it is {train_fraction:g} of {counted(len(examples), 'row')}",
        )
    order = np.random.default_rng(seed).permutation(len(examples))
    splits = [(order[:count], order[count:])]
    return _evaluate(
        examples, settings, f"shuffled split, seed {seed}", splits, count, len(examples) - count, progress
    )


def evaluate_folds(
    examples: Examples,
    settings: Mapping[str, Any],
    folds: int,
    seed: int = 0,
    progress: Progress | None = None,
) -> Evaluation:
    """Stratified cross-validation: each row is tested once."""
    splits = stratified_folds(examples.codes, folds, seed)
    method = f"{folds} stratified folds, seed {seed}"
    return _evaluate(examples, settings, method, splits, len(examples), len(examples), progress)


def evaluate_leave_one_out(
    examples: Examples, settings: Mapping[str, Any], progress: Progress | None = None
) -> Evaluation:
    """Test each row against all the others. Scale, categories and fill values are learnt once, from all."""
    splits = [(np.arange(len(examples)), None)]
    return _evaluate(examples, settings, "leave-one-out", splits, len(examples), len(examples), progress)


def _evaluate(
    examples: Examples,
    settings: Mapping[str, Any],
    method: str,
    splits: Iterable[tuple[np.ndarray, np.ndarray | None]],
    n_train: int,
    n_test: int,
    progress: Progress | None,
) -> Evaluation:
    started = time.perf_counter()
    truth: list[np.ndarray] = []
    predicted: list[np.ndarray] = []

    def overall(done: int, total: int) -> None:
        if progress:
            progress(sum(map(len, predicted)) + done, n_test)

    for train, test in splits:
        rows, queries = examples.matrices(train, test)
        model = new_model(settings, rows.shape, n_test, overall if progress else None)
        model.fit(rows, examples.codes[train])
        predicted.append(as_array(model.predict(queries)))
        truth.append(examples.codes[train if test is None else test])
    return Evaluation(
        method,
        examples.schema.classes,
        np.concatenate(truth),
        np.concatenate(predicted),
        n_train,
        settings_of(model),
        str(model.rows_.device),
        time.perf_counter() - started,
    )


def evaluate_file(
    predictor: Predictor,
    path: str | os.PathLike[str],
    hints: Hints | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Test on another table. Its rows with no label, or a gap that the model cannot fill, are left out."""
    from torchknn._tables.io.formats import open_table

    schema = predictor.schema
    with open_table(path, hints, schema.feature_names) as table:
        *positions, label = match_columns(schema, table, labelled=True)
        text = [at for at, feature in zip(positions, schema.features, strict=True) if feature.categories]
        lines, columns = read_columns(table, table.blocks({label, *text}, False), [*positions, label])
    labels = label_words(columns[label])
    labelled = np.flatnonzero(~labels.missing)
    queries = Queries(schema, table, positions)
    typed, usable = queries.typed(lines[labelled], [columns[at].take(labelled) for at in positions])
    if queries.strays.rows:
        raise InputError(f"{queries.strays.first}. Correct it, or mark it as missing with NA")
    notes = queries.notes
    if len(labelled) < len(lines):
        notes.append(f"{counted(len(lines) - len(labelled), 'row')} of {table.name} left out, with no label")
    if not usable.any():
        raise InputError(f"no row of {table.name} can be tested: {'; '.join(notes)}")
    labels = labels.take(labelled[usable])
    words = labels.words or []
    places = np.array(places_in(schema.classes, words))
    unknown = np.flatnonzero((places < 0) & (labels.counts() > 0))
    new = [words[place] for place in unknown]
    if new:
        notes.append(
            f"{table.name} has classes that no training row has, which count as mistakes: {listed(new)}"
        )
    places[unknown] = len(schema.classes) + np.arange(len(new))
    classes = sorted_words(schema.classes + new)
    ranks = np.array(places_in(classes, schema.classes + new))

    started = time.perf_counter()
    predictor.model.progress = progress
    predicted = predictor.predict(schema.encode(typed, np.flatnonzero(usable)))
    return Evaluation(
        f"test file {table.name}",
        classes,
        ranks[places[labels.values]],
        ranks[predicted],
        len(predictor.rows),
        settings_of(predictor.model),
        str(predictor.model.rows_.device),
        time.perf_counter() - started,
        notes,
    )


def tune_examples(examples: Examples, *, device: str = "auto", **options: Any) -> Tuning:
    """`tune` with these options; categories and fill values are learnt from each fold's training rows."""
    rows, columns = len(examples), examples.schema.offsets[-1]
    options["device"] = resolve_device(device, rows=rows, queries=rows, columns=columns)
    if examples.learns:
        return tune(None, examples.codes, prepare=examples.matrices, **options)
    return tune(examples.schema.encode(examples.columns), examples.codes, **options)

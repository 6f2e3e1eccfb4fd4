"""The decision regions of a model on two features."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from torchknn._tables.infer.columns import Column
from torchknn._tables.infer.examples import Examples
from torchknn._tables.infer.schema import Schema
from torchknn._tables.io.cells import folded
from torchknn._tables.wording import listed
from torchknn._util.errors import Argument, InputError

from .matrices import Matrix, dense
from .predictor import Predictor
from .results import scores_of
from .settings import settings_of

_STEPS = 240  # along each side
_MARGIN = 0.05
_MOST_ROWS = 3000  # that are drawn


class Regions(NamedTuple):
    schema: Schema  # with the two features alone
    xs: np.ndarray
    ys: np.ndarray
    predicted: np.ndarray  # (ys, xs), as in `Verdicts`
    rows: np.ndarray  # a sample of the training rows, (rows, 2)
    targets: np.ndarray
    points: np.ndarray  # the new ones, (points, 2)
    settings: dict[str, Any]
    scores: dict[str, float]  # by leave-one-out; empty if k leaves no row to leave out

    def transposed(self) -> "Regions":
        schema = replace(self.schema, features=self.schema.features[::-1])
        swapped = self._replace(schema=schema, xs=self.ys, ys=self.xs, predicted=self.predicted.T)
        return swapped._replace(rows=self.rows[:, ::-1], points=self.points[:, ::-1])


def two_features(schema: Schema, text: str) -> list[int]:
    """The places among the features of `X,Y`: names, or numbers of the table's columns from 1."""
    splits = [[text[:at], text[at + 1 :]] for at, letter in enumerate(text) if letter == ","]
    pairs = [[_place(schema, name.strip()) for name in names] for names in splits]  # A name may hold a comma.
    pair = next((pair for pair in pairs if min(pair) >= 0 and pair[0] != pair[1]), None)
    if pair is None or any(schema.features[at].categories is not None for at in pair):
        numeric = [feature.name for feature in schema.features if feature.categories is None]
        raise InputError(
            Argument("boundary"),
            f" needs two numeric features with a comma between, but got {text!r}. ",
            f"The numeric ones are {listed(numeric, 20)}" if numeric else "None is numeric",
        )
    return pair


def _place(schema: Schema, name: str) -> int:
    names = schema.feature_names
    numbers = [str(feature.position + 1) for feature in schema.features]
    for known, asked in ((names, name), (numbers, name), ([folded(known) for known in names], folded(name))):
        if known.count(asked) == 1:
            return known.index(asked)
    return -1


def regions(
    schema: Schema,
    matrix: Matrix,
    targets: np.ndarray,
    pair: list[int],
    settings: dict[str, Any],
    points: Sequence[np.ndarray] = (),
) -> Regions:
    """Fit a model with these settings on two features, and ask it about a grid that covers all the rows."""
    if settings["metric"] == "haversine" and pair[0] > pair[1]:  # It takes the latitude first.
        return regions(schema, matrix, targets, pair[::-1], settings, points).transposed()
    columns = [schema.offsets[at] for at in pair]
    rows, new = dense(matrix[:, columns]), np.array([point[columns] for point in points]).reshape(-1, 2)
    flat = replace(schema, features=[schema.features[at] for at in pair])
    examples = Examples(
        "", flat, list(map(Column, flat.feature_names, rows.T)), targets, np.arange(len(rows))
    )
    named = {name: "none" if value is None else value for name, value in settings.items()}
    if not isinstance(named.get("class_weight", ""), str):  # Weights from Python go by labels, not places.
        del named["class_weight"]
    predictor = Predictor.train(examples, named, _STEPS**2)

    everything = np.vstack([rows, new])
    low, high = everything.min(axis=0), everything.max(axis=0)
    margin = np.where(high > low, _MARGIN * (high - low), 0.5) * (settings["metric"] != "haversine")
    xs, ys = np.linspace(low - margin, high + margin, _STEPS).T
    predicted = predictor.predict(np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2))
    scores = {}
    if predictor.model.k < len(rows):
        scores = scores_of(targets, predictor.predict(None), predictor.usual, len(schema.classes))
    shown = np.random.default_rng(0).choice(len(rows), min(len(rows), _MOST_ROWS), replace=False)
    return Regions(
        flat,
        xs,
        ys,
        predicted.reshape(_STEPS, _STEPS),
        rows[shown],
        targets[shown],
        new,
        settings_of(predictor.model),
        scores,
    )

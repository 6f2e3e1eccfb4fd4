"""One point's prediction, and how it came about."""

import math
from typing import NamedTuple

import numpy as np

from torchknn._tables.infer.points import Point

from .matrices import Matrix, as_array, dense
from .predictor import Predictor, is_unanswered

Ranges = dict[str, tuple[float, float]]


class Neighbor(NamedTuple):
    row: int  # among the source's rows, from 0
    label: str | float
    distance: float
    values: list[float | str]  # of the features, unscaled; none if they are sparse


class Answer(NamedTuple):
    prediction: str | float | None  # None if no row is near enough to vote
    votes: dict[str, float]  # for the classes that have any, likeliest first; ties give fractions
    probabilities: dict[str, float]
    neighbors: list[Neighbor]
    unlisted: int  # further rows at the distance of the last neighbour
    values: list[float | str]  # of the point's features
    point: np.ndarray  # as a row of the model's matrix
    indices: np.ndarray  # of the neighbours, in the model's matrix


def answer(predictor: Predictor, typed: Point) -> Answer:
    """Predict for one point."""
    schema, classes = predictor.schema, predictor.schema.classes

    def named(target: float) -> str | float:
        return classes[int(target)] if classes else float(target)

    def values(row: Matrix) -> list[float | str]:
        return [] if schema.sparse else schema.values(dense(row)[0])

    wide, query = predictor.meeting(*typed)
    found = wide.model.explain(query)
    predicted = predictor.decoded(found.predictions)
    indices = predictor.located(found.indices)[0]
    indices = indices[indices >= 0]
    distances = as_array(found.distances)[0].tolist()
    neighbors = [
        Neighbor(
            int(predictor.rows[at]), named(predictor.targets[at]), distance, values(predictor.matrix[[at]])
        )
        for at, distance in zip(indices, distances, strict=False)
    ]
    ballots, unlisted = wide.model.votes(query)
    votes, probabilities = {}, {}
    if classes:
        counts, shares = predictor.widened(ballots)[0], predictor.widened(found.probabilities)[0]
        voted = sorted(np.flatnonzero(counts), key=lambda code: (code != predicted[0], -shares[code]))
        votes = {classes[code]: _plain(counts[code]) for code in voted}
        probabilities = {name: float(str(share)) for name, share in zip(classes, shares, strict=True)}
    prediction = None if is_unanswered(predicted)[0] else named(predicted[0])
    own, point = values(typed.matrix), dense(typed.matrix)[0]
    return Answer(prediction, votes, probabilities, neighbors, int(unlisted[0]), own, point, indices)


def ranges_of(predictor: Predictor) -> Ranges:
    """The least and greatest training value of each numeric feature; none for a sparse table."""
    if predictor.schema.sparse:
        return {}
    low, high = predictor.matrix.min(axis=0), predictor.matrix.max(axis=0)
    return {
        feature.name: (float(low[at]), float(high[at]))
        for feature, at in zip(predictor.schema.features, predictor.schema.offsets, strict=False)
        if feature.categories is None
    }


def outside(predictor: Predictor, ranges: Ranges, point: np.ndarray) -> list[str]:
    """A note for each of a point's values that lies outside its range."""
    notes = []
    for name, at in zip(
        predictor.schema.feature_names if ranges else [], predictor.schema.offsets, strict=False
    ):
        low, high = ranges.get(name, (-math.inf, math.inf))
        if not low <= point[at] <= high:
            notes.append(f"{name} {point[at]:.10g} is outside the data's range, {low:.10g} to {high:.10g}")
    return notes


def _plain(count: float) -> float:
    """A count without its rounding error, and as an int if it is whole."""
    rounded = float(f"{count:.12g}")
    return int(rounded) if rounded.is_integer() else rounded

"""What `predict` says of a point, and what its prompt says of the features."""

from collections.abc import Iterator

from rich.cells import cell_len

from torchknn._tables.infer.schema import Feature, Schema
from torchknn._tables.wording import counted, listed, shortened
from torchknn._workflows.answers import Answer, Ranges
from torchknn._workflows.predictor import Predictor

from .blocks import Block, Grid, Line, Toned
from .wording import amount, by_class, describe_vote, value

_MOST_FEATURES = 50


def blocks(answer: Answer, predictor: Predictor, width: int) -> Iterator[Block]:
    """The prediction, the vote and the neighbours, for a screen of that many characters."""
    model = predictor.model
    if answer.prediction is None:
        reason = f" (no training row is within {model.max_distance:g})"
        yield Line("Prediction: ", Toned("no answer", "warning"), reason)
        return
    yield Line("Prediction: ", Toned(value(answer.prediction), "good"))
    if not answer.neighbors:
        yield Line(f"No training row is within {model.max_distance:g}, and this is the model's outlier label")
        return
    weighted = model.weights != "uniform" or getattr(model, "class_weight", None) is not None
    if answer.votes:
        yield Line(f"Votes: {describe_vote(answer)}")
        if weighted:
            yield Line(
                "Weighted: " + by_class({name: f"{answer.probabilities[name]:.1%}" for name in answer.votes})
            )
    elif predictor.schema.task == "regress" and answer.neighbors:
        low, high = (value(end(near.label for near in answer.neighbors)) for end in (min, max))
        mean = "weighted mean" if weighted else "mean"
        yield Line(f"The {mean} of the neighbours' {predictor.schema.label}, which runs from {low} to {high}")
    if answer.unlisted:
        yield Line(tie_note(answer, model.ties))
    yield _neighbors(answer, predictor.schema, width)


def tie_note(answer: Answer, ties: str) -> str:
    last = answer.neighbors[-1].distance
    more = f"{counted(answer.unlisted, 'more row')} {'ties' if answer.unlisted == 1 else 'tie'} at {last:.6g}"
    if ties == "first":
        return f"{more}, with no vote; --ties share would give them one"
    places = sum(near.distance == last for near in answer.neighbors)
    shared = "the last place" if places == 1 else f"the last {places} places"
    tied = answer.unlisted + places
    return f"{more}: {'both' if tied == 2 else f'all {tied:,}'} rows there share {shared}"


def _neighbors(answer: Answer, schema: Schema, width: int) -> Grid:
    """The neighbours below the point itself, with as many of the features as fit."""
    header = ["neighbour", "row", shortened(schema.label, 20), "distance"]
    rows = [["point", "", "", ""]] + [
        [str(rank), str(near.row), value(near.label), f"{near.distance:.6g}"]
        for rank, near in enumerate(answer.neighbors, 1)
    ]
    left = {2} if schema.classes else set()
    used = sum(3 + max(map(cell_len, column)) for column in zip(header, *rows, strict=True)) - 3
    features = zip(
        [] if schema.sparse else schema.feature_names,
        answer.values,
        *(near.values for near in answer.neighbors),
        strict=False,
    )
    for name, *values in features:
        cells = [shortened(value(cell), 24) for cell in values]
        # A name such as sepal_length may fold in two, so that more columns fit.
        heading = _folded(shortened(name, 30), max(map(cell_len, cells)))
        used += 3 + max(map(cell_len, [*heading.split("\n"), *cells]))
        if used > width:
            break
        left |= {len(header)} if isinstance(values[0], str) else set()
        header.append(heading)
        for row, cell in zip(rows, cells, strict=True):
            row.append(cell)
    shown, total = len(header) - 4, len(schema.features)
    title = f"Neighbours, with the first {shown} of {total:,} features" if 0 < shown < total else None
    point = [[Toned(cell, "faint") for cell in rows[0]]] if shown else []
    return Grid(title, header, [*point, *rows[1:]], left)


def _folded(name: str, room: int) -> str:
    """A heading in two lines, parted after the separator nearest its middle, if it is wider than `room`."""
    breaks = [at + 1 for at, letter in enumerate(name[:-1]) if letter in " _.-"]
    if len(name) <= room or not breaks:
        return name
    at = min(breaks, key=lambda at: max(at, len(name) - at))
    return f"{name[:at].rstrip()}\n{name[at:]}"


def features(schema: Schema, ranges: Ranges) -> Iterator[Block]:
    """What the prompt asks for."""
    total, shown = len(schema.features), schema.features[:_MOST_FEATURES]
    if schema.sparse:
        yield Line(f"Type those of the {total:,} features that are not 0, such as 3:0.5 17:1.")
        yield Line("A blank line or quit ends.")
        return
    rows = [
        [feature.name, listed(feature.categories) if feature.categories else _range(feature, ranges)]
        for feature in shown
    ]
    yield Grid(
        "Features" if total == len(shown) else f"The first {len(shown)} features",
        ["name", "range"],
        rows,
        {0, 1},
    )
    yield Line()
    yield Line(f"Type {counted(total, 'value')}, separated by commas or spaces. A blank line or quit ends.")
    if any(feature.categories for feature in shown):
        yield Line("help shows this again, and help NAME lists a feature's categories.")
    else:
        yield Line("help shows this again.")


def feature_help(feature: Feature, ranges: Ranges) -> Line:
    """Every category of a feature, or its range."""
    takes = (
        ", ".join(feature.categories)
        if feature.categories
        else f"a number; the data has {_range(feature, ranges)}"
    )
    gap = "" if feature.fill is None else f". ? stands for a missing value, and gives {value(feature.fill)}"
    return Line(Toned(feature.name, "strong"), f": {takes}{gap}")


def _range(feature: Feature, ranges: Ranges) -> str:
    low, high = ranges[feature.name]
    return f"{amount(low)} to {amount(high)}" + (f" ({feature.unit})" if feature.unit else "")

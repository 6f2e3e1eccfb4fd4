"""`tune` for a table: the score and the settings to try that suit its label."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from torchknn._models.scores import CLASS_SCORES, REGRESSION_SCORES
from torchknn._models.tuning import Tuning, tune
from torchknn._search.options import Progress
from torchknn._tables.infer.examples import Examples
from torchknn._util.errors import Argument, InputError
from torchknn._util.options import check_choice

from .evaluation import divided
from .features import dominant_class, usual_score
from .matrices import Matrix
from .results import scores_of
from .settings import Settings, device_for, may_abstain, model_options, option_named

_PLURALS = {"k": "ks", "p": "ps", "weights": "weights", "scale": "scales", "class_weight": "class_weights"}


def tune_examples(
    examples: Examples,
    grid: Mapping[str, Sequence[Any]],
    settings: Settings,
    score: str | None = None,
    folds: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Tuning:
    """Rank the settings in `grid`, which has a list of values for some options; `settings` fix the rest.

    Categories and fill values are learnt from each fold's training rows.
    """
    score = _checked(score or usual_score(examples), examples)
    for name, values in grid.items():
        for value in values:
            model_options({name: value}, examples.task)  # refuses what does not suit the task
    options = model_options(settings, examples.task)
    shape = len(examples), examples.schema.offsets[-1]
    options["device"] = device_for({**options, "p": grid.get("p", [1])[0]}, shape, len(examples))
    # As for one model, a greatest distance is in the data's own units.
    automatic = ["none"] if may_abstain(options) or examples.schema.sparse else ["none", "standard"]
    lists = {"scale": ["auto"], **grid}
    lists["scale"] = [
        name for given in lists["scale"] for name in (automatic if given == "auto" else [given])
    ]
    if dominant_class(examples):
        lists.setdefault("class_weight", ["none", "balanced"])
    for name, values in lists.items():
        options[_PLURALS[name]] = [option_named(name, value) for value in values]

    def prepare(train: np.ndarray, test: np.ndarray | None) -> tuple[Matrix, Matrix | None, list[int]]:
        training, queries = divided(examples, train, test)
        return training.matrix(), queries, np.flatnonzero(training.schema.one_hot).tolist()

    return tune(
        None,
        examples.targets,
        folds=folds,
        seed=seed,
        score=score,
        prepare=prepare,
        progress=progress,
        **options,
    )


def baseline_of(examples: Examples, score: str) -> float:
    """The score of always giving the commonest class, or the mean."""
    targets, classes = examples.targets, len(examples.schema.classes)
    usual = np.full(len(targets), np.bincount(targets).argmax() if classes else targets.mean())
    return 0.5 if score == "auc" else scores_of(targets, usual, usual, classes)[score]


def _checked(score: str, examples: Examples) -> str:
    check_choice("score", score, (*CLASS_SCORES, *REGRESSION_SCORES))
    regress = examples.task == "regress"
    if regress != (score in REGRESSION_SCORES):
        kind, fitting, other = (
            ("a measurement", REGRESSION_SCORES, "classify")
            if regress
            else ("classes", CLASS_SCORES, "regress")
        )
        raise InputError(
            Argument("score", score),
            f" does not suit {examples.schema.label}, which is taken as {kind}. ",
            f"Use {', '.join(fitting)}; or ",
            Argument("task", other),
        )
    return score

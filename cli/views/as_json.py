"""Results as `--json` gives them."""

from typing import Any

from torchknn._models.tuning import Trial, Tuning
from torchknn._tables.infer.examples import Examples
from torchknn._workflows.answers import Answer
from torchknn._workflows.predictor import Predictor
from torchknn._workflows.results import Evaluation
from torchknn._workflows.settings import settings_of
from torchknn._workflows.tuning import baseline_of

_KEYS = {"balanced": "balanced_accuracy", "f1": "macro_f1"}


def evaluation(result: Evaluation, giveaways: list[str], seed: int) -> dict[str, Any]:
    schema, copied = result.examples.schema, result.tested.copied
    folds = zip(result.fold_scores.tolist(), result.scales, strict=True) if len(result.scales) > 1 else ()
    return {
        "task": result.task,
        **{_KEYS.get(name, name): value for name, value in result.scores.items()},
        **(_class_figures(result) if result.classes else {}),
        "baseline": result.baseline[result.score],
        "interval": list(result.interval),
        "folds": [{result.score: score, "scale": scale} for score, scale in folds],
        "n_train": result.n_train,
        "n_test": result.n_test,
        "dropped": result.dropped,
        "abstained": int(result.abstained.sum()),
        "copies": int(copied.sum()),
        "without_copies": result.scores_on(~copied)[result.score],
        "giveaways": giveaways,
        **({"importance": result.importance.falls} if result.importance else {}),
        "label": schema.label,
        "features": schema.feature_names,
        "method": result.method,
        "seed": seed,
        "device": result.device,
        "seconds": result.seconds,
        **result.settings,
    }


def _class_figures(result: Evaluation) -> dict[str, Any]:
    confusion = result.confusion()
    return {
        "auc": result.auc,
        "classes": result.classes,
        "confusion": None if confusion is None else confusion[:, :-1].tolist(),
        **{name: values.tolist() for name, values in result.class_figures()._asdict().items()},
    }


def answer(found: Answer) -> dict[str, Any]:
    neighbors = [
        {"row": near.row, "label": near.label, "distance": near.distance} for near in found.neighbors
    ]
    vote = {"votes": found.votes, "probabilities": found.probabilities} if found.probabilities else {}
    return {"prediction": found.prediction, **vote, "neighbors": neighbors}


def tuning(found: Tuning, examples: Examples, method: str, command: str) -> dict[str, Any]:
    def entry(trial: Trial) -> dict[str, Any]:
        names = ["k", "p", "weights", "scale", "class_weight", *["accuracy"] * (examples.task == "classify")]
        abstained = {"abstained": trial.abstained} if trial.abstained else {}
        return {**{name: getattr(trial, name) for name in names}, found.score: trial.score, **abstained}

    results = [entry(trial) for trial in found.results]
    return {
        "task": examples.task,
        "score": found.score,
        "baseline": baseline_of(examples, found.score),
        "best": results[0],
        "results": results,
        "method": method,
        "command": command,
    }


def saved(predictor: Predictor, output: str) -> dict[str, Any]:
    schema = predictor.schema
    return {
        "output": output,
        "task": schema.task,
        "n_train": len(predictor.rows),
        **({"classes": schema.classes} if schema.classes else {}),
        "label": schema.label,
        "features": schema.feature_names,
        **settings_of(predictor.model),
    }

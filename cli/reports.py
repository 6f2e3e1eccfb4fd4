"""Results as `--json` gives them."""

from typing import Any

from torchknn._tables.infer.schema import Schema
from torchknn._workflows.evaluation import Evaluation
from torchknn._workflows.predictor import Answer, Predictor, settings_of


def evaluation(result: Evaluation, schema: Schema, seed: int) -> dict[str, Any]:
    confusion = result.confusion()
    return {
        "accuracy": result.accuracy,
        "n_train": result.n_train,
        "n_test": result.n_test,
        "classes": result.classes,
        "confusion": None if confusion is None else confusion.tolist(),
        **{name: values.tolist() for name, values in result.class_figures()._asdict().items()},
        "label": schema.label,
        "features": schema.feature_names,
        "method": result.method,
        "seed": seed,
        "device": result.device,
        "seconds": result.seconds,
        **result.settings,
    }


def answer(found: Answer) -> dict[str, Any]:
    return {
        "prediction": found.prediction,
        "votes": found.votes,
        "probabilities": found.probabilities,
        "neighbors": [neighbor._asdict() for neighbor in found.neighbors],
    }


def saved(predictor: Predictor, output: str) -> dict[str, Any]:
    schema = predictor.schema
    return {
        "output": output,
        "n_train": len(predictor.rows),
        "classes": schema.classes,
        "label": schema.label,
        "features": schema.feature_names,
        **settings_of(predictor.model),
    }

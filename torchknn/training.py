"""`TrainingSet`: everything that a model learns, and its form as plain tensors."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .devices import move
from .growing import Growing
from .labels import Labels, check_same_kind, encode, for_users
from .metric import Metric
from .scaling import Scaling
from .searcher import Searcher


class TrainingSet:
    """Rows as given, each with a target and perhaps a weight, all on one device.

    With `classes`, a target is a place among them. What is derived from all this (the scaled rows,
    the index, the class counts) is made on first use, and is never saved or copied.
    """

    TENSORS = ("rows", "targets", "weights", "classes", "shift", "spread", "text")

    def __init__(
        self,
        rows: Tensor,
        targets: Tensor,
        weights: Tensor | None,
        classes: np.ndarray | None,
        names: list[str] | None,
        scaling: Scaling | None,
    ) -> None:
        self._rows, self._targets = Growing(rows), Growing(targets)
        self._weights = None if weights is None else Growing(weights)
        self.classes, self.names, self.scaling = classes, names, scaling
        self._searcher: Searcher | None = None
        self._labels: Labels | None = None
        self._counts: Tensor | None = None

    def __reduce__(self) -> tuple[Any, tuple[dict[str, Tensor]]]:
        return TrainingSet.from_tensors, (self.tensors(),)

    @property
    def rows(self) -> Tensor:
        return self._rows.values

    @property
    def targets(self) -> Tensor:
        return self._targets.values

    @property
    def weights(self) -> Tensor | None:
        return None if self._weights is None else self._weights.values

    @property
    def labels(self) -> Labels:
        """The classes as users get them."""
        if self._labels is None:
            assert self.classes is not None
            self._labels = for_users(self.classes, self.rows.device)
        return self._labels

    @property
    def counts(self) -> Tensor:
        """The rows in each class."""
        if self._counts is None:
            self._counts = self.targets.bincount(minlength=len(self.labels))
        return self._counts

    def searcher(self, metric: Metric) -> Searcher:
        """The search of the scaled rows under `metric`."""
        searcher = self._searcher
        if searcher is None or searcher.metric != metric:
            with torch.inference_mode(False):
                searcher = self._searcher = Searcher(self.scaled("X", self.rows), metric)
        return searcher

    def scaled(self, name: str, rows: Tensor) -> Tensor:
        """Checked rows as the search sees them."""
        return rows if self.scaling is None else self.scaling.rows(name, rows)

    def extend(self, more: "TrainingSet") -> None:
        """Append another set's rows, keeping this set's scaling. A refusal changes nothing."""
        device = self.rows.device
        rows, targets = move(more.rows, device), more.targets.to(device)
        if targets.shape[1:] != self.targets.shape[1:]:
            raise ValueError(
                f"y must have the shape {tuple(self.targets.shape[1:])} for each row, as it had before; "
                f"got {tuple(targets.shape[1:])}"
            )
        scaled = self.scaled("X", rows)
        if self.classes is not None and more.classes is not None:
            check_same_kind(self.classes, more.classes)
            known = len(self.classes)
            classes, places = encode(np.concatenate([self.classes, more.classes]))
            renumbered = torch.from_numpy(places).to(device)
            if known and places[known - 1] != known - 1:
                self._targets = Growing(renumbered[self.targets])
            self.classes, targets = classes, renumbered[targets + known]
            self._labels = self._counts = None
        if self._weights is None and more.weights is not None:
            self._weights = Growing(torch.ones(len(self.rows), dtype=torch.float64, device=device))
        if self._weights is not None:
            self._weights.append(torch.ones(len(rows)) if more.weights is None else more.weights)
        self._targets.append(targets)
        self._rows.append(rows)
        if self._searcher is not None:
            self._searcher.add(scaled, self.rows if self.scaling is None else None)

    def weighted(self, weights: Tensor) -> "TrainingSet":
        """This set with a weight for each row."""
        weights = weights.to(self.rows.device)
        return TrainingSet(self.rows, self.targets, weights, self.classes, self.names, self.scaling)

    def to(self, device: torch.device) -> "TrainingSet":
        """This set on `device`."""
        rows = move(self.rows, device)
        if rows is self.rows:
            return self
        weights = None if self.weights is None else self.weights.to(device)
        scaling = None if self.scaling is None else Scaling(*(part.to(device) for part in self.scaling))
        return TrainingSet(rows, self.targets.to(device), weights, self.classes, self.names, scaling)

    def tensors(self) -> dict[str, Tensor]:
        """The set as tensors alone; names and text classes travel as JSON in the bytes of `text`."""
        state = {"rows": self._rows.trimmed(), "targets": self._targets.trimmed()}
        text: dict[str, Any] = {"names": self.names}
        if self._weights is not None:
            state["weights"] = self._weights.trimmed()
        if self.scaling is not None:
            state |= self.scaling._asdict()
        if self.classes is not None and self.classes.dtype.kind == "O":
            text["classes"] = self.classes.tolist()
        elif self.classes is not None:
            state["classes"] = torch.from_numpy(self.classes).to(self.rows.device)
        encoded = torch.frombuffer(bytearray(json.dumps(text).encode()), dtype=torch.uint8)
        return state | {"text": encoded.to(self.rows.device)}

    @staticmethod
    def from_tensors(state: Mapping[str, Tensor]) -> "TrainingSet":
        """The inverse of `tensors`, sharing their memory. Raises ValueError if they do not fit together."""
        if missing := [name for name in ("rows", "targets", "text") if name not in state]:
            raise ValueError(f"the model's state lacks {', '.join(missing)}")
        rows, targets, weights = state["rows"], state["targets"], state.get("weights")
        text = json.loads(state["text"].cpu().numpy().tobytes())
        classes = np.array(text["classes"], dtype=object) if "classes" in text else None
        if "classes" in state:
            classes = state["classes"].cpu().numpy()
        scaling = Scaling(state["shift"], state["spread"]) if "shift" in state else None
        consistent = (
            rows.ndim == 2
            and rows.dtype in (torch.uint8, torch.float32, torch.float64)
            and targets.shape[:1] == rows.shape[:1]
            and (weights is None or weights.shape == rows.shape[:1])
            and all(part.shape == rows.shape[1:] for part in scaling or ())
            and (classes is None or bool(((targets >= 0) & (targets < len(classes))).all()))
        )
        if not consistent:
            raise ValueError("the model's rows, targets, weights and scale do not fit together")
        return TrainingSet(rows, targets, weights, classes, text["names"], scaling)

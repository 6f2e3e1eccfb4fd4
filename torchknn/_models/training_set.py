"""`TrainingSet`: everything that a model learns, and its form as plain tensors."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchknn._core.growing import Growing
from torchknn._core.labels import Labels, decode, encode, for_users, joined
from torchknn._core.metric import Metric
from torchknn._core.scaling import Scaling
from torchknn._search.searcher import Searcher
from torchknn._util.devices import move, room_for
from torchknn._util.errors import InputError


class TrainingSet:
    """Rows as given, each with a target and perhaps a weight, all on one device. They never change.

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
        target_names: list[str] | None = None,
    ) -> None:
        self._rows, self._targets = Growing(rows), Growing(targets)
        self._weights = None if weights is None else Growing(weights)
        self.classes, self.names, self.scaling, self.target_names = classes, names, scaling, target_names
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

    @property
    def scale(self) -> str | None:
        return None if self.scaling is None else self.scaling.kind

    def labels_of_rows(self) -> Labels:
        """Each row's label as users get it."""
        return decode(self.labels, self.targets)

    def searcher(self, metric: Metric) -> Searcher:
        """The search of these rows under `metric`."""
        searcher = self._searcher
        if searcher is None or (searcher.metric is not metric and searcher.metric != metric):
            searcher = self._searcher = Searcher(self.rows, metric, self.scaling)
        return searcher

    def extended(self, more: "TrainingSet") -> "TrainingSet":
        """This set followed by another's rows, with this set's scaling and index."""
        if not len(more.rows):
            return self
        if not len(self.rows):
            return more
        device = self.rows.device
        rows, targets = move(more.rows, device), more.targets.to(device)
        if targets.shape[1:] != self.targets.shape[1:]:
            raise InputError(
                f"y must have the shape {tuple(self.targets.shape[1:])} for each row, as it had before; "
                f"got {tuple(targets.shape[1:])}"
            )
        grown = self._with(self.rows, self.targets, None, self.scaling)
        earlier, weights = self._targets, self._weights
        with room_for(self.rows, device):
            if self.classes is not None and more.classes is not None:
                known = len(self.classes)
                grown.classes, places = encode(joined([self.classes, more.classes]))
                renumbered = torch.from_numpy(places).to(device)
                if places[known - 1] != known - 1:
                    earlier = Growing(renumbered[self.targets])
                targets = renumbered[targets + known]
            if weights is not None or more.weights is not None:
                grown._weights = (weights or Growing(self.weights_or_ones())).extended(more.weights_or_ones())
            grown._rows, grown._targets = self._rows.extended(rows), earlier.extended(targets)
        if self._searcher is not None:
            grown._searcher = self._searcher.extended(rows, grown._rows)
        return grown

    def weights_or_ones(self) -> Tensor:
        return (
            self.rows.new_ones(len(self.rows), dtype=torch.float64) if self.weights is None else self.weights
        )

    def weighted(self, weights: Tensor) -> "TrainingSet":
        """This set with a weight for each row."""
        weights = weights.to(self.rows.device)
        return self._with(self.rows, self.targets, weights, self.scaling)

    def to(self, device: torch.device) -> "TrainingSet":
        """This set on `device`."""
        rows = move(self.rows, device)
        if rows is self.rows:
            return self
        weights = None if self.weights is None else self.weights.to(device)
        scaling = None if self.scaling is None else self.scaling.to(device)
        return self._with(rows, self.targets.to(device), weights, scaling)

    def _with(
        self, rows: Tensor, targets: Tensor, weights: Tensor | None, scaling: Scaling | None
    ) -> "TrainingSet":
        return TrainingSet(rows, targets, weights, self.classes, self.names, scaling, self.target_names)

    def tensors(self) -> dict[str, Tensor]:
        """The set as tensors alone; names and text classes travel as JSON in the bytes of `text`."""
        state = {"rows": self._rows.trimmed(), "targets": self._targets.trimmed()}
        text: dict[str, Any] = {"names": self.names}
        if self.target_names is not None:
            text["target_names"] = self.target_names
        if self._weights is not None:
            state["weights"] = self._weights.trimmed()
        if self.scaling is not None:
            text["scale"], state["shift"], state["spread"] = self.scaling
        if self.classes is not None and self.classes.dtype.kind == "O":
            text["classes"] = self.classes.tolist()
        elif self.classes is not None:
            state["classes"] = torch.from_numpy(self.classes).to(self.rows.device)
        encoded = torch.frombuffer(bytearray(json.dumps(text).encode()), dtype=torch.uint8)
        return state | {"text": encoded.to(self.rows.device)}

    @staticmethod
    def from_tensors(state: Mapping[str, Tensor]) -> "TrainingSet":
        """The inverse of `tensors`, sharing their memory. Raises ValueError if they do not fit together."""
        try:
            return TrainingSet._from_tensors(state)
        except KeyError as error:
            raise InputError(f"the model's state lacks {error}") from None

    @staticmethod
    def _from_tensors(state: Mapping[str, Tensor]) -> "TrainingSet":
        rows, targets, weights = state["rows"], state["targets"], state.get("weights")
        text = json.loads(state["text"].cpu().numpy().tobytes())
        classes = np.array(text["classes"], dtype=object) if "classes" in text else None
        if "classes" in state:
            classes = state["classes"].cpu().numpy()
        scaling = Scaling(text["scale"], state["shift"], state["spread"]) if "scale" in text else None
        consistent = (
            rows.ndim == 2
            and rows.dtype in (torch.uint8, torch.float32, torch.float64)
            and targets.shape[:1] == rows.shape[:1]
            and (weights is None or weights.shape == rows.shape[:1])
            and all(part.shape == rows.shape[1:] for part in (scaling or ())[1:])
            and (classes is None or bool(((targets >= 0) & (targets < len(classes))).all()))
        )
        if not consistent:
            raise InputError("the model's rows, targets, weights and scale do not fit together")
        return TrainingSet(rows, targets, weights, classes, text["names"], scaling, text.get("target_names"))

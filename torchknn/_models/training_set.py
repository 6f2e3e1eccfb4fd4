"""`TrainingSet`: everything that a model has learnt."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torchknn._core.growing import take_rows
from torchknn._core.inputs import result_dtype
from torchknn._core.labels import Labels, encode, for_users, joined, places_among
from torchknn._core.metric import Metric
from torchknn._core.scaling import Scaling
from torchknn._engines.interface import Request
from torchknn._search.chunks import Chunk
from torchknn._search.ids import as_ids
from torchknn._search.neighbors import as_ids_of, as_indices
from torchknn._search.options import SearchOptions
from torchknn._search.row_set import RowSet
from torchknn._search.searcher import Own
from torchknn._util.errors import Argument, InputError
from torchknn._util.one_thread import take, true_places

from .voters import Voters

_KEPT_VOTERS = 4


class TrainingSet:
    """Rows with the field `targets` and perhaps `weights`. A set never changes: each edit gives a new one.

    With `classes`, a target is a place among them, and every class has a row. With a `scale`, the scaling
    is always that of the rows which count now: after an edit it is learnt again when it is next needed.
    """

    def __init__(
        self,
        rows: RowSet,
        classes: np.ndarray | None,
        names: list[str] | None = None,
        target_names: list[str] | None = None,
        scale: str | None = None,
        unscaled: tuple[int, ...] = (),
    ) -> None:
        self.rows, self.classes, self.names, self.target_names = rows, classes, names, target_names
        self.scale, self.unscaled = scale, unscaled
        self.stale = scale is not None and rows.scaling is None
        self.former_classes: frozenset[Any] = frozenset()
        """Those whose rows have all been removed. Naming one in `class_weight` is no misspelling."""
        self.remembered: dict[Any, Any] = {}
        """What was worked out from this set and some options."""
        self._voters: dict[tuple[Any, ...], Voters] = {}
        self._earlier_voters: Voters | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def targets(self) -> Tensor:
        targets = self.rows.field("targets")
        assert targets is not None
        return targets

    @property
    def weights(self) -> Tensor | None:
        return self.rows.field("weights")

    @cached_property
    def dtype(self) -> torch.dtype:
        """That of the distances, if the queries are no wider."""
        return result_dtype(self.rows.rows)

    @cached_property
    def labels(self) -> Labels:
        """The classes as users get them."""
        assert self.classes is not None
        return for_users(self.classes, self.rows.device)

    @cached_property
    def counting(self) -> Tensor | None:
        """Which rows are still there and weigh more than 0; None if all."""
        live, weights = self.rows.live, self.weights
        if weights is None or bool((heavy := weights > 0).all()):
            return live
        return heavy if live is None else heavy & live

    @cached_property
    def class_sizes(self) -> Tensor:
        """The rows of each class that count."""
        return self._sizes(self.counting)

    def of_live(self, values: Tensor) -> Tensor:
        """A copy of the values of the rows that are still there, given one for each position."""
        live = self.rows.live
        kept = torch.arange(len(values), device=self.rows.device) if live is None else true_places(live)
        return take_rows(values, kept)

    def scaled(self) -> RowSet:
        """The rows, with their scaling up to date."""
        if self.stale and self.scale is not None and self.has_any(self.counting):
            with torch.inference_mode(False):  # later gradients may need it
                scaling = self._learnt_scaling(self.scale)
            if not scaling.same_as(self.rows.scaling):
                self.rows = self.rows.replaced(scaling=scaling)
            self.stale = False
        return self.rows

    def voters(
        self, metric: Metric, share: bool, max_distance: float, barred: tuple[int, ...], weighted: bool = True
    ) -> Voters:
        """The rows that count, but for those of the `barred` classes. Unless `weighted`, each weighs 1."""
        key = metric, share, max_distance, barred, weighted
        if (voters := self._voters.get(key)) is None:
            allowed = self._allowed(barred)
            classes, weights = None if self.classes is None else len(self.classes), self.weights
            options = {"weights": weights if weighted else None, "allowed": allowed}
            voters = self._new_voters(classes, metric, share=share, max_distance=max_distance, **options)
            if self._earlier_voters is not None:
                voters.tallier.inherit(self._earlier_voters.tallier)
            kept = dict(list(self._voters.items())[1 - _KEPT_VOTERS :])
            self._voters, self._earlier_voters = kept | {key: voters}, None
        return voters

    def search(
        self, metric: Metric, queries: Tensor | Own, request: Request, options: SearchOptions, merging: bool
    ) -> Iterator[Chunk]:
        return self.scaled().searcher(metric).search(queries, request, options, merge_repeats=merging)

    def ids_of(self, rows: Tensor, short: bool) -> Tensor:
        """The ids of a search's rows; -1 in the empty places of `short` lists."""
        return as_ids_of(as_indices(rows, short), self.rows.ids)

    def extended(self, more: "TrainingSet", ids: Any = None) -> Self:
        """This set followed by the rows of another, which has the same columns."""
        if not len(more):
            as_ids(() if ids is None else ids, 0)
            return self
        if more.targets.shape[1:] != self.targets.shape[1:]:
            shapes = tuple(self.targets.shape[1:]), tuple(more.targets.shape[1:])
            raise InputError(
                Argument("y"),
                " must have the shape {} for each row, as it had before; got {}".format(*shapes),
            )
        classes = (
            None if self.classes is None or more.classes is None else union([self.classes, more.classes])
        )
        weighted = self.weights is not None or more.weights is not None
        # Asked before the rows are read, as another thread's search may bring their scaling up to date.
        stale = self.scale is not None and not self._spans(more.rows.rows)
        rows, added = self.recoded(classes, weighted), more.recoded(classes, weighted)
        rows = rows.replaced(scaling=None) if stale and rows.scaling is not None else rows
        grown = self._with(rows.extended(added.rows, fields_of(added), ids), classes, stale)
        if classes is self.classes:
            grown._earlier_voters = next(iter(self._voters.values()), self._earlier_voters)
            if self.scale is not None and not stale:
                grown._ends = self._ends
        return grown

    def without(self, ids: Any) -> Self:
        """This set without the rows of these ids, and without any class that then has none."""
        return self._thinned(self.rows.without(ids), self.rows.positions(as_ids(ids)))

    def to(self, device: torch.device) -> Self:
        """This set on `device`."""
        rows = self.scaled().to(device)
        return self if rows is self.rows else self._with(rows, self.classes, self.stale)

    def recoded(self, classes: np.ndarray | None, weighted: bool) -> RowSet:
        """The rows, with targets that are places among `classes`; if `weighted`, with weights."""
        rows = self.rows
        if classes is not None and self.classes is not None and classes is not self.classes:
            places = places_among(classes, self.classes)
            if (places != np.arange(len(places))).any():
                codes = torch.from_numpy(places.clip(min=0)).to(rows.device)  # removed rows take any class
                rows = rows.replaced(targets=take(codes, self.targets))
        if weighted and self.weights is None:
            rows = rows.replaced(weights=self.targets.new_ones(len(self.targets), dtype=torch.float64))
        return rows

    def _with(self, rows: RowSet, classes: np.ndarray | None, stale: bool) -> Self:
        changed = copy.copy(self)
        for name in ("dtype", "labels", "counting", "class_sizes", "_live_sizes", "_ends"):
            vars(changed).pop(name, None)
        changed.rows, changed.classes, changed.stale = rows, classes, stale
        changed.remembered, changed._voters, changed._earlier_voters = {}, {}, None
        return changed

    def _thinned(self, rows: RowSet, removed: np.ndarray) -> Self:
        """The set of the `rows` that are left once those at the positions `removed` have gone."""
        smaller = self._with(rows, self.classes, self.scale is not None)
        if self.classes is None:
            return smaller
        gone = take(self.targets, torch.from_numpy(removed).to(rows.device))
        sizes = self._live_sizes - self._pooled(gone.bincount(minlength=len(self.classes)))
        if not bool(sizes.all()):
            left = (sizes > 0).cpu().numpy()
            classes, sizes = self.classes[left], sizes[sizes > 0]
            smaller = smaller._with(smaller.recoded(classes, False), classes, smaller.stale)
            smaller.former_classes |= frozenset(self.classes[~left].tolist())
        smaller._live_sizes = sizes
        return smaller

    @cached_property
    def _live_sizes(self) -> Tensor:
        return self._sizes(self.rows.live)

    def _sizes(self, mask: Tensor | None) -> Tensor:
        assert self.classes is not None
        targets = self.targets if mask is None else self.targets[mask]
        return self._pooled(targets.bincount(minlength=len(self.classes)))

    def _allowed(self, barred: tuple[int, ...]) -> Tensor | None:
        """The one mask for these classes, by which the search knows that it has not changed."""
        if (key := ("allowed", barred)) not in self.remembered:
            allowed = self.counting
            if barred:
                others = ~torch.isin(self.targets, self.targets.new_tensor(barred))
                allowed = others if allowed is None else allowed & others
            if not self.has_any(allowed):
                cause = "have a sample or class weight of 0" if len(self) else "have been removed"
                raise InputError(f"no row can be a neighbour, as all the training rows {cause}")
            self.remembered[key] = allowed
        return self.remembered[key]

    def _spans(self, more: Tensor) -> bool:
        """Whether further rows leave the scaling as it is, because they are within a minmax scale's ends."""
        rows = self.rows.rows
        if self.scale != "minmax" or self.stale or not isinstance(more, Tensor) or more.dtype != rows.dtype:
            return False
        ends, more = self._ends, more.to(rows.device)
        return ends is not None and bool(((more >= ends[0]) & (more <= ends[1])).all())

    @cached_property
    def _ends(self) -> Tensor | None:
        """Each column's least and greatest value, if those alone give the scaling that is in use."""
        rows = self.rows.rows if self.counting is None else self.rows.rows[self.counting]
        ends = torch.stack([rows.amin(0), rows.amax(0)])
        return (
            ends if Scaling.learn(ends, "minmax", unscaled=self.unscaled).same_as(self.rows.scaling) else None
        )

    def has_any(self, mask: Tensor | None) -> bool:
        return len(self) > 0 if mask is None else bool(mask.any())

    def _pooled(self, counts: Tensor) -> Tensor:
        """Counts of all the set's rows, given those of the rows that are held here."""
        return counts

    def _learnt_scaling(self, kind: str) -> Scaling:
        return Scaling.learn(self.rows.rows, kind, unscaled=self.unscaled, live=self.counting)

    def _new_voters(self, classes: int | None, metric: Metric, **options: Any) -> Voters:
        return Voters(self.targets, classes, metric, **options)


def union(parts: list[np.ndarray]) -> np.ndarray:
    """The sorted classes of all the parts: the first part itself, if it has them all."""
    classes, first = encode(joined(parts))[0], parts[0]
    return first if len(classes) == len(first) and classes.dtype == first.dtype else classes


def fields_of(rows: RowSet) -> dict[str, Tensor]:
    """The targets, and the weights if there are any."""
    return {name: values for name in ("targets", "weights") if (values := rows.field(name)) is not None}

"""What the classifier and the regressor share: options, fitting, and the search."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from torchknn._core.frames import check_aligned, column_positions
from torchknn._core.metric import Kind, Metric
from torchknn._core.scaling import SCALES
from torchknn._core.weighting import Weighting, Weights, check_weights
from torchknn._search.neighbors import Neighbors
from torchknn._search.options import Progress, SearchOptions
from torchknn._search.row_set import RowSet
from torchknn._util.devices import check_device
from torchknn._util.eager import uncompiled
from torchknn._util.errors import Argument, InputError
from torchknn._util.one_thread import cast
from torchknn._util.options import check_choice, check_count, check_k, check_positive
from torchknn._util.other_devices import from_any_device
from torchknn._util.threads import writing

from .class_weights import ClassWeights
from .examples import read_examples
from .explanation import Explanation, Votes
from .exporting import exportable
from .inquiry import Inquiry, Queries
from .module import FittedModule
from .training_set import TrainingSet, fields_of
from .voters import TIES

_EXPLAINED_CELLS = 1 << 23


class KNNModel(FittedModule):
    """The base of `KNNClassifier` and `KNNRegressor`. Options are checked when they are used."""

    saved_options: ClassVar[tuple[str, ...]] = (
        *("k", "p", "metric", "weights", "temperature", "scale"),
        *("unscaled", "ties", "max_distance"),
    )

    def __init__(
        self,
        k: int = 5,
        p: float = 2.0,
        metric: str = "minkowski",
        weights: Weights = "uniform",
        temperature: float = 0.07,
        scale: str | None = None,
        device: Any = None,
        *,
        ties: str = "share",
        max_distance: float = math.inf,
        unscaled: Any = (),
        engine: str = "auto",
        chunk_size: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        super().__init__(device)
        self.k, self.p, self.metric, self.weights, self.temperature = k, p, metric, weights, temperature
        self.scale, self.unscaled, self.ties, self.max_distance = scale, unscaled, ties, max_distance
        self.engine, self.chunk_size, self.progress = engine, chunk_size, progress

    @uncompiled
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, ids: Any = None) -> Self:
        """Keep a copy of the training rows, in place of any earlier ones.

        Args:
            X: (rows, columns), dense or sparse. Or a DataLoader of (X, y) batches, with no `y`.
            y: (rows,) labels; for a regressor, (rows,) or (rows, targets) numbers.
            sample_weight: (rows,) numbers of at least 0. A row of weight 0 is no neighbour.
            ids: (rows,) distinct integers from 0 up. By default they count the rows.

        Returns:
            The model.

        Example:
            >>> import torchknn
            >>> model = torchknn.KNNClassifier(k=1).fit([[0.0], [5.0]], ["a", "b"], ids=[70, 71])
            >>> model.kneighbors([[4.0]]).indices
            tensor([[71]])
        """
        data = self._learnt(self._examples(X, y, sample_weight, ids, None), ids)
        if not data.has_any(data.counting):
            raise InputError(Argument("sample_weight"), " must be above 0 for some row; got only zeros")
        with writing(self):
            self._data = data
        return self

    @uncompiled
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, ids: Any = None) -> Self:
        """Add rows, as if `fit` had been given them too. If it fails, the model is unchanged.

        Args:
            X, y, sample_weight: As in `fit`. `y` may bring new classes.
            ids: (rows,) ids that no row has. By default they go on from the highest that there has been.

        Returns:
            The model.

        Example:
            >>> import torchknn
            >>> model = torchknn.KNNClassifier(k=1).fit([[0.0]], ["a"]).partial_fit([[5.0]], ["b"])
            >>> model.predict([[4.0]]).tolist()
            ['b']
        """
        with writing(self):
            data = self._data
            more = self._examples(X, y, sample_weight, ids, data)
            with torch.inference_mode(False):  # later gradients may need these rows
                self._data = self._learnt(more, ids) if data is None else data.extended(more, ids)
        return self

    @uncompiled
    def remove(self, ids: Any) -> Self:
        """Forget rows, as if `fit` had never been given them. No other row's id changes.

        Args:
            ids: The ids of training rows, or one id. An unknown or repeated one is an error.

        Returns:
            The model.

        Example:
            >>> import torchknn
            >>> model = torchknn.KNNClassifier(k=1).fit([[0.0], [5.0]], ["a", "b"])
            >>> model.remove([0]).predict([[0.0]]).tolist()
            ['b']
        """
        with writing(self), torch.inference_mode(False):
            self._data = self._fitted().without(ids)
        return self

    @exportable
    def kneighbors(self, X: Any = None, k: int | None = None) -> Neighbors:
        """Find the nearest training rows that can vote. Equal distances go to the earlier row.

        Args:
            X: (..., columns) queries. None asks for each training row, with that row left out.
            k: The neighbours of each query, in place of the model's own k.

        Returns:
            `distances`, measured after scaling, and `indices` (the rows' ids), each (..., k). A place that
            no row has taken has the index -1, at distance infinity.

        Example:
            >>> import torchknn
            >>> torchknn.KNNRegressor(k=1).fit([[0.0], [1.0], [5.0]], [0, 0, 0]).kneighbors().indices.tolist()
            [[1], [0], [1]]
        """
        inquiry = self._inquiry(X, k=k, share=False, voting=False)
        results, followed = inquiry.results(), inquiry.followed()
        for chunk in inquiry.chunks():
            distances = chunk.lists.distances if followed is None else followed.listed(chunk, inquiry.voters)
            results.add(chunk, cast(distances, inquiry.queries.dtype), inquiry.ids(chunk))
        return Neighbors(*inquiry.shaped(results))

    @from_any_device
    @uncompiled
    def explain(self, X: Any = None) -> Explanation:
        """Predict, and give the neighbours with their labels, from one search.

        Args:
            X: (..., columns) queries. None asks for each training row, with that row left out.

        Returns:
            An `Explanation`. Rows that tie with its last neighbour vote too; `votes` counts them.

        Example:
            >>> import torchknn
            >>> model = torchknn.KNNClassifier(k=1).fit([[0.0], [5.0]], ["a", "b"], ids=[70, 71])
            >>> model.explain([[4.0]]).indices
            tensor([[71]])
        """
        return self._explanation(self._inquiry(X))

    @uncompiled
    def explain_chunks(self, X: Any = None) -> Iterator[Explanation]:
        """`explain` for so many queries that their results would not fit in memory together.

        Args:
            X: As in `explain`. Its leading dimensions are flattened.

        Returns:
            The explanations of one run of queries after another, each of about 100 MB at most.

        Example:
            >>> import torchknn
            >>> model = torchknn.KNNClassifier(k=1).fit([[0.0], [1.0], [5.0]], ["a", "a", "b"])
            >>> [part.predictions.tolist() for part in model.explain_chunks()]
            [['a', 'a', 'a']]
        """
        inquiry = self._inquiry(X)
        cells = (inquiry.voters.classes or 0) + inquiry.k * (3 + inquiry.data.targets.shape[1:].numel())
        return map(self._explanation, inquiry.parts(max(1, _EXPLAINED_CELLS // cells)))

    @from_any_device
    @uncompiled
    def votes(self, X: Any = None) -> Votes:
        """Count the places that each class takes, and the tied rows that a list of k leaves out.

        Args:
            X: (..., columns) queries. None asks for each training row, with that row left out.

        Returns:
            `Votes`.

        Example:
            >>> import torchknn
            >>> model = torchknn.KNNClassifier(k=2).fit([[0.0], [1.0], [1.0]], ["a", "a", "b"])
            >>> model.votes([0.0]).counts.tolist()
            [1.5, 0.5]
        """
        inquiry = self._inquiry(X, share=True, weighted=False, gradients=False)
        results, classes = inquiry.results(), inquiry.voters.classes
        for chunk, poll in inquiry.polls():
            counted = poll if self.ties == "share" else inquiry.voters.poll(chunk.lists)
            results.add(
                chunk, poll.unlisted, *([] if classes is None else [counted.places_by_class(classes)])
            )
        unlisted, *counts = inquiry.shaped(results)
        return Votes(counts[0] if counts else None, unlisted)

    @property
    def rows_(self) -> Tensor:
        """A copy of the training rows, unscaled. Sparse ones come as a torch COO matrix."""
        data = self._fitted()
        rows = data.of_live(data.rows.rows)
        if isinstance(rows, Tensor):
            return rows
        places = torch.stack([torch.from_numpy(rows.owners()), rows.columns.long()])
        return torch.sparse_coo_tensor(
            places, rows.values, rows.shape, check_invariants=False, is_coalesced=True
        )

    @property
    def ids_(self) -> Tensor:
        """The id of each training row."""
        data = self._fitted()
        ids = data.rows.ids
        return data.of_live(torch.arange(len(data.targets), device=data.rows.device) if ids is None else ids)

    @property
    def n_samples_fit_(self) -> int:
        return len(self._fitted())

    @property
    def n_features_in_(self) -> int:
        return self._fitted().rows.rows.shape[1]

    @property
    def feature_names_in_(self) -> list[str] | None:
        """The training data frame's columns, by which later frames are matched."""
        names = self._fitted().names
        return None if names is None else list(names)

    @property
    def device_(self) -> torch.device:
        """Where the training rows are."""
        return self._fitted().rows.device

    def _targets(self, y: Any, count: int) -> tuple[Tensor, np.ndarray | None]:
        """A copy of `count` checked targets, and the classes if they are class codes."""
        raise NotImplementedError

    def _explanation(self, inquiry: Inquiry) -> Explanation:
        raise NotImplementedError

    def _class_weights(self, data: TrainingSet) -> ClassWeights:
        return ClassWeights()

    def _check_options(self) -> None:
        check_count("k", self.k)
        check_choice("scale", self.scale, SCALES)
        metric, _ = self._distance()
        self._check_vote(metric)
        if self.scale is not None and metric.kind == Kind.HAVERSINE:
            raise InputError(
                Argument("scale"),
                " cannot be used with ",
                Argument("metric", "haversine"),
                ", which needs angles",
            )
        SearchOptions(self.engine, self.chunk_size, self.progress).check()

    def _distance(self) -> tuple[Metric, float]:
        metric = Metric.named(self.metric, self.p)
        unlimited = type(self.max_distance) is float and self.max_distance == math.inf
        return metric, math.inf if unlimited else metric.check_limit("max_distance", self.max_distance)

    def _check_vote(self, metric: Metric) -> None:
        check_weights(self.weights, metric)
        check_positive("temperature", self.temperature)
        check_choice("ties", self.ties, TIES)

    def _examples(
        self, X: Any, y: Any, sample_weight: Any, ids: Any, like: TrainingSet | None
    ) -> TrainingSet:
        self._check_options()
        check_aligned(X, ids=ids)
        return read_examples(X, y, sample_weight, self._targets, like)

    def _learnt(self, examples: TrainingSet, ids: Any) -> TrainingSet:
        """The first training set, on its device and with its scale."""
        if not len(examples):
            raise InputError(Argument("X"), " must have at least one row; got 0")
        rows, facts = examples.rows, (examples.classes, examples.names, examples.target_names)
        with torch.inference_mode(False):
            rows = rows if ids is None else RowSet(rows.rows, fields_of(rows), ids)
            rows = rows.to(check_device(rows.device if self.device is None else self.device))
        return self._ready(TrainingSet(rows, *facts, self.scale, self._unscaled(examples)))

    def _ready(self, data: TrainingSet) -> TrainingSet:
        """Learn the scale and check the rows now, so that it is `fit` that refuses them."""
        rows, metric = data.scaled(), Metric.named(self.metric, self.p)
        if data.scale is None or (metric.unit_length and not data.stale):
            rows.searcher(metric)  # it checks the rows, now and as they are added
        return data

    def _unscaled(self, data: TrainingSet) -> tuple[int, ...]:
        return tuple(column_positions("unscaled", self.unscaled, data.names, data.rows.rows.shape[1]))

    def _inquiry(
        self,
        X: Any,
        *,
        k: int | None = None,
        share: bool | None = None,
        voting: bool = True,
        weighted: bool = True,
        gradients: bool = True,
    ) -> Inquiry:
        """Check the queries and options. `share` stands in for `ties`; `weighted` is for sample weights."""
        data, (metric, limit) = self._fitted(), self._distance()
        if self.scale is not None or data.scale is not None:
            self._check_scale(data)
        if voting:
            self._check_vote(metric)
        queries = self._queries(X, data, gradients)
        class_weights, barred = self._class_weights(data)
        voters = data.voters(
            metric, self.ties == "share" if share is None else share, limit, barred, weighted
        )
        k = self.k if k is None else k
        k = check_k(k, len(data), leave_one_out=X is None) if limit == math.inf else check_count("k", k)
        weighting = Weighting(self.weights, self.temperature, queries.dtype)
        options = SearchOptions(self.engine, self.chunk_size, self.progress)
        return Inquiry(data, queries, k, voters, weighting, class_weights, options)

    def _queries(self, X: Any, data: TrainingSet, gradients: bool) -> Queries:
        return Queries.of(X, data, gradients)

    def _check_scale(self, data: TrainingSet) -> None:
        if self.scale != data.scale:
            fitted = f" is {self.scale!r}, but the model was fitted with {data.scale!r}"
            raise InputError(Argument("scale"), f"{fitted}; call fit again")
        if self.metric == "haversine":
            self._check_options()
        given = self.unscaled
        if not (isinstance(given, tuple | list) and tuple(given) == data.unscaled) and (
            self._unscaled(data) != data.unscaled
        ):
            raise InputError(Argument("unscaled"), " has changed since the model was fitted; call fit again")

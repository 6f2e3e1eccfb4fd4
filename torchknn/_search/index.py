"""`NeighborIndex`: references prepared once, for many searches."""

import math
import os
from typing import Any, Self

from torchknn._core.metric import Metric
from torchknn._util import tensor_file
from torchknn._util.devices import check_device
from torchknn._util.eager import is_eager, refuse_export, uncompiled
from torchknn._util.options import check_count
from torchknn._util.other_devices import from_any_device
from torchknn._util.threads import writing

from .neighbors import Neighbors, RadiusNeighbors
from .options import Progress, SearchOptions
from .references import Question, References


class NeighborIndex:
    """An exact search of rows that can be added to and removed from. It keeps what a search builds.

    Any number of threads may use it. A change that fails leaves it as it was.

    Args:
        references: (rows, columns), of which there may be none yet. Or (clouds, rows, columns), for a
            separate search of each cloud; those cannot be edited.
        p, metric: The distance, as in `knn`.
        ids: (rows,) distinct integers from 0 up, which results give in place of row numbers.
        groups: (rows,) integers. Each query then sees only the rows of its own group.
        copy: If False, the references are searched where they lie, and must not change.
        engine, chunk_size, progress: How searches run, as in `knn`.
        device: Where the rows are kept and searched; by default, where they are.

    Example:
        >>> import torchknn
        >>> index = torchknn.NeighborIndex([[0.0], [10.0]], ids=[70, 71])
        >>> index.add([[4.0]], ids=[5]).search([[3.0]], k=2).indices
        tensor([[ 5, 70]])
    """

    @uncompiled
    def __init__(
        self,
        references: Any,
        p: float = 2.0,
        metric: str = "minkowski",
        *,
        ids: Any = None,
        groups: Any = None,
        copy: bool = True,
        engine: str = "auto",
        chunk_size: int | None = None,
        progress: Progress | None = None,
        device: Any = None,
    ) -> None:
        self.engine, self.chunk_size, self.progress = SearchOptions(engine, chunk_size, progress).check()
        distance = Metric.named(metric, p)
        self._references = References.of(references, distance, device, copy=copy, ids=ids, groups=groups)

    def __len__(self) -> int:
        return len(self._references.rows)

    def __repr__(self) -> str:
        rows, metric = self._references[:2]
        distance = f"p={metric.p:g}" if metric.name == "minkowski" else metric.name
        return f"<NeighborIndex of {len(rows):,} x {rows.rows.shape[1]:,}, {distance}, on {rows.device}>"

    def search(
        self,
        queries: Any,
        k: int,
        *,
        max_distance: float = math.inf,
        mask: Any = None,
        query_groups: Any = None,
        engine: str | None = None,
        chunk_size: int | None = None,
        progress: Progress | None = None,
    ) -> Neighbors:
        """Find the k nearest rows of each query.

        Args:
            queries: (..., columns) points. None asks for each row's neighbours among the others.
            k: The neighbours of each query. With no filter, at most `len(index)`.
            max_distance: Rows beyond this are not found.
            mask: (len(index),) booleans, in the order of addition. Only true rows can be found.
            query_groups: (...) integers, the group of each query, if the rows have groups.
            engine, chunk_size, progress: In place of the index's own.

        Returns:
            `distances` and `indices` (the rows' ids), each (..., k), as from `knn`. The distances are
            differentiable in the queries.

        Example:
            >>> import torchknn
            >>> index = torchknn.NeighborIndex([[0.0], [1.0], [5.0]])
            >>> index.search(None, k=1, mask=[False, True, True]).indices
            tensor([[1],
                    [2],
                    [1]])
        """
        unlimited = type(max_distance) is float and max_distance == math.inf
        if mask is query_groups is engine is chunk_size is progress is None and unlimited and is_eager():
            found = self._references.nearest_again(queries, k, (self.engine, self.chunk_size, self.progress))
            if found is not None:
                return found
        return self._search(queries, k, max_distance, mask, query_groups, engine, chunk_size, progress)

    @uncompiled
    @from_any_device
    def _search(
        self, queries: Any, k: int, max_distance: float, mask: Any, query_groups: Any, *options: Any
    ) -> Neighbors:
        refuse_export()
        question = Question(queries, k, max_distance, mask, query_groups)
        return self._references.nearest(question, self._options(*options))

    @uncompiled
    @from_any_device
    def radius(
        self,
        queries: Any,
        r: float,
        *,
        mask: Any = None,
        query_groups: Any = None,
        engine: str | None = None,
        chunk_size: int | None = None,
        progress: Progress | None = None,
    ) -> RadiusNeighbors:
        """Find every row within a distance of each query.

        Args:
            queries: (..., columns) points, or None for each row among the others.
            r: The greatest distance. A row at exactly `r` is found.
            mask, query_groups, engine, chunk_size, progress: As in `search`.

        Returns:
            Flat `distances` and `indices` (the rows' ids), and (queries + 1,) `offsets`, as from `radius`.

        Example:
            >>> import torchknn
            >>> torchknn.NeighborIndex([[0.0], [1.0], [5.0]]).radius([[0.9]], r=1).indices
            tensor([1, 0])
        """
        refuse_export()
        question = Question(queries, None, r, mask, query_groups)
        return self._references.within(question, self._options(engine, chunk_size, progress))

    @uncompiled
    def add(self, rows: Any, ids: Any = None, groups: Any = None) -> Self:
        """Add rows. Many small additions take amortised linear time.

        Args:
            rows: (rows, columns).
            ids: (rows,) ids that no row has. By default they go on from the highest that there has been.
            groups: (rows,) integers. They are needed just if the index has groups.

        Returns:
            The index.

        Example:
            >>> import torchknn
            >>> len(torchknn.NeighborIndex([[0.0]]).add([[1.0], [2.0]]))
            3
        """
        with writing(self):
            self._references = self._references.extended(rows, ids, groups)
        return self

    @uncompiled
    def remove(self, ids: Any) -> Self:
        """Remove rows. No other row's id changes, and the space comes back once a quarter have gone.

        Args:
            ids: The ids of rows in the index, or one id. An unknown or repeated one is an error.

        Returns:
            The index.

        Example:
            >>> import torchknn
            >>> torchknn.NeighborIndex([[0.0], [1.0], [5.0]]).remove([0]).search([[0.0]], k=1).indices
            tensor([[1]])
        """
        with writing(self):
            self._references = self._references.without(ids)
        return self

    @uncompiled
    def build(self, k: int = 10) -> Self:
        """Build now what a long run of searches would come to build, so that the first is as quick as any.

        Args:
            k: About how many neighbours the searches will ask for.

        Returns:
            The index.

        Example:
            >>> import torchknn
            >>> len(torchknn.NeighborIndex([[0.0], [1.0]]).build())
            2
        """
        rows, metric = self._references[:2]
        rows.searcher(metric).build(self._options().check().engine, check_count("k", k), rows.live)
        return self

    def to(self, device: Any) -> Self:
        """Move the rows, in place.

        Args:
            device: "cpu", "cuda" or "cuda:N".

        Returns:
            The index.

        Example:
            >>> import torchknn
            >>> torchknn.NeighborIndex([[0.0]]).to("cpu").search([[2.0]], k=1).indices
            tensor([[0]])
        """
        with writing(self):
            self._references = self._references._replace(rows=self._references.rows.to(check_device(device)))
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rows, ids, groups and metric to one safetensors file, whole or not at all.

        Args:
            path: The file, which `torchknn.load` opens. What was built is not in it.

        Example:
            >>> import torchknn
            >>> torchknn.NeighborIndex([[0.0], [1.0]]).save("rows.knn")
            >>> len(torchknn.load("rows.knn"))
            2
        """
        tensor_file.write(path, *self._references.state())

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """The saved state, and every public attribute. What was built is left out."""
        header, tensors = self._references.state()
        attributes = {name: value for name, value in vars(self).items() if name != "_references"}
        return {"header": header, "tensors": tensors, "attributes": attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_searcher" in state:  # pickled at format version 1: see `released_pickles`
            state = state["_searcher"].index_state(state)
        self.__dict__.update(state["attributes"])
        self._references = References.from_state(state["header"], state["tensors"])

    def _options(self, *given: Any) -> SearchOptions:
        own = SearchOptions(self.engine, self.chunk_size, self.progress)
        return own if given.count(None) == len(given) else own.overridden(*given)

"""A user's references, and the two questions that they answer. `knn`, `radius` and the index front this."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchknn._core import gradient
from torchknn._core.frames import check_aligned, column_names, match_columns
from torchknn._core.inputs import (
    as_numbers,
    as_queries,
    as_rows,
    check_columns,
    device_of,
    plain_array,
    result_dtype,
)
from torchknn._core.metric import Metric
from torchknn._core.ragged import entries
from torchknn._core.sparse import SparseRows, from_saved
from torchknn._engines.interface import Request
from torchknn._util.devices import check_device, move
from torchknn._util.errors import Argument, InputError
from torchknn._util.one_thread import remainder, true_places
from torchknn._util.options import check_count, check_k
from torchknn._util.tensor_file import FORMAT_VERSION, check_version

from .filters import as_groups, as_mask, check_grouped
from .groups import Groups, Runs
from .neighbors import (
    Neighbors,
    RadiusNeighbors,
    as_ids_of,
    like_queries,
    neighbors_from,
    radius_neighbors_from,
)
from .options import SearchOptions
from .radius import within
from .room import check_room
from .row_set import RowSet
from .searcher import Own

_RENAMED_AT_ONCE = 1 << 20


class Question(NamedTuple):
    """What a user asks, unchecked. `k` is None for a radius."""

    queries: Any
    k: Any
    max_distance: Any
    mask: Any
    query_groups: Any


class Checked(NamedTuple):
    """A question in the searcher's terms, and what its result must look like."""

    queries: Tensor | Own
    request: Request
    groups: Groups | None
    batch: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


class References(NamedTuple):
    """`clouds` is the number of separate searches, if the references were (clouds, rows, columns)."""

    rows: RowSet
    metric: Metric
    names: list[Any] | None
    clouds: int | None = None

    @staticmethod
    def of(
        references: Any,
        metric: Metric,
        device: Any,
        *,
        copy: bool,
        ids: Any = None,
        groups: Any = None,
        name: str = "references",
        ours: bool = False,
    ) -> "References":
        """Check a user's references, and put them on their device. Rows that are `ours` need no `copy`."""
        target = device_of(references) if device is None else check_device(device)
        borrowed = not (copy or ours) and (device is None or target.type == device_of(references).type)
        if ids is not None or groups is not None:
            check_aligned(references, ids=ids, groups=groups)
        if not _is_batch(references):
            rows = move(as_rows(name, references, copy=copy), target)
            rows = _viewing(references, rows) if borrowed else rows
            held = RowSet(rows, _group_field(groups, rows), ids, borrowed=borrowed)
            made = References(held, metric, column_names(references))
        elif ids is not None or groups is not None:
            given = Argument("ids" if groups is None else "groups")
            raise InputError(given, " needs 2-D references; these are (clouds, rows, columns)")
        else:
            values = as_numbers(name, references, copy=copy)
            (clouds, each, _), rows = values.shape, values.flatten(0, 1)
            rows = move(rows if rows.numel() else as_rows(name, rows), target)  # which refuses 0 columns
            rows = _viewing(references, rows) if borrowed else rows
            made = References(RowSet(rows, borrowed=borrowed, cloud=each), metric, None, clouds)
        made.rows.searcher(metric)  # which checks the rows, now and as they are added
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return References.from_state, self.state()

    def extended(self, rows: Any, ids: Any, groups: Any) -> "References":
        """These references followed by a user's further rows."""
        if ids is None and groups is None and (array := plain_array(rows)) is not None and array.ndim == 2:
            grown = self.rows.appended(array) if self.metric.takes_any(array.itemsize == 4) else None
            if grown is not None:
                return References(grown, self.metric, self.names)
        check_aligned(rows, ids=ids, groups=groups)
        known, more = self._editable(), self.more(rows, groups).rows
        fields = {} if (given := more.field("groups")) is None else {"groups": given}
        if given is not None and not len(known):
            known = known.compacted().replaced(groups=given[:0])
        self._replace(rows=known).check_groups(bool(fields))
        names = column_names(rows) if self.names is None and not len(known) else self.names
        return self._replace(rows=known.extended(more.rows, fields, ids), names=names)

    def more(self, rows: Any, groups: Any, name: str = "rows") -> "References":
        """A user's further rows, checked, as references of their own."""
        more = as_rows(name, match_columns(name, rows, self.names))
        check_columns(name, more.shape, self.rows.rows.shape[1])
        self.metric.check(more)
        return self._replace(rows=RowSet(more, _group_field(groups, more)))

    def check_groups(self, given: bool) -> None:
        """Refuse further rows unless they have groups just if these have."""
        if given != (self.rows.field("groups") is not None):
            needed = "cannot be given, as the rows have none" if given else "is needed, as the rows have them"
            raise InputError(Argument("groups"), f" {needed}")

    def without(self, ids: Any) -> "References":
        return self._replace(rows=self._editable().without(ids))

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """What is saved: a header that JSON can hold, and tensors."""
        options = {"metric": self.metric.name, "p": "inf" if self.metric.p == math.inf else self.metric.p}
        header = {"version": FORMAT_VERSION, "kind": "index", "options": options, "names": self.names}
        clouds = None if self.clouds is None else [self.clouds, self.rows.cloud]
        return header | {"next_id": self.rows.next_id, "clouds": clouds}, self.rows.tensors()

    @staticmethod
    def from_state(header: dict[str, Any], tensors: dict[str, Tensor], device: Any = None) -> "References":
        """The inverse of `state`, sharing the tensors' memory."""
        check_version("the index", header["version"])
        metric = Metric.named(header["options"]["metric"], float(header["options"]["p"]))
        rows = from_saved("rows", tensors)
        rows = rows if header["clouds"] is None else rows.view(*header["clouds"], rows.shape[1])
        ids, groups = tensors.get("ids"), tensors.get("groups")
        made = References.of(rows, metric, device, copy=False, ids=ids, groups=groups, ours=True)
        made.rows.next_id = max(made.rows.next_id, header["next_id"])
        return made._replace(names=header["names"])

    def nearest(self, question: Question, options: SearchOptions, source: Any = None) -> Neighbors:
        """The k nearest. Gradients flow to the queries, and to `source`: the references as given."""
        asked, rows = self.checked(question, source=source), self.rows
        request, searcher = asked.request, rows.searcher(self.metric)
        grouped = rows.field("groups") is not None
        filtered = grouped or question.mask is not None or request.max_distance < math.inf
        if not filtered:
            each = len(rows) if rows.cloud is None else rows.cloud
            check_k(request.k, each, leave_one_out=question.queries is None)
        total, k = searcher.count(asked.queries), check_count("k", request.k)
        check_room(total * k, asked.dtype.itemsize + 8, "k", k, asked.device)
        chunks = searcher.search(asked.queries, request, options, asked.groups)
        distances, positions = neighbors_from(chunks, total, asked.dtype, asked.device, filtered)
        distances = self._differentiable(distances, positions, None, question, asked, source)
        indices = self._indices(positions, filtered, distances.requires_grad)
        return Neighbors(like_queries(distances, asked.batch), like_queries(indices, asked.batch))

    def nearest_again(self, queries: Any, k: Any, options: tuple[Any, ...]) -> Neighbors | None:
        """The short way, for a stream of small searches with no filter; None for others, and bad input."""
        k = int(k) if type(k) is np.int64 else k
        if type(k) is not int or (points := plain_array(queries)) is None or not 0 < points.ndim <= 2:
            return None
        found = self.rows.nearest_again(points if points.ndim == 2 else points[None], k, options)
        if found is None:
            return None
        distances, positions = found if points.ndim == 2 else (found[0][0], found[1][0])
        positions = positions if (ids := self.rows.ids) is None else ids.numpy().take(positions)
        return Neighbors(torch.from_numpy(distances), torch.from_numpy(positions))

    def within(self, question: Question, options: SearchOptions, source: Any = None) -> RadiusNeighbors:
        """All the rows within the question's distance, with gradients as in `nearest`."""
        asked = self.checked(question, "r", source)
        searcher, each = self.rows.searcher(self.metric), asked.dtype.itemsize + 8
        chunks = within(searcher, asked.queries, asked.request, options, asked.groups, each)
        distances, positions, offsets = radius_neighbors_from(chunks, asked.dtype, asked.device)
        distances = self._differentiable(distances, positions, offsets, question, asked, source)
        return RadiusNeighbors(distances, self._indices(positions, False, distances.requires_grad), offsets)

    def checked(self, question: Question, limit_name: str = "max_distance", source: Any = None) -> Checked:
        rows, live = self.rows, self.rows.live
        limit = self.metric.check_limit(limit_name, question.max_distance)
        shape: tuple[int, ...] = (len(rows),) if self.clouds is None else (self.clouds, rows.cloud or 0)
        allowed = live
        if question.mask is not None:
            check_aligned(source, mask=question.mask)
            mask = as_mask(question.mask, shape, rows.device)
            allowed = mask if live is None else live.masked_scatter(live, mask)
        request, groups = Request(question.k, limit, allowed), rows.field("groups")
        if question.queries is None:
            if question.query_groups is not None:
                raise InputError(Argument("query_groups"), " needs queries; each row is in its own group")
            own = Own(None if live is None else true_places(live))
            own_groups = rows.searcher(self.metric).groups if groups is None or live is None else groups[live]
            return Checked(own, request, own_groups, shape, result_dtype(rows.rows), rows.device)
        if question.queries is source and rows.device == device_of(source):  # checked already
            points, batch = rows.rows, shape
        else:
            queries = match_columns("queries", question.queries, self.names)
            points, batch = as_queries("queries", queries, rows.rows.shape[1])
        check_grouped(groups is not None, question.query_groups)
        query_groups: Groups | None = None
        if groups is not None:
            check_aligned(question.queries, query_groups=question.query_groups)
            query_groups = as_groups("query_groups", question.query_groups, batch, rows.device)
        elif self.clouds is not None:
            if len(batch) < 2 or batch[0] != self.clouds:
                wanted = f"({self.clouds}, queries, columns), as the references are {self.clouds} clouds"
                found = (*batch, points.shape[1])
                raise InputError(Argument("queries"), f" must have the shape {wanted}; got shape {found}")
            query_groups = Runs(max(1, math.prod(batch[1:])))
        return Checked(points, request, query_groups, batch, result_dtype(points, rows.rows), points.device)

    def _editable(self) -> RowSet:
        if self.clouds is not None:
            raise InputError(
                "a batch of clouds cannot be edited; give 2-D references with ", Argument("groups")
            )
        return self.rows

    def _indices(self, positions: Tensor, short: bool, saved: bool) -> Tensor:
        """What users get for these positions. Many are overwritten, unless autograd has `saved` them."""
        if self.rows.cloud is None and self.rows.ids is None:
            return positions
        if saved or not positions.is_cpu or positions.numel() <= _RENAMED_AT_ONCE:
            return self._renamed(positions, short)
        for block in positions.view(-1).split(_RENAMED_AT_ONCE):
            block.copy_(self._renamed(block, short))
        return positions

    def _renamed(self, positions: Tensor, short: bool) -> Tensor:
        """The rows' ids, or their numbers from the start of their own cloud."""
        if self.rows.cloud is None:
            return as_ids_of(positions, self.rows.ids)
        indices = remainder(positions, max(1, self.rows.cloud))
        return indices.masked_fill_(positions < 0, -1) if short else indices

    def _differentiable(
        self,
        distances: Tensor,
        positions: Tensor,
        offsets: Tensor | None,
        question: Question,
        asked: Checked,
        source: Any,
    ) -> Tensor:
        rows, points = self.rows.rows, asked.queries
        if (question.queries is None and source is None) or not gradient.needs_gradient(
            question.queries, source
        ):
            return distances
        if isinstance(rows, SparseRows) or isinstance(points, SparseRows):
            raise InputError("a search of sparse matrices has no gradients; detach the inputs")
        if isinstance(source, Tensor):
            rows = source.reshape(rows.shape).to(rows.device)
        if isinstance(points, Own):
            points = rows
        elif isinstance(question.queries, Tensor):
            points = question.queries.reshape(points.shape)
        owners = None if offsets is None else entries(offsets.diff())[0]
        return gradient.attach(distances, positions, points, rows, self.metric.name, self.metric.p, owners)


def _group_field(groups: Any, rows: Tensor) -> dict[str, Tensor]:
    return {} if groups is None else {"groups": as_groups("groups", groups, rows.shape[:1], rows.device)}


def _viewing(given: Any, rows: Tensor) -> Tensor:
    """Checked rows as a view of the tensor `given`, if they share its memory, so that they move with it."""
    if type(given) is not Tensor or not isinstance(rows, Tensor) or given.layout != torch.strided:
        return rows
    shared = given.is_cpu and given.numel() and given.data_ptr() == rows.data_ptr()
    return given.detach().view(rows.dtype).view(rows.shape) if shared else rows


def _is_batch(references: Any) -> bool:
    """Whether an array, or nested lists, have three dimensions."""
    depth = 0
    while isinstance(references, list | tuple) and references:
        references, depth = references[0], depth + 1
    return depth + len(getattr(references, "shape", ())) == 3

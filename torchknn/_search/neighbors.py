"""The results that users get, made from a search's chunks."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from torchknn._core.appending import Appender
from torchknn._core.ragged import RaggedLists
from torchknn._core.ranking import EMPTY_SLOT
from torchknn._util.one_thread import cast, replaced, running_totals, take_except

from .chunks import Chunk, Results


class Neighbors(NamedTuple):
    """Each query's neighbours, nearest first. Equal distances go to the earlier row.

    Attributes:
        distances: (..., k). Infinite in a place that no row has taken.
        indices: (..., k) rows, or their ids. -1 in a place that no row has taken.

    Example:
        >>> import torchknn
        >>> torchknn.knn([[0.0]], [[3.0], [1.0]], k=2, max_distance=2).indices
        tensor([[ 1, -1]])
    """

    distances: Tensor
    indices: Tensor


class RadiusNeighbors(NamedTuple):
    """All the queries' neighbours, one query after another, and each query's nearest first.

    Attributes:
        distances: (neighbours,).
        indices: (neighbours,) rows, or their ids.
        offsets: (queries + 1,). Query i's neighbours are `offsets[i]:offsets[i + 1]`.

    Example:
        >>> import torchknn
        >>> torchknn.radius([[0.0], [9.0]], [[3.0], [1.0]], r=3).offsets
        tensor([0, 2, 2])
    """

    distances: Tensor
    indices: Tensor
    offsets: Tensor


def as_indices(rows: Tensor, short: bool) -> Tensor:
    """Rows as users get them. Only `short` lists can have empty places."""
    return replaced(rows, EMPTY_SLOT, -1) if short else rows


def as_ids_of(indices: Tensor, ids: Tensor | None) -> Tensor:
    """The ids at these positions; -1 stays."""
    if ids is None or not len(ids):
        return indices
    return take_except(ids, indices, -1)


def neighbors_from(
    chunks: Iterable[Chunk], total: int, dtype: torch.dtype, device: torch.device, short: bool
) -> list[Tensor]:
    """The (total, k) distances and positions of a search."""
    results = Results(total, device)
    for chunk in chunks:
        results.add(chunk, cast(chunk.lists.distances, dtype), as_indices(chunk.lists.rows, short))
    return [tensor.contiguous() for tensor in results.tensors]


def radius_neighbors_from(
    chunks: Iterable[RaggedLists], dtype: torch.dtype, device: torch.device
) -> RadiusNeighbors:
    """The result of a radius search, with positions as its indices."""
    distances, rows, counts = Appender(), Appender(), Appender()
    for chunk in chunks:
        distances.add(cast(chunk.distances, dtype).to(device))
        rows.add(chunk.rows.to(device))
        counts.add(chunk.counts.to(device))
    offsets = running_totals(counts.take())
    return RadiusNeighbors(distances.take(), rows.take(), offsets)


def like_queries(result: Tensor, batch: tuple[int, ...]) -> Tensor:
    """Give a result with a row for each query the queries' leading dimensions."""
    return result if len(batch) == 1 else result.reshape((*batch, *result.shape[1:]))

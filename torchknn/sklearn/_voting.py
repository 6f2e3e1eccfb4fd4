"""The one vote under scikit-learn's rule: exactly the listed rows take part."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._core.ragged import RaggedLists
from torchknn._core.vote import Poll
from torchknn._core.weighting import Weighting
from torchknn._engines.sparse.direct import padded
from torchknn._search.chunks import Chunk, Results, in_pieces
from torchknn._util.one_thread import take

_PADDED_CELLS = 1 << 15


def outcomes(
    search: tuple[Iterable[Chunk], int],
    metric: Metric,
    weights: str | None,
    targets: list[np.ndarray],
    outcome: Callable[[int, Poll, Weighting], Tensor],
    *,
    short: bool = False,
) -> list[np.ndarray]:
    """For each output, its `outcome` for every query. `search` is the chunks and the number of queries."""
    chunks, total = search
    results, weighting = Results(total, torch.device("cpu")), Weighting(weights or "uniform")
    known = [torch.from_numpy(np.require(values, requirements="CW")) for values in targets]
    for chunk in in_pieces(chunks):
        lists = chunk.lists
        rows = lists.rows.clamp(max=len(known[0]) - 1) if short else lists.rows
        known = [values.to(rows.device) for values in known]
        polls = (Poll(lists, metric, take(values, rows), short=short) for values in known)
        results.add(chunk, *(outcome(output, poll, weighting) for output, poll in enumerate(polls)))
    return [part.numpy() for part in results.tensors]


def as_chunks(found: Iterable[RaggedLists]) -> Iterator[Chunk]:
    """Ragged lists padded with empty places, so few at a time that one long list wastes little."""
    start = 0
    for lists in found:
        counts = lists.counts.cpu().numpy()
        offsets = np.append(0, counts.cumsum())
        for first, stop, longest in _runs(counts, 0, len(counts)):
            flat = (part[offsets[first] : offsets[stop]] for part in lists[1:])
            yield Chunk(start + first, padded(RaggedLists(lists.counts[first:stop], *flat), longest))
        start += len(counts)


def _runs(counts: np.ndarray, first: int, stop: int) -> Iterator[tuple[int, int, int]]:
    longest, middle = int(counts[first:stop].max(initial=1)), (first + stop) // 2
    if middle == first or longest * (stop - first) <= _PADDED_CELLS:
        yield first, stop, longest
    else:
        yield from _runs(counts, first, middle)
        yield from _runs(counts, middle, stop)

"""What a screen's kernels must show on the fixture before they serve a card."""

import math
from typing import TYPE_CHECKING

import torch

from torchknn._core.metric import Points
from torchknn._core.ranking import EMPTY_SLOT
from torchknn._engines.interface import Request, Spans
from torchknn._engines.tensor.candidates import Ask, reach
from torchknn._engines.tensor.finish import Finish, Status

from .fixture import QUERIES, ROWS, fixture
from .tiling import Tiling

if TYPE_CHECKING:
    from .screen import FusedScreen


def screens_right(like: "FusedScreen", asked: Points, tiling: Tiling, spans: bool) -> bool:
    """Whether a screen of this kind, with this tiling, bounds every pair and proves torch's very lists."""
    metric, device = like.metric, like.device
    points, queries = (Points.of(side, metric) for side in fixture(like.points.rows, asked.rows, metric))
    numbers = torch.arange(ROWS, device=device)
    request = Request(2, allowed=numbers % 11 != 3)
    if spans:
        first = (numbers[:QUERIES] >= 7) * 290
        request = request._replace(spans=Spans(first, (first + 290).clamp(max=ROWS), None, 290))
    ask, finish = Ask(request, 20, 1, 1 << 28), Finish(points, metric)
    rows, bounds, rest = candidates = type(like)(points, metric).tiled(
        queries, ask, tiling, tiling.depth or 13
    )
    visible = ask.rows_at(numbers[: ask.seen(points)]).expand(QUERIES, -1)
    matches = visible[:, :, None] == rows[:, None, :]
    listed = rows != EMPTY_SLOT
    if not bool((matches.any(1) | ~listed).all()):  # before any such row is read
        return False
    everything = finish.measure(queries, visible)
    left_out = reach(metric, everything.distances, finish.columns).masked_fill_(matches.any(2), math.inf)
    found, expected = finish.of_candidates(queries, candidates, ask), finish.of_all(queries, ask)
    assert found.status is not None
    proved = found.status == Status.PROVED.value
    same = ((found.rows == expected.rows) & (found.keys == expected.keys)).all(1) | ~proved
    once = (matches & listed[:, None]).sum(2) <= 1
    sound = (rest <= left_out).all() & (found.status != Status.BROKEN.value).all() & ~bounds.isnan().any()
    return bool(same.all() & once.all() & sound)

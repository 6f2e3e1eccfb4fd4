"""The sizes of the screens' launches."""

import math
from functools import lru_cache
from typing import NamedTuple

import torch

from torchknn._engines.tensor.candidates import Ask

_FEW_QUERIES = 16
_CONSTANT_DEPTHS = (3, 4, 6)
_RISK = 2e-5


class Tiling(NamedTuple):
    """A kernel's compile-time settings. `tile` and `step` shape the codes, so they ignore the queries."""

    queries: int
    tile: int
    step: int  # columns at a time
    warps: int
    stages: int
    depth: int = 0  # of each tile's stored totals, if that is a constant


def products_tiling(device: torch.device, columns: int, queries: int, depth: int) -> Tiling:
    """Up to 128 columns the queries stay resident. Wider ones are loaded again for each tile."""
    depth = depth if depth in _CONSTANT_DEPTHS else 0
    capability = torch.cuda.get_device_capability(device) if device.type == "cuda" else None
    roomy = capability in ((8, 0), (9, 0), (10, 0))  # other cards have 99 KB of shared memory
    if columns <= 128:
        tile, step, stages = 128, max(16, 1 << (columns - 1).bit_length()), 3 if roomy else 2
    else:  # only Hopper, whose operands stay in shared memory, has registers for the larger tile
        tile, step, stages = 256 if capability == (9, 0) else 128, 64 if roomy else 32, 3
    if queries <= _FEW_QUERIES:
        return Tiling(_FEW_QUERIES, tile, step, 4, stages, depth)
    return Tiling(128, tile, step, 8, stages, depth)


def differences_tiling(columns: int, queries: int) -> Tiling:
    """With few columns the work is mostly selection, which one warp does with no barrier."""
    step = min(columns, 4)
    if queries <= 4:
        return Tiling(1, 256, step, 4, 1)
    return Tiling(8, 256, step, 1, 1) if columns <= 64 else Tiling(32, 256, step, 4, 1)


def depth_for(ask: Ask, tiles: int, tile: int) -> int:
    """How many of each tile's least totals to store, so that a query's nearest rows seldom fill them."""
    wanted = ask.request.k + ask.request.tie_room // 2 + 4 if ask.effort == 1 else ask.width
    if ask.request.spans is not None:  # these tiles are not strided, so all may be in one
        return min(tile, wanted)
    return min(tile, max(_binomial_depth(wanted, tiles), math.ceil(ask.width / tiles)))


@lru_cache(maxsize=256)
def _binomial_depth(rows: int, tiles: int) -> int:
    """The least depth that so many scattered rows fill in some tile with a chance under `_RISK`."""
    depth, log_chance = 0, math.log(tiles)
    while depth < min(rows, 256) and (log_chance > math.log(_RISK) or depth < _CONSTANT_DEPTHS[0]):
        log_chance += math.log((rows - depth) / (depth + 1) / tiles)
        depth += 1
    return next((constant for constant in _CONSTANT_DEPTHS if constant >= depth), depth)

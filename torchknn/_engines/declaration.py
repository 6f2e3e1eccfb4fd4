"""How an engine says what it supports and what it costs, without being imported."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import torch

from torchknn._core.metric import Metric
from torchknn._util.threads import uninterrupted


class Job(NamedTuple):
    """All that the choice of an engine depends on."""

    metric: Metric
    device: torch.device
    dtype: torch.dtype
    rows: int  # with `spans`, those that a query sees
    columns: int
    queries: int  # roughly: those that these rows have served, and those to come
    k: int
    share: float = 1.0  # of the rows, that a mask allows
    spans: bool = False
    sparse: bool = False
    among_rows: bool = False  # whether the queries are the rows
    calls: int = 1  # roughly, that the queries come in
    lookups: bool = False  # whether those are small and plain enough for `Engine.lookup`


class Cost(NamedTuple):
    """Rough nanoseconds, on one core or one card. Only their ratios matter."""

    build: float
    query: float
    call: float = 0.0
    hopeful: bool = False
    """Whether `query` holds only for suitable data, so that the engine must be tried before it is trusted."""
    forecast: float = math.inf
    """What the engine's `Declaration.forecast` takes."""


@dataclass(frozen=True, eq=False)
class Declaration:
    name: str
    path: str
    """The engine's class, as `module:Class` below this package. It is imported on first use."""
    supports: Callable[[Job], bool]
    """Whether it can do the job, leaving aside the features below."""
    cost: Callable[[Job], Cost | None]
    """None keeps `auto` from choosing it."""
    masks: bool = False
    """Whether it takes `Request.allowed`. If not, it is built on a copy of the allowed rows."""
    spans: bool = False
    """Whether it takes `Request.spans`, with `allowed` too. If not, each group gets an engine of its own."""
    ties: bool = False
    """Whether it takes `Request.tie_room`. If not, it is asked for longer lists."""
    radius: bool = False
    """Whether it has `within`. If not, it is asked for longer lists until one has room to spare."""
    lookups: bool = False
    """Whether it has `lookup`. If not, a few queries go through `search` like any others."""
    compiled: bool = False
    """Whether it needs numba, which small jobs do not start."""
    distinct: str | None = None
    """The `module:function` that merges equal queries for it: see `compiled.copies.distinct_queries`."""
    forecast: str | None = None
    """The `module:function` that tells a hopeful `Cost.query` from a sample, before the engine is built."""
    device_type: str | None = None
    """The only kind of device that it runs on."""
    elsewhere: str | None = None
    """The engine that its name stands for on other devices."""


@cache
def load(path: str) -> Any:
    """The class or function at a `Declaration`'s path."""
    module, name = path.split(":")
    return getattr(uninterrupted(import_module, f"{__package__}.{module}"), name)

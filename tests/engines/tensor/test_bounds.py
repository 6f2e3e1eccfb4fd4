"""No screen's bound exceeds its distance. The kernels' twins stand in for them here, for speed."""

import math

import numpy as np
import oracle
import pytest
import torch

from benchmarks import cuda_twins
from torchknn._core.inputs import as_rows
from torchknn._core.metric import Metric, Points
from torchknn._core.ranking import EMPTY_SLOT
from torchknn._engines.interface import Request, Spans
from torchknn._engines.tensor.bounds import products
from torchknn._engines.tensor.candidates import Ask, reach
from torchknn._engines.tensor.direct import Distances
from torchknn._engines.tensor.finish import Finish
from torchknn._engines.tensor.screen import FusedDifferences, FusedProducts, SingleDistances, fused_screen
from torchknn._engines.tensor.tree import Tree
from torchknn._engines.tensor.triton import trust
from torchknn._engines.tensor.triton.finish import FusedFinish
from torchknn._util.threads import Once


@pytest.fixture(autouse=True)
def twins(monkeypatch):
    monkeypatch.setattr(trust, "launch", lambda kernel, _, device, **given: cuda_twins.run(kernel, given))
    monkeypatch.setattr(trust.TRITON, "_proved", Once())


def truncating_products(queries, rows):
    """Tensor cores at their worst: inputs cut to TF32, and each float32 partial sum rounded towards zero."""
    left, right = (
        (x.float().view(torch.int32) & -(1 << 13)).view(torch.float32).double() for x in (queries, rows)
    )
    total = torch.zeros(len(left), len(right), dtype=torch.float64)
    for column in range(left.shape[1]):
        total = total + left[:, column, None] * right[:, column]
        total = (total.view(torch.int64) & -(1 << 29)).view(torch.float64)
    return total.float()


def check_bounds(screen, kind, metric, columns):
    queries, rows = (as_rows("X", part) for part in oracle.hard_data(kind, 300, columns, 9))
    if not metric.follows_norm and kind in ("float64 huge", "every scale"):
        queries, rows = queries.clamp(-1e140, 1e140), rows.clamp(-1e140, 1e140)
    queries[0] = rows[5]
    queries, points = Points.of(queries, metric), Points.of(rows, metric)
    true, built = (
        reach(metric, Finish(points, metric).measure_all(queries)[1], columns),
        screen(points, metric),
    )
    for width in (20, 290):
        ask = Ask(Request(4), width, 1, 1 << 20)
        listed, bounds, rest = built.candidates(queries, ask)
        empty = listed == EMPTY_SLOT
        padded = torch.nn.functional.pad(true, (0, 1), value=math.inf)
        assert (bounds <= padded.gather(1, listed.masked_fill(empty, 300))).all()
        assert (rest <= padded.scatter(1, listed.masked_fill(empty, 300), math.inf)).all()


@pytest.fixture
def unproved(monkeypatch):
    monkeypatch.setattr(trust.TRITON, "prove", lambda *_: None)


@pytest.mark.usefixtures("unproved")
@pytest.mark.parametrize("kind", oracle.HARD)
def test_products(monkeypatch, kind):
    monkeypatch.setattr(products, "products", truncating_products)
    for name in ("euclidean", "cosine", "dot"):
        for screen in (products.HalfProducts, products.DoubleProducts, FusedProducts):
            check_bounds(screen, kind, Metric.named(name, 2), 37)


@pytest.mark.usefixtures("unproved")
@pytest.mark.parametrize("kind", oracle.HARD)
def test_differences(kind):
    for p in (0.3, 1, 1.5, 2, 8, 17, math.inf):
        for screen in (Distances, SingleDistances, Tree, FusedDifferences):
            check_bounds(screen, kind, Metric.named("minkowski", p), 3)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("columns", [1, 40])
def test_the_proofs_raise_no_false_alarm(dtype, columns):
    rows = (torch.from_numpy(np.random.default_rng(0).random((400, columns))) * 99).to(dtype)
    whole = Spans(torch.zeros(3, dtype=torch.int64), torch.full((3,), 400), None, 400)
    for name, p in [("cosine", 2), ("dot", 2), *(("minkowski", p) for p in (0.5, 1, 2, math.inf))]:
        metric = Metric.named(name, p)
        points = Points.of(rows, metric)
        for spans in (None, whole):
            ask, queries = Ask(Request(2, spans=spans), 20, 1, 1 << 20), points.take(slice(3))
            if screen := fused_screen(metric, ask, columns):
                candidates = screen(points, metric).candidates(queries, ask)
                found = FusedFinish(points, metric).of_candidates(queries, candidates, ask)
                assert torch.equal(found.keys, Finish(points, metric).of_all(queries, ask).keys)

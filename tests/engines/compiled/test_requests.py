"""The tree and the scan, asked directly for all that a `Request` holds, against a sort of every pair."""

import math

import numpy as np
import oracle
import pytest
import torch

from torchknn._core.metric import Metric, Points
from torchknn._core.ranking import EMPTY_SLOT
from torchknn._engines.compiled.scan import engine as scan
from torchknn._engines.compiled.tree.engine import TreeEngine
from torchknn._engines.interface import Request, Spans

ENGINES = pytest.mark.parametrize("kind", [TreeEngine, scan.ScanEngine], ids=["tree", "scan"])
METRICS = [("minkowski", p) for p in (2, 1, math.inf, 3, 0.5)] + [("cosine", 2), ("haversine", 2), ("dot", 2)]
EUCLIDEAN = Metric.named("euclidean", 2)


class Pairs:
    """Every pair, by the measure in torch, which shares no selection with the kernels."""

    def __init__(self, queries, rows, metric):
        sides = Points.of(queries, metric), Points.of(rows, metric)
        each = [metric.measure(sides[0].take(slice(at, at + 1)), sides[1]) for at in range(len(queries))]
        self.keys, self.distances = (torch.stack(part).numpy() for part in zip(*each, strict=True))
        self.metric = metric

    def ranked(self, query, request):
        wanted = self.keys[query] <= self.metric.last_key(request.max_distance)
        if request.allowed is not None:
            wanted &= request.allowed.numpy()
        rows = np.flatnonzero(wanted)
        if (spans := request.spans) is not None:
            rows = np.intersect1d(rows, spans.order[spans.first[query] : spans.stop[query]])
        rows = rows[np.argsort(self.keys[query, rows], kind="stable")]
        keys = self.keys[query, rows]
        return keys, self.distances[query, rows[np.searchsorted(keys, keys)]], rows

    def check_lists(self, result, request):
        k = request.k
        for query in range(len(self.keys)):
            ranked = keys, _, rows = self.ranked(query, request)
            for found, true, empty in zip(
                result.lists, ranked, (EMPTY_SLOT, math.inf, EMPTY_SLOT), strict=True
            ):
                assert found[query].tolist() == true[:k].tolist() + [empty] * (k - len(true))
            if not request.tie_room:
                continue
            counts, tied, copies = result.ties
            assert bool(counts[query]) == (len(keys) > k and keys[k] == keys[k - 1])
            if counts[query]:
                groups = np.arange(self.keys.shape[1]) if copies is None else copies.group.numpy()
                true = np.unique(groups[rows[keys == keys[k - 1]]])
                if len(true) > tied.shape[1]:
                    assert counts[query] > tied.shape[1]
                else:
                    assert sorted(groups[tied[query, : counts[query]].numpy()]) == list(true)

    def check_within(self, found, request):
        ranked = [self.ranked(query, request) for query in range(len(self.keys))]
        assert found.counts.tolist() == [len(rows) for _, _, rows in ranked]
        for part, true in zip(found[1:], zip(*ranked, strict=True), strict=True):
            assert np.array_equal(part.numpy(), np.concatenate(true))


def lattice(random, count, columns, side, dtype=torch.float32):
    return (torch.from_numpy(random.integers(-side, side + 1, (count, columns))) / side).to(dtype)


@ENGINES
@pytest.mark.parametrize("name", METRICS, ids=str)
def test_masks_distances_and_ties(kind, name):
    metric, random = Metric.named(*name), np.random.default_rng(0)
    if kind is TreeEngine and not metric.follows_norm:
        pytest.skip("the tree needs a norm")
    for count, columns, side in (2500, 2, 3), (2500, 2, 1000), (1500, 9, 1), (300, 70, 2):
        dtype = torch.float64 if side == 1000 else torch.float32
        points = metric.embed(
            lattice(random, count + 7, 2 if name[0] == "haversine" else columns, side, dtype)
        )
        queries, rows = points[:7], points[7:]
        engine, pairs = kind(rows, metric), Pairs(queries, rows, metric)
        for share, k in (1, 1), (1, 7), (0.5, 17), (0.02, 40), (1, 100), (0.7, 290), (0, 3), (1, count):
            allowed = None if share == 1 else torch.from_numpy(random.random(count) < share)
            for limit in math.inf, float(np.sort(pairs.distances[0])[count // 9]):
                request = Request(k, limit, allowed, tie_room=int(random.choice([0, 1, 500])))
                pairs.check_lists(engine.search(queries, request), request)
            pairs.check_within(engine.within(queries, request), request)


@pytest.mark.parametrize("data", oracle.HARD)
def test_the_scan_bounds_hard_data(data):
    for columns in 3, 75:
        queries, rows = (torch.from_numpy(x) for x in oracle.hard_data(data, 200, columns, 6))
        queries, rows = (x.to(torch.uint8) if x.dtype == torch.bool else x for x in (queries, rows))
        for name in *METRICS[:3], ("cosine", 2), ("dot", 2):
            if name[0] != "dot" or rows.double().abs().max() < 1e140:
                metric = Metric.named(*name)
                result = scan.ScanEngine(rows, metric).search(queries, Request(4))
                Pairs(queries, rows, metric).check_lists(result, Request(4))


def test_spans():
    random = np.random.default_rng(1)
    sizes, asked = np.array([5, 0, 1300, 64, 1, 30]), np.array([3, 2, 70, 1, 5, 9])
    rows, queries = lattice(random, sizes.sum(), 3, 4), lattice(random, asked.sum(), 3, 4)
    order = torch.from_numpy(np.argsort(random.permutation(np.repeat(np.arange(6), sizes)), kind="stable"))
    first, stop = (
        torch.from_numpy(np.repeat(ends, asked)) for ends in (sizes.cumsum() - sizes, sizes.cumsum())
    )
    engine, pairs = scan.ScanEngine(rows, EUCLIDEAN), Pairs(queries, rows, EUCLIDEAN)
    for allowed in None, torch.from_numpy(random.random(len(rows)) < 0.6):
        request = Request(20, 1.0, allowed, Spans(first, stop, order, 1300))
        pairs.check_lists(engine.search(queries, request), request)
        pairs.check_within(engine.within(queries, request), request)


@pytest.mark.parametrize("side", [1, 6, 1000])
def test_threads_split_the_rows_of_few_queries(monkeypatch, threads, side):
    threads(3)
    monkeypatch.setattr(scan, "WORTH_A_THREAD", 1)
    random, runs, in_runs = np.random.default_rng(2), [], scan.ScanEngine._in_runs
    monkeypatch.setattr(scan.ScanEngine, "_in_runs", lambda *given: runs.append(1) or in_runs(*given))
    rows, queries = lattice(random, 9000, 3, side), lattice(random, 4, 3, side)
    for request in Request(5), Request(5, tie_room=8), Request(9, 0.01, tie_room=8):
        result = scan.ScanEngine(rows, EUCLIDEAN).search(queries, request)
        Pairs(queries, rows, EUCLIDEAN).check_lists(result, request)
    assert len(runs) == 3


@ENGINES
def test_long_lists(kind):
    random = np.random.default_rng(3)
    rows, queries = lattice(random, 600_000, 3, 200), lattice(random, 3, 3, 200)
    engine, pairs = kind(rows, EUCLIDEAN), Pairs(queries, rows, EUCLIDEAN)
    for request in Request(3000, tie_room=8), Request(400_000):
        pairs.check_lists(engine.search(queries, request), request)
    pairs.check_within(engine.within(queries, Request(1, 2.0)), Request(1, 2.0))

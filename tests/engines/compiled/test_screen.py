"""The CPU screen: each rung of its ladder alone, climbing, guessing, and other instruction sets."""

import platform

import numpy as np
import oracle
import pytest
import torch

from torchknn import NeighborIndex, knn, radius
from torchknn._core.inputs import as_rows
from torchknn._core.metric import Metric
from torchknn._engines.compiled.codegen.simd import FEATURES
from torchknn._engines.compiled.screen import engine as screen
from torchknn._engines.compiled.screen import ladder, passes, products, symmetric
from torchknn._engines.compiled.screen.products import Product
from torchknn._engines.compiled.screen.state import GUESSED_WRONG

RUNGS = [
    *((product, {"p": 2.0}) for product in (Product.BYTE_DOT, Product.FLOAT_DOT, Product.FLOAT_SQUARES)),
    *(
        (product, {"metric": "cosine"})
        for product in (Product.BYTE_DOT, Product.FLOAT_DOT, Product.FLOAT_SQUARES)
    ),
    *((product, {"p": 1.0}) for product in (Product.BYTE_SUM, Product.FLOAT_SUM)),
    *((product, {"p": p}) for product in (Product.BYTE_MAX, Product.FLOAT_MAX) for p in (np.inf, 9.0)),
    *((Product.FLOAT_POWERS, {"p": p}) for p in (0.1, 0.9, 1.5, 8.0)),
]


def force(monkeypatch, *rungs):
    if not all(products.available(rung.product) for rung in rungs):
        pytest.skip("this CPU lacks the instruction")
    monkeypatch.setattr(ladder, "rungs", lambda *_: list(rungs))


@pytest.fixture
def made(monkeypatch):
    """A list that receives each pass over a screen."""
    found = []
    monkeypatch.setattr(screen, "Pass", lambda *arguments: found.append(passes.Pass(*arguments)) or found[-1])
    return found


def work_of(made):
    return sum(one.work for one in made)


def assert_as_the_scan(queries, rows, k, **metric):
    found, expected = (knn(queries, rows, k, **metric, engine=name) for name in ("screen", "scan"))
    assert all(map(torch.equal, found, expected))


@pytest.mark.parametrize(
    ("product", "metric"), RUNGS, ids=lambda x: getattr(x, "name", None) or oracle.metric_id(x)
)
def test_each_rung_is_exact_and_prunes(monkeypatch, made, product, metric):
    force(monkeypatch, ladder.Rung(product))
    for kind in oracle.HARD:
        queries, rows = oracle.hard_data(kind, 700, 21, 8)
        oracle.check(knn(queries, rows, 4, **metric, engine="screen"), queries, rows, 4, **metric)
    made.clear()
    knn(*oracle.hard_data("normal", 20_000, 12, 30), 4, **metric, engine="screen")
    assert 0 < work_of(made) < 30 * 20_000 / (2 if metric == {"p": 0.1} else 20)


@pytest.mark.parametrize("product", [Product.BYTE_DOT, Product.FLOAT_DOT], ids=lambda product: product.name)
@pytest.mark.parametrize("metric", [{"p": 2.0}, {"metric": "cosine"}], ids=oracle.metric_id)
@pytest.mark.parametrize("noise", [0, 0.3])
def test_projection_on_principal_axes(monkeypatch, product, metric, noise):
    force(monkeypatch, ladder.Rung(product, projected=True))
    monkeypatch.setattr(screen.ScreenEngine, "_worthwhile", lambda self, queries: self.rungs)
    random = np.random.default_rng(0)
    points = random.standard_normal((2020, 9)) @ random.standard_normal((9, 610)) + 50
    points = (points + noise * random.standard_normal(points.shape)).astype(np.float32)
    points[::400] *= 1e6
    points[1] = random.standard_normal(610) * 30  # a query far from the subspace
    oracle.check(
        knn(points[:20], points[20:], 5, **metric, engine="screen"), points[:20], points[20:], 5, **metric
    )


def test_data_without_principal_axes_is_not_projected():
    rows = as_rows("X", oracle.hard_data("normal", 2000, 700, 0)[1])
    engine = screen.ScreenEngine(rows, Metric.named("minkowski", 2))
    assert engine.rungs[0].projected and engine._build(engine.rungs[0]) is None


@pytest.mark.parametrize("kind", ["tight clusters", "huge category", "far to near", "outliers"])
@pytest.mark.parametrize("p", [1, 2])
def test_hard_data_is_still_pruned(made, kind, p):
    queries, rows = oracle.hard_data(kind, 30_000, 24, 600)
    queries = queries[np.abs(queries).max(1) < 1e15]  # from farther away, all rows tie
    found = knn(queries, rows, 5, p, engine="screen")
    oracle.check([part[:10] for part in found], queries[:10], rows, 5, p=p)
    assert work_of(made) < 600 * 30_000 / 15


def test_a_wrong_guess_is_searched_again(monkeypatch):
    monkeypatch.setattr(screen, "_scattered", np.arange)  # nearest rows first: every guess is too small
    sweeps, sweep_all = [], screen._sweep_all

    def recorded(work, numbers, guessing):
        sweep_all(work, numbers, guessing)
        sweeps.append((numbers.tolist(), guessing, work.outcomes[0] == GUESSED_WRONG))

    monkeypatch.setattr(screen, "_sweep_all", recorded)
    rows = np.arange(4000, dtype=np.float32)[:, None].repeat(9, 1)
    assert knn(rows[:1], rows, 100, engine="screen").indices[0].tolist() == list(range(100))
    assert sweeps == [([0], True, True), ([0], False, False)]


@pytest.mark.parametrize("product", [Product.BYTE_DOT, Product.FLOAT_DOT], ids=lambda product: product.name)
def test_dot_is_exact_and_prunes_rows_of_any_length(monkeypatch, made, product):
    force(monkeypatch, ladder.Rung(product))
    random = np.random.default_rng(0)
    for kind in oracle.HARD.keys() - {"float64 huge", "every scale"}:
        assert_as_the_scan(*oracle.hard_data(kind, 700, 21, 8), 4, metric="dot")
    for low, high in ((-140, 139), (-320, 0), (-250, -240)):
        points = random.standard_normal((720, 21)) * 10.0 ** random.integers(low, high, (720, 1))
        points[5::200] = 1e139
        assert_as_the_scan(points[:20], points[20:], 4, metric="dot")
        assert_as_the_scan(-abs(points[:20]), abs(points[20:]), 4, metric="dot")
    made.clear()
    queries, rows = oracle.hard_data("normal", 20_000, 12, 30)
    rows *= random.lognormal(0, 3, (len(rows), 1))
    found = knn(queries, rows, 4, metric="dot", engine="screen")
    oracle.check_lists(found, oracle.ranked(queries, rows, metric="dot"), 4)
    assert 0 < work_of(made) < 30 * 20_000 / 50


WHOLE_METRICS = [{"p": 2.0}, {"p": 1.0}, {"p": np.inf}, {"metric": "cosine"}, {"metric": "dot"}]


@pytest.mark.skipif(not products.HAS_BYTE_DOT, reason="this CPU lacks the instruction")
@pytest.mark.parametrize("metric", WHOLE_METRICS, ids=oracle.metric_id)
def test_ties_among_whole_numbers_are_not_measured(made, metric):
    tags = (np.random.default_rng(0).random((2020, 300)) < 0.01).astype(np.float64)
    tags[:, 0] = np.arange(2020) % 40 == 0
    assert_as_the_scan(tags[:20], tags[20:], 150, **metric)
    assert len(made) == 1 and work_of(made) <= 20 * 2000 / 8


@pytest.mark.parametrize("metric", WHOLE_METRICS, ids=oracle.metric_id)
@pytest.mark.parametrize("ends", [(0, 3), (-64, 64), (-128, 128), (0, 256), (2**60, 2**60 + 1024)])
def test_only_whole_numbers_in_range_go_unmeasured(metric, ends):
    random = np.random.default_rng(0)
    points = random.integers(*ends, (1530, 1100 if ends == (-128, 128) else 40)).astype(np.float64)
    points[::3] = np.where(random.random(points[::3].shape) < 0.5, ends[0], ends[1] - 1)
    for row, change in ((1, 1e-9), (2, 300), (700, 1e-12), (701, -0.5), (702, -200)):
        points[row] = points[0]
        points[row, 7] += change
    assert_as_the_scan(points[:30], points[30:], 5, **metric)


def test_an_odd_query_leaves_the_next_on_the_cheapest_screen(made):
    queries, rows = oracle.hard_data("normal", 20_000, 40, 3)
    index = NeighborIndex(rows, metric="cosine", engine="screen")
    for _ in range(12):
        assert index.search(np.zeros((1, 40)), 3).indices.tolist() == [[0, 1, 2]]
    first = made[0].screen.coding.product
    assert made[-1].screen.coding.product > first
    made.clear()
    oracle.check(index.search(queries, 3), queries, rows, 3, metric="cosine")
    assert [one.screen.coding.product for one in made] == [first]


def test_a_radius_that_holds_many_rows_is_no_reason_to_climb(made):
    queries, rows = oracle.hard_data("normal", 20_000, 24, 60)
    assert len(radius(queries, rows, 7.0, engine="screen").indices) > 60 * 5000
    assert len({one.screen.coding.product for one in made}) == 1


def test_a_radius_search_that_climbs_finds_each_row_once(made):
    queries, rows = oracle.hard_data("tight clusters", 8000, 24, 200)
    found, expected = (radius(queries, rows, 0.1, engine=name) for name in ("screen", "scan"))
    assert all(map(torch.equal, found, expected)) and len(found.indices) > 200
    assert len({one.screen.coding.product for one in made}) > 1


@pytest.mark.skipif(not products.HAS_BYTE_DOT, reason="this CPU lacks the instruction")
@pytest.mark.parametrize("metric", [{"p": 2.0}, {"metric": "cosine"}], ids=oracle.metric_id)
@pytest.mark.parametrize("kind", ["normal", "outliers", "tight clusters", "0/1 columns", "float64 tiny"])
def test_rows_among_themselves_sweep_each_pair_once(monkeypatch, made, metric, kind):
    monkeypatch.setattr(symmetric, "pays", lambda work, _: work.screen.coding.product == Product.BYTE_DOT)
    rows = oracle.hard_data(kind, 1500, 40, 0)[1]
    for k in (300, 5):
        made.clear()
        assert_as_the_scan(None, rows, k, **metric)
    assert kind != "normal" or 0.5 < made[0].pairs / 1500**2 < 0.56


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 CPU")
@pytest.mark.parametrize("features", ["+avx,+avx2,+fma,+sse2,+sse4.1,+bmi", "+sse2"], ids=["avx2", "sse2"])
def test_cpus_without_vnni(features):
    if not set(features.replace("+", "").split(",")) <= FEATURES:
        pytest.skip("this CPU lacks the instructions")
    program = """
import numpy as np, oracle, torchknn
from torchknn._engines.compiled.screen import products
for kind in oracle.HARD:
    queries, rows = oracle.hard_data(kind, 500, 35, 7)
    for metric in oracle.METRICS:
        oracle.check(torchknn.knn(queries, rows, 5, **metric, engine="screen"), queries, rows, 5, **metric)
for size in (0.7, 31, 63):  # equal signs in every column make the largest sums
    rows = np.random.default_rng(0).choice([-size, size], (400, 100))
    oracle.check(torchknn.knn(rows[:9], rows, 3, engine="screen"), rows[:9], rows, 3)
print(products.HAS_BYTE_DOT)
"""
    settings = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features, "ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert oracle.run_python(program, **settings) == f"{'avx2' in features}\n"

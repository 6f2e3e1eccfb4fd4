"""The CPU screen: each rung of its ladder alone, climbing, guessing, and other instruction sets."""

import platform

import numpy as np
import oracle
import pytest

from torchknn import knn
from torchknn._core.inputs import as_rows
from torchknn._core.metric import Metric
from torchknn._engines.compiled.screen import engine as screen
from torchknn._engines.compiled.screen import ladder, products
from torchknn._engines.compiled.screen.products import Product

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


def count_work(monkeypatch):
    """A list that receives the pairs measured by each call of the kernel."""
    work, advance = [], screen.advance
    monkeypatch.setattr(screen, "advance", lambda *arguments: work.append(advance(*arguments)) or work[-1])
    return work


@pytest.mark.parametrize(
    ("product", "metric"), RUNGS, ids=lambda x: getattr(x, "name", None) or oracle.metric_id(x)
)
def test_each_rung_is_exact_and_prunes(monkeypatch, product, metric):
    force(monkeypatch, ladder.Rung(product))
    for kind in oracle.HARD:
        queries, rows = oracle.hard_data(kind, 700, 21, 8)
        oracle.check(knn(queries, rows, 4, **metric, engine="screen"), queries, rows, 4, **metric)
    work = count_work(monkeypatch)
    knn(*oracle.hard_data("normal", 20_000, 12, 30), 4, **metric, engine="screen")
    assert 0 < sum(work) < 30 * 20_000 / (2 if metric == {"p": 0.1} else 20)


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
def test_hard_data_is_still_pruned(monkeypatch, kind, p):
    work = count_work(monkeypatch)
    queries, rows = oracle.hard_data(kind, 30_000, 24, 600)
    queries = queries[np.abs(queries).max(1) < 1e15]  # from farther away, all rows tie
    found = knn(queries, rows, 5, p, engine="screen")
    oracle.check([part[:10] for part in found], queries[:10], rows, 5, p=p)
    assert sum(work) < 600 * 30_000 / 15


def test_a_wrong_guess_is_searched_again(monkeypatch):
    monkeypatch.setattr(screen, "_scattered", np.arange)  # nearest rows first: every guess is too small
    rows = np.arange(4000, dtype=np.float32)[:, None].repeat(9, 1)
    assert knn(rows[:1], rows, 100, engine="screen").indices[0].tolist() == list(range(100))


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 CPU")
@pytest.mark.parametrize("features", ["+avx,+avx2,+fma,+sse2,+sse4.1,+bmi", "+sse2"], ids=["avx2", "sse2"])
def test_cpus_without_avx512_screen_in_float32(features):
    if not set(features.replace("+", "").split(",")) <= products.FEATURES:
        pytest.skip("this CPU lacks the instructions")
    program = """
import oracle, torch, torchknn
from torchknn._engines.compiled.screen import products
assert not products.HAS_BYTE_DOT and products.PANEL == 16
for kind in oracle.HARD:
    queries, rows = oracle.hard_data(kind, 500, 35, 7)
    for metric in oracle.METRICS:
        found = torchknn.knn(queries, rows, 5, **metric, engine="screen")
        oracle.check(found, queries, rows, 5, **metric)
        assert torch.equal(found.indices, torchknn.knn(queries, rows, 5, **metric, engine="tree").indices)
print("checked")
"""
    settings = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features, "ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert oracle.run_python(program, **settings) == "checked\n"

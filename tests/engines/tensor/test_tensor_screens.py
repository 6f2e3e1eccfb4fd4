"""The CUDA screens' logic on CPU tensors: the torch screen's bound, and the Triton kernel."""

import numpy as np
import oracle
import pytest
import torch

from torchknn import knn
from torchknn._core.inputs import as_rows
from torchknn._core.metric import Metric, Points
from torchknn._engines.tensor import selection
from torchknn._engines.tensor.bounds import differences, products

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def truncating_products(queries, rows):
    """Tensor cores at their worst: inputs cut to TF32, and each float32 partial sum rounded towards zero."""
    left, right = (
        (x.float().view(torch.int32) & -(1 << 13)).view(torch.float32).double() for x in (queries, rows)
    )
    total = torch.zeros(len(left), len(right), dtype=torch.float64)
    for column in range(left.shape[1]):
        total = ((total + left[:, column, None] * right[:, column]).view(torch.int64) & -(1 << 29)).view(
            torch.float64
        )
    return total.float()


@pytest.mark.parametrize("kind", oracle.HARD)
@pytest.mark.parametrize("multiply", [products.products, truncating_products], ids=["fp16", "tf32"])
def test_no_float16_bound_exceeds_its_distance(monkeypatch, kind, multiply):
    monkeypatch.setattr(products, "products", multiply)
    check_bounds(products.HalfProducts, kind, 2, 70)


@pytest.mark.parametrize("kind", oracle.HARD)
@pytest.mark.parametrize("columns", [2, 70])
def test_no_float64_bound_exceeds_its_distance(kind, columns):
    check_bounds(lambda *arguments: products.HalfProducts(*arguments).sharper, kind, 2, columns)


@pytest.mark.parametrize("kind", oracle.HARD)
@pytest.mark.parametrize("p", [0.3, 1, 1.5, 8, 9, np.inf])
def test_no_bound_from_differences_exceeds_its_distance(kind, p):
    check_bounds(differences.Differences, kind, p, 5)


def check_bounds(screen, kind, p, columns):
    metric = Metric.named("minkowski", p)
    queries, rows = (as_rows("X", part) for part in oracle.hard_data(kind, 256, columns, 9))
    queries[0] = rows[5]
    bounder = screen(Points.of(rows, metric), metric)
    true = bounder.radius(torch.from_numpy(oracle.distances(queries, rows, p=p)))
    prepared = bounder.prepare(Points.of(queries, metric))
    assert (bounder.bounds(prepared, slice(0, 256), 1).least <= true).all()
    least, leader, rest = bounder.bounds(prepared, slice(0, 256), 8)
    members = true.view(9, 8, 32)
    assert (least <= members.gather(1, leader[:, None])[:, 0]).all()
    assert (rest <= members.scatter(1, leader[:, None], torch.inf).amin(1)).all()


def measured_pairs(monkeypatch):
    counts, measure = [], selection.TensorEngine._measure
    monkeypatch.setattr(
        selection.TensorEngine, "_measure", lambda *a: counts.append(len(a[-1])) or measure(*a)
    )
    return counts


def test_the_torch_screen_measures_few_rows(monkeypatch):
    counts = measured_pairs(monkeypatch)
    queries, rows = oracle.hard_data("normal", 32_000, 64, 20)
    oracle.check(knn(queries, rows, 10, engine="torch-screen"), queries, rows, 10)
    assert sum(counts) < 20 * 40


@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
@pytest.mark.parametrize("clusters", [1, 5])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_few_rows_are_measured_in_tight_clusters_and_for_other_p(monkeypatch, device, clusters, p):
    counts, random = measured_pairs(monkeypatch), np.random.default_rng(0)
    centres = random.uniform(-100, 100, (clusters, 8))
    points = np.float32(centres[random.integers(clusters, size=40_020)] + random.normal(0, 0.02, (40_020, 8)))
    queries, rows = points[:20], points[20:]
    oracle.check(knn(queries, rows, 5, p, engine="torch-screen", device=device), queries, rows, 5, p=p)
    assert sum(counts) < len(queries) * len(rows) / 20


def test_neighbours_that_share_a_group_are_opened():
    queries, rows = oracle.hard_data("normal", 64 * 200, 16, 1)
    rows[7::200] = queries + rows[7::200] * 0.01  # with 200 groups, all of group 7
    found = knn(queries, rows, 5, engine="torch-screen")
    assert (found.indices % 200 == 7).all()
    oracle.check(found, queries, rows, 5)


@pytest.fixture
def triton():
    module = pytest.importorskip("triton")
    if DEVICE == "cuda" and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("Triton needs compute capability 8.0")
    return module


@pytest.mark.usefixtures("triton")
@pytest.mark.parametrize("metric", oracle.METRICS, ids=oracle.metric_id)
@pytest.mark.parametrize(("count", "columns", "asked"), [(1, 1, 1), (333, 3, 131), (1001, 19, 5)])
def test_the_kernel_on_ragged_sizes(monkeypatch, metric, count, columns, asked):
    counts, k = measured_pairs(monkeypatch), min(count, 3)
    queries, rows = oracle.hard_data("normal", count, columns, asked)
    oracle.check(knn(queries, rows, k, **metric, engine="triton", device=DEVICE), queries, rows, k, **metric)
    assert sum(counts) <= asked * max(1, count // 8)


@pytest.mark.usefixtures("triton")
@pytest.mark.parametrize("kind", oracle.HARD)
def test_the_kernel_on_hard_data(kind):
    for metric, columns in [*((metric, 4) for metric in oracle.METRICS), ({"p": 2.0}, 150)]:
        queries, rows = oracle.hard_data(kind, 200, columns, 5)
        oracle.check(
            knn(queries, rows, 2, **metric, engine="triton", device=DEVICE), queries, rows, 2, **metric
        )


@pytest.mark.usefixtures("triton")
def test_the_kernel_compiles_for_ampere_and_hopper(tmp_path):
    program = """
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from torchknn._engines.tensor.triton import fused
from torchknn._engines.tensor.triton import kernels

for capability in (80, 90):
    for total, columns in [("DOT", 16), ("DOT", 768), ("SQUARES", 3), ("SUM", 3), ("MAX", 3), ("POWERS", 3)]:
        launch, codes = fused.launch_settings(total, columns), "*fp16" if total == "DOT" else "*fp32"
        types = [codes, codes, "*fp32", "*fp32", "*u8", "*fp32", *["i32"] * 6, "fp32", *["constexpr"] * 4]
        signature = dict(zip(kernels.least_two.arg_names, types, strict=True))
        values = getattr(kernels, total).value, launch.queries, launch.groups, launch.columns
        fixed = dict(zip(kernels.least_two.arg_names[-4:], values, strict=True))
        target, options = GPUTarget("cuda", capability, 32), {"num_warps": launch.warps}
        built = triton.compile(ASTSource(kernels.least_two, signature, fixed), target, options)
        assert built.asm["cubin"] and ("mma" in built.asm["ptx"]) == (total == "DOT")
        assert built.metadata.shared <= 99 * 1024  # the least that a card of capability 8 has
        print(capability, total)
"""
    printed = oracle.run_python(program, TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path))
    assert len(printed.splitlines()) == 12


def test_triton_is_refused_on_the_cpu(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(ValueError, match="engine 'triton' needs"):
        knn(np.zeros((1, 2)), np.zeros((3, 2)), 1, engine="triton")

"""How the tensor engines get from candidates to the answer, and what they do when that fails."""

import gc
import threading
import weakref

import numpy as np
import oracle
import pretend_cuda
import pytest
import torch

from torchknn import KNNClassifier, NeighborIndex, knn
from torchknn._core.metric import Metric
from torchknn._engines.interface import Request
from torchknn._engines.tensor import engine, tree
from torchknn._engines.tensor.bounds import products, tables
from torchknn._engines.tensor.streams import Shared
from torchknn._engines.tensor.triton import trust
from torchknn._util import devices

ENGINES = ["direct", "torch-screen", "torch-tree"]


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr(devices, "_working_bytes", {})
    with pretend_cuda.install(monkeypatch):
        yield pretend_cuda.GPU


def test_one_attempt_proves_ordinary_wide_data(attempts):
    queries, rows = oracle.hard_data("normal", 20_000, 64, 20)
    oracle.check(knn(queries, rows, 10, engine="torch-screen"), queries, rows, 10)
    assert attempts == [("HalfProducts", 20)]


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, np.inf])
def test_the_tree_proves_nearly_all_at_once_and_the_rest_itself(attempts, p):
    queries, rows = oracle.hard_data("normal", 20_011, 3, 100)
    oracle.check(knn(queries, rows, 10, p, engine="torch-tree"), queries, rows, 10, p=p)
    assert {screen for screen, _ in attempts} == {"Tree"} and sum(
        count for _, count in attempts
    ) < 110 + 50 / p


def test_tight_clusters_go_on_to_float64(attempts):
    queries, rows = oracle.hard_data("tight clusters", 4000, 20, 10)
    oracle.check(knn(queries, rows, 5, engine="torch-screen"), queries, rows, 5)
    assert attempts[0] == ("HalfProducts", 10) and attempts[-1][0] == "DoubleProducts"


@pytest.mark.parametrize("name", ENGINES)
def test_a_tie_wider_than_any_list_is_swept(attempts, monkeypatch, name):
    monkeypatch.setattr(engine, "working_bytes", lambda device: 20_000)
    rows = np.indices((2,) * 9, np.float32).reshape(9, -1).T
    queries, labels = np.float32([[0.5] * 9, [0] * 9]), np.arange(512) % 3 == 0
    oracle.check(knn(queries, rows, 4, engine=name), queries, rows, 4)
    assert attempts[-1] == ("sweep", 1)
    shares = KNNClassifier(4, engine=name).fit(rows, labels).predict_proba(queries)
    assert shares[0, 1] == pytest.approx(labels.mean())


@pytest.mark.parametrize("k", [1, 7, 60])
@pytest.mark.parametrize("name", ENGINES[1:])
def test_copies_are_searched_as_one_and_still_rank_by_row(attempts, monkeypatch, name, k):
    monkeypatch.setattr(engine, "_QUERIES_WORTH_MERGING", 50 if k < 60 else 500)
    random = np.random.default_rng(0)
    rows, labels = np.float32(random.normal(0, 1.5, (3000, 3)).round()), random.integers(3, size=3000)
    queries = np.float32(random.integers(-8, 9, (40, 3)) / 2)[random.integers(40, size=60)]
    oracle.check(knn(queries, rows, k, engine=name), queries, rows, k)
    assert "sweep" not in dict(attempts)
    found, expected = (
        KNNClassifier(k, engine=e).fit(rows, labels).predict_proba(queries) for e in (name, "direct")
    )
    assert torch.equal(found, expected)


def test_wide_copies_are_merged_only_once_they_get_in_the_way(attempts):
    queries, rows = oracle.hard_data("normal", 3000, 40, 6)
    rows[::2] = 9
    index = NeighborIndex(rows, engine="torch-screen")
    for asked, expected in [(queries, 1), (queries + 9, 3), (queries + 9, 1)]:
        attempts.clear()
        oracle.check(index.search(asked, 5), asked, rows, 5)
        assert attempts == [("HalfProducts", 6)] * expected


def test_long_rows_of_a_table_give_their_least():
    table = torch.randn(3, 4099, generator=torch.Generator().manual_seed(0))
    table[0, -1], table[1, 5::128] = -9, -torch.arange(9.0, 41)  # in no group, and all in one
    values, columns = tables.least(table, 7)
    assert torch.equal(values.sort().values, table.sort().values[:, :7])
    assert torch.equal(table.gather(1, columns), values)


def test_a_screen_with_a_wrong_bound_is_dropped(attempts, monkeypatch, caplog):
    monkeypatch.setattr(products, "products", lambda queries, rows: queries.double() @ rows.double().T + 1)
    queries, rows = oracle.hard_data("normal", 2000, 20, 5)
    index = NeighborIndex(rows, engine="torch-screen")
    for _ in range(2):
        oracle.check(index.search(queries, 3), queries, rows, 3)
    assert [screen for screen, _ in attempts] == ["HalfProducts", "DoubleProducts", "DoubleProducts"]
    assert len(caplog.records) == 1


def test_if_every_screen_is_wrong_every_row_is_measured(monkeypatch, caplog):
    monkeypatch.setattr(torch, "cdist", lambda *given, cdist=torch.cdist: cdist(*given) * 1.01)
    queries, rows = oracle.hard_data("normal", 2000, 20, 5)
    oracle.check(knn(queries, rows, 3, engine="direct"), queries, rows, 3)
    assert len(caplog.records) == 1


def test_no_call_of_cdist_keeps_ctrl_c_waiting(monkeypatch):
    terms, cdist = [], torch.cdist
    monkeypatch.setattr(torch, "cdist", lambda q, r, *_: terms.append(q.shape[1] * r.numel()) or cdist(q, r))
    rows = torch.zeros(6000, 64)
    rows[:, 0] = torch.arange(6000)
    knn(rows[:100], rows, 1, 3, engine="direct")
    assert sum(terms) >= 100 * rows.numel() and max(terms) <= 1 << 23  # 12 ns each


@pytest.mark.parametrize("metric", ["minkowski", "dot"])
def test_deterministic_mode_on_older_torch_avoids_cublas(card, monkeypatch, metric):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.6.0"))
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG", raising=False)
    queries, rows = oracle.hard_data("normal", 5000, 20, 5)
    expected = knn(queries, rows, 3, metric=metric, engine="direct").indices
    for owner, name in [(torch, "mm"), (torch.Tensor, "__matmul__"), (torch.Tensor, "baddbmm_")]:
        monkeypatch.setattr(owner, name, None)
    assert torch.equal(knn(queries, rows, 3, metric=metric, engine="screen", device=card).indices, expected)


def test_free_memory_is_asked_for_once_and_under_any_allocator(card, monkeypatch):
    def refuse(device):
        raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats")

    asked = []
    monkeypatch.setattr(devices, "_FRESH_SECONDS", 1e9)
    monkeypatch.setattr(torch.cuda, "memory_reserved", refuse)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: asked.append(device) or (1 << 30, 1 << 31))
    queries, rows = oracle.hard_data("normal", 5000, 20, 5)
    oracle.check(knn(queries, rows, 3, device=card), queries, rows, 3)
    assert len(asked) == 1


def test_the_automatic_device_heeds_p(card):
    job = {"rows": 60_000, "queries": 3_000, "columns": 784}
    assert [devices.resolve_device("auto", **job, p=p).type for p in (2, 3)] == ["cpu", "cuda"]


def test_kernels_start_for_a_large_job_or_a_long_loop(card, monkeypatch):
    monkeypatch.setattr(trust, "_present", lambda device: True)
    policy, metric = trust.Trust(), Metric.named("minkowski", 2)
    few, many = torch.zeros(1, 3, device=card), torch.zeros(1, 50, device=card)
    assert policy.serves(many, many, metric, 3e7)
    assert [policy.serves(few, few, metric, 4e5) for _ in range(60)].index(True) == 49


def test_threads_share_one_build(monkeypatch):
    builds, build, start = [], tree.Tree.__init__, threading.Barrier(4)
    monkeypatch.setattr(tree.Tree, "__init__", lambda *given: builds.append(1) or build(*given))
    rows = torch.from_numpy(oracle.hard_data("normal", 20_000, 3, 0)[1])
    searched, found = tree.TorchTreeEngine(rows, Metric.named("minkowski", 2)), []

    def search():
        start.wait()
        found.append(searched.search(rows[:9], Request(1)).lists.rows.flatten().tolist())

    threads = [threading.Thread(target=search) for _ in range(4)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert builds == [1] and found == [list(range(9))] * 4


def test_another_stream_waits_for_the_build(monkeypatch):
    class Stream:
        def record_event(self):
            return "built"

        def wait_event(self, event):
            log.append(event)

        def synchronize(self):
            log.append("finished")

    log, streams, shared = [], [Stream()], Shared(torch.device("cuda", 0))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: streams[-1])
    for expected in ([], ["built", "finished"]):
        with shared:
            assert shared.get("index", lambda: len(streams)) == 1
        assert log == expected
        streams.append(Stream())


def test_a_dropped_engine_frees_its_index_at_once():
    rows = torch.from_numpy(oracle.hard_data("normal", 20_000, 3, 0)[1])
    searched = tree.TorchTreeEngine(rows, Metric.named("minkowski", 2))
    gc.disable()
    try:
        searched.search(rows[:9], Request(1))
        built = weakref.ref(searched._shared.get(False, None).screen(tree.Tree))
        del searched
        assert built() is None
    finally:
        gc.enable()

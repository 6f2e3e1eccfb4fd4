"""Being a good guest: settings, threads, forks, start-up, caches, memory and Ctrl-C."""

import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
import torch
from torch.utils.data import DataLoader

from torchknn import KNNClassifier, NeighborIndex, knn
from torchknn._core.inputs import as_rows
from torchknn._core.metric import Metric
from torchknn._engines.interface import Request
from torchknn._search.part import Part, Task
from torchknn._util.threads import parallel_for

QUERIES, ROWS = oracle.hard_data("normal", 20_000, 6, 700)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def test_nothing_global_changes_and_nothing_is_printed(engine, capfd, threads):
    def state():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return generators, torch.get_num_threads(), torch.is_grad_enabled(), np.geterr()

    threads(3)
    rows, before = np.float64(ROWS).round(), state()
    kept = rows.copy()
    KNNClassifier(scale="standard", metric="cosine", **engine).fit(rows, np.arange(len(rows)) % 2).predict(
        rows[:50]
    )
    knn(rows[:50], rows, 3, **engine)
    assert state() == before and np.array_equal(rows, kept) and tuple(capfd.readouterr()) == ("", "")


def test_eight_threads_share_one_model(engine):
    model = KNNClassifier(**engine).fit(ROWS, np.arange(len(ROWS)) % 7)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda k: model.kneighbors(QUERIES[:150], k).indices, range(1, 17)))
    expected = knn(QUERIES[:150], ROWS, 16, engine="tree").indices
    assert all(torch.equal(rows, expected[:, :k]) for k, rows in enumerate(found, 1))


def test_threads_may_add_while_others_predict():
    model, index = KNNClassifier(1).fit([[0.0]], [0]), NeighborIndex([[0.0]])

    def add_and_ask(value):
        model.partial_fit([[value]], [-value]), index.add([[value]])
        return model.predict([[value], [0]]).tolist()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(add_and_ask, range(1, 400))) == [[-value, 0] for value in range(1, 400)]
    assert len(index) == 400 and torch.equal(model.rows_[:, 0], -model.labels_.double())


@linux_only
@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize("name", ["direct", "tree", "screen"])
def test_forked_loader_workers(name):
    index = NeighborIndex(ROWS, engine=name)
    expected = index.search(QUERIES, 3).indices

    def search(batch):
        if name != "direct":  # torch's own thread team does not survive a fork; our pool must
            torch.set_num_threads(2)
        return index.search(np.stack(batch), 3).indices

    loader = DataLoader(
        QUERIES, 350, num_workers=2, collate_fn=search, multiprocessing_context="fork", timeout=60
    )
    assert torch.equal(torch.cat(list(loader)), expected)


def test_an_interrupt_stops_the_other_threads(threads):
    threads(2)
    started, stopped = threading.Event(), threading.Event()

    def task(start, stop):
        if threading.current_thread() is threading.main_thread():
            started.wait(30)
            raise KeyboardInterrupt
        try:
            started.set()
            while True:
                yield
        finally:
            stopped.set()

    with pytest.raises(KeyboardInterrupt):
        parallel_for(task, 100, 1)
    assert stopped.wait(30)


def test_without_numba_the_torch_engines_answer_with_one_log_line():
    program = """
import logging, sys
sys.modules["numba"] = None
logging.basicConfig(stream=sys.stdout, format="%(name)s")
import oracle, torchknn
for columns in (3, 40):
    queries, rows = oracle.hard_data("normal", 2000, columns, 2000)
    oracle.check([part[:20] for part in torchknn.knn(queries, rows, 5)], queries[:20], rows, 5)
"""
    assert oracle.run_python(program).splitlines() == ["torchknn"]


def test_small_jobs_load_nothing_heavy():
    program = """
import sys, torch, torchknn
rows = torch.rand(990, 30, requires_grad=True)
torchknn.KNNClassifier().fit(rows, torch.arange(990) % 3).predict(rows)
torchknn.knn(rows, rows, 3).distances.sum().backward()
print(sorted({"numba", "pandas", "sklearn", "matplotlib", "triton", "torch._dynamo"} & set(sys.modules)))
"""
    assert oracle.run_python(program) == "[]\n"


@pytest.mark.parametrize(
    ("count", "columns", "asked", "expected"),
    [
        (200_000, 3, 50_000, "tree"),
        (50_000, 64, 5_000, "screen"),
        (100_000, 16, 100_000, "screen"),
        (2_000_000, 8, 1, "scan"),
    ],
)
def test_the_engine_fits_the_job(count, columns, asked, expected):
    queries, rows = (
        as_rows("X", part) for part in oracle.hard_data("normal", count, columns, min(asked, 50))
    )
    assert (
        Part(rows, Metric.named("minkowski", 2)).choose(queries, Task(Request(10), "auto", asked))[1].name
        == expected
    )


def test_a_tree_is_chosen_for_wider_data_that_it_prunes_well():
    points = as_rows("X", ROWS[:, :2].repeat(10, 0) @ ROWS[:12, :2].T + np.arange(200_000)[:, None] * 1e-3)
    assert (
        Part(points, Metric.named("minkowski", 2)).choose(points, Task(Request(10), "auto", 100_000))[1].name
        == "tree"
    )


def test_kernels_run_where_no_cache_can_be_written():
    program = """
import logging, sys, numba.core.caching, torchknn
def refuse(self):
    raise PermissionError
numba.core.caching._CacheLocator.ensure_cache_path = refuse
logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(message)s")
print(torchknn.knn([[0.0]], [[3.0], [1.0]], 1, engine="tree").indices.item())
"""
    waiting, answer = oracle.run_python(program).splitlines()
    assert waiting.startswith("Compiling") and answer == "1"


def test_two_first_runs_at_once_then_a_damaged_cache(tmp_path):
    def run(_=None):
        program = (
            "import torchknn; print(torchknn.knn([[0.0]], [[3.0], [1.0]], 1, engine='tree').indices.item())"
        )
        return oracle.run_python(program, NUMBA_CACHE_DIR=str(tmp_path))

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, range(2))) == ["1\n"] * 2
    cached = list(tmp_path.rglob("*.nb?"))
    for path in cached:
        path.write_bytes(path.read_bytes()[:40])
    assert cached and run() == "1\n"


@linux_only
@pytest.mark.parametrize(
    ("name", "asked"), [("direct", 1000), ("torch-screen", 1000), ("tree", 30_000), ("screen", 30_000)]
)
def test_working_memory_is_bounded(name, asked):
    program = """
import sys, numpy as np, torchknn
rows = np.random.default_rng(0).random((100_000, 3), np.float32)
model = torchknn.KNNClassifier(200, engine=sys.argv[1]).fit(rows, np.arange(len(rows)) % 3)
model.predict(rows[:1])
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024
before = peak()
model.predict(rows[: int(sys.argv[2])])
print(peak() - before)
"""
    assert int(oracle.run_python(program, arguments=(name, asked))) < 256

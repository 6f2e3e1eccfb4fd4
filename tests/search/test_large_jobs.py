"""What only shows in large jobs, or where memory is short, at small sizes. See also `benchmarks.stress`."""

import sys
import threading
from types import SimpleNamespace

import numpy as np
import oracle
import pytest
import torch
from scipy.spatial.distance import cdist

import torchknn
from torchknn._core.appending import Appender
from torchknn._engines.choice import COMPILER
from torchknn._search import radius, references, room
from torchknn._util import threads as sharing

POINTS = np.random.default_rng(0).random((2100, 2))


@pytest.fixture
def no_room(monkeypatch):
    monkeypatch.setattr(room, "_free_bytes", lambda device: 1 << 20)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64])
@pytest.mark.parametrize("lengths", [[0], [0, 0], [3], [0, 3, 0, 1, 2], [2, 0]])
def test_appended_tensors_are_joined(lengths, dtype):
    parts, joined = torch.arange(2 * sum(lengths), dtype=dtype).view(2, -1).T.split(lengths), Appender()
    for part in parts:
        joined.add(part)
    assert torch.equal(joined.take(), torch.cat(parts))


def test_crowded_queries_come_in_smaller_chunks(monkeypatch):
    monkeypatch.setattr(radius, "_LARGEST_CHUNK", 20_000)
    points, stops = np.r_[POINTS[:300] / 1000, POINTS[300:]], [0]
    found = torchknn.radius(points, points, 0.01, progress=lambda done, _: stops.append(done))
    assert found.offsets[300] >= 300 * 300 and found.offsets[stops].diff().max() <= 30_000
    assert found.offsets.diff().tolist() == (cdist(points, points) <= 0.01).sum(1).tolist()


def test_a_radius_vote_needs_no_room_for_all_its_neighbours(no_room):
    model = torchknn.sklearn.RadiusNeighborsRegressor(9).fit(POINTS, POINTS[:, 0])
    assert np.allclose(model.predict(POINTS), POINTS[:, 0].mean())
    with pytest.raises(MemoryError, match="r is 9"):
        model.radius_neighbors(POINTS)


def test_a_graph_needs_no_room_for_the_edges_that_are_cut(no_room):
    points = torch.from_numpy(POINTS)
    nearest = torch.cdist(points, points).topk(200, largest=False).indices
    edges = torchknn.graph.radius(points, points, 9.0, max_num_neighbors=200)
    assert torch.equal(edges, torch.stack([torch.arange(2100).repeat_interleave(200), nearest.flatten()]))


def test_many_positions_become_ids_in_place_unless_autograd_has_them(monkeypatch):
    monkeypatch.setattr(references, "_RENAMED_AT_ONCE", 7)
    rows, queries = torch.from_numpy(POINTS[:20]), torch.from_numpy(POINTS[20:30])
    distances, nearest = torch.cdist(queries, rows).topk(4, largest=False)
    index, wanted = torchknn.NeighborIndex(rows, ids=range(100, 120)), distances <= 0.3
    assert torch.equal(index.search(queries, 4, max_distance=0.3).indices, (nearest + 100).where(wanted, -1))
    found = torchknn.knn(torch.stack([queries] * 2), torch.stack([rows] * 2), 4, max_distance=0.3)
    assert torch.equal(found.indices[1], nearest.where(wanted, -1))
    found = index.search(queries.requires_grad_(), 4)
    slopes = [
        torch.autograd.grad(each.sum(), queries)[0]
        for each in (found[0], torch.cdist(queries, rows).gather(1, nearest))
    ]
    assert torch.equal(found.indices, nearest + 100) and torch.allclose(*slopes)


def test_running_out_of_memory_is_not_blamed_on_numba(monkeypatch):
    from torchknn._engines.compiled.answers import Nearest

    monkeypatch.setattr(COMPILER, "broken", False)
    index = torchknn.NeighborIndex(POINTS)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="allocate"):
        patch.setattr(Nearest, "finish", lambda self: torch.empty(1 << 59))
        index.search(POINTS, 1)
    assert not COMPILER.broken and index.search(POINTS, 1).indices.flatten().tolist() == list(range(2100))


def test_work_that_was_queued_when_no_thread_could_start_is_waited_for(monkeypatch, threads):
    """The pool queues the work before it tries to start a thread, so one that comes free may take it."""
    started, returned, done = threading.Event(), threading.Event(), []

    def submit(*call):
        threading.Thread(target=call[0], args=call[1:]).start()
        started.wait(30)
        raise RuntimeError("can't start new thread")

    def task(start, stop):
        started.set()
        if not start:
            returned.wait(0.1)
        done.append(start)

    threads(2)
    monkeypatch.setattr(sharing, "_pool", SimpleNamespace(submit=submit))
    sharing.parallel_for(task, 2, 1)
    assert sorted(done) == [0, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_limit_on_data_leaves_less_room():
    import resource

    import psutil

    found = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + (1 << 28), found[1]))
    try:
        with pytest.raises(MemoryError, match=r"0\.[23] GiB of memory is free"):
            room.check_room(1 << 25, 16, "r", 1.0, torch.device("cpu"))
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, found)


def test_sparse_rows_outlive_the_memory_of_the_callers_tensor():
    rows = torch.eye(1, 5).to_sparse()
    held = torchknn.NeighborIndex(rows, copy=False)._references.rows.rows
    assert not any(
        np.shares_memory(mine, given.numpy())
        for mine in held.arrays()
        for given in (rows.values(), rows.indices())
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_while_numba_loads_does_not_break_it():
    program = """
import os, signal, sys, time, numpy as np, torchknn
signal.signal(signal.SIGINT, signal.default_int_handler)
wanted = ["numba.core.registry"]
def interrupt(event, arguments):
    if event == "import" and arguments[0] in wanted:
        wanted.clear()
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.01)
sys.addaudithook(interrupt)
rows = np.arange(100.0)[:, None]
try:
    torchknn.knn(rows, rows, 1, engine="scan")
except KeyboardInterrupt:
    print(torchknn.knn(rows, rows, 1, engine="scan").indices.sum().item())
"""
    assert oracle.run_python(program) == "4950\n"

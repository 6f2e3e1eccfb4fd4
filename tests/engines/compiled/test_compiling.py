"""When kernels are compiled, and what else may happen meanwhile."""

import os

import numpy as np
import oracle
import pytest

import torchknn
from torchknn._engines.compiled.scan import engine as scan
from torchknn._engines.compiled.tree import engine as tree

FORK_WHILE_COMPILING = """
import logging, os, signal, threading, torchknn

def search():
    return torchknn.knn([[0.0]], [[2.0], [1.0]], 1, engine="scan").indices.item()

compiling = threading.Event()
logging.getLogger("torchknn").setLevel(logging.INFO)
logging.getLogger("torchknn").addFilter(lambda record: compiling.set())
thread = threading.Thread(target=search)
thread.start()
while thread.is_alive() and not compiling.wait(0.01):
    pass
if not (child := os.fork()):
    signal.alarm(120)
    os._exit(40 + search())
thread.join()
print(compiling.is_set(), os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_compiling_answers_and_the_next_process_compiles_nothing(tmp_path):
    assert oracle.run_python(FORK_WHILE_COMPILING, NUMBA_CACHE_DIR=str(tmp_path)) == "True 41\n"
    assert oracle.run_python(FORK_WHILE_COMPILING, NUMBA_CACHE_DIR=str(tmp_path)) == "False 41\n"


def test_a_loop_of_small_jobs_loads_the_scan_early_but_does_not_compile_it(tmp_path):
    program = """
import torch, torchknn
from torchknn._engines.choice import COMPILER
index = torchknn.NeighborIndex(torch.randn(150, 4))
for _ in range(200):
    index.search(torch.randn(1, 4), 5)
print(COMPILER.started)
"""
    assert oracle.run_python(program, NUMBA_CACHE_DIR=str(tmp_path)) == "False\n"
    oracle.run_python("import torchknn; torchknn.knn([[0.0]], [[1.0]], 1, engine='scan')")
    assert oracle.run_python(program) == "True\n"


def test_small_jobs_do_not_start_numba():
    program = """
import sys, torch, torchknn
rows, groups = torch.randn(150, 4), torch.arange(150) % 3
torchknn.knn(rows, rows, 5, mask=groups > 0)
torchknn.knn(rows, rows, 5, metric="dot", groups=groups, query_groups=groups)
torchknn.knn(None, rows.view(3, 50, 4), 5)
torchknn.radius(rows, rows, 1.0)
torchknn.KNNClassifier().fit(rows, groups).predict(rows)
print("numba" in sys.modules)
"""
    assert oracle.run_python(program) == "False\n"


@pytest.mark.parametrize(("name", "module", "kernel"), [("tree", tree, "walk"), ("scan", scan, "sweep")])
def test_one_compile_serves_every_request(monkeypatch, name, module, kernel):
    """A pinned kernel relies on this."""
    dispatcher = getattr(module, kernel).__wrapped__
    monkeypatch.setattr(module, kernel, dispatcher)
    groups = np.arange(600, dtype=np.int32) % 3
    for dtype in np.float16, np.float64, np.int8:
        for side in 2, 100:
            rows = np.random.default_rng(0).integers(side, size=(600, 3)).astype(dtype)
            rows.flags.writeable = False
            for options in {"metric": "cosine"}, {"p": 3, "mask": groups > 0}:
                torchknn.knn(rows, rows, 70, engine=name, max_distance=1, **options)
                torchknn.radius(rows[:1], rows, 1, engine=name, **options)
            torchknn.knn(rows, rows, 2, engine=name, groups=groups, query_groups=groups)
            torchknn.KNNClassifier(engine=name).fit(rows, groups).predict(rows)
    assert len(dispatcher.signatures) == 1

"""Small versions of the GPU's budgets, and what the kernels compile to."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks.cuda_count import count
from benchmarks.cuda_counter import counting
from benchmarks.cuda_jobs import JOBS

SCALES = {"iris": 1, "skin": 0.05, "skin-p1": 0.05, "1Mx3": 0.01, "1Mx128": 0.02, "1Mx768": 0.005}
SCALES |= {"fashion-p1": 0.02, "one-query": 0.02, "clouds": 1 / 16}


def test_the_counter_counts():
    with counting() as (counts, _):
        values = torch.ones(1000, 250, device="cuda")  # writes 1 MB
        doubled = (values.T * 2).T[:500]  # reads and writes it; views are free
        assert doubled.index_select(0, torch.zeros(4000, dtype=torch.int64).cuda())[0, 0].item() == 2
        assert len(doubled[:, 0].nonzero().cpu()) == 500
        torch.ones(1000).sum()  # on the host
    assert counts.totals() == {"launches": 7, "waits": 4, "gigabytes": 0.0111}


@pytest.mark.parametrize("name", JOBS)
def test_a_small_version_holds_its_budget(name):
    job, scale = JOBS[name], SCALES[name]
    counted = count(job, scale).totals()
    assert 0 < counted["launches"] <= job.budget.launches and counted["waits"] <= job.budget.waits
    assert counted["gigabytes"] <= job.budget.gigabytes * scale * 1.5


def test_iris_holds_its_budget_before_triton_starts():
    counted = count(JOBS["iris"], triton=False).totals().values()
    assert all(value <= most for value, most in zip(counted, JOBS["iris"].budget, strict=True))


@pytest.mark.parametrize("capability", [80, 90])
def test_the_kernels_compile_well(capability, tmp_path_factory):
    pytest.importorskip("triton")
    cache = tmp_path_factory.getbasetemp() / "triton"
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(cache)}
    searches = ["resident", "streamed", "p=1"]
    command = [sys.executable, Path(__file__).with_name("offline.py"), str(capability), *searches]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    binaries = list(map(json.loads, done.stdout.splitlines()))
    assert len(binaries) == 5 * len(searches)
    for binary in binaries:
        assert not binary["spilled"] and binary["shared"] <= 163 * 1024, binary
        assert binary["tensor cores"] == (binary["kernel"] == "least_products"), binary
        if binary["kernel"] in ("measure", "encode"):
            assert not binary["fused float64"] and not binary["approximate float64"], binary

"""The examples in the manual and the docstrings run, and the manual's links lead somewhere."""

import doctest
import importlib
import re
import runpy
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import oracle
import pytest
import torch

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))


@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p) and p.stem != "distributed"], ids=lambda p: p.name
)
def test_examples(page, tmp_path, monkeypatch):
    code = examples(page)
    if "sklearn" in code:
        pytest.importorskip("sklearn")
    monkeypatch.chdir(tmp_path)
    assert "assert " in code
    Path("examples.py").write_text(code, encoding="utf-8")
    with torch.random.fork_rng(devices=[]):
        runpy.run_path("examples.py", run_name="__main__")


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_the_distributed_example():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
    }
    code = examples(ROOT / "docs/distributed.md") + "print('done')"

    def run(rank):
        return oracle.run_python(code, **launch, RANK=rank, LOCAL_RANK=rank, GLOO_SOCKET_IFNAME="lo")

    with ThreadPoolExecutor(2) as pool:
        assert all(printed.endswith("done\n") for printed in pool.map(run, "01"))


@pytest.mark.parametrize(
    "name",
    ["_search.functional", "_search.index", "_models.classifier", "_models.regressor", "_models.tuning"],
)
def test_docstrings(name):
    failed, attempted = doctest.testmod(importlib.import_module(f"torchknn.{name}"))
    assert attempted and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]

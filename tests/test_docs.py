"""The examples in the manual and the docstrings run, and the manual's links lead somewhere."""

import ast
import doctest
import importlib
import inspect
import re
import runpy
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import oracle
import pytest
import torch

import torchknn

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


def public_calls():
    """Each public function and class by name, with the public methods that we define."""
    for module in (torchknn, torchknn.datasets, torchknn.distributed, torchknn.graph, torchknn.sklearn):
        for name in module.__all__:
            yield f"{module.__name__}.{name}", (value := getattr(module, name))
            for method, member in (
                inspect.getmembers(value, inspect.isfunction) if inspect.isclass(value) else ()
            ):
                ours = member.__module__.startswith("torchknn") and member.__qualname__.count(".") == 1
                if ours and not method.startswith("_") and method not in ("extra_repr", "forward"):
                    yield f"{module.__name__}.{name}.{method}", member


def docstrings():
    """Every docstring in the library that has an example."""
    for path in sorted((ROOT / "torchknn").rglob("*.py")):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            documented = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
            if documented and ">>>" in (text := ast.get_docstring(node) or ""):
                yield pytest.param(module, text, id=f"{module}:{getattr(node, 'name', '')}")


@pytest.fixture
def one_rank(tmp_path):
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize(("module", "text"), list(docstrings()))
def test_docstring_examples(module, text, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if "distributed" in text:
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
        request.getfixturevalue("one_rank")
    names = dict(vars(importlib.import_module(module)))
    with torch.random.fork_rng(devices=[]):
        result = doctest.DocTestRunner().run(
            doctest.DocTestParser().get_doctest(text, names, module, None, 0)
        )
    assert result.attempted and not result.failed


@pytest.mark.parametrize("call", [pytest.param(call, id=name) for name, call in public_calls()])
def test_every_public_call_documents_its_arguments_and_has_an_example(call):
    text = inspect.getdoc(call) or ""
    assert ">>>" in text
    arguments = inspect.signature(call).parameters.values()
    named = [each.name for each in arguments if each.name != "self" and "VAR" not in each.kind.name]
    assert [name for name in named if not re.search(rf"\b{name}\b", text)] == []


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

import os
from pathlib import Path

# Read as torch is imported. Otherwise its idle threads spin, on the cores that the other workers need.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import pretend_cuda
import pytest
import torch

from torchknn._core.metric import Metric
from torchknn._engines.choice import COMPILER, can_do
from torchknn._engines.declaration import Job
from torchknn._engines.registry import ENGINES

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when a kernel is defined, so it is set before any import


def pytest_addoption(parser):
    parser.addoption(
        "--pretend-cuda", action="store_true", help="Run the CUDA tests on a stand-in for a GPU."
    )


@pytest.fixture(autouse=True)
def _cuda(request, monkeypatch):
    if not request.node.get_closest_marker("cuda") or torch.cuda.is_available():
        yield
    elif request.config.getoption("--pretend-cuda"):
        with pretend_cuda.install(monkeypatch):
            yield
    else:
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _no_silent_fallback():
    """`auto` turns to the torch engines if a compiled one raises, which would hide that from a test."""
    yield
    broken, COMPILER.broken = COMPILER.broken, False
    assert not broken, "a compiled engine raised; see the log"


@pytest.fixture
def shared_data():
    """The folder of real data sets."""
    folder = Path(os.environ.get("TORCHKNN_DATA", ""))
    if not (folder / "Skin_NonSkin.txt").exists() or not (folder / "tables").is_dir():
        pytest.skip("TORCHKNN_DATA does not name a folder with the real data sets")
    return folder.resolve()


def _engines():
    """Each name that forces an engine for dense rows, on each device that it runs on, and `auto`."""
    for device in ("cpu", "cuda"):
        job = Job(Metric.named("minkowski", 2), torch.device(device), torch.float32, 1000, 3, 10, 5)
        names = [name for name, engine in ENGINES.items() if can_do(engine, job)]
        for name in ["auto", *names]:
            if device == "cuda":
                yield pytest.param((name, device), id=f"cuda-{name}", marks=pytest.mark.cuda)
            elif name != "triton":  # its interpreter is too slow for all but tests/engines/tensor
                yield pytest.param((name, device), id=name)


@pytest.fixture(params=list(_engines()))
def engine(request):
    """Keyword arguments that force each engine on each device."""
    name, device = request.param
    if name == "triton":
        pytest.importorskip("triton")
        if torch.cuda.get_device_capability() < (8, 0):
            pytest.skip("Triton needs compute capability 8.0")
    return {"engine": name, "device": device}


@pytest.fixture
def threads():
    """A function that sets torch's thread count for the length of the test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)

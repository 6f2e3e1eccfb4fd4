import os
from pathlib import Path

import pretend_cuda
import pytest
import torch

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


@pytest.fixture
def shared_data():
    """The folder of real data sets."""
    folder = Path(os.environ.get("TORCHKNN_DATA", ""))
    if not (folder / "Skin_NonSkin.txt").exists() or not (folder / "tables").is_dir():
        pytest.skip("TORCHKNN_DATA does not name a folder with the real data sets")
    return folder.resolve()


@pytest.fixture(
    params=[
        *(pytest.param((name, "cpu"), id=name) for name in ("direct", "tree", "screen", "torch-screen")),
        *(
            pytest.param((name, "cuda"), id=f"cuda-{name}", marks=pytest.mark.cuda)
            for name in ("direct", "screen", "triton")
        ),
    ]
)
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

import pytest
import torch

from torchknn._engines.tensor import attempts as module
from torchknn._engines.tensor.triton import trust


@pytest.fixture
def attempts(monkeypatch):
    """The screen and the number of queries of each attempt from now on; the sweep is called "sweep"."""
    made, attempt, sweep = [], module._attempt, module.sweep

    def attempted(screen, finish, queries, ask):
        made.append((type(screen).__name__, len(queries.rows)))
        return attempt(screen, finish, queries, ask)

    monkeypatch.setattr(module, "_attempt", attempted)
    monkeypatch.setattr(module, "sweep", lambda *a: made.append(("sweep", len(a[2].rows))) or sweep(*a))
    monkeypatch.setattr(module, "_measures_all", lambda queries, seen, width: seen <= width)
    return made


@pytest.fixture
def device(monkeypatch):
    """Where Triton's kernels run: on a card if there is one, else under the interpreter. None has failed."""
    pytest.importorskip("triton")
    device = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
    if needed := trust.unavailable(device):
        pytest.skip(f"Triton needs {needed}")
    monkeypatch.setattr(trust.TRITON, "_failed", set())
    return device

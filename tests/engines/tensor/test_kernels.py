"""Triton's kernels themselves: on a card if there is one, else under Triton's interpreter."""

import math

import numpy as np
import oracle
import pytest
import torch

from benchmarks import cuda_twins
from torchknn import KNNClassifier, knn
from torchknn._core.metric import Metric, Points
from torchknn._core.ranking import EMPTY_SLOT
from torchknn._engines.tensor.finish import Finish
from torchknn._engines.tensor.triton import finish, trust
from torchknn._util.threads import Once

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's NumPy, on overflow

SEARCHES = {
    "resident": (19, np.float32, {}, "FusedProducts"),
    "streamed": (133, np.float64, {"metric": "cosine"}, "FusedProducts"),
    "dot": (9, np.float16, {"metric": "dot"}, "FusedProducts"),
    "few columns": (3, np.float64, {}, "FusedDifferences"),
    "p=1": (7, np.float32, {"p": 1}, "FusedDifferences"),
    "p=inf": (5, np.int8, {"p": math.inf}, "FusedDifferences"),
    "p=3": (2, np.float32, {"p": 3}, "FusedDifferences"),
    "p=0.5": (3, np.float64, {"p": 0.5}, "FusedDifferences"),
}


def same(first, second):
    return all(torch.equal(left.cpu(), right.cpu()) for left, right in zip(first, second, strict=True))


@pytest.fixture
def unproved(monkeypatch):
    """Under the interpreter, skip the proofs at first use, which have tests of their own."""
    if trust.interpreted():
        monkeypatch.setattr(trust.TRITON, "prove", lambda *_: None)


@pytest.fixture
def guarded(monkeypatch, device):
    """Under the interpreter, fail on an access outside a launch's tensors, and hold twins to kernels."""
    if device.type == "cuda":
        return
    from triton.runtime.interpreter import InterpreterBuilder

    launch, extents = trust.launch, []

    def checked(access):
        def run(builder, pointers, *arguments, **options):
            mask = arguments[access == "create_masked_store"].data.astype(bool)
            addresses = pointers.data[np.broadcast_to(mask, pointers.data.shape)].reshape(-1, 1)
            starts, stops = np.array(extents, np.uint64).T
            assert ((addresses >= starts) & (addresses < stops)).any(1).all(), "an access is out of bounds"
            return original(builder, pointers, *arguments, **options)

        original = getattr(InterpreterBuilder, access)
        monkeypatch.setattr(InterpreterBuilder, access, run)

    def launched(kernel, programs, device, **arguments):
        tensors = {name: value for name, value in arguments.items() if isinstance(value, torch.Tensor)}
        ends = (
            sum((n - 1) * step for n, step in zip(t.shape, t.stride(), strict=True)) + 1
            for t in tensors.values()
        )
        extents[:] = [
            (t.data_ptr(), t.data_ptr() + end * t.element_size())
            for t, end in zip(tensors.values(), ends, strict=True)
        ]
        twin = {name: tensor.clone() for name, tensor in tensors.items()}
        cuda_twins.run(kernel, arguments | twin)
        launch(kernel, programs, device, **arguments)
        for name in tensors.keys() - {"tie_rows", "tie_counts"}:
            left, right = tensors[name], twin[name]
            if name == "out":  # sums in another order may round another way
                assert ((left >> 8) - (right >> 8)).abs().float().median() <= 1
            else:
                torch.testing.assert_close(left, right, rtol=1e-4, atol=1e-6, msg=f"{kernel}: {name}")

    checked("create_masked_load")
    checked("create_masked_store")
    monkeypatch.setattr(trust, "launch", launched)


@pytest.mark.usefixtures("guarded", "unproved")
@pytest.mark.parametrize("name", SEARCHES)
def test_one_attempt_proves_ragged_masked_searches(device, attempts, name):
    columns, dtype, options, screen = SEARCHES[name]
    queries, rows = ((part * 30).astype(dtype) for part in oracle.hard_data("normal", 601, columns, 5))
    mask = np.arange(601) % 7 > 0
    found = knn(queries, rows, 3, **options, mask=mask, engine="triton", device=device)
    assert attempts == [(screen, 5)] and trust.TRITON.trusted(device)
    assert same(found, knn(queries, rows, 3, **options, mask=mask, engine="direct"))


@pytest.mark.usefixtures("guarded", "unproved")
@pytest.mark.parametrize(("p", "columns", "count"), [(2, 9, 131), (1, 66, 35), (1, 3, 1)])
def test_blocks_of_queries(device, attempts, monkeypatch, p, columns, count):
    monkeypatch.setattr(finish.FusedFinish, "measures", lambda metric: False)  # which is slow to interpret
    queries, rows = oracle.hard_data("normal", 300, columns, count)
    oracle.check(knn(queries, rows, 1, p, engine="triton", device=device), queries, rows, 1, p=p)
    assert len(attempts) == 1 and attempts[0][0].startswith("Fused")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device; too large to interpret")
@pytest.mark.parametrize("kind", oracle.HARD)
@pytest.mark.parametrize(("p", "columns"), [(2, 100), (2, 200), (1, 100)])
def test_hard_data_on_a_card(device, kind, p, columns):
    queries, rows = oracle.hard_data(kind, 20_001, columns, 150)
    found = knn(queries, rows, 5, p, engine="triton", device=device)
    assert same(found, knn(queries, rows, 5, p, engine="direct")) and trust.TRITON.trusted(device)


@pytest.mark.usefixtures("guarded", "unproved")
def test_groups_and_clouds(device, attempts):
    random = np.random.default_rng(0)
    queries, rows = oracle.hard_data("normal", 700, 3, 11)
    groups = {"groups": random.choice(4, 700, p=[0.6, 0.3, 0.097, 0.003]), "query_groups": np.arange(11) % 5}
    clouds = rows.reshape(2, 350, 3)
    for arguments, options in [
        ((queries, rows), groups | {"mask": random.random(700) < 0.8}),
        ((clouds[:, :5], clouds), {}),
    ]:
        attempts.clear()
        found = knn(*arguments, 4, **options, engine="triton", device=device)
        assert [screen for screen, _ in attempts] == ["FusedSpans"] and trust.TRITON.trusted(device)
        assert same(found, knn(*arguments, 4, **options, engine="direct"))


@pytest.mark.usefixtures("guarded", "unproved")
def test_shared_ties_and_a_greatest_distance(device, attempts):
    rows = np.indices((8, 8, 8), np.float32).reshape(3, -1).T
    labels, queries = np.random.default_rng(0).integers(3, size=512), rows[[0, 73, 300]] + [[0], [0], [20]]
    options = {"k": 4, "max_distance": 1.5, "outlier_label": -1}
    found = KNNClassifier(**options, engine="triton", device=device).fit(rows, labels).predict_proba(queries)
    assert attempts == [("FusedDifferences", 3)]
    assert same([found], [KNNClassifier(**options, engine="direct").fit(rows, labels).predict_proba(queries)])


@pytest.mark.usefixtures("unproved")
@pytest.mark.parametrize("kind", ["every scale", "float32 maximum", "float32 minimum", "zero rows", "bytes"])
def test_the_measure_has_torchs_bits(device, kind):
    queries, rows = (torch.from_numpy(part).to(device) for part in oracle.hard_data(kind, 30, 45, 3))
    listed = (
        torch.arange(30, device=device)
        .repeat(3, 1)
        .masked_fill(torch.eye(3, 30, device=device) > 0, EMPTY_SLOT)
    )
    names = ["euclidean", "manhattan", "chebyshev", "cosine", *["dot"] * (kind != "every scale")]
    for metric in [
        *(Metric.named(name, 2) for name in names),
        Metric.named("minkowski", 2.5),
        Metric.named("minkowski", 0.01),
    ]:
        points, asked = (finish.fused_points(side, metric) for side in (rows, queries))
        expected = Finish(Points.of(rows.cpu(), metric), metric).measure(
            Points.of(queries.cpu(), metric), listed.cpu()
        )
        assert same(finish.FusedFinish(points, metric).measure(asked, listed), expected)


def test_sound_kernels_pass_their_proofs(device, attempts, monkeypatch, caplog):
    monkeypatch.setattr(trust.TRITON, "_proved", Once())
    queries, rows = oracle.hard_data("normal", 300, 9, 3)
    oracle.check(knn(queries, rows, 2, engine="triton", device=device), queries, rows, 2)
    assert attempts == [("FusedProducts", 3)] and not caplog.records


def lose_a_tile(arguments):
    arguments["out"][:, 0] = arguments["out"][:, 1]


def flip_a_last_bit(arguments):
    arguments["distances"].view(torch.int64).bitwise_xor_(1)


def fail_to_compile(arguments):
    trust.launch.__wrapped__("coding_kernels.encode", 1, arguments["codes"].device, no_such_argument=1)


FAULTS = {
    "a lost tile": ("least_differences", lose_a_tile),
    "bounds too high": ("unpack", lambda arguments: arguments["rest"].mul_(1.5)),
    "a last bit": ("measure", flip_a_last_bit),
    "a wrong order": ("rank", lambda arguments: arguments["best_rows"].copy_(arguments["best_rows"].flip(1))),
    "no binary": ("encode", fail_to_compile),
}


def spoil(monkeypatch, name, fault, launch=trust.launch):
    def launched(kernel, programs, device, **arguments):
        if device.type == "cuda":
            launch(kernel, programs, device, **arguments)
        else:
            cuda_twins.run(kernel, arguments)
        if kernel.endswith(name):
            fault(arguments)

    launched.__wrapped__ = launch
    monkeypatch.setattr(trust, "launch", launched)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_kernel_is_caught_at_first_use(device, attempts, monkeypatch, caplog, fault):
    monkeypatch.setattr(trust.TRITON, "_proved", Once())
    spoil(monkeypatch, *FAULTS[fault])
    queries, rows = oracle.hard_data("normal", 600, 5, 9)
    for _ in range(2):
        attempts.clear()
        oracle.check(knn(queries, rows, 4, 1, engine="triton", device=device), queries, rows, 4, p=1)
    assert attempts == [("SingleDistances", 9)]
    (record,) = caplog.records
    assert record.message.startswith("Triton failed") and "\n" not in record.message
    assert ("did not match" in record.message) == (fault != "no binary")


def test_a_kernel_that_goes_wrong_later_is_caught_by_the_search(device, attempts, monkeypatch, caplog):
    monkeypatch.setattr(trust.TRITON, "prove", lambda *_: None)
    spoil(monkeypatch, "unpack", lambda arguments: arguments["bounds"].mul_(1.01))
    queries, rows = oracle.hard_data("normal", 600, 5, 9)
    oracle.check(knn(queries, rows, 4, 1, engine="triton", device=device), queries, rows, 4, p=1)
    assert len(caplog.records) == 1 and "exceeded the distance" in caplog.text
    assert not trust.TRITON.trusted(device)


def test_triton_is_refused_on_the_cpu(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(ValueError, match="engine 'triton' needs"):
        knn(np.zeros((1, 2)), np.zeros((3, 2)), 1, engine="triton")

"""Rows keep their dtype and, unless a copy is asked for, their memory."""

import gc
import tracemalloc

import numpy as np
import oracle
import pytest
import torch

from torchknn import KNNClassifier, NeighborIndex, knn, radius
from torchknn._core import inputs
from torchknn._core.inputs import as_numbers, as_queries, as_rows, readable
from torchknn._util.one_thread import cast, take

NARROW = [torch.float16, torch.bfloat16, torch.int8]


def values(rows, dtype, seed=0):
    return (torch.randn(rows, 6, generator=torch.Generator().manual_seed(seed)) * 20).to(dtype)


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_rows_are_stored_and_searched_as_they_are(dtype):
    rows, queries = values(300, dtype), values(20, dtype, 1)
    assert as_rows("X", rows).data_ptr() == rows.data_ptr()
    model = KNNClassifier(3).fit(rows[:200], range(200)).partial_fit(rows[200:], range(200, 300))
    assert model.rows_.dtype == dtype and torch.equal(model.rows_, rows)
    expected = oracle.distances(queries.double(), rows.double()).argsort(1, kind="stable")[:, :3]
    assert model.kneighbors(queries).indices.tolist() == expected.tolist()


def test_rows_of_two_narrow_dtypes_lose_nothing():
    index = NeighborIndex(torch.tensor([[2049.0 - 2]], dtype=torch.float16))
    index.add(torch.tensor([[2.0**20]], dtype=torch.bfloat16)).add(np.int8([[-5]]))
    assert index.search([[0]], 3).distances.tolist() == [[5, 2047, 2**20]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "float16", "float32", "float64"])
def test_a_read_only_memory_map_is_not_copied(tmp_path, dtype):
    np.save(tmp_path / "rows.npy", np.eye(2000, dtype=dtype))
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    tracemalloc.start()
    rows = as_rows("X", mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows.data_ptr() == mapped.ctypes.data and peak < 1 << 20 and not mapped.flags.writeable
    assert knn(mapped[7:8], mapped[:20], 1).indices.item() == 7
    del mapped
    gc.collect()
    assert rows[-1, -1] == 1


@pytest.mark.parametrize("size", [3, 3000])
@pytest.mark.parametrize(
    "dtype", ["float16", "float32", ">f4", "float64", "longdouble", "int16", ">i8", "bool"]
)
def test_every_layout_gives_the_same_values(size, dtype):
    array = np.random.default_rng(0).integers(0, 99, (size, 200)).astype(dtype)
    unaligned = np.frombuffer(b"\0" + array.tobytes(), dtype, offset=1).reshape(array.shape)
    spread = np.broadcast_to(array[0], array.shape)
    for view in (array, array.T, array[::-1, ::2], array[:1][::-1], array[:, 3:4], unaligned, spread):
        for copy in (False, True):
            rows = as_rows("X", view, copy=copy)
            assert rows.is_contiguous() and np.array_equal(rows.numpy(), view)
            assert not (copy and np.shares_memory(rows.numpy(), view))


def test_true_is_one_however_it_is_stored():
    assert as_rows("X", np.uint8([[0, 255]]).view(bool)).tolist() == [[0, 1]]


@pytest.mark.parametrize("rows", [2, 100_000])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_the_first_value_that_is_not_finite_is_named(rows, dtype, device):
    table = torch.zeros(rows, 6, dtype=dtype, device=device)
    table[0, 0], table[0, 1] = (sign * min(torch.finfo(dtype).max, 1e300) for sign in (1, -1))
    assert torch.equal(as_rows("X", table), table)
    for value, word in [(np.nan, "NaN"), (-np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")]:
        table[-1, 4] = value
        with pytest.raises(ValueError, match=f"X has {word} in row {rows - 1}, column 4"):
            as_rows("X", table)


def test_large_values_are_kept_exactly_or_refused():
    assert as_numbers("X", np.int64([-(2**63), 2**62])).tolist() == [-(2**63), 2**62]
    for array in (np.int64([0, 2**63 - 1]), np.uint64([0, 2**64 - 1]), np.int64([0, -(2**53) - 1])):
        with pytest.raises(ValueError, match="at position 1, which float64 cannot hold"):
            as_numbers("X", array)
    assert as_numbers("X", torch.tensor([448.0]).to(torch.float8_e4m3fn)).tolist() == [448]


@pytest.mark.parametrize("dtype", [*NARROW, torch.int16, torch.int64, torch.bool])
def test_part_of_a_strided_tensor_becomes_readable(dtype):
    strided, places = values(10, dtype).T, torch.tensor([3, 0])
    part = readable(strided[1:4])
    assert part.is_contiguous() and torch.equal(part, as_rows("X", strided[1:4]))
    assert torch.equal(take(strided, places), strided[places])
    assert torch.equal(cast(strided, torch.float64), strided.double())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int16])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_many_queries_are_converted_in_parts(dtype, device, monkeypatch):
    monkeypatch.setattr(inputs, "_WORTH_LEAVING", 100)
    queries, rows = values(600, dtype).to(device)[::2, 1:], values(40, dtype, 1).to(device)[:, 1:]
    assert as_queries("X", queries, 5)[0].data_ptr() == queries.data_ptr()
    for scale in (None, "standard"):
        model = KNNClassifier(3, scale=scale, chunk_size=70).fit(rows, range(40))
        assert all(map(torch.equal, model.kneighbors(queries), model.kneighbors(queries.float())))
    assert all(map(torch.equal, radius(queries, rows, 30), radius(queries.float(), rows, 30)))

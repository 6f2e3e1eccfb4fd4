"""An index that is edited, moved and saved."""

import copy
import gc
import pickle
import sys
import weakref

import numpy as np
import oracle
import pandas as pd
import pytest
import torch

import torchknn
from torchknn import NeighborIndex
from torchknn._engines.compiled.tree import engine as tree
from torchknn._search import groups as grouping
from torchknn._search.part import Part


@pytest.mark.parametrize("seed", range(4))
def test_any_edits_equal_a_fresh_index_of_the_rows_left(engine, seed):
    random, grouped = np.random.default_rng(seed), seed == 3
    queries, pool = oracle.tied_data(900, (3, 9)[seed % 2], 12, seed)
    ids = np.arange(900) if seed == 0 else random.permutation(5000)[:900]
    groups, asked = random.integers(3, size=900), random.integers(3, size=12) if grouped else None

    def labelled(some):
        return {"ids": ids[some] if seed else None, "groups": groups[some] if grouped else None}

    left, added = np.arange(400), 400
    index = NeighborIndex(pool[:400], **labelled(left), **engine)
    for _ in range(14):
        if random.random() < 0.5:
            new = np.arange(added, added := added + random.integers(30))
            index.add(pool[new], **labelled(new))
            left = np.r_[left, new]
        else:
            gone = random.random(len(left)) < random.choice([0.01, 0.2])
            index.remove(ids[left[gone]])
            left = left[~gone]
        mask = random.random(len(left)) < 0.7 if random.random() < 0.4 else None
        visible = (True if mask is None else mask) & (asked[:, None] == groups[left] if grouped else True)
        expected = [(d, ids[left[rows]]) for d, rows in oracle.ranked(queries, pool[left], visible)]
        assert len(index) == len(left)
        oracle.check_lists(index.search(queries, 5, mask=mask, query_groups=asked), expected, 5)
        near = [(d[d <= 1], rows[d <= 1]) for d, rows in expected]
        oracle.check_ragged(index.radius(queries, 1, mask=mask, query_groups=asked), near)
    fresh = NeighborIndex(pool[left], ids=ids[left], groups=labelled(left)["groups"], engine="direct")
    assert torch.equal(index.search(None, 3).indices.cpu(), fresh.search(None, 3).indices)


def test_a_removal_shifts_no_id_and_a_removed_id_may_return():
    index = NeighborIndex(np.arange(4.0)[:, None]).remove([3, 1]).add([[1.2]]).add([[1.0]], ids=[1])
    assert index.add([[0.9]]).search([1.0], 5).indices.tolist() == [1, 5, 4, 0, 2]


def test_removed_rows_give_their_space_back():
    index = NeighborIndex(np.zeros((2000, 8)))
    for row in range(1900):
        index.remove(row)
    assert index._references.rows.rows.untyped_storage().nbytes() <= 100 * 8 * 8 * 4 / 3
    assert index.search(np.zeros(8), 2).indices.tolist() == [1900, 1901]
    with pytest.raises(ValueError, match="only 100 rows"):
        index.search(np.zeros(8), 101)
    assert len(index.remove(range(1900, 2000))) == 0 and len(index.add(np.ones((1, 8)))) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda index: index.remove([10, 99]), "ids has 99, which no row has"),
        (lambda index: index.remove([10, 14]), "ids has 14, which no row has"),
        (lambda index: index.remove([10, 10]), "ids must be distinct; got 10"),
        (lambda index: index.remove([1.5]), "ids must hold whole numbers"),
        (lambda index: index.remove(np.ma.masked_equal([10, 11], 11)), "ids has a masked value"),
        (lambda index: index.remove([True]), "ids must hold whole numbers"),
        (lambda index: index.add([[1.0], [2.0]], ids=[20, 11]), "ids has 11, which is already in use"),
        (lambda index: index.add([[1.0]], ids=[-1]), "ids must be at least 0"),
        (lambda index: index.add([[1.0]], ids=[1, 2]), "ids must have a number for each of the 1 rows"),
        (lambda index: index.add([[1.0]], groups=[1]), "groups cannot be given"),
        (lambda index: index.add([[1.0, 2.0]]), "rows must have 1 columns"),
        (lambda index: index.add([[np.nan]]), "rows has NaN"),
        (lambda index: index.add([[1e-305]]), "cosine"),
    ],
)
def test_a_failed_change_leaves_the_index_as_it_was(change, message):
    index = NeighborIndex(np.ones((5, 1)), metric="cosine", ids=range(10, 15)).remove(14)
    with pytest.raises((ValueError, TypeError), match=message):
        change(index)
    assert index.add([[1.0]]).search([1.0], 5).indices.tolist() == [10, 11, 12, 13, 15]


def test_an_empty_index_takes_the_names_and_the_dtype_of_its_first_rows():
    frame = pd.DataFrame({"a": [0, 9], "b": [9, 0]}, dtype=np.float16)
    index = NeighborIndex(np.zeros((0, 2))).add(frame)
    found = index.search(frame[["b", "a"]], torch.tensor(1))
    assert found.indices.tolist() == [[0], [1]] and found.distances.dtype == torch.float32
    assert repr(index) == "<NeighborIndex of 2 x 2, p=2, on cpu>"


def test_default_ids_never_wrap_around():
    with pytest.raises(ValueError, match="ids must be given"):
        NeighborIndex([[0.0]], ids=[2**63 - 1]).add([[1.0]])


def test_an_empty_index_takes_groups_with_its_first_rows():
    index = NeighborIndex(np.zeros((0, 1))).add([[0.0], [5.0]], groups=[1, 2])
    assert index.search([[0.0]], 2, query_groups=[2]).indices.tolist() == [[1, -1]]
    with pytest.raises(ValueError, match="groups is needed"):
        index.add([[1.0]])


def saved_and_loaded(index, folder):
    index.save(folder / "index")
    return torchknn.load(folder / "index")


@pytest.mark.parametrize(
    "duplicate",
    [saved_and_loaded, lambda x, _: pickle.loads(pickle.dumps(x)), lambda x, _: copy.deepcopy(x)],
    ids=["file", "pickle", "deepcopy"],
)
def test_an_index_comes_back_whole(tmp_path, duplicate):
    queries, rows = oracle.tied_data(60, 3, 9)
    index = NeighborIndex(rows, np.inf, groups=np.arange(60) % 2).remove([59, 4])
    twin, asked = duplicate(index, tmp_path), {"query_groups": np.arange(9) % 2}
    for each in (index, twin):
        each.add(queries[:1], groups=[0])
    assert len(twin) == 59 and all(
        map(torch.equal, twin.search(queries, 30, **asked), index.search(queries, 30, **asked))
    )


def test_a_pickle_names_nothing_private():
    index = NeighborIndex([[0.0]])
    assert b"torchknn._" not in pickle.dumps((index, index.search([0.0], 1), index.radius([0.0], 1)))


@pytest.mark.parametrize("grouped", [False, True])
def test_build_makes_the_index_that_serves_the_first_query(monkeypatch, grouped):
    queries, rows = oracle.hard_data("normal", 50_000, 3, 1)
    groups = np.arange(50_000) % 2 if grouped else None
    index, walks, walk = NeighborIndex(rows, groups=groups).build(), [], tree.walk
    monkeypatch.setattr(Part, "_engine", None)  # no engine can be built from here on
    monkeypatch.setattr(tree, "walk", lambda *arguments: walks.append(1) or walk(*arguments))
    found = index.search(queries, 10, query_groups=[1] if grouped else None)
    oracle.check_lists(found, oracle.ranked(queries, rows, groups == 1 if grouped else True), 10)
    assert len(walks) == 1


@pytest.mark.cuda
def test_an_index_moves_with_its_ids_and_removals():
    index = NeighborIndex(np.arange(9.0)[:, None], ids=range(10, 19), groups=[0] * 9).remove(10).to("cuda")
    assert index.add([[0.5]], groups=[0]).remove(11).search(
        [[0.0]], 2, query_groups=[0]
    ).indices.tolist() == [[19, 12]]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_memory_map_larger_than_the_memory_allowed(tmp_path):
    program = """
import resource, sys, numpy as np, torchknn
rows = np.lib.format.open_memmap(sys.argv[1], "w+", np.float64, (1 << 19, 128))  # 512 MB, nearly all holes
rows[[7, 400_000]] = [[1.0], [2.0]]
rows, queries = np.load(sys.argv[1], mmap_mode="r"), np.full((1, 128), 1.9)
torchknn.knn(queries, rows[:9], 1, engine="scan")
used = int(open("/proc/self/status").read().split("VmData:")[1].split()[0]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + (256 << 20), -1))
index = torchknn.NeighborIndex(rows, copy=False)
print(index.search(queries, 2).indices.tolist())
print(index.remove(range(8, 400_001)).add(queries).search(queries, 3).indices.tolist())
"""
    printed = oracle.run_python(program, arguments=[tmp_path / "rows.npy"])
    assert printed.splitlines() == ["[[400000, 7]]", "[[524288, 7, 0]]"]


def test_an_empty_sparse_index_takes_dense_rows():
    index = NeighborIndex(torch.zeros(0, 2).to_sparse()).add([[0.0, 1.0], [5.0, 0.0]])
    assert index.search([[4.0, 0.0]], 1).indices.tolist() == [[1]]


def test_an_index_made_in_inference_mode_keeps_just_the_rows_found_for_a_gradient():
    with torch.inference_mode():
        index = NeighborIndex(torch.arange(1000.0)[:, None])
    query, kept = torch.tensor([[7.25]], requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x, lambda x: x):
        distances = index.search(query, 4, max_distance=1.5).distances
    distances[:, :3].sum().backward()
    assert query.grad.item() == 1 and max(kept) <= 4


@pytest.mark.parametrize("name", ["auto", "scan", "tree"])
def test_borrowed_rows_are_not_copied_whole_for_their_groups(monkeypatch, name):
    queries, rows = oracle.tied_data(900, 20, 30)
    random, copies, subset = np.random.default_rng(0), [], Part.subset
    of_rows, asked = random.choice(4, 900, p=[0.15, 0.15, 0.15, 0.55]), np.arange(30) % 5
    monkeypatch.setattr(grouping, "_COPIED_BYTES", rows[:200].nbytes)
    monkeypatch.setattr(grouping, "_INDEXED_FROM", 1)
    monkeypatch.setattr(grouping.Grouping, "_repays_index", lambda *_: True)
    monkeypatch.setattr(
        Part, "subset", lambda *given: copies.append(weakref.ref(part := subset(*given))) or part
    )
    monkeypatch.setattr(Part, "_copy_pays", lambda *_: False)
    index = NeighborIndex(rows, groups=of_rows, copy=False, engine=name).remove([3])
    visible = (asked[:, None] == of_rows) & (np.arange(900) != 3)
    oracle.check_lists(index.search(queries, 5, query_groups=asked), oracle.ranked(queries, rows, visible), 5)
    oracle.check_ragged(
        index.radius(queries, 2, query_groups=asked), oracle.ranked(queries, rows, visible, 2)
    )
    gc.collect()
    assert sum(part().count for part in copies if part()) <= 200
    assert copies or name == "scan"


def test_an_empty_borrowed_index_owns_what_is_added():
    index = NeighborIndex(np.zeros((0, 1)), p=3, copy=False).add([[0.0]], groups=[1]).add([[5.0]], groups=[1])
    assert index.search([[4.0]], 1, query_groups=[1]).indices.tolist() == [[1]]

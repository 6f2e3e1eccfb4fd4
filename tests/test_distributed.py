"""Three real gloo processes on loopback, each of which runs `check_on_every_rank`."""

import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest import mock

import naive_vote
import numpy as np
import oracle
import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from torchknn import KNNClassifier, NeighborIndex, distributed, knn, load
from torchknn._models import tied_rows
from torchknn.distributed import ShardedClassifier, ShardedIndex


def check_searches(rank):
    queries, rows = oracle.hard_data("0/1 columns", 300, 5, 20)
    for edges in ([0, 100, 200, 300], [0, 297, 297, 300], [0, 0, 1, 300]):
        own = rows[edges[rank] : edges[rank + 1]]
        for metric in oracle.METRICS:
            index = ShardedIndex(own, **metric, chunk_size=7 + rank)
            for k in (8, 300):
                assert all(map(torch.equal, index.search(queries, k), knn(queries, rows, k, **metric)))
    assert index.search(queries[:0], 2).indices.shape == (0, 2) and len(index) == 300
    assert (
        ShardedIndex(own.astype(float) if rank == 1 else own).search(queries, 1).distances.dtype
        == torch.float64
    )


def check_questions_and_edits(rank, folder):
    queries, rows = oracle.tied_data(200, 3, 20)
    ids, groups, asked = np.arange(200)[::-1] * 3, np.arange(200) % 3, np.arange(20) % 4
    own, more = (slice(*edges[rank : rank + 2]) for edges in ([0, 90, 90, 150], [150, 151, 180, 200]))
    for named in (ids, None):

        def labelled(some, named=named):
            return {"ids": None if named is None else named[some], "groups": groups[some]}

        whole = NeighborIndex(rows[:150], **labelled(slice(150))).add(
            rows[150:], **labelled(slice(150, None))
        )
        index = ShardedIndex(rows[own], **(labelled(own) if rank != 1 else {})).add(
            rows[more], **labelled(more)
        )
        gone = np.r_[0:40, 149, 150, 199]
        for each in (whole, index):
            each.remove(gone if named is None else ids[gone])
        index.save(folder)
        loaded, mask = distributed.load(folder), np.arange(200) % 5 > 0
        left = np.setdiff1d(np.arange(200), gone)
        local = np.intersect1d(left, np.r_[own, more])
        options = {"query_groups": asked, "mask": mask[left]}
        for ours in (options, options | {"mask": mask[local]}):
            for each in (index, loaded):
                assert same(
                    each.search(queries, 30, max_distance=1, **ours),
                    whole.search(queries, 30, max_distance=1, **options),
                )
                assert same(each.radius(queries, 0.75, **ours), whole.radius(queries, 0.75, **options))
        (
            loaded.add(queries[: int(rank == 1)], groups=asked[: int(rank == 1)]),
            whole.add(queries[:1], groups=asked[:1]),
        )
        assert len(loaded) == 158
        assert same(
            loaded.search(queries, 60, query_groups=asked), whole.search(queries, 60, query_groups=asked)
        )
    for mistake, message in [
        (lambda: index.remove([0]), "ids has 0, which no row has"),
        (lambda: index.remove([50 + rank]), "ids must be the same"),
        (lambda: index.add(rows[:1], [700], [0]), "ids must be distinct"),
        (lambda: index.add(rows[:1], [(900, 50, 901)[rank]], [0]), "ids has 50, which is already in use"),
        (lambda: index.add(rows[:1], groups=[0] if rank else None), "groups must be given on every rank"),
        (lambda: distributed.load(f"{folder}-absent"), "has no shard"),
    ]:
        with pytest.raises(ValueError, match=message):
            mistake()
    with pytest.raises(OSError):
        ShardedIndex(rows[:1]).save(f"{folder}/no/such" if rank == 2 else folder)
    assert len(index) == len(distributed.load(folder)) == 157


def same(first, second):
    return all(a.dtype == b.dtype and torch.equal(a, b) for a, b in zip(first, second, strict=True))


def check_votes(rank):
    queries, rows = oracle.hard_data("one huge column", 300, 5, 20)
    labels, weights = np.repeat(["z", "m", "a", "m"], 75), np.r_[np.ones(100), np.linspace(0, 2, 200)]
    own = slice(*[0, 100, 100, 300][rank : rank + 2])
    for options in (
        {},
        {"weights": "softmax", "scale": "standard", "class_weight": "balanced", "metric": "cosine"},
    ):
        whole = KNNClassifier(9, **options).fit(rows, labels, weights)
        model = ShardedClassifier(9, **options).fit(
            rows[own], labels[own].tolist(), weights[own] if rank else None
        )
        for ours, theirs in zip(model.explain(queries), whole.explain(queries), strict=True):
            assert ours.tolist() == theirs.tolist()
        assert model.classes_.tolist() == ["a", "m", "z"]


def check_shared_ties_and_edits(rank, folder):
    random = np.random.default_rng(0)
    rows, queries = naive_vote.grid(300), naive_vote.grid(600, side=11, seed=1) / 2
    own, more = (slice(*edges[rank : rank + 2]) for edges in ([0, 150, 150, 200], [200, 201, 260, 300]))
    weights, gone = random.random(300) * (np.arange(300) > 9), np.r_[5:70, 299]
    abstaining = {"max_distance": 1.25, "outlier_label": -1, "tie_break": "nearest", "engine": "tree"}
    for classes, weighted, options in (
        (3, False, {"k": 5}),
        (100, False, {"k": 3, "ties": "first", "scale": "minmax", "unscaled": [0]}),
        (100, True, {"k": 8, "weights": "distance", "class_weight": "balanced", **abstaining}),
    ):
        labels = random.integers(classes, size=300)
        whole, model = KNNClassifier(**options), ShardedClassifier(**options)
        for each, first, then in ((whole, slice(200), slice(200, 300)), (model, own, more)):
            each.fit(rows[first], labels[first], weights[first] if weighted else None)
            each.partial_fit(rows[then], labels[then], weights[then] if weighted else None).remove(gone)
        model.save(folder)
        for each in (model, distributed.load(folder)):
            assert same(each.explain(queries), whole.explain(queries)) and each.n_samples_fit_ == 234
            assert same(each.votes(queries[:9]), whole.votes(queries[:9]))
            assert torch.equal(each.predict(queries), whole.predict(queries))
    with mock.patch.object(tied_rows, "MOST_ENTRIES", 40):
        assert torch.equal(model(queries[:8]), whole(queries[:8]))
    with pytest.raises(ValueError, match="one rank's shard"):
        load(f"{folder}/shard-0-of-3.safetensors")


def check_a_samplers_padding(rank):
    samples = TensorDataset(torch.tensor([[0.0], [1.0], [1.5], [50.0]]), torch.tensor([0, 1, 1, 2]))
    model = ShardedClassifier(3).fit(DataLoader(samples, sampler=DistributedSampler(samples, shuffle=False)))
    assert model.predict([0.0]) == 1 and model.n_samples_fit_ == 4


def check_mistakes(rank):
    rows, labels = np.eye(4), [0, 1, 0, 1]
    spoilt = rows * (np.nan if rank == 1 else 1)
    index, model = ShardedIndex(rows), ShardedClassifier(2).fit(rows, labels)
    for mistake, message in [
        (lambda: ShardedIndex(spoilt), "local_rows has NaN"),
        (lambda: ShardedIndex(rows[:, rank:]), "columns must be the same"),
        (lambda: ShardedIndex(rows, p=1 + rank), "metric must be the same"),
        (lambda: index.search(spoilt, 1), "queries has NaN"),
        (lambda: index.search(rows + rank, 1), "queries must be the same"),
        (lambda: index.search(rows, 1 + rank), "k must be the same"),
        (lambda: index.search(rows, 13), "only 12 rows"),
        (lambda: index.search(rows, 1, engine="ball" if rank == 2 else None), "engine must be"),
        (lambda: ShardedClassifier().fit(rows, labels[rank:]), "y must have one label"),
        (lambda: ShardedClassifier().fit(rows, list("abab") if rank else labels), "all numbers or all text"),
        (lambda: model.partial_fit(spoilt, labels), "X has NaN"),
        (lambda: model.remove([12]), "ids has 12, which no row has"),
        (
            lambda: ShardedClassifier(ties=("first", "share")[rank > 0]).fit(rows, labels)(rows),
            "ties must be",
        ),
        (lambda: model.predict(spoilt), "X has NaN"),
        (lambda: model.predict(rows if rank else None), "no leave-one-out"),
        (lambda: model.score(rows, labels if rank else None), "y must"),
        (lambda: model.score(rows, labels[rank:]), "y must"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            mistake()
    assert model.score(rows, labels) == 1


def check_on_every_rank(store, rank):
    dist.init_process_group("gloo", f"file://{store}", timedelta(seconds=60), 3, rank)
    for check in (check_searches, check_votes, check_a_samplers_padding, check_mistakes):
        check(rank)
    check_questions_and_edits(rank, f"{store}-shards")
    check_shared_ties_and_edits(rank, f"{store}-model")
    pair = dist.new_group([0, 2])
    if rank != 1:
        assert ShardedIndex([[rank]], pair).search([[2]], 2).indices.tolist() == [[1, 0]]
    index = ShardedIndex([[rank]])
    dist.destroy_process_group()
    assert len(index) == 3
    print("checked")


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_three_ranks(tmp_path):
    def run(rank):
        program = "import sys, test_distributed as t; t.check_on_every_rank(sys.argv[1], int(sys.argv[2]))"
        return oracle.run_python(
            program, arguments=(tmp_path / "store", rank), GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1"
        )

    with ThreadPoolExecutor(3) as pool:
        assert all(printed.endswith("checked\n") for printed in pool.map(run, range(3)))


def test_without_a_process_group():
    with pytest.raises(ValueError, match="init_process_group"):
        ShardedIndex([[0]])

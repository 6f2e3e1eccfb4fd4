"""`probe` against a plain vote, on the encoders and batches that users have."""

import sys
from collections import OrderedDict, UserDict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import oracle
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, Subset, TensorDataset

from torchknn import KNNClassifier, probe
from torchknn.distributed import ShardedClassifier

KS = (1, 3, 20)


def blobs(count=200, classes=9, columns=12):
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(count) % classes
    centres, noise = (torch.randn(rows, columns, generator=generator) for rows in (classes, count))
    return centres[labels] + 1.5 * noise, labels


X, Y = blobs()


def loaders(batch=lambda x, y: (x, y), inputs=X, labels=Y):
    """The first four fifths to train and the rest to test, in batches of any form."""
    cut = len(inputs) * 4 // 5
    parts = (slice(cut), slice(cut, None))
    return [list(map(batch, inputs[part].split(64), labels[part].split(64))) for part in parts]


def expected(embeddings, labels=Y, ks=KS, share=True):
    cut, results = len(embeddings) * 4 // 5, {}
    table, labels = (
        oracle.distances(embeddings[cut:], embeddings[:cut], metric="cosine").round(12),
        labels.numpy(),
    )
    for k in ks:
        last = np.sort(table)[:, k - 1 : k]
        left = (k - (table < last).sum(1, keepdims=True)) / (table == last).sum(1, keepdims=True)
        places = (
            (table < last) + (table == last) * left if share else table.argsort(kind="stable").argsort() < k
        )
        votes = ((places * np.exp(-table / 0.07)) @ np.eye(labels.max() + 1)[labels[:cut]]).round(14)
        ranked = (-votes).argsort(kind="stable")[:, :5]
        hits = (ranked == labels[cut:, None]) & (np.take_along_axis(votes, ranked, 1) > 0)
        results[k] = (hits[:, 0].mean(), hits.any(1).mean())
    return results


@pytest.mark.parametrize("classes", [9, 400])
def test_a_module_runs_in_eval_mode_and_gets_its_modes_back(classes):
    inputs, labels = blobs(1000, classes)
    encoder = nn.Sequential(nn.Dropout(0.9), nn.BatchNorm1d(12, eps=1e-30), nn.Tanh().eval())
    train, test = (
        DataLoader(TensorDataset(inputs[at], labels[at]), 64) for at in (slice(800), slice(800, None))
    )
    state = torch.get_rng_state()
    assert probe(encoder, train, test, KS) == expected(inputs.tanh(), labels)
    assert [module.training for module in encoder.modules()] == [True, True, True, False]
    assert not encoder[1].running_mean.any() and torch.equal(state, torch.get_rng_state())


def test_a_module_that_acts_on_a_change_of_mode_is_changed_back():
    class Merging(nn.Identity):
        merged = False

        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

    encoder = nn.Sequential(Merging(), Merging().eval())
    probe(encoder, *loaders())
    assert [(layer.training, layer.merged) for layer in encoder] == [(True, False), (False, True)]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_nested_inputs_are_moved_in_their_own_containers(device):
    Pair = namedtuple("Pair", "first rest")

    class Nested(Vision):
        def forward(self, batch):
            assert isinstance(batch, UserDict)
            return (batch["pair"].first + batch["pair"].rest[0]) * self.gain

    parts = loaders(lambda x, y: (UserDict(pair=Pair(x / 2, [x / 2, "text"])), y))
    assert probe(Nested().to(device), *parts, KS) == expected(X)
    assert parts[0][0][0]["pair"].first.is_cpu


def test_tied_rows_share_their_places():
    inputs = (X[:, :3] > 0).float() + 0.5
    shared, first = (
        probe(nn.Identity(), *loaders(inputs=inputs), KS, ties=ties) for ties in ("share", "first")
    )
    assert shared == expected(inputs) != first == expected(inputs, share=False)


def test_the_ks_that_fit_are_given():
    assert probe(nn.Identity(), *loaders()) == expected(X, ks=(10, 20, 100))
    encoder = nn.Linear(12, 2)
    with pytest.raises(ValueError, match="ks must have a value of at most 160"):
        probe(encoder, *loaders(), ks=(500, 161))
    assert encoder.training


def test_an_empty_batch_and_a_tensor_of_ks():
    train, test = ([(X[:0], Y[:0]), *part, (X[:0], [])] for part in loaders())
    assert probe(nn.Identity(), train, test, torch.tensor(KS)) == expected(X)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_an_encoder_that_reuses_its_narrow_output(dtype):
    buffer = torch.empty(64, 3, 4, dtype=dtype)
    assert probe(lambda x: buffer[: len(x)].copy_(x.view(-1, 3, 4)), *loaders(), KS) == expected(X.to(dtype))


@pytest.mark.parametrize("encoder", [torch.Tensor.tolist, lambda x: x.numpy()[:, ::-1]])
def test_embeddings_need_not_be_tensors(encoder):
    assert probe(encoder, *loaders(), KS) == expected(X)


def test_gradients_are_off_throughout():
    modes = []

    def noting(value):
        modes.append(torch.is_grad_enabled())
        return value

    probe(noting, *(map(noting, part) for part in loaders()), prepare_batch=noting, output_transform=noting)
    assert len(modes) == 16 and not any(modes) and torch.is_grad_enabled()


class DropPath(nn.Module):
    def forward(self, x):
        return x * (torch.rand(len(x), 1) < 0.5) if self.training else x


@pytest.mark.parametrize("layer", [lambda: nn.BatchNorm1d(12, eps=1e-30), nn.Dropout, DropPath])
def test_a_function_that_runs_a_module_in_training_mode_is_refused(layer):
    network = nn.Sequential(layer())
    with pytest.raises(ValueError, match=r"in training mode.*output_transform"):
        probe(lambda x: network(x), *loaders())
    assert network.training and not getattr(network[0], "num_batches_tracked", 0)
    assert probe(network.forward, *loaders(), KS) == expected(X)
    assert probe(nn.Identity(), *loaders(), KS, output_transform=network) == expected(X)
    network(X).sum().item()  # nothing is left watching
    network = nn.Sequential(layer().eval(), nn.Tanh())
    assert probe(lambda x: network(x), *loaders(), KS) == expected(X.tanh())


@pytest.mark.parametrize(
    ("batch", "prepare"),
    [
        (lambda x, y: (x, torch.arange(len(x)), y), lambda batch: (batch[0], batch[2])),
        (lambda x, y: {"image": x, "digit": y}, lambda batch: (batch["image"], batch["digit"])),
        (lambda x, y: {"image": x, "label": y, "target": y}, lambda batch: (batch["image"], batch["label"])),
        (lambda x, y: (x, (x, y)), lambda batch: batch[1]),
        (lambda x, y: (x, x.double()), None),
        (lambda x, y: (x, x[:, 0]), None),
    ],
    ids=["index", "no label key", "two label keys", "nested", "two views", "no class in common"],
)
def test_a_batch_whose_labels_are_in_doubt_is_refused(batch, prepare):
    with pytest.raises((ValueError, TypeError), match="prepare_batch"):
        probe(nn.Identity(), *loaders(batch))
    if prepare is not None:
        assert probe(nn.Identity(), *loaders(batch), KS, prepare_batch=prepare) == expected(X)


def test_fit_refuses_such_a_batch_too():
    with pytest.raises(TypeError, match="a batch of 3 items"):
        KNNClassifier(1).fit(DataLoader(TensorDataset(X, torch.arange(200), Y), 64))


class Output(OrderedDict):
    """Like Hugging Face's, a mapping whose keys are attributes too."""

    def __init__(self, **parts):
        super().__init__(parts)
        vars(self).update(parts)


class Vision(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("gain", torch.ones(12))

    def forward(self, pixel_values=None, head_mask=None, **options):
        pooled = pixel_values * self.gain
        return Output(last_hidden_state=torch.stack([pooled, pooled**2], 1), pooler_output=pooled)


class Text(nn.Module):
    def forward(self, input_ids, attention_mask=None, **options):
        assert "labels" not in options and attention_mask is not None
        return Output(last_hidden_state=input_ids, pooler_output=input_ids[:, 0, :2])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(
    "batch",
    [
        lambda x, y: (x, y),
        lambda x, y: ({"pixel_values": x}, y),
        lambda x, y: {"image": x, "label": y},
        lambda x, y: UserDict(pixel_values=x, labels=y, path=["a.png"] * len(x)),
    ],
)
def test_an_image_model_of_hugging_faces_kind(batch, device):
    encoder, parts = Vision().to(device), loaders(batch)
    assert probe(encoder, *parts, KS) == expected(X)
    assert probe(encoder, *parts, KS, output_transform=lambda out: out.last_hidden_state[:, 1]) == expected(
        X**2
    )


def test_a_text_models_tokens_are_averaged_without_the_padding():
    def batch(x, y):
        padding = torch.full((len(x), len(x) % 5 + 1, 12), torch.nan)
        tokens = torch.cat([torch.stack([2 * x, 0 * x], 1), padding], 1)
        return {"input_ids": tokens, "attention_mask": tokens[..., 0].isfinite().long(), "labels": y}

    assert probe(Text(), *loaders(batch), KS) == expected(X)


def test_an_encoder_gets_just_the_arguments_that_it_names():
    parts = loaders(lambda x, y: {"id": y, "x": x / 2, "more": x / 2, "y": y})
    for encoder in (lambda x: x, lambda x, more=None: x + more):
        assert probe(encoder, *parts, KS) == expected(X)
    with pytest.raises(AttributeError, match="with one dict; prepare_batch"):
        probe(lambda image: image.flatten(1), *parts)


def test_an_encoder_of_one_argument_gets_the_whole_mapping():
    parts = loaders(lambda x, y: ({"x": x / 2, "rest": x / 2}, y))
    assert probe(lambda x: {"sentence_embedding": x["x"] + x["rest"]}, *parts, KS) == expected(X)


@pytest.mark.parametrize(
    "encoder",
    [
        lambda x: (x, x),
        lambda x: {"logits": x},
        lambda x: {"image_embeds": x, "text_embeds": x},
        lambda x: x.T,
        lambda x: x[:, : len(x) // 8],
    ],
    ids=["tuple", "logits", "two kinds", "columns first", "widths differ"],
)
def test_an_output_whose_embeddings_are_in_doubt_is_refused(encoder):
    with pytest.raises((ValueError, TypeError), match="output_transform"):
        probe(encoder, *loaders())


def dealt(data, rank, ranks=3, shuffle=False, **options):
    return DataLoader(data, sampler=DistributedSampler(data, ranks, rank, shuffle=shuffle), **options)


@pytest.mark.parametrize("count", [3, 4, 5, 13])
@pytest.mark.parametrize("batch_size", [1, 2, 8])
def test_the_ranks_fit_each_sample_once(count, batch_size):
    data = TensorDataset(X[:count], torch.arange(count))
    models = [
        KNNClassifier(1).fit(dealt(data, rank, shuffle=True, batch_size=batch_size)) for rank in range(3)
    ]
    assert sorted(torch.cat([model.labels_ for model in models]).tolist()) == list(range(count))


def test_padding_that_cannot_be_found_is_refused():
    class Bucketed(BatchSampler):
        pass

    data = TensorDataset(X[:4], Y[:4])
    doubled = dealt(data, 2, batch_size=2, collate_fn=lambda _: (X[:4], Y[:4]))
    for loader in (
        DataLoader(data, batch_sampler=Bucketed(DistributedSampler(data, 3, 2), 2, False)),
        doubled,
    ):
        with pytest.raises(ValueError, match="padding cannot be left out"):
            KNNClassifier(1).fit(loader)


def check_on_every_rank(rank, store):
    dist.init_process_group("gloo", f"file://{store}", timedelta(seconds=60), 3, rank)
    inputs = (X[:, :3] > 0).bfloat16() + 0.5
    train, test = TensorDataset(inputs[:160], Y[:160]), TensorDataset(inputs[160:], Y[160:])
    plain = [DataLoader(data, 7) for data in (train, test)]
    shares = [dealt(data, rank, shuffle=True, batch_size=7) for data in (train, test)]
    for pair in (shares, (shares[0], plain[1]), (plain[0], shares[1])):
        assert probe(nn.Identity(), *pair, KS) == expected(inputs)
        assert probe(nn.Identity(), *pair, KS, ties="first") == expected(inputs, share=False)
    by_hand = [DataLoader(Subset(data, range(rank, len(data), 3)), 7) for data in (train, test)]
    assert probe(nn.Identity(), *by_hand, KS, group=dist.group.WORLD) == expected(inputs)
    if rank == 0:
        assert probe(nn.Identity(), *plain, KS) == expected(inputs)
    few = [Subset(data, range(2)) for data in (train, train)]
    assert probe(nn.Identity(), *(dealt(data, rank) for data in few), 2) == probe(
        nn.Identity(), *map(DataLoader, few), 2
    )
    with pytest.raises(ValueError, match="NaN"):
        probe(lambda x: x * (torch.nan if rank == 1 else 1), *shares)
    with pytest.raises(ValueError, match="group has 3 ranks"):
        probe(nn.Identity(), dealt(train, 0, ranks=2), plain[1])
    line = TensorDataset(torch.tensor([[0], [1], [1.5], [50]]), torch.tensor([0, 1, 1, 2]))
    assert ShardedClassifier(3).fit(dealt(line, rank)).predict([[0]]).tolist() == [1]
    dist.destroy_process_group()


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_three_ranks_give_the_figures_of_one(tmp_path):
    code = (
        "import runpy, sys; runpy.run_path(sys.argv[1])['check_on_every_rank'](int(sys.argv[2]), sys.argv[3])"
    )

    def run(rank):
        arguments = (__file__, rank, tmp_path / "store")
        return oracle.run_python(code + "; print('done')", arguments=arguments, GLOO_SOCKET_IFNAME="lo")

    with ThreadPoolExecutor(3) as pool:
        assert all(printed.endswith("done\n") for printed in pool.map(run, range(3)))

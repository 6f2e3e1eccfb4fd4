"""Evaluating an encoder."""

import numpy as np
import oracle
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from torchknn import datasets, probe

X = np.asarray(datasets.load_iris()[0])


@pytest.mark.parametrize("classes", [9, 400])
def test_probe(classes):
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(1000) % classes
    inputs = torch.randn(classes, 12, generator=generator)[labels] + torch.randn(
        1000, 12, generator=generator
    )
    train, test = (
        DataLoader(TensorDataset(inputs[part], labels[part]), 64) for part in (slice(800), slice(800, None))
    )
    encoder = nn.Sequential(nn.Dropout(0.9), nn.BatchNorm1d(12, eps=1e-30), nn.Tanh().eval())
    results = probe(encoder, train, test, ks=(3, 20))
    assert [module.training for module in encoder.modules()] == [True, True, True, False]
    assert not encoder[1].running_mean.any()
    table = oracle.distances(inputs[800:].tanh(), inputs[:800].tanh(), metric="cosine")
    for k in (3, 20):
        votes = np.zeros((200, classes))
        for query, rows in enumerate(table.argsort(1)[:, :k]):
            np.add.at(votes[query], labels[rows], np.exp(-table[query, rows] / 0.07))
        own = votes[np.arange(200), labels[800:]]
        place = np.where(own > 0, (votes > own[:, None]).sum(1), classes)
        assert results[k] == ((place < 1).mean(), (place < 5).mean())


def test_probe_restores_the_mode_after_an_error():
    encoder, batches = nn.Linear(2, 2), [(torch.ones(3, 2), torch.arange(3))]
    with pytest.raises(ValueError, match="k is 200"):
        probe(encoder, batches, batches)
    assert encoder.training


def test_probe_takes_an_empty_batch_and_a_tensor_of_ks():
    whole = [(torch.tensor(X), torch.arange(150) // 50)]
    padded = [*whole, tuple(part[:0] for part in whole[0])]
    assert probe(nn.Identity(), padded, padded, torch.arange(1, 3)) == probe(
        nn.Identity(), whole, whole, (1, 2)
    )

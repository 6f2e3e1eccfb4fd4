"""`probe`: the k-nearest-neighbour evaluation of an encoder."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchknn._core import vote
from torchknn._core.growing import Growing
from torchknn._core.inputs import as_rows
from torchknn._core.labels import as_labels, places_among
from torchknn._core.ranking import NeighborLists
from torchknn._search.options import Progress
from torchknn._util.devices import check_device
from torchknn._util.errors import InputTypeError
from torchknn._util.options import check_count, check_grid, check_k

from .classifier import KNNClassifier
from .loaders import row_batches

_TOP = 5


def probe(
    encoder: Callable[[Any], Tensor],
    train_loader: Iterable[Any],
    test_loader: Iterable[Any],
    ks: Iterable[int] = (10, 20, 100, 200),
    *,
    temperature: float = 0.07,
    engine: str = "auto",
    chunk_size: int | None = None,
    progress: Progress | None = None,
    device: Any = None,
) -> dict[int, tuple[float, float]]:
    """`{k: (top-1, top-5)}` accuracy, from 0 to 1, of a cosine, softmax-weighted vote on embeddings.

    Both loaders give (inputs, labels) batches. Inputs go to the encoder's device, and its outputs are
    flattened to a row each. The encoder runs in eval mode without gradients, and every submodule gets
    its mode back. The search runs on `device`, by default that of the embeddings. A class that no
    neighbour votes for is never among the top five.
    """
    sizes = [int(k) for k in check_grid("ks", ks, lambda k: check_count("ks", k))]
    running: dict[str, Any] = {"engine": engine, "chunk_size": chunk_size, "progress": progress}
    target = None if device is None else check_device(device)
    model = KNNClassifier(
        max(sizes), metric="cosine", weights="softmax", temperature=temperature, device=target, **running
    )
    with torch.no_grad(), _evaluating(encoder):
        data = model.fit(_embedded(encoder, "train_loader", train_loader))._fitted()
        check_k(max(sizes), len(data.rows))
        assert data.classes is not None
        queries, truths = None, []
        for rows, labels in _embedded(encoder, "test_loader", test_loader):
            truths.append(places_among(data.classes, as_labels(labels, len(rows))))
            queries = Growing(rows.clone()) if queries is None else queries.extended(rows)
    assert queries is not None

    def answer(found: NeighborLists, dtype: torch.dtype) -> list[Tensor]:
        codes = data.targets.take(found.rows)
        weights = model._weights_of(data, found, dtype)
        assert weights is not None
        return [vote.leaders(codes[:, :k], weights[:, :k], len(data.labels), _TOP) for k in sizes]

    truth = np.concatenate(truths)[:, None]
    hits = [
        (top.cpu().numpy() == truth) & (truth >= 0) for top in model._answer(data, queries.values, answer)
    ]
    return {
        k: (float(hit[:, 0].mean()), float(hit.any(1).mean())) for k, hit in zip(sizes, hits, strict=True)
    }


@contextmanager
def _evaluating(encoder: Any) -> Iterator[None]:
    modes = (
        [(module, module.training) for module in encoder.modules()] if isinstance(encoder, nn.Module) else []
    )
    try:
        if modes:
            encoder.eval()
        yield
    finally:
        for module, training in modes:
            module.training = training


def _embedded(encoder: Any, name: str, loader: Any) -> Iterator[tuple[Tensor, Any]]:
    tensors = chain(encoder.parameters(), encoder.buffers()) if isinstance(encoder, nn.Module) else iter(())
    first = next(tensors, None)
    for inputs, labels in row_batches(name, loader):
        output = encoder(inputs.to(first.device) if first is not None and hasattr(inputs, "to") else inputs)
        if not isinstance(output, Tensor) or output.ndim == 0:
            raise InputTypeError(
                f"encoder must return a tensor with a row for each input; got {type(output).__name__}"
            )
        yield as_rows(f"the encoder's output for a batch of {name}", output[..., None].flatten(1)), labels

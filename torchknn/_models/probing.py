"""`probe`: the k-nearest-neighbour evaluation of an encoder."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from torchknn._core.appending import Appender
from torchknn._core.inputs import result_dtype
from torchknn._core.labels import as_labels, encode, joined, places_among
from torchknn._core.metric import Metric
from torchknn._core.weighting import Weighting
from torchknn._search.chunks import Results
from torchknn._search.options import Progress, SearchOptions
from torchknn._search.ranks import Ranks
from torchknn._search.searcher import Searcher
from torchknn._util.devices import check_device, move, working_bytes
from torchknn._util.eager import uncompiled
from torchknn._util.errors import Argument, InputError
from torchknn._util.options import check_choice, check_count, check_grid, check_positive

from .encoders import Encoder
from .loaders import batches, distributed_sampler, unpadded
from .sweep import Sweep
from .voters import TIES, Voters

_TOP = 5


class _Embedded(NamedTuple):
    rows: Tensor
    labels: np.ndarray


@uncompiled
def probe(
    encoder: Callable[..., Any],
    train_loader: Iterable[Any],
    test_loader: Iterable[Any],
    ks: Iterable[int] = (10, 20, 100, 200),
    *,
    prepare_batch: Callable[[Any], tuple[Any, Any]] | None = None,
    output_transform: Callable[[Any], Any] | None = None,
    temperature: float = 0.07,
    ties: str = "share",
    group: Any = None,
    engine: str = "auto",
    chunk_size: int | None = None,
    progress: Progress | None = None,
    device: Any = None,
) -> dict[int, tuple[float, float]]:
    """Score an encoder by a cosine, softmax-weighted vote of the nearest training embeddings.

    If a loader has a `DistributedSampler`, every rank must make the call, and all get one process's figures.

    Args:
        encoder: A module, a method of one, or a function. It runs without gradients and in eval mode, and
            every submodule gets its mode back. Inputs are moved to a module's device.
        train_loader: Batches of (inputs, labels), or mappings with the labels under "labels" or "label".
        test_loader: Batches of the same kind, to be scored.
        ks: The numbers of neighbours. Those above the number of training samples are left out.
        prepare_batch: Gives the (inputs, labels) of a batch of any other form.
        output_transform: Gives the (samples, ...) embeddings in the encoder's output, which are flattened.
            A tensor and a Hugging Face output need none.
        temperature: A neighbour at distance d votes with exp(-d / temperature).
        ties: "share" splits the last places among the rows tied for them; "first" takes the earliest rows.
        group: The process group, if not the default one. With loaders that have no `DistributedSampler`, it
            says that each rank's hold its own share of the samples.
        engine, chunk_size, progress: As in `knn`.
        device: Where the embeddings are kept and searched; by default, where the encoder gives them.

    Returns:
        `{k: (top-1, top-5)}` accuracies, from 0 to 1. A class with no vote is never among the top five.

    Example:
        >>> import torch, torchknn
        >>> train = [(torch.tensor([[1.0, 0.0], [0.9, 0.1], [0.0, 1.0]]), ["east", "east", "north"])]
        >>> test = [(torch.tensor([[1.0, 0.2], [0.8, 0.6]]), ["east", "north"])]
        >>> torchknn.probe(torch.nn.Identity(), train, test, ks=(1, 3, 20))
        {1: (0.5, 0.5), 3: (0.5, 1.0)}
    """
    loaders = {"train_loader": train_loader, "test_loader": test_loader}
    samplers = [distributed_sampler(loader) for loader in loaders.values()]
    ranks = _ranks(samplers, group, device)
    together = nullcontext if ranks is None else ranks.together
    with together():
        sizes = [int(k) for k in check_grid("ks", ks, lambda k: check_count("ks", k))]
        weighting = Weighting("softmax", check_positive("temperature", temperature))
        check_choice("ties", ties, TIES)
        options = SearchOptions(engine, chunk_size, progress).check()
        target = None if device is None else check_device(device)
        running = Encoder(encoder, prepare_batch, output_transform)
    with together(), running.evaluating():
        train, test = (_embedded(running, name, loader, target) for name, loader in loaders.items())
    if ranks is not None:
        ranks.agree(ks=sizes, temperature=temperature, ties=ties)
        if samplers[0] is not None or samplers[1] is None:
            train = _gathered(train, samplers[0], ranks)
    with together(), torch.no_grad():
        if min(sizes) > len(train.rows):
            needed = f"a value of at most {len(train.rows)}, the number of training samples"
            raise InputError(Argument("ks"), f" must have {needed}; got {sizes}")
        sizes = [k for k in sizes if k <= len(train.rows)]
        counts = _scored(train, test, sizes, weighting, ties, options)
    tested, known, *hits = counts if ranks is None else np.sum(ranks.share(counts), 0).tolist()
    if not tested:
        raise InputError(Argument("test_loader"), " must have at least one sample; got none")
    if not known:
        raise InputError(
            Argument("test_loader"),
            f" has {tested} samples, and none has a label of the training set; if the labels are not the "
            "second item of a batch, pass ",
            Argument("prepare_batch"),
        )
    return {k: (hits[at] / tested, hits[len(sizes) + at] / tested) for at, k in enumerate(sizes)}


def _embedded(encoder: Encoder, name: str, loader: Any, device: torch.device | None) -> _Embedded:
    """A copy of the embeddings and labels of a loader's samples."""
    store, labels, like = Appender(), [], None
    for batch, padded in batches(name, loader):
        rows, given = encoder.embed(name, batch)
        labels.append(unpadded(name, _labels(name, given, len(rows)), padded))
        rows = unpadded(name, rows, padded)
        rows = rows if device is None else move(rows, device)
        like = rows[:0].clone() if like is None else like
        _check_width(like, rows)
        if rows.dtype != like.dtype and (wide := result_dtype(like, rows)) != like.dtype:
            store.add(store.take().to(wide))
            like = like.to(wide)
        store.add(rows.to(like, copy=True))  # an encoder may use one buffer for every batch
    return _Embedded(store.take(), joined(labels))


def _labels(name: str, given: Any, count: int) -> np.ndarray:
    try:
        return as_labels(given, count, f"a batch of {name}").copy()  # a worker's tensor holds a file open
    except InputError as error:
        hints = Argument("prepare_batch"), " picks the labels, and ", Argument("output_transform")
        raise InputError(error.message, "; ", *hints, " the rows of embeddings") from None


def _check_width(earlier: Tensor, rows: Tensor) -> None:
    if earlier.shape[1] != rows.shape[1]:
        raise InputError(
            Argument("encoder"),
            f" gave embeddings of {earlier.shape[1]} values, then of {rows.shape[1]}; to pool them, pass ",
            Argument("output_transform"),
        )


def _scored(
    train: _Embedded, test: _Embedded, ks: list[int], weighting: Weighting, ties: str, options: SearchOptions
) -> list[int]:
    """The test samples, those of a known class, the top-1 hits at each k, and the top-5 hits at each k."""
    _check_width(train.rows, test.rows)
    classes, codes = encode(train.labels)
    truth, metric = places_among(classes, test.labels), Metric.named("cosine", 2.0)
    voters = Voters(
        torch.from_numpy(codes).to(train.rows.device), len(classes), metric, share=ties == "share"
    )
    results = Results(len(truth), train.rows.device)
    for chunk, poll in voters.polls(
        Searcher(train.rows, metric).search(test.rows, voters.request(max(ks)), options)
    ):
        results.add(chunk, *(count.leaders(_TOP) for count in Sweep(voters, poll, ks).counts(weighting)))
    known = truth >= 0
    hits = [(leaders.cpu().numpy() == truth[:, None])[known] for leaders in results.tensors]
    return [len(truth), int(known.sum()), *(int(hit[:, :top].sum()) for top in (1, _TOP) for hit in hits)]


def _ranks(samplers: list[Any], group: Any, device: Any) -> Ranks | None:
    """The ranks that share the samples. With plain loaders, one rank may well be probing by itself."""
    shares = {sampler.num_replicas for sampler in samplers if sampler is not None}
    if group is None and not (shares and dist.is_available() and dist.is_initialized()):
        return None
    ranks = Ranks(group, "cpu" if device is None else device)
    if shares - {ranks.size}:
        found = f" has {ranks.size} ranks, but a DistributedSampler deals to {max(shares - {ranks.size})}"
        raise InputError(Argument("group"), found, "; pass the group of the ranks that it deals to")
    return ranks


def _gathered(own: _Embedded, sampler: Any, ranks: Ranks) -> _Embedded:
    """All the ranks' samples, in the data set's order if a sampler tells it, and else in rank order."""
    rows, count = own.rows, len(own.rows)
    ranks.agree(embeddings=f"{rows.shape[1]} values of {rows.dtype}")
    numbers = np.array([] if sampler is None else list(sampler), np.int64)[:count]
    labels, numbered = zip(
        *ranks.share((own.labels, np.pad(numbers, (0, count - len(numbers))))), strict=True
    )
    order = np.concatenate(numbered).argsort(kind="stable")
    places = torch.from_numpy(order.argsort()).to(rows.device).split(list(map(len, labels)))
    with ranks.together():
        whole = rows.new_empty((len(order), rows.shape[1]))
    row_bytes = rows.shape[1] * rows.element_size()
    step = max(1, working_bytes(torch.device("cpu")) // (row_bytes * ranks.size))
    for start in range(0, max(map(len, places)), step):
        parts = ranks.gather_uneven(rows[start : start + step].flatten().view(torch.uint8))
        for theirs, part in zip(places, parts, strict=True):
            whole.view(torch.uint8)[theirs[start : start + step]] = part.view(-1, row_bytes)
    return _Embedded(whole, joined(list(labels))[order])

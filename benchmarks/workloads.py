"""The data that the benchmarks run on."""

import gzip
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


class Data(NamedTuple):
    rows: np.ndarray
    labels: np.ndarray
    queries: np.ndarray
    truth: np.ndarray


class Workload(NamedTuple):
    """`load` raises OSError where the data is absent. `target` is a ratio to the fastest peer."""

    name: str
    load: Callable[[], Data]
    k: int
    p: float = 2.0
    metric: str = "minkowski"
    target: float = 2.0


def split(features: np.ndarray, labels: np.ndarray) -> Data:
    """A seeded shuffle, with a fifth of the rows as queries."""
    train, test = np.split(np.random.default_rng(0).permutation(len(labels)), [len(labels) * 4 // 5])
    codes = np.unique(labels, return_inverse=True)[1]
    return Data(
        features[train].astype(np.float32), codes[train], features[test].astype(np.float32), codes[test]
    )


def normal(rows: int, columns: int, queries: int) -> Callable[[], Data]:
    def load() -> Data:
        random = np.random.default_rng(0)
        values, labels = (
            random.standard_normal((rows + queries, columns), np.float32),
            random.integers(10, size=rows + queries),
        )
        return Data(values[:rows], labels[:rows], values[rows:], labels[rows:])

    return load


def skin() -> Data:
    from torchknn.datasets import load_skin

    return split(*map(np.asarray, load_skin()[:2]))


def fashion(queries: int = 10_000) -> Data:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(
            gzip.decompress((FASHION / f"{name}-ubyte.gz").read_bytes()), np.uint8, offset=header
        )

    images = [
        read(f"{part}-images-idx3", 16).reshape(-1, 784).astype(np.float32) for part in ("train", "t10k")
    ]
    labels = [read(f"{part}-labels-idx1", 8).astype(np.int64) for part in ("train", "t10k")]
    return Data(images[0], labels[0], images[1][:queries], labels[1][:queries])


def table_path(name: str) -> Path:
    return Path(os.environ.get("TORCHKNN_DATA", ".")) / "tables" / name


def letter() -> Data:
    cells = np.loadtxt(table_path("letter-recognition.data"), delimiter=",", dtype=str)
    return split(cells[:, 1:].astype(np.float32), cells[:, 0])


def optdigits() -> Data:
    train, test = (
        np.loadtxt(table_path(f"optdigits.{end}"), np.float32, delimiter=",") for end in ("tra", "tes")
    )
    return Data(train[:, :-1].copy(), train[:, -1].astype(int), test[:, :-1].copy(), test[:, -1].astype(int))


CPU = [
    Workload("skin", skin, 17, target=3),
    Workload("skin p=1", skin, 17, p=1, target=3),
    Workload("normal 1M x 3", normal(1_000_000, 3, 100_000), 10),
    Workload("normal 100k x 16", normal(100_000, 16, 10_000), 10),
    Workload("normal 100k x 128", normal(100_000, 128, 5_000), 10, target=2.5),
    Workload("normal 50k x 768", normal(50_000, 768, 2_000), 10, target=3),
    Workload("normal 50k x 768 cosine", normal(50_000, 768, 2_000), 10, metric="cosine", target=3),
    Workload("Fashion-MNIST", fashion, 5, target=6),
    Workload("Fashion-MNIST p=1", lambda: fashion(500), 5, p=1, target=3),
    Workload("normal 100k x 64 p=1", normal(100_000, 64, 1_000), 10, p=1),
    Workload("normal 100k x 64 p=inf", normal(100_000, 64, 1_000), 10, p=np.inf),
    Workload("normal 100k x 64 p=3", normal(100_000, 64, 1_000), 10, p=3),
    Workload("normal 100k x 128 k=200", normal(100_000, 128, 5_000), 200),
    Workload("Letter", letter, 5),
    Workload("Letter k=200", letter, 200),
    Workload("Optical Digits", optdigits, 5),
]

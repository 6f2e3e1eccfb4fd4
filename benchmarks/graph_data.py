"""Real wide data for neighbour graphs. A loader raises OSError or ImportError if its source is absent."""

import math
from itertools import product

import numpy as np

from .workloads import fashion

_WORD_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def images() -> np.ndarray:
    """All 70,000 images of Fashion-MNIST."""
    data = fashion()
    return np.concatenate([data.rows, data.queries])


def principal_coordinates(count: int) -> np.ndarray:
    """The images on their first 50 principal axes. Beyond 70,000, they are shifted by up to two pixels."""
    pixels = images()
    mean = pixels.mean(0)
    centred = pixels - mean
    axes = np.linalg.eigh(centred.T @ centred)[1][:, :-51:-1]
    shifts = sorted(product(range(-2, 3), repeat=2), key=lambda shift: np.hypot(*shift))
    padded = np.pad(pixels.reshape(-1, 28, 28), ((0, 0), (2, 2), (2, 2)))
    parts = [
        (padded[:, 2 + down : 30 + down, 2 + right : 30 + right].reshape(-1, 784) - mean) @ axes
        for down, right in shifts[: math.ceil(count / len(pixels))]
    ]
    return np.concatenate(parts)[:count]


def word_embeddings(count: int) -> np.ndarray:
    """A seeded sample of a multilingual model's word embeddings, at unit length. It is downloaded once."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(_WORD_MODEL, "model.safetensors"), "numpy") as weights:
        table = weights.get_tensor("embeddings.word_embeddings.weight")
    rows = table[np.random.default_rng(0).choice(len(table), count, replace=False)]
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)

"""The sweep's cases for `torchknn.sklearn`: each class on 100,000 rows, fitted and then asked."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .cases import LIBRARIES, Case, blobs

ROWS, QUERIES = 100_000, 10_000
METHODS = {
    "NearestNeighbors": "kneighbors",
    "KNeighborsClassifier": "predict",
    "KNeighborsRegressor": "predict",
    "RadiusNeighborsClassifier": "predict",
    "RadiusNeighborsRegressor": "predict",
    "KNeighborsTransformer": "transform",
    "RadiusNeighborsTransformer": "transform",
    "LocalOutlierFactor": None,  # its fit searches every row among the others
}
IN_INTELEX = ("NearestNeighbors", "KNeighborsClassifier", "KNeighborsRegressor", "LocalOutlierFactor")


def _class(library: str, name: str) -> Any:
    return partial(getattr(importlib.import_module(LIBRARIES.get(library, library)), name), n_jobs=-1)


def _radius(rows: np.ndarray, queries: np.ndarray) -> float:
    """A radius within which a typical query finds 30 rows."""
    reaches = [np.partition(np.linalg.norm(rows - query, axis=1), 30)[30] for query in queries[:9]]
    return float(np.median(reaches))


def estimator(name: str, columns: int) -> Case:
    """A class against the same class of the peer that is the faster at it."""

    def side(library: str) -> Callable[[], object]:
        data, options = blobs(ROWS, columns, QUERIES, np.float64), dict[str, Any]()
        if name.startswith("Radius"):
            options["radius"] = _radius(data.rows, data.queries)
        if name == "RadiusNeighborsClassifier":
            options["outlier_label"] = 0
        labels, method = data.labels + 0.5 if name.endswith("Regressor") else data.labels, METHODS[name]
        make = partial(_class(library, name), **options)
        if method is None:
            return lambda: make().fit(data.rows)
        return lambda: getattr(make().fit(data.rows, labels), method)(data.queries)

    peer = "intelex" if name in IN_INTELEX else "scikit-learn"
    title = f"torchknn.sklearn.{name}, {ROWS:,} x {columns}"
    return Case(title, (peer,), lambda: [partial(side, library) for library in ("torchknn.sklearn", peer)])


def tf_idf(documents: int, words: int = 50_000, length: int = 80) -> Any:
    """Made-up documents, whose words follow Zipf's law: half in common use, half of one of 100 topics."""
    from scipy.sparse import csr_matrix
    from sklearn.feature_extraction.text import TfidfTransformer

    random = np.random.default_rng(1)
    owners = np.repeat(np.arange(documents), random.geometric(1 / length, documents))
    ranks = (words ** random.random(len(owners))).astype(np.int64)
    topics = random.integers(100, size=documents)[owners] * (random.random(len(owners)) < 0.5)
    counts = csr_matrix((np.ones(len(owners)), (owners, (ranks + topics * 487) % words)), (documents, words))
    return TfidfTransformer().fit_transform(counts)


def text_search(queries: int) -> Case:
    """Cosine search on TF-IDF, which intelex leaves to scikit-learn."""

    def side(library: str) -> Callable[[], object]:
        table, make = tf_idf(ROWS + queries), _class(library, "NearestNeighbors")
        rows, asked = table[:ROWS], table[ROWS:]
        return lambda: make(n_neighbors=10, metric="cosine").fit(rows).kneighbors(asked)

    title = f"torchknn.sklearn, cosine on TF-IDF, {ROWS:,} documents, {queries:,} queries"
    sides = "torchknn.sklearn", "scikit-learn"
    return Case(title, sides[1:], lambda: [partial(side, library) for library in sides])


CASES = [*(estimator(name, columns) for columns in (3, 50) for name in METHODS), text_search(1_000)]

"""The jobs of `benchmarks.stress`: how each feature is run, checked, and how much memory it may hold."""

import gc
import io
import json
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import torchknn

from .cases import blobs
from .comparing import Search
from .stress_oracle import distances_of, lists_are_right, means_are_right, sample

ALL = 1 << 40
"""The k of a search for all the rows within a radius."""


class Job(NamedTuple):
    """`run` may be stopped and started again. It may hold `held` bytes: its index, copies and results."""

    run: Callable[[], Any]
    is_right: Callable[[Any], bool]
    held: float
    longest_wait: float = 1.0

    @property
    def megabytes(self) -> float:
        return self.held / 2**20


def index_bytes(rows: Any) -> int:
    """An inverted index, a tree or a screen, as docs/performance.md gives them."""
    if not isinstance(rows, np.ndarray):
        return 12 * rows.nnz + 32 * rows.shape[0]
    return rows.size * (12 if rows.shape[1] <= 24 else 1) + 32 * len(rows)


def _asked(search: Search) -> int:
    return (search.rows if search.queries is None else search.queries).shape[0]


def _ragged(values: Any, offsets: Any) -> Callable[[int], Any]:
    return lambda query: values[offsets[query] : offsets[query + 1]]


def searching(search: Search, each: int | None = None, **options: Any) -> Job:
    """A search of an index that borrows its rows: for k rows, or for about `each` within the radius."""
    index = torchknn.NeighborIndex(
        search.rows, search.p, search.metric, groups=search.groups, copy=False, **options
    )
    filters = {"mask": search.mask, "query_groups": search.query_groups}
    held = index_bytes(search.rows) + _asked(search) * (each or search.k) * (8 + search.rows.dtype.itemsize)
    held += (40 + 12) * search.rows.shape[0] * (search.metric == "haversine")  # five float64; a third column
    if each is None:
        run = partial(index.search, search.queries, search.k, max_distance=search.radius, **filters)
        return Job(run, lambda found: lists_are_right(search, found.indices.__getitem__), held)
    return Job(
        partial(index.radius, search.queries, search.radius, **filters),
        lambda found: lists_are_right(search._replace(k=ALL), _ragged(*found[1:])),
        held,
    )


def clouds(search: Search, count: int) -> Job:
    rows, k = len(search.rows) // count, search.k
    search = search._replace(groups=np.arange(count).repeat(rows))

    def is_right(found: Any) -> bool:
        return lists_are_right(
            search, lambda query: found.indices[divmod(query, rows)] + query // rows * rows
        )

    run = partial(torchknn.knn, None, search.rows.reshape(count, rows, -1), k)
    return Job(run, is_right, index_bytes(search.rows) + 12 * k * count * rows)


def edges(search: Search, each: int, name: str, **options: Any) -> Job:
    def is_right(found: Any) -> bool:
        return lists_are_right(search, lambda query: found[0][found[1] == query])

    run = partial(getattr(torchknn.graph, name), torch.from_numpy(search.rows), **options)
    return Job(run, is_right, index_bytes(search.rows) + 24 * each * len(search.rows))


def _edited(held: Any, search: Search, add: Callable[[slice], Any], ask: Callable[[], Any]) -> Any:
    """Grow to all the rows in ten steps and remove the masked ones, or go on from where that stopped."""
    step, gone = len(search.rows) // 20, np.flatnonzero(~search.mask)  # type: ignore[operator]
    while held() % step == 0 and held() < len(search.rows):
        add(slice(held(), held() + step))
        ask()
    return gone if held() == len(search.rows) else gone[:0]


def index_edits(search: Search) -> Job:
    """The id of a row is three times its number."""
    rows, ids = search.rows, np.arange(len(search.rows)) * 3
    index = torchknn.NeighborIndex(rows[: len(rows) // 2], ids=ids[: len(rows) // 2])

    def run() -> Any:
        ask = partial(index.search, search.queries, search.k)
        index.remove(3 * _edited(index.__len__, search, lambda some: index.add(rows[some], ids[some]), ask))
        return ask().indices

    held = 2 * (rows.nbytes + index_bytes(rows))
    return Job(run, lambda found: lists_are_right(search, lambda query: found[query] // 3), held)


def model_edits(search: Search) -> Job:
    rows, labels = search.rows, np.random.default_rng(2).integers(2, size=len(search.rows))
    model = torchknn.KNNClassifier(search.k).fit(rows[: len(rows) // 2], labels[: len(rows) // 2])

    def run() -> Any:
        ask = partial(model.predict_proba, search.queries)
        add = lambda some: model.partial_fit(rows[some], labels[some])  # noqa: E731
        model.remove(_edited(lambda: model.n_samples_fit_, search, add, ask))
        return ask()[:, 1]

    held = 2 * (rows.nbytes + labels.nbytes + index_bytes(rows))
    return Job(run, lambda found: means_are_right(search, labels, found.__getitem__), held)


def saving(search: Search) -> Job:
    """After Ctrl-C, the file must be the old one or the new one, whole. It waits for the write to end."""
    index = torchknn.NeighborIndex(search.rows)
    index.save("index")

    def run() -> Any:
        torchknn.load("index")
        index.save("index")
        return torchknn.load("index")

    def is_right(loaded: Any) -> bool:
        return lists_are_right(search, loaded.search(search.queries, search.k).indices.__getitem__)

    return Job(run, is_right, search.rows.nbytes, longest_wait=5.0)


def voting(search: Search, kind: str = "Classifier") -> Job:
    labels = np.random.default_rng(2).integers(2, size=len(search.rows))
    model = getattr(torchknn, f"KNN{kind}")(search.k).fit(search.rows, labels)

    def is_right(found: Any) -> bool:
        return means_are_right(search, labels, found.reshape(len(found), -1)[:, -1].__getitem__)

    run = partial(model.predict if kind == "Regressor" else model.predict_proba, search.queries)
    return Job(run, is_right, index_bytes(search.rows) + 8 * _asked(search))


def probing(rows: int, queries: int, classes: int) -> Job:
    """The oracle gives some queries the label of their nearest row; the rest have one that no row has."""
    data = blobs(rows, 384, queries, classes=classes)
    search, truth = Search(data.rows - 128, data.queries - 128, metric="cosine"), np.full(queries, -1)
    for query in (known := sample(queries)):
        truth[query] = data.labels[distances_of(search, query).argmin()]
    train, test = (
        list(zip(torch.from_numpy(x).split(500), torch.from_numpy(y).split(500), strict=True))
        for x, y in ((search.rows, data.labels), (search.queries, truth))
    )
    run = partial(torchknn.probe, torch.nn.Identity(), train, test, (1, 20, 200))
    held = search.rows.nbytes + search.queries.nbytes + index_bytes(search.rows)
    return Job(run, lambda found: found[1][0] == len(known) / queries, held)


def tuning(rows: int, classes: int, score: str = "accuracy") -> Job:
    """Leave-one-out. The oracle is SciPy's k-d tree, at k=1."""
    from scipy.spatial import KDTree

    points, labels, _, _ = blobs(rows, 4, 0, np.float64, classes)

    def is_right(found: Any) -> bool:
        nearest = KDTree(points).query(points, 2)[1][:, 1]
        return {trial.accuracy for trial in found.results if trial.k == 1} == {
            np.mean(labels[nearest] == labels)
        }

    run = partial(torchknn.tune, points, labels, ps=[2], scales=[None], score=score)
    shares = rows * 30 * min(classes / 2, 15) * (score == "auc")  # that differ, over the 30 values of k
    return Job(run, is_right, index_bytes(points) + 12 * shares)


def estimator(name: str, search: Search, each: int, **options: Any) -> Job:
    """A class of `torchknn.sklearn`, fitted and then asked."""
    made = getattr(torchknn.sklearn, name)(**options)
    labels, held = np.random.default_rng(2).integers(2, size=len(search.rows)), index_bytes(search.rows)
    if name.endswith("Transformer"):
        return Job(
            lambda: made.fit(search.rows).transform(search.queries),
            lambda graph: lists_are_right(search, _ragged(graph.indices, graph.indptr)),
            held + 16 * each * len(search.queries),
        )
    method = made.predict if name.endswith("Regressor") else lambda some: made.predict_proba(some)[:, 1]
    return Job(
        lambda: made.fit(search.rows, labels) and method(search.queries),
        lambda found: means_are_right(search, labels, found.__getitem__),
        held + labels.nbytes + 16 * len(search.queries),
    )


def outlier_factors(search: Search) -> Job:
    """scikit-learn's own `fit` holds the lists, and two more tables of their size."""

    def is_right(made: Any) -> bool:
        from sklearn.neighbors import LocalOutlierFactor

        near = np.argsort(distances_of(search, 0))[:20_000]  # all that bears on the first row's factor
        stock = LocalOutlierFactor(search.k).fit(search.rows[np.append(0, near)])
        return bool(np.isclose(made.negative_outlier_factor_[0], stock.negative_outlier_factor_[0]))

    run = partial(torchknn.sklearn.LocalOutlierFactor(search.k).fit, search.rows)
    return Job(run, is_right, index_bytes(search.rows) + 32 * search.k * len(search.rows))


def command(line: str, rows: int, columns: int, regress: bool = False) -> Job:
    """`eval` holds a table as it was read, as columns, and as the matrices of its split and its models."""
    import matplotlib.pyplot  # noqa: F401
    import polars as pl

    from torchknn_cli.main import app

    points, labels, _, _ = blobs(rows, columns, 0, np.float64, classes=2)
    points, labels = points.round(3), labels + points[:, 0].round(3) / 100 if regress else labels
    pl.DataFrame({f"x{at}": column for at, column in enumerate(points.T)} | {"y": labels}).write_csv(
        "table.csv"
    )
    words = f"eval table.csv --label y --scale none --json --predictions tested.csv {line}".split()

    def run() -> Any:
        gc.collect()  # a real command starts with nothing of an earlier one
        with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()) as notes:
            status = app(words, standalone_mode=False)
        if status:
            raise KeyboardInterrupt if status == 130 else RuntimeError(notes.getvalue())
        return json.loads(printed.getvalue())

    def is_right(report: Any) -> bool:
        tested = pl.read_csv("tested.csv")
        numbers, training = tested["row"].to_numpy(), np.ones(rows, bool)
        training[numbers] = False
        found = tested["prediction" if regress else "probability_1"]
        written = all(Path(word).stat().st_size for word in words if "." in word)
        right = means_are_right(Search(points, points[numbers], 5, mask=training), labels, found.__getitem__)
        return right and written and report["n_test"] == len(tested)

    models = 1 + ("--boundary" in words)
    return Job(run, is_right, 8 * points.nbytes + models * index_bytes(points))

"""The cases of the sweep. A side is a function that prepares, and returns the call to be timed."""

import importlib
import itertools
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, chdir, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import contenders, workloads
from .workloads import Data, Workload

Side = Callable[[], Callable[[], object]]
LIBRARIES = {"scikit-learn": "sklearn.neighbors", "intelex": "sklearnex.neighbors"}


class Case(NamedTuple):
    name: str
    peers: tuple[str, ...]
    make: Callable[[], list[Side]]

    def sides(self) -> AbstractContextManager[list[Side]]:
        return _in_scratch_folder(self.make)


@contextmanager
def _in_scratch_folder(make: Callable[[], list[Side]]) -> Iterator[list[Side]]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield make()


def blobs(rows: int, columns: int, queries: int, dtype: Any = np.float32, classes: int = 10) -> Data:
    """Overlapping clusters with columns of unequal spread; a label mostly follows its cluster."""
    random = np.random.default_rng(1)
    cluster = random.integers(50, size=rows + queries)
    values = random.standard_normal((len(cluster), columns), np.float32)
    values += random.standard_normal((50, columns), np.float32)[cluster] * 2
    values = (values * random.uniform(4, 12, columns).astype(np.float32) + 128).clip(0, 255).astype(dtype)
    labels = (
        cluster + random.integers(1 + classes // 5, size=len(cluster)) * (1 + (classes > 50) * 49)
    ) % classes
    return Data(values[:rows], labels[:rows], values[rows:], labels[rows:])


def _ours(name: str) -> Any:
    return getattr(importlib.import_module("torchknn"), name)


def _theirs(peer: str, name: str = "KNeighborsClassifier") -> Any:
    return partial(getattr(importlib.import_module(LIBRARIES[peer]), name), n_jobs=-1)


def search(
    shape: tuple[int, int, int], k: int, *peers: str, dtype: Any = np.float32, reused: bool = False
) -> Case:
    """`knn`, or a search of a `NeighborIndex` that is already built."""

    def side(name: str) -> Callable[[], object]:
        data = blobs(*shape, dtype)

        def fit() -> Callable[[Any], Any]:
            if name != "torchknn":
                return contenders.CPU[name](Workload("", blobs, k), data.rows, data.labels).neighbors
            return partial(
                _ours("NeighborIndex")(data.rows).search
                if reused
                else partial(_ours("knn"), references=data.rows),
                k=k,
            )

        return partial(fit(), data.queries) if reused else lambda: fit()(data.queries)

    name = f"{'NeighborIndex.search' if reused else 'knn'} {_shape(shape, k)} {np.dtype(dtype)}"
    return Case(name, peers, lambda: [partial(side, name) for name in ("torchknn", *peers)])


def model(
    shape: tuple[int, int, int],
    k: int,
    note: str = "",
    *,
    kind: str = "Classifier",
    method: str = "predict",
    data: Callable[..., Data] = blobs,
    wrapper: bool = False,
    **options: Any,
) -> Case:
    """`fit` and a `method` of a model, or of its scikit-learn wrapper."""

    def side(peer: str | None) -> Callable[[], object]:
        rows, labels, queries, _ = data(*shape)
        if peer is None and not wrapper:
            make = partial(_ours(f"KNN{kind}"), k, **options)
        else:
            estimator = (
                _theirs(peer, f"KNeighbors{kind}") if peer else getattr(_ours("sklearn"), f"KNeighbors{kind}")
            )
            make = partial(
                estimator, k, **{name: value for name, value in options.items() if name != "scale"}
            )
            if "scale" in options:
                from sklearn.pipeline import make_pipeline
                from sklearn.preprocessing import StandardScaler

                make = partial(make_pipeline, StandardScaler(), make())
        return lambda: getattr(make().fit(rows, labels), method)(queries)

    name = f"{'sklearn.KNeighbors' if wrapper else 'KNN'}{kind}.{method} {_shape(shape, k)} {note}".strip()
    return Case(name, tuple(LIBRARIES), lambda: [partial(side, peer) for peer in (None, *LIBRARIES)])


def _shape(shape: tuple[int, int, int], k: int) -> str:
    return f"{shape[0]:,} x {shape[1]}, {shape[2]:,} q, k={k}"


def _frames(*shape: int) -> Data:
    import pandas as pd

    rows, labels, queries, truth = blobs(*shape, np.float64)
    frame = partial(pd.DataFrame, columns=[f"x{column}" for column in range(shape[1])])
    return Data(frame(rows), pd.Series(labels).map("class {}".format), frame(queries), truth)


def one_point() -> list[Side]:
    def side(make: Callable[[], Any]) -> Callable[[], object]:
        rows, labels, queries, _ = workloads.skin()
        fitted, points = make()(17).fit(rows, labels), itertools.cycle(queries[:, None])
        return lambda: fitted.predict(next(points))

    return [partial(side, make) for make in (lambda: _ours("KNNClassifier"), _single_threaded)]


def _single_threaded() -> Any:
    return partial(_theirs("scikit-learn"), n_jobs=None)  # threads would only slow one query down


def tuning(load: Callable[[], Data]) -> list[Side]:
    def ours() -> Callable[[], object]:
        return partial(_ours("tune"), *everything(), ps=[2], scales=[None], folds=5)

    def theirs() -> Callable[[], object]:
        from sklearn.model_selection import GridSearchCV

        grid = {"n_neighbors": range(1, 31), "weights": ["uniform", "distance"]}
        return partial(GridSearchCV(_single_threaded()(), grid, cv=5).fit, *everything())

    def everything() -> tuple[np.ndarray, np.ndarray]:
        data = load()
        return np.r_[data.rows, data.queries], np.r_[data.labels, data.truth]

    return [ours, theirs]


def probing() -> list[Side]:
    import torch

    rows, labels, queries, truth = map(torch.from_numpy, blobs(40_000, 384, 5_000, classes=100))
    train, test = (
        list(zip((x - 128).split(500), y.split(500), strict=True))
        for x, y in ((rows, labels), (queries, truth))
    )

    def by_hand() -> None:
        bank = torch.nn.functional.normalize(torch.cat([batch for batch, _ in train]))
        for batch, wanted in test:
            similarity, nearest = (torch.nn.functional.normalize(batch) @ bank.T).topk(200)
            for k in (10, 20, 100, 200):
                votes = torch.zeros(len(batch), 100).scatter_add_(
                    1, labels[nearest[:, :k]], (similarity[:, :k] / 0.07).exp()
                )
                (votes.topk(5).indices == wanted[:, None]).sum(0)

    return [lambda: partial(_ours("probe"), torch.nn.Identity(), train, test), lambda: by_hand]


def saving() -> list[Side]:
    rows, labels, _, _ = blobs(300_000, 100, 0)

    def ours() -> Callable[[], object]:
        fitted = _ours("KNNClassifier")().fit(rows, labels)
        return lambda: (fitted.save("model"), _ours("load")("model"))

    def theirs() -> Callable[[], object]:
        fitted = _theirs("scikit-learn")().fit(rows, labels)
        return lambda: (
            Path("model").write_bytes(pickle.dumps(fitted)),
            pickle.loads(Path("model").read_bytes()),
        )

    return [ours, theirs]


_SCRIPT = """
import numpy as np, pandas as pd, pickle
from sklearn.neighbors import KNeighborsClassifier as Model
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.metrics import classification_report, confusion_matrix
def read(path, **options):
    table = pd.read_csv(path, **options)
    return table.iloc[:, :-1].to_numpy(), table.iloc[:, -1].to_numpy()
def skin():
    import os
    return read(os.path.join(os.environ["TORCHKNN_DATA"], "Skin_NonSkin.txt"), sep="\\t", header=None)
def evaluate(X, y):
    X, Q, y, truth = train_test_split(X, y, train_size=0.8, random_state=0)
    predicted = Model(n_jobs=-1).fit(X, y).predict(Q)
    print(confusion_matrix(truth, predicted), classification_report(truth, predicted))
def predict():
    table, model = pd.read_csv("new.csv"), Model(n_jobs=-1).fit(*read("small.csv"))
    shares = model.predict_proba(table.to_numpy())
    table["prediction"] = model.classes_[shares.argmax(1)]
    table.join(pd.DataFrame(shares)).to_csv("out.csv", index=False)
def segment():
    from PIL import Image
    photo = np.asarray(Image.open("photo.png").convert("RGB")).astype(np.int32)
    colours, places = np.unique(photo @ [1, 256, 65536], return_inverse=True)
    found = Model(n_jobs=-1).fit(*skin()).predict(np.c_[colours >> 16, colours >> 8 & 255, colours & 255])
    Image.fromarray((found == 1)[places].reshape(photo.shape[:2])).save("mask.png")
"""


def command(line: str, script: str) -> Case:
    """A whole process, beside the same job scripted with pandas and scikit-learn."""

    def side(*arguments: str) -> Callable[[], object]:
        _write_files(line)
        return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)

    sides = [partial(side, "-m", "torchknn_cli", *line.split()), partial(side, "-c", _SCRIPT + script)]
    return Case(f"torchknn {line}", ("pandas + scikit-learn",), lambda: sides)


def _write_files(line: str) -> None:
    import pandas as pd
    from PIL import Image

    for name, rows, columns in (
        ("small.csv", 2000, 6),
        ("large.csv", 500_000, 10),
        ("new.csv", 1_000_000, 6),
    ):
        if name in line:
            data = blobs(rows, columns, 0, np.float64, classes=3)
            table = pd.DataFrame(data.rows.round(3)).add_prefix("x")
            (table if name == "new.csv" else table.assign(label=data.labels)).to_csv(name, index=False)
    if "photo.png" in line:
        coarse = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
        Image.fromarray(coarse).resize((4000, 3000), Image.Resampling.BICUBIC).save(
            "photo.png", compress_level=1
        )


CASES = [
    search((150, 4, 30), 5, "pykdtree", "cdist"),
    search((5_000, 2, 5_000), 1, "pykdtree", "cKDTree", dtype=np.float64),
    search((200_000, 2, 5_000), 500, "pykdtree", "cKDTree", "intelex"),
    search((10_000_000, 3, 1_000_000), 5, "pykdtree"),
    search((300_000, 7, 30_000), 10, "pykdtree", "cKDTree", "intelex", dtype=np.float64),
    search((1_000_000, 48, 1), 10, "faiss", "cdist"),
    search((1_000_000, 48, 20), 10, "faiss", "intelex", "cdist"),
    search((30_000, 200, 3_000), 1, "intelex", "faiss", dtype=np.uint8),
    search((30_000, 200, 3_000), 500, "intelex", "faiss", dtype=np.float16),
    search((2_000, 4_000, 500), 10, "intelex", "faiss", "scikit-learn"),
    search((200_000, 96, 1), 10, "faiss", "cdist", reused=True),
    search((200_000, 96, 64), 10, "faiss", "intelex", reused=True),
    search((200_000, 3, 1), 10, "pykdtree", "cKDTree", reused=True),
    model((120, 4, 30), 5),
    model((600, 30, 150), 5, "float64", data=partial(blobs, dtype=np.float64)),
    model((50_000, 20, 10_000), 7, "DataFrames, text labels", data=_frames),
    model((100_000, 12, 20_000), 5, "20,000 classes", data=partial(blobs, classes=20_000)),
    model((40_000, 50, 8_000), 15, "distance weights", method="predict_proba", weights="distance"),
    model((40_000, 300, 2_000), 5, "scaled", scale="standard"),
    model((20_000, 40, 4_000), 500),
    model((2_000, 10, 1_000_000), 3),
    model((100_000, 8, 20_000), 10, kind="Regressor"),
    model((120, 4, 30), 5, wrapper=True),
    model((50_000, 20, 10_000), 7, "DataFrames, text labels", data=_frames, wrapper=True),
    model((100_000, 8, 20_000), 10, kind="Regressor", wrapper=True),
    Case("one point against the fitted skin model", ("scikit-learn",), one_point),
    Case("tune on Letter, 60 settings, 5 folds", ("GridSearchCV",), partial(tuning, workloads.letter)),
    Case(
        "tune on 150 x 4, 60 settings, 5 folds",
        ("GridSearchCV",),
        partial(tuning, partial(blobs, 150, 4, 0, classes=3)),
    ),
    Case("probe 40,000 x 384, 5,000 q", ("matmul + topk",), probing),
    Case("save and load 300,000 x 100", ("pickle",), saving),
    command("eval", "from sklearn.datasets import load_iris; evaluate(*load_iris(return_X_y=True))"),
    command("eval skin", "evaluate(*skin())"),
    command("eval large.csv", "evaluate(*read('large.csv'))"),
    command(
        "fit large.csv --output model", "pickle.dump(Model().fit(*read('large.csv')), open('model', 'wb'))"
    ),
    command("predict small.csv --input new.csv --output out.csv", "predict()"),
    command(
        "tune small.csv --folds 5",
        "GridSearchCV(Model(), dict(n_neighbors=range(1, 31), p=[1, 2]), cv=5).fit(*read('small.csv'))",
    ),
    command("segment photo.png --output mask.png", "segment()"),
]

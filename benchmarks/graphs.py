"""Time the graph of each row's 15 nearest others, beside pynndescent, which is approximate.

    python -m benchmarks.graphs [WORD ...]

Each side runs warm in a process of its own. Its lists for 200 rows are first checked against float64.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.console import Console
from rich.table import Table

from . import graph_data, measuring
from .workloads import Workload

K = 15
_CHECKED_ROWS = 200
WORKLOADS: dict[str, tuple[Callable[[], np.ndarray], float]] = {
    "70k x 50": (partial(graph_data.principal_coordinates, 70_000), 2),
    "Fashion-MNIST 70k x 784": (graph_data.images, 1),
    "words 100k x 384": (partial(graph_data.word_embeddings, 100_000), 0.74),
    "1M x 50": (partial(graph_data.principal_coordinates, 1_000_000), 1),
}
"""Each one's rows, and its target as a ratio to pynndescent."""


def exact_graph(rows: np.ndarray) -> np.ndarray:
    import torchknn

    return torchknn.knn(None, rows, K).indices.numpy()


def approximate_graph(rows: np.ndarray) -> np.ndarray:
    """Its lists start with the row itself."""
    from pynndescent import NNDescent

    return NNDescent(rows, n_neighbors=K + 1).neighbor_graph[0]


def recall(rows: np.ndarray, checked: np.ndarray, kth: np.ndarray, graph: np.ndarray) -> float:
    """The share of true neighbours in the lists of the rows `checked`; any tied row will do."""
    found = []
    for row, limit in zip(checked, kth, strict=True):
        others = np.setdiff1d(graph[row], [row, -1])
        distances = np.linalg.norm(rows[others].astype(np.float64) - rows[row], axis=1)
        found.append(min(K, np.count_nonzero(distances <= limit * (1 + 1e-9))))
    return float(np.mean(found)) / K


def time_graph(
    make: Callable[[np.ndarray], np.ndarray], path: Path, checked: np.ndarray, kth: np.ndarray
) -> tuple[float, float]:
    """The median seconds and the recall."""
    rows = np.load(path)
    share = recall(rows, checked, kth, make(rows))
    return measuring.median_seconds(lambda: make(rows), budget=4, least=1), share


def compare(rows: np.ndarray) -> list[tuple[float, float]]:
    checked = np.random.default_rng(0).choice(len(rows), _CHECKED_ROWS, replace=False)
    kth = measuring.kth_distances(Workload("", lambda: rows, K + 1), rows, rows[checked])
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "rows.npy"), rows)
        sides = exact_graph, approximate_graph
        return [measuring.in_new_process(time_graph, make, path, checked, kth) for make in sides]


def main(
    words: Annotated[
        list[str] | None, typer.Argument(help="Run the workloads whose names hold one of these.")
    ] = None,
) -> None:
    console = Console()
    table = Table("graph, k=15", "torchknn, s", "pynndescent, s", "its recall", "ratio", "target")
    for name, (load, target) in WORKLOADS.items():
        if words and not any(word in name for word in words):
            continue
        try:
            (ours, right), (theirs, share) = compare(load())
        except (OSError, ImportError) as error:
            console.print(f"{name}: skipped, {error}", markup=False)
            continue
        if right < 1:
            raise SystemExit(f"torchknn is wrong on {name}")
        goal = f"{target:g}{' MISSED' * (theirs / ours < target)}"
        table.add_row(name, f"{ours:.3g}", f"{theirs:.3g}", f"{share:.1%}", f"{theirs / ours:.2f}", goal)
    console.print(table)


if __name__ == "__main__":
    typer.run(main)

"""The searches of arm.sh. `record FILE` saves them with their answers, and `check FILE` repeats them."""

import pickle
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import torchknn

Case = tuple[str, Any, np.ndarray, dict[str, Any]]


def cases() -> Iterator[Case]:
    import oracle

    for kind in oracle.HARD:
        for columns in (3, 37):
            queries, rows = oracle.hard_data(kind, 500, columns, 7)
            too_large = kind in ("float64 huge", "every scale")
            for metric in [*oracle.METRICS, *[{"metric": "dot"}] * (not too_large)]:
                yield f"{kind}, {columns} columns", queries, rows, metric
    for columns in (3, 37):
        for metric in oracle.METRICS:
            yield f"ties and copies, {columns} columns", *oracle.tied_data(500, columns, 7), metric
    yield "among the rows", None, oracle.hard_data("normal", 6000, 6, 0)[1], {}
    yield "among wide rows", None, oracle.hard_data("normal", 9000, 200, 0)[1], {}


def answer(case: Case, engine: str) -> list[bytes]:
    _, queries, rows, metric = case
    found = list(torchknn.knn(queries, rows, 5, **metric, engine=engine))
    if queries is not None:  # the short ways, which a lone query takes
        index = torchknn.NeighborIndex(rows, **metric, engine=engine)
        found += [part for query in queries[:3, None] for part in index.search(query, 5)]
        found += torchknn.knn(queries, rows, 5, **metric)
    return [part.numpy().tobytes() for part in found]


def check(recorded: list[tuple[Case, list[bytes]]]) -> None:
    from torchknn._engines.compiled.screen import byte_products

    print(f"On {platform.machine()}; Arm's byte products in use: {byte_products.ARM}")
    wrong = 0
    for engine in ("screen", "cells", "tree", "scan"):
        chosen = [pair for pair in recorded if pair[0][1] is not None or engine in ("screen", "cells")]
        differing = [case for case, expected in chosen if answer(case, engine) != expected]
        for name, _, _, metric in differing:
            print(f"{engine} differs on {name}, {metric}")
        print(f"{engine}: {len(chosen) - len(differing)} of {len(chosen)} the same", flush=True)
        wrong += len(differing)
    count_instructions()
    sys.exit(wrong > 0)


def count_instructions() -> None:
    """Emulation shows no speed, so print how much of each inner loop of the byte screens is products."""
    import numba

    from torchknn._engines.compiled.screen.advance import advance

    uncached = numba.njit(advance.signatures[0], _nrt=False, error_model="numpy")(advance.py_func)
    for block in re.split(r"^\.LBB\w+:", uncached.inspect_asm(advance.signatures[0]), flags=re.MULTILINE):
        names = re.findall(r"^\t([a-z][\w.]*)", block, re.MULTILINE)
        loop = names[: next((at + 1 for at, name in enumerate(names) if name.startswith("b.")), 0)]
        for product in ("sdot", "udot"):
            if product in loop:
                print(f"A loop has {loop.count(product)} {product} in {len(loop)} instructions")


if __name__ == "__main__":
    command, path = sys.argv[1:]
    if command == "record":
        Path(path).write_bytes(pickle.dumps([(case, answer(case, "scan")) for case in cases()]))
    else:
        check(pickle.loads(Path(path).read_bytes()))

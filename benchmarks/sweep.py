"""Time every feature through every interface, beside what a user would otherwise run.

    python -m benchmarks.sweep [WORD ...]

Each side of each case runs warm in a process of its own. The worst ratios come last.
"""

import time
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from . import cases, measuring, sklearn_cases

CASES = [*cases.CASES, *sklearn_cases.CASES]


def time_side(number: int, side: int) -> float:
    """The median seconds of a case's side: 0 is torchknn's, and the others are its peers'."""
    with CASES[number].sides() as sides:
        run = sides[side]()
        if (first := measuring.median_seconds(run, 0, 1)) > 10 and side:
            return first
        if first < 0.5:  # small jobs too reach their steady state
            deadline = time.monotonic() + 2
            while time.monotonic() < deadline:
                run()
        return measuring.median_seconds(run, 0.5, 3 if first < 2 else 1)


def main(
    words: Annotated[list[str] | None, typer.Argument(help="Run the cases that hold one of these.")] = None,
) -> None:
    rows, log = [], Console(stderr=True, markup=False, highlight=False)
    for number, case in enumerate(CASES):
        if not words or any(word in case.name for word in words):
            try:
                ours, *theirs = (
                    measuring.in_new_process(time_side, number, side) for side in range(1 + len(case.peers))
                )
            except (OSError, ImportError) as error:
                log.print(f"{case.name}: skipped, {error}")
                continue
            best, peer = min(zip(theirs, case.peers, strict=True))
            rows.append((best / ours, case.name, f"{ours * 1000:,.3f}", peer, f"{best * 1000:,.3f}"))
            log.print(f"{case.name}: {ours * 1000:,.3f} ms; {peer} {best * 1000:,.3f} ms; {best / ours:.2f}x")
    table = Table("case", "torchknn, ms", "fastest peer", "peer, ms", "ratio")
    for ratio, *cells in sorted(rows, reverse=True):
        table.add_row(*cells, f"{ratio:.2f}")
    Console(width=120).print(table)


if __name__ == "__main__":
    typer.run(main)

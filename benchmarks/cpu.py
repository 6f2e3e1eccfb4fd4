"""Time `fit` plus `predict` beside every installed peer: `python -m benchmarks.cpu [WORD ...]`."""

import json
import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.console import Console
from rich.table import Table

from . import contenders, measuring, workloads


def run_contender(name: str, number: int, folder: Path, patience: float) -> dict[str, Any] | None:
    """Check, then time, one contender on one workload; None if it is absent or unsuited."""
    job = workloads.CPU[number]
    rows, labels, queries, kth = (
        np.load(folder / f"{part}.npy") for part in ("rows", "labels", "queries", "kth")
    )

    def fit() -> contenders.Fitted:
        return contenders.CPU[name](job, rows, labels)

    try:
        # A small job first loads the library and starts its threads.
        contenders.CPU[name](job, rows[:2000], labels[:2000]).predict(queries[:100])
    except (ImportError, contenders.Unsuited):
        return None
    # torchknn picks its engine by the size of the job, so its answers come from the whole job.
    found = fit().neighbors(queries if name == "torchknn" else queries[: len(kth)])
    right = measuring.share_right(job, rows, queries, kth, found)
    if name == "torchknn" and right < 1:
        raise SystemExit(f"torchknn is wrong on {job.name}")
    timing = measuring.time_fit_and_predict(fit, queries, patience)
    peak = None if timing.scaled else measuring.peak_megabytes(lambda: fit().predict(queries))
    return {"seconds": timing.seconds, "scaled": timing.scaled, "peak_mb": peak, "right": right}


def run_workload(number: int, names: list[str], patience: float) -> dict[str, Any]:
    job = workloads.CPU[number]
    data = job.load()
    kth = measuring.kth_distances(job, data.rows, data.queries[: measuring.CHECKED_QUERIES])
    results: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder:
        for part, values in (data._asdict() | {"kth": kth}).items():
            np.save(Path(folder, part), values)
        for name in names:
            if result := measuring.in_new_process(run_contender, name, number, Path(folder), patience):
                results[name] = result
    return {
        "workload": job.name,
        "queries": len(data.queries),
        "k": job.k,
        "target": job.target,
        "results": results,
    }


def show(run: dict[str, Any]) -> Table:
    title = f"{run['workload']}: {run['queries']:,} queries, k={run['k']}, target {run['target']}x"
    table = Table("contender", "seconds", "x torchknn", "peak MB", "exactly right", title=title)
    ours = run["results"]["torchknn"]["seconds"]
    for name, result in sorted(run["results"].items(), key=lambda item: item[1]["seconds"]):
        seconds = f"{'~' * result['scaled']}{result['seconds']:.3g}"
        peak = "" if result["peak_mb"] is None else f"{result['peak_mb']:.0f}"
        table.add_row(name, seconds, f"{result['seconds'] / ours:.1f}", peak, f"{result['right']:.0%}")
    return table


def main(
    words: Annotated[
        list[str] | None, typer.Argument(help="Run the workloads whose names hold one of these.")
    ] = None,
    peer: Annotated[list[str] | None, typer.Option(help="Run only this peer; repeatable.")] = None,
    patience: Annotated[float, typer.Option(help="A longer run is scaled up from a share (~).")] = 6.0,
    output: Annotated[Path | None, typer.Option(help="Also write the results as JSON.")] = None,
) -> None:
    console, runs = Console(), []
    names = [name for name in contenders.CPU if name == "torchknn" or not peer or name in peer]
    for number, job in enumerate(workloads.CPU):
        if not words or any(word in job.name for word in words):
            try:
                runs.append(run_workload(number, names, patience))
            except OSError as error:
                console.print(f"{job.name}: skipped, {error}", markup=False)
                continue
            console.print(show(runs[-1]))
    if output:
        output.write_text(json.dumps(runs, indent=1))


if __name__ == "__main__":
    typer.run(main)

"""Check and time torchknn on a GPU, in one command: `python -m benchmarks.cuda`.

It runs the CUDA tests and the command line, then times each workload beside plain `cdist` + `topk` +
`mode`, and beside flashlib if that is installed. `--rehearse` runs the same steps, small, on the CPU.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from rich.console import Console
from rich.markup import escape
from rich.table import Table

from . import contenders, measuring, workloads

CONTENDERS = {
    "cdist": contenders.plain_cdist,
    "flashlib": contenders.flashlib,
    "default": contenders.torchknn,
    "triton": partial(contenders.torchknn, engine="triton"),
}
CHECKED_QUERIES = 4


def lay_out(folder: Path) -> None:
    """Copy the checkout into `folder` as an install would arrange it, so that it need not be installed."""
    for source, target in (("torchknn", "torchknn"), ("data", "torchknn/data"), ("cli", "torchknn_cli")):
        shutil.copytree(Path(__file__).parents[1] / source, folder / target)


def run_checks(device: str, rehearse: bool) -> dict[str, tuple[bool, str]]:
    """Whether the tests and the command line pass, and what they said."""
    tests = ["pytest", "-q", "--maxfail=20", "--tb=line", "-k"]
    tests += (
        ["(cuda and not triton) or tensor_screens", "--pretend-cuda"]
        if rehearse
        else ["cuda or tensor_screens"]
    )
    command = ["torchknn_cli", "eval", "--device", device, "--json"]

    def accuracy(printed: str) -> str:
        return "accuracy {accuracy:.3f} on {device}".format(**json.loads(printed))

    with tempfile.TemporaryDirectory() as folder:
        lay_out(Path(folder))
        return {
            "tests": run_module(tests, folder, lambda printed: printed.splitlines()[-1], 270),
            f"eval --device {device}": run_module(command, folder, accuracy, 60),
        }


def run_module(
    arguments: list[str], folder: str, describe: Callable[[str], str], limit: int
) -> tuple[bool, str]:
    path = os.pathsep.join([folder, *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | {"PYTHONPATH": path, "PYTHONSAFEPATH": "1"}
    try:
        done = subprocess.run(
            [sys.executable, "-m", *arguments], env=environment, capture_output=True, text=True, timeout=limit
        )
    except subprocess.TimeoutExpired:
        return False, f"not finished after {limit} s"
    if done.returncode:
        print(done.stdout[-6000:], done.stderr[-3000:], file=sys.stderr)
        return False, "FAILED"
    return True, describe(done.stdout)


def time_workload(job: workloads.Workload, device: str, rehearse: bool) -> dict[str, Any]:
    """Each contender's `Timing`, or the reason why it has none."""
    data = job.load()
    if rehearse:
        data = workloads.Data(data.rows[:1500], data.labels[:1500], data.queries[:16], data.truth[:16])
    kth = measuring.kth_distances(job, data.rows, data.queries[:CHECKED_QUERIES])
    rows, labels, queries = (torch.from_numpy(np.ascontiguousarray(part)).to(device) for part in data[:3])
    finish = torch.cuda.synchronize if device == "cuda" else lambda: None
    results: dict[str, Any] = {}
    for name, contender in CONTENDERS.items():
        fit = partial(contender, job, rows, labels)
        try:
            if name in ("default", "triton"):
                found = fit().neighbors(queries)[:CHECKED_QUERIES].cpu()
                if measuring.share_right(job, data.rows, data.queries, kth, found) < 1:
                    results[name] = "WRONG"
                    continue
            results[name] = measuring.time_fit_and_predict(fit, queries, 1.0, finish, budget=0.3)
        except (ImportError, contenders.Unsuited):
            results[name] = ""
        except Exception as error:  # one contender's failure should not cost the rest of the table
            print(f"{job.name}, {name}: {error!r}", file=sys.stderr)
            results[name] = "FAILED"
    return results


def cell(result: Any, plain: Any) -> str:
    if isinstance(result, str):
        return result
    ratio = "" if result is plain or isinstance(plain, str) else f" ({plain.seconds / result.seconds:.1f}x)"
    return f"{'~' * result.scaled}{result.seconds * 1000:,.1f}{ratio}"


def main(
    rehearse: Annotated[bool, typer.Option(help="Run every step at small sizes on the CPU.")] = False,
    minutes: Annotated[float, typer.Option(help="Start no workload in the last minute of this time.")] = 8.0,
) -> None:
    if not rehearse and not torch.cuda.is_available():
        raise SystemExit("No CUDA device is available; --rehearse runs the same steps on the CPU.")
    device, deadline = "cpu" if rehearse else "cuda", time.monotonic() + 60 * (minutes - 1)
    if rehearse:
        os.environ["TRITON_INTERPRET"] = "1"
    steps = run_checks(device, rehearse)
    passed = all(ok for ok, _ in steps.values())
    card = "a rehearsal on the CPU" if rehearse else torch.cuda.get_device_name()
    caption = "\n".join(f"{name}: {text}" for name, (_, text) in steps.items())
    title = f"fit + predict in ms (times faster than cdist): {card}, torch {torch.__version__}"
    table = Table("workload", *CONTENDERS, "target", title=escape(title), caption=escape(caption))
    for job in workloads.cuda(1500 if rehearse else 1_000_000):
        if time.monotonic() > deadline:
            table.add_row(job.name, "out of time")
            continue
        results = time_workload(job, device, rehearse)
        passed &= not {"WRONG", "FAILED"} & {results["default"], results["triton"]}
        table.add_row(
            job.name, *(cell(result, results["cdist"]) for result in results.values()), f"{job.target}x"
        )
    Console(width=120).print(table)
    raise typer.Exit(0 if passed else 1)


if __name__ == "__main__":
    typer.run(main)

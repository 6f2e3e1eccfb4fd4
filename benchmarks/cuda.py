"""Check and time torchknn on a GPU, in one command: `python -m benchmarks.cuda`.

It runs the CUDA tests and the command line, times each workload, and times the CPU engines on several
threads. `--rehearse` runs the same steps, small, on the CPU. `--count` needs no GPU either: it counts what
each workload asks of one.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from rich.console import Console
from rich.markup import escape
from rich.table import Table

from torchknn._engines.tensor.triton.trust import TRITON

from .cuda_jobs import JOBS
from .cuda_timing import COLUMNS, time_job

ROOT = Path(__file__).parents[1]
REHEARSAL_SCALE = 0.003


def run_module(arguments: list[str], seconds: float) -> tuple[str, list[str]]:
    """Run a module of the checkout, which need not be installed. Gives "passed" or why not, and its lines."""
    with tempfile.TemporaryDirectory() as folder:
        for source, target in (("torchknn", "torchknn"), ("data", "torchknn/data"), ("cli", "torchknn_cli")):
            shutil.copytree(ROOT / source, Path(folder, target))
        path = os.pathsep.join([folder, str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
        environment = os.environ | {"PYTHONPATH": path, "PYTHONSAFEPATH": "1"}
        try:
            command = [sys.executable, "-m", *arguments]
            done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, timeout=seconds)
        except subprocess.TimeoutExpired as late:
            return f"stopped after {seconds:.0f} s", (late.stdout or b"").decode().splitlines()
    if done.returncode:
        print(done.stdout.decode()[-6000:], done.stderr.decode()[-3000:], file=sys.stderr)
    return "FAILED" if done.returncode else "passed", done.stdout.decode().splitlines()


def run_checks(device: str, seconds: float) -> dict[str, str]:
    """How the tests and the command line fared. The kernels' tests come first, in case time runs out."""
    kernels = ["pytest", "-q", "--tb=line", "--maxfail=20", "tests/engines/tensor/test_kernels.py"]
    tests = [*kernels[:-1], "-m", "cuda", "-k", "not triton", *["--pretend-cuda"] * (device == "cpu")]
    command = ["torchknn_cli", "eval", "--device", device, "--json"]
    steps = {
        "kernel tests": (kernels, 0.5),
        "CUDA tests": (tests, 0.4),
        f"eval --device {device}": (command, 0.1),
    }
    return {name: run_module(arguments, share * seconds)[0] for name, (arguments, share) in steps.items()}


def cell(result: Any, plain: Any) -> str:
    if isinstance(result, str):
        return result
    ratio = "" if result is plain or isinstance(plain, str) else f" ({plain.seconds / result.seconds:.1f}x)"
    return f"{'~' * result.scaled}{result.seconds * 1000:,.2f}{ratio}"


def time_all(names: list[str], rehearse: bool, seconds: float) -> bool:
    """Check and time within `seconds`, print the tables, and say whether all was well."""
    device, scale = ("cpu", REHEARSAL_SCALE) if rehearse else ("cuda", 1.0)
    start, console = time.monotonic(), Console(width=130)
    steps = run_checks(device, 0.5 * seconds)
    card = "a rehearsal on the CPU" if rehearse else torch.cuda.get_device_name()
    title = f"ms (times faster than cdist): {card}, torch {torch.__version__}"
    table, passed = Table("workload", *COLUMNS, "target", title=escape(title)), "FAILED" not in steps.values()
    for name in names:
        if time.monotonic() - start > 0.8 * seconds:
            table.add_row(name, "out of time")
            continue
        results = time_job(JOBS[name], device, scale)
        passed &= not {"WRONG", "FAILED"} & {results["default"], results["torch-screen"]}
        table.add_row(
            name, *(cell(results[c], results["cdist"]) for c in COLUMNS), f"{JOBS[name].target_ms:g}"
        )
    if not rehearse:
        steps["Triton"] = "trusted" if TRITON.trusted(torch.empty(0, device=device).device) else "given up"
    table.caption = escape("\n".join(f"{name}: {text}" for name, text in steps.items()))
    console.print(table)
    left = max(1.0, 0.98 * seconds - (time.monotonic() - start))
    outcome, lines = run_module(["benchmarks.cuda_timing", str(scale)], left)
    threads = Table("fit + predict", "1 thread", "4", "16", title="ms on the CPU", caption=outcome)
    for shape, times in map(json.loads, lines):
        threads.add_row(shape, *(f"{times[n]:,.1f}" if n in times else "" for n in ("1", "4", "16")))
    console.print(threads)
    return passed and outcome != "FAILED"


def count_all(names: list[str], as_json: bool, triton: bool, lines: bool) -> bool:
    """Count, print, and say whether every budget holds."""
    from .cuda_count import count

    counts = {name: count(JOBS[name], triton=triton) for name in names}
    table, held = (
        Table(
            "workload",
            "launches",
            "waits",
            "GB",
            "estimate, ms, without arithmetic",
            title="counts (budgets)",
        ),
        True,
    )
    for name, counted in counts.items():
        launches, waits, gigabytes = totals = counted.totals().values()
        pairs = list(zip(totals, JOBS[name].budget, strict=True))
        held &= all(value <= most for value, most in pairs)
        estimate = launches * 0.005 + waits * 0.015 + gigabytes / 3  # on an H100
        table.add_row(name, *(f"{value:g} ({most:g})" for value, most in pairs), f"{estimate:.2f}")
        if lines:
            print(name, counted.by_line(), sep="\n", file=sys.stderr)
    if as_json:
        print(json.dumps({name: counted.totals() for name, counted in counts.items()}, indent=2))
    else:
        Console().print(table)
    return held


def main(
    count: Annotated[bool, typer.Option(help="Count launches, waits and traffic, without a GPU.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the counts as JSON.")] = False,
    triton: Annotated[bool, typer.Option(help="Count with Triton's kernels, or with plain torch.")] = True,
    lines: Annotated[bool, typer.Option(help="Also list the counts by line of torchknn.")] = False,
    only: Annotated[list[str] | None, typer.Option(help="A workload to run, instead of all.")] = None,
    rehearse: Annotated[bool, typer.Option(help="Run every step at small sizes on the CPU.")] = False,
    minutes: Annotated[float, typer.Option(help="The time for checking and timing.")] = 8.0,
) -> None:
    if unknown := set(only or ()) - set(JOBS):
        raise typer.BadParameter(f"{unknown.pop()!r} is not among {', '.join(JOBS)}", param_hint="--only")
    if not (count or rehearse or torch.cuda.is_available()):
        raise SystemExit("No CUDA device is available; --count and --rehearse need none.")
    names = only or list(JOBS)
    passed = count_all(names, as_json, triton, lines) if count else time_all(names, rehearse, 60 * minutes)
    raise typer.Exit(0 if passed else 1)


if __name__ == "__main__":
    typer.run(main)

"""Draw the CPU benchmark's results: `python -m benchmarks.chart results.json docs/images/speed.png`."""

import json
from pathlib import Path

import typer
from matplotlib.figure import Figure


def main(results: Path, picture: Path) -> None:
    runs = json.loads(results.read_text())[::-1]
    figure = Figure(figsize=(8, 0.32 * len(runs) + 1.1), layout="constrained")
    axes = figure.subplots()
    for place, run in enumerate(runs):
        seconds = {name: result["seconds"] for name, result in run["results"].items()}
        ours = seconds.pop("torchknn")
        peer = min(seconds, key=seconds.get)
        ratio = seconds[peer] / ours
        axes.barh(place, ratio - 1, left=1, color="#2a6fb0", height=0.65)
        axes.annotate(
            f"{ratio:.1f}x {peer}", (max(ratio, 1), place), (4, 0), textcoords="offset points", va="center"
        )
    axes.scatter(
        [run["target"] for run in runs], range(len(runs)), marker="|", s=170, color="#f2a900", label="target"
    )
    axes.set_xscale("log")
    axes.set_xlim(1, axes.get_xlim()[1] * 3)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(runs)), [run["workload"] for run in runs])
    axes.set_xlabel("times faster than the fastest peer, fit + predict")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    typer.run(main)

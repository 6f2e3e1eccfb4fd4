"""The score against k."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from torchknn._models.tuning import Trial, Tuning

from ..views.wording import PERCENTAGES, SCORE_NAMES, capitalised
from .style import COLOURS, STAR


def draw(tuning: Tuning, method: str, figure: Figure) -> None:
    """A colour for each p, scale and class weight, and a kind of line for each weighting."""
    figure.set_size_inches(9.5, 5)
    axes = figure.add_subplot()
    lines: dict[tuple[str, str], list[Trial]] = {}
    several_ps = len({trial.p for trial in tuning.results}) > 1
    for trial in sorted(tuning.results, key=_order):
        shared = [f"p={trial.p:g}"] * several_ps + [f"{trial.scale or 'no'} scale"]
        shared += ["balanced"] * bool(trial.class_weight)
        lines.setdefault((", ".join(shared), str(trial.weights)), []).append(trial)
    groups = list(dict.fromkeys(group for group, _ in lines))
    factor = 100 if tuning.score in PERCENTAGES else 1
    for (group, weights), line in lines.items():
        axes.plot(
            [trial.k for trial in line],
            [factor * trial.score for trial in line],
            {"uniform": ".-", "distance": ".--"}.get(weights, ".:"),
            color=COLOURS[groups.index(group) % len(COLOURS)],
            linewidth=1.2,
            markersize=4,
            label=f"{group}, {weights}",
        )
    best, name = tuning.best, SCORE_NAMES[tuning.score]
    axes.plot(best.k, factor * best.score, **STAR, markersize=15, label=f"best: k={best.k}")
    axes.set(
        xlabel="k", ylabel=name + " (%)" * (factor > 1), title=f"{capitalised(name)} against k ({method})"
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)


def _order(trial: Trial) -> tuple[object, ...]:
    return bool(trial.class_weight), trial.scale or "", trial.p, trial.weights != "uniform", trial.k

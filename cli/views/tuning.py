"""What `tune` says."""

from collections.abc import Iterator

from torchknn._models.scores import LOWER_IS_BETTER
from torchknn._models.tuning import Trial, Tuning
from torchknn._tables.infer.examples import Examples
from torchknn._tables.wording import counted, shortened
from torchknn._workflows.features import dominant_class, share_with_copies
from torchknn._workflows.tuning import baseline_of

from .blocks import Block, Command, Grid, Line, warning
from .wording import MANY_COPIES, SCORE_NAMES, capitalised, figure, no_answer

OPTIMISTIC = "the winner's score is optimistic, since it was chosen on these same rows"


def lopsided_notes(tuning: Tuning, examples: Examples, score_given: bool) -> list[str]:
    """What a dominant class has changed."""
    changes = [] if score_given else ["settings are ranked by balanced accuracy"]
    if len({trial.class_weight for trial in tuning.results}) > 1:
        changes.append("balanced class weights are tried too")
    if not changes or not (dominant := dominant_class(examples)):
        return []
    return [f"{dominant[1]:.0%} of the rows are {shortened(dominant[0])}, so {', and '.join(changes)}"]


def copy_notes(examples: Examples) -> list[str]:
    if (share := share_with_copies(examples)) < MANY_COPIES:
        return []
    return [
        f"{share:.0%} of the rows have a copy, which flatters a small k and distance weights. "
        "If new rows will have no copy here, remove the copies first"
    ]


def blocks(
    tuning: Tuning, examples: Examples, top: int, method: str, fit: str, *, with_p: bool
) -> Iterator[Block]:
    trials, score = tuning.results, tuning.score
    weighs_classes = any(trial.class_weight for trial in trials)
    settings = ["k", *["p"] * with_p, "weights", "scale", *["classes"] * weighs_classes]
    with_accuracy = bool(examples.schema.classes) and score != "accuracy"

    def cells(trial: Trial) -> list[str]:
        return [
            *(str(trial.k), *[f"{trial.p:g}"] * with_p, str(trial.weights), trial.scale or "none"),
            *[trial.class_weight or "as they are"] * weighs_classes,
            figure(score, trial.score),
            *[figure("accuracy", trial.accuracy)] * with_accuracy,
        ]

    yield Grid(
        f"The best {min(top, len(trials))} of {counted(len(trials), 'setting')} ({method})",
        [
            "rank",
            *settings,
            SCORE_NAMES[score].replace(" accuracy", "\naccuracy"),
            *["accuracy"] * with_accuracy,
        ],
        [[str(rank), *cells(trial)] for rank, trial in enumerate(trials[:top], 1)],
        left=range(2 + with_p, 1 + len(settings)),
    )
    yield Line()
    baseline, best = baseline_of(examples, score), tuning.best
    usual = "the commonest class" if examples.schema.classes else "the mean"
    yield Line(f"Baseline {SCORE_NAMES[score]} {figure(score, baseline)} (always answering {usual})")
    if best.score >= baseline if score in LOWER_IS_BETTER else best.score <= baseline:
        yield warning("No setting beats the baseline")
    if best.abstained:
        yield Line(no_answer(counted(best.abstained, "row"), examples.task))
    if len(trials) > 1:
        yield Line(f"{capitalised(OPTIMISTIC)}.")
        yield Line("For a fair one, give eval --test a table of other rows.")
    yield Line()
    yield Command("To save the best model:", fit)

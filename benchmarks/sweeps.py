"""The studies of ablations.md. Each is one sweep: stop it at any time, and run it to resume."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from runs import dataset, parser, ranged, table

import repsnet
from repsnet.comparison.results import Comparison, Estimate, System, read_comparison
from repsnet.progress import duration
from repsnet.sweeps.results import SweepResult
from repsnet.sweeps.space import label

PUBLISHED = {"plain": 74.47, "pretraining": 79.12, "preprocessing": 80.09, "contrastive": 81.08}


def shown(estimate: Estimate | None, percent: bool = False) -> str:
    if estimate is None:
        return ""
    if estimate.interval:
        return ranged(estimate.value, estimate.interval, percent)
    return f"{100 * estimate.value:.1f}" if percent else f"{estimate.value:.3f}"


def with_controls(
    systems: Sequence[System], columns: Sequence[tuple[str, str, str]], percent: bool = False
) -> list[list[str]]:
    """A row for each system, and then the controls of the last."""
    scores = [[system.score(*column) for column in columns] for system in systems]
    rows = [
        [", ".join(system.choices.values()), *(shown(score, percent) for score in own)]
        for system, own in zip(systems, scores, strict=True)
    ]
    for name in scores[-1][0].controls:
        beside = (shown(score and score.controls.get(name), percent) for score in scores[-1])
        rows.append([f"control: {name}", *beside])
    return rows


def gaps(comparison: Comparison, choice: str, metrics: Sequence[str]) -> None:
    table(
        ["test score", "difference", "size", "corrected p", "verdict"],
        (
            [
                effect.metric,
                f"{gap.first} minus {gap.second}",
                shown(Estimate(value=gap.value, interval=gap.interval)),
                "" if gap.corrected is None else f"{gap.corrected:.3f}",
                gap.verdict,
            ]
            for effect in comparison.effects
            if effect.choice == choice and effect.metric in metrics
            for gap in effect.gaps
            if gap.split == "test"
        ),
    )


def cells(result: SweepResult, comparison: Comparison) -> None:
    columns = [("validation", "rouge_l", "common"), ("validation", "clef_bleu", "common")]
    table(["validation", "ROUGE-L", "CLEF-BLEU"], with_controls(comparison.systems, columns))


def formatting(result: SweepResult, comparison: Comparison) -> None:
    columns = {
        "ROUGE-L, common footing": ("test", "rouge_l", "common"),
        "ROUGE-L, own references": ("test", "rouge_l", "own"),
        "CLEF-BLEU": ("test", "clef_bleu", "common"),
    }
    table(["test", *columns], with_controls(comparison.systems, list(columns.values())))
    gaps(comparison, "text.formatting", ["rouge_l", "clef_bleu"])


def ablation(result: SweepResult, comparison: Comparison) -> None:
    columns = [("test", "accuracy", "common"), ("test", "accuracy_seen", "common")]
    rows = with_controls(comparison.systems, columns, percent=True)
    table(
        ["test accuracy %", "all", "seen answers", "the paper, seen answers"],
        ([*row, str(PUBLISHED.get(row[0], ""))] for row in rows),
    )
    gaps(comparison, "stage", ["accuracy"])


def search(result: SweepResult, comparison: Comparison) -> None:
    used = sum(trial.epochs for trial in result.trials)
    whole = sum(trial.epochs_unpruned for trial in result.trials)
    pruned = sum(trial.state == "pruned" for trial in result.trials)
    print(f"{pruned} pruned: {used} of {whole} epochs ({used / whole:.0%})")
    print(f"winner: {label(result.best.choices)}; validation accuracy {result.best.value:.3f}\n")
    test = result.best.test
    table(
        ["", "test accuracy %"],
        (
            [name, ranged(one.metrics["accuracy"], one.intervals["accuracy"], percent=True)]
            for name, one in {"winner": test, **test.controls}.items()
        ),
    )


class Study(NamedTuple):
    data: str
    sweep: str
    overrides: list[str]
    show: Callable[[SweepResult, Comparison], None]


ONE_MODEL = ["space.encoder=[]", "space.decoder=[]", "model.vision.backbone=facebook/dinov2-small"]
STUDIES = {
    "cells": Study(
        "medpix-captions", "imageclef-2021-small", ["train.epochs=1", "sweep.test=best"], cells
    ),
    "formatting": Study(
        "medpix-captions", "imageclef-2021-small", [*ONE_MODEL, "sweep.seeds=3"], formatting
    ),
    "ablation": Study("vqa-rad", "repsnet-vqa-ablation-small", [], ablation),
    "search": Study("vqa-rad", "vqa-search", [], search),
}


def main() -> None:
    command = parser(__doc__)
    command.add_argument("study", choices=STUDIES, help="the first two on MedPix, others VQA-RAD")
    command.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    command.add_argument("--local", action="store_true", help="one trial at a time, without Ray")
    arguments = command.parse_args()
    study, work = STUDIES[arguments.study], arguments.work
    result = repsnet.sweep(
        study.sweep,
        dataset(arguments.source, work / "data" / study.data),
        work / f"sweep-{arguments.study}",
        [*study.overrides, *arguments.set],
        local=arguments.local,
    )
    failed = sum(trial.state == "failed" for trial in result.trials)
    print(f"{len(result.trials)} trials in {duration(result.seconds)}, {failed} failed\n")
    study.show(result, read_comparison(f"{result.output}/comparison"))
    print(*result.verdicts, *result.warnings, f"report: {result.report}", sep="\n")


if __name__ == "__main__":
    main()

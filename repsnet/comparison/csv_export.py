"""A comparison's figures as CSV, one figure a row, for plotting and for spreadsheets."""

from collections.abc import Iterator
from pathlib import Path

from repsnet.comparison.results import Comparison, PairedDifference
from repsnet.evaluation.constant_baseline import CONSTANT
from repsnet.evaluation.controls import (
    COMPOSED,
    EARLIER_REPORT,
    NEAREST_QUESTION,
    OTHER_EARLIER,
    SHUFFLED,
)
from repsnet.evaluation.verdict import FINDINGS_F1
from repsnet.storage.files import write_csv

_Rows = Iterator[list[object]]
_CONTROLS = (CONSTANT, NEAREST_QUESTION, SHUFFLED, COMPOSED, EARLIER_REPORT, OTHER_EARLIER)
_NO_INTERVAL = (None, None)


def write_csv_files(folder: Path, comparison: Comparison) -> None:
    writers = {"scores": _scores, "tests": _tests, "similarity": _similarity, "trials": _trials}
    for name, writer in writers.items():
        header, *rows = writer(comparison)
        write_csv(folder / f"{name}.csv", list(map(str, header)), rows)


def _choices(comparison: Comparison) -> list[str]:
    return list(dict.fromkeys(name for one in comparison.trials for name in one.trial.choices))


def _scores(comparison: Comparison) -> _Rows:
    choices = _choices(comparison)
    yield [
        *("system", "name", *(f"choice.{name}" for name in choices), "split", "footing"),
        *("metric", "value", "low", "high", "examples", "seeds", *_CONTROLS),
    ]
    for system in comparison.systems:
        for score in system.scores:
            controls = {name: one.value for name, one in score.controls.items()}
            yield [
                *(system.number, system.name, *map(system.choices.get, choices)),
                *(score.split, score.footing, score.metric, score.value),
                *(score.interval or _NO_INTERVAL),
                *(score.examples, score.seeds, *map(controls.get, _CONTROLS)),
            ]


def _tests(comparison: Comparison) -> _Rows:
    def row(family: str, choice: str | None, metric: str, diff: PairedDifference) -> list[object]:
        return [
            *(family, choice, metric, diff.split, diff.first, diff.second, diff.value),
            *(diff.interval or _NO_INTERVAL),
            *(diff.p_value, diff.corrected, diff.verdict, diff.seeds, diff.matched),
        ]

    yield [
        *("family", "choice", "metric", "split", "first", "second", "difference", "low", "high"),
        *("p_value", "corrected_p_value", "verdict", "seeds", "matched"),
    ]
    for effect in comparison.effects:
        yield from (row("choices", effect.choice, effect.metric, diff) for diff in effect.gaps)
    for system in comparison.systems:
        if system.to_leader:
            yield row("leader", None, comparison.metric, system.to_leader)
        yield from (row("controls", None, comparison.metric, diff) for diff in system.over_controls)
        yield from (
            row("controls", None, FINDINGS_F1, diff) for diff in system.findings_over_controls
        )


def _similarity(comparison: Comparison) -> _Rows:
    yield ["metric", "split", "normalised", "candidate", "reference", "value"]
    if found := comparison.similarity:
        for metric, matrix in found.matrices.items():
            for candidate, values in zip(found.systems, matrix, strict=True):
                for reference, value in zip(found.systems, values, strict=True):
                    yield [metric, found.split, found.normalised, candidate, reference, value]


def _trials(comparison: Comparison) -> _Rows:
    choices = _choices(comparison)
    yield [
        *("trial", "system", *(f"choice.{name}" for name in choices), "seed", "state", "epochs"),
        *("seconds", "metric", "validation", "test", "cause"),
    ]
    for outcome in comparison.trials:
        trial, values = outcome.trial, outcome.values
        yield [
            *(trial.name, outcome.system, *map(trial.choices.get, choices), trial.seed),
            *(trial.state, trial.epochs, trial.seconds, comparison.metric),
            *(values.get("validation"), values.get("test"), trial.cause),
        ]

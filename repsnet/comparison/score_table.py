"""Every system's scores beside the controls, laid out as Table 1 of the ImageCLEF 2021 paper."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from repsnet.comparison.results import Comparison, ReferenceMode, Score, System
from repsnet.comparison.tables import Cell, ResultTable, TableRow, estimated, named
from repsnet.data.schema import Split
from repsnet.evaluation.html import CONTROL_TITLES, title
from repsnet.metrics.normalisation import NORMALISED
from repsnet.metrics.statistic import direction
from repsnet.text.formatting import Formatting

_Column = tuple[Split, str]

_ACCURACY = ("accuracy", "accuracy_open", "accuracy_closed", "accuracy_seen")
_TEXT = (*NORMALISED, "clef_bleu")
_CLINICAL = (
    *("findings_f1_micro", "findings_f1_five", "findings_f1_all", "coded_findings_f1_micro"),
    *("change_accuracy", "abnormal_as_normal", "findings_invented", "word_edits"),
)
_STRATEGIES = (
    "no formatting",
    "lower case",
    "lower case, no punctuation",
    "lower case, no punctuation, no stop words",
    "lower case, no punctuation, no stop words, stemmed",
)
_CLEF = "CLEF-BLEU always formats both sides fully; read it only beside its constant."


def score_tables(comparison: Comparison) -> Iterator[ResultTable]:
    if columns := _columns(comparison, _ACCURACY, _ACCURACY):
        if not any(metric == "accuracy_open" for _, metric in columns):  # it would repeat accuracy
            columns = [column for column in columns if column[1] != "accuracy_closed"]
        note = (
            "Exact match with any accepted answer. Accuracy on seen answers keeps only the rows "
            "whose answer a system learned, so systems that keep different rows are not comparable."
        )
        rows = _group(comparison, comparison.systems, columns, "common")
        yield ResultTable("Closed answers", note, _header(columns), list(rows))
    yield from _clinical_tables(comparison)
    on_test = [name for name in _TEXT if name in ("rouge_l", "clef_bleu", comparison.metric)]
    if not (columns := _columns(comparison, _TEXT, on_test)):
        return
    rows = _group(comparison, comparison.systems, columns, "common")
    if not comparison.normalised:
        note = f"Word overlap on the default tokens, as an evaluation scores it. {_CLEF}"
        yield ResultTable("Texts", note, _header(columns), list(rows))
        return
    note = (
        "Output and reference are both normalised: lower case, no punctuation, no stop words, "
        f'stemmed. "No" and "not" stay wherever the system could write them. {_CLEF}'
    )
    yield ResultTable("Texts, on the common footing", note, _header(columns), list(rows))
    note = (
        "As in Table 1 of the ImageCLEF 2021 paper, each system is scored against references "
        f"formatted as it was taught. Compare rows only within one strategy. {_CLEF}"
    )
    rows = _strategies(comparison, columns)
    yield ResultTable("Texts, each on its own footing", note, _header(columns), list(rows))


def _clinical_tables(comparison: Comparison) -> Iterator[ResultTable]:
    """The tables of findings, edits and external scores, on test data where there is any."""
    ranking = [comparison.metric] * ("findings_f1" in comparison.metric)
    for heading, note, metrics in (
        (
            "Findings and edits" if comparison.vocabulary else "Edits",
            "Lower is better, except for F1. " * bool(comparison.vocabulary)
            + "For word edits, the constant is the template that needs the fewest.",
            dict.fromkeys([*ranking, *_CLINICAL]),
        ),
        ("Scores from outside", "Means of the given scores, with no controls.", comparison.outside),
    ):
        latest = (_columns(comparison, [metric], [metric])[-1:] for metric in metrics)
        if columns := [column for one in latest for column in one]:
            rows = _group(comparison, comparison.systems, columns, "common")
            yield ResultTable(heading, note, _header(columns), list(rows))


def _columns(
    comparison: Comparison, metrics: Sequence[str], on_test: Sequence[str]
) -> list[_Column]:
    """All scores for the first split, and a few for the second. scores.csv has the rest."""
    wanted = zip(comparison.splits, (metrics, on_test), strict=False)
    columns = [(split, metric) for split, names in wanted for metric in names]
    return [one for one in columns if any(system.score(*one) for system in comparison.systems)]


def _header(columns: Sequence[_Column]) -> list[Cell]:
    return [Cell("System"), *(Cell(title(metric), split, split) for split, metric in columns)]


def _strategies(comparison: Comparison, columns: Sequence[_Column]) -> Iterator[TableRow]:
    for number, formatting in enumerate(get_args(Formatting)):
        if systems := [system for system in comparison.systems if system.formatting == formatting]:
            yield TableRow([Cell(f"Strategy {number + 1}: {_STRATEGIES[number]}")], "heading")
            yield from _group(comparison, systems, columns, "own")


def _group(
    comparison: Comparison,
    systems: Sequence[System],
    columns: Sequence[_Column],
    mode: ReferenceMode,
) -> Iterator[TableRow]:
    """The systems, then the controls of the one that leads them."""
    by_system = {
        system.number: [
            system.score(split, metric, mode if metric in NORMALISED else "common")
            for split, metric in columns
        ]
        for system in systems
    }
    spans = [
        [one.value for one in column if one] for column in zip(*by_system.values(), strict=True)
    ]
    for system in systems:
        yield TableRow([named(system), *map(_cell, by_system[system.number], spans)])

    def sort_key(system: System) -> tuple[bool, float]:
        return system.number == comparison.leader, system.rank_by(columns[0][0], comparison.metric)

    best = max(systems, key=sort_key).number
    beside = [score.controls if score else {} for score in by_system[best]]
    for control in dict.fromkeys(name for controls in beside for name in controls):
        whose = f"of system {best}" if len(systems) > 1 else ""
        cells = (estimated(controls.get(control)) for controls in beside)
        yield TableRow([Cell(CONTROL_TITLES[control], whose), *cells], "control")


def _cell(score: Score | None, column: Sequence[float]) -> Cell:
    if score is None:
        return estimated(None)
    if score.metric == "accuracy_seen":
        cell = estimated(score)
        return replace(cell, detail=f"{cell.detail}, {score.examples:,} rows".lstrip(", "))
    worst, best = sorted([min(column), max(column)], reverse=direction(score.metric) < 0)
    span = best - worst
    return estimated(score, (score.value - worst) / span if abs(span) > 5e-4 else None)

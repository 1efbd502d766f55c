"""The report's table model, and its tables of the ranking, effects, similarity and trials."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from repsnet.comparison.results import (
    Comparison,
    Effect,
    Estimate,
    PairedDifference,
    System,
    TrialOutcome,
)
from repsnet.comparison.similarity import SAME_ANSWER
from repsnet.comparison.summary import title
from repsnet.data.rows import counted
from repsnet.evaluation import html
from repsnet.evaluation.constant_baseline import CONSTANT
from repsnet.evaluation.html import CONTROL_TITLES, TITLES
from repsnet.metrics.normalisation import NORMALISED
from repsnet.metrics.statistic import direction
from repsnet.progress import duration

MISSING = "\u2013"


@dataclass(frozen=True)
class Whisker:
    """An estimate and its interval, in percent of a cell's width."""

    at: float
    low: float
    high: float


@dataclass(frozen=True)
class Cell:
    text: str = ""
    detail: str = ""  # in small print, under the text
    tone: str = ""  # a class of the style sheet
    number: int | None = None  # of a system
    shade: float | None = None  # from 0 to 1
    whiskers: Sequence[Whisker] = ()
    baseline: float | None = None  # across the whiskers, as the constant's score or zero


@dataclass(frozen=True)
class TableRow:
    cells: Sequence[Cell]
    kind: Literal["", "leader", "control", "heading"] = ""


@dataclass(frozen=True)
class ResultTable:
    title: str
    note: str
    header: Sequence[Cell]
    rows: Sequence[TableRow]

    def plain(self) -> list[list[str]]:
        """The header and the rows as text, without the columns that only draw."""
        kept = [at for at, cell in enumerate(self.header) if cell.tone != "plot"]
        text = [list(map(_plain, row)) for row in (self.header, *(one.cells for one in self.rows))]
        return [[row[at] if at < len(row) else "" for at in kept] for row in text]


def _plain(cell: Cell) -> str:
    number, detail = cell.number and f"{cell.number}.", cell.detail and f"({cell.detail})"
    return " ".join(part for part in (number, cell.text, detail) if part)


def named(system: System) -> Cell:
    return Cell(system.name, number=system.number)


def estimated(estimate: Estimate | None, shade: float | None = None) -> Cell:
    if estimate is None:
        return Cell(MISSING)
    ends = " to ".join(f"{end:.3f}" for end in estimate.interval or ())
    return Cell(f"{estimate.value:.3f}", ends, shade=shade)


def signed(value: float) -> str:
    return f"{value:+z.3f}"


def tone(diff: PairedDifference) -> str:
    return diff.verdict if diff.verdict in ("better", "worse") else "unsure"


def ranking(comparison: Comparison) -> ResultTable:
    metric, systems = comparison.metric, comparison.systems
    splits = [one for one in comparison.splits if any(s.score(one, metric) for s in systems)]
    scores = {s.number: [s.score(split, metric) for split in splits] for s in systems}
    known = [score for own in scores.values() for score in own if score]
    controls = list(dict.fromkeys(diff.second for one in systems for diff in one.over_controls))
    constants = [score.controls[CONSTANT].value for score in known if CONSTANT in score.controls]
    scale = _percent_scale([*constants, *(end for score in known for end in _ends(score))])
    has_rivals = any(system.to_leader for system in systems)

    def row(system: System) -> TableRow:
        own = scores[system.number]
        last = next(score for score in reversed(own) if score)
        by_control = {diff.second: diff for diff in system.over_controls}
        constant = last.controls.get(CONSTANT)
        cells = [
            named(system),
            Cell(str(system.seeds)),
            *map(estimated, own),
            Cell(
                tone=f"plot {last.split}",
                whiskers=[_whisker(last, scale)],
                baseline=scale(constant.value) if constant else None,
            ),
            *(_control(last.controls.get(name), by_control.get(name)) for name in controls),
            *[_rival(system, comparison.leader)] * has_rivals,
            Cell(f"{system.distinct_outputs:,}"),
        ]
        return TableRow(cells, "leader" if system.number == comparison.leader else "")

    def sort_key(system: System) -> list[float]:
        return [
            system.number == comparison.leader,
            *(system.rank_by(one, metric) for one in splits),
        ]

    header = [
        *map(Cell, ("System", "Seeds", *(split.capitalize() for split in splits))),
        Cell("", "score, interval and constant" if constants else "score and interval", "plot"),
        *(Cell(CONTROL_TITLES[name], "control") for name in controls),
        *[Cell("Against the leader")] * has_rivals,
        Cell("Distinct outputs"),
    ]
    qualifier = ", with both sides normalised" * (comparison.normalised and metric in NORMALISED)
    qualifier += ", where lower is better" * (direction(metric) < 0)
    note = (
        f"In order of {splits[0]} {title(metric)}{qualifier}. Scores are means over seeds, with "
        "95% intervals over both patients and seeds. Controls never see the study's own image, and "
        "are on test data where the system has a test score."
    )
    rows = list(map(row, sorted(systems, key=sort_key, reverse=True)))
    return ResultTable(f"Ranking by {title(metric)}", note, header, rows)


def _control(control: Estimate | None, diff: PairedDifference | None) -> Cell:
    if control is None or diff is None:
        return Cell(MISSING)
    words = {"better": "beaten", "worse": "wins", "no detectable difference": "not beaten"}
    return Cell(f"{control.value:.3f}", words.get(diff.verdict, diff.verdict), tone(diff))


def _rival(system: System, leader: int) -> Cell:
    if diff := system.to_leader:
        return Cell(f"{signed(diff.value)} on {diff.split}", diff.verdict, tone(diff))
    return Cell("leads" if system.number == leader else MISSING)


def effect_tables(comparison: Comparison) -> Iterator[ResultTable]:
    for metric in dict.fromkeys(effect.metric for effect in comparison.effects if effect.gaps):
        chosen = [one for one in comparison.effects if one.metric == metric and one.gaps]
        ends = [end for effect in chosen for diff in effect.gaps for end in _ends(diff)]
        scale = _percent_scale([0, *ends])
        header = [
            *map(Cell, ("Pair", "Difference")),
            Cell("", "difference, interval and zero", "plot"),
            *map(Cell, ("p", "p, corrected", "Verdict")),
        ]
        note = (
            "Each pair is compared where all other choices are equal, by a paired test that counts "
            "luck in both patients and seeds. The verdict is at 5% after Holm's correction over "
            "this table; the intervals are not corrected."
        )
        rows = [row for effect in chosen for row in _effect(effect, scale)]
        yield ResultTable(f"The effect of each choice on {title(metric)}", note, header, rows)


def _effect(effect: Effect, scale: Callable[[float], float]) -> Iterator[TableRow]:
    yield TableRow([Cell(effect.choice, f"on {effect.gaps[0].split} data")], "heading")
    for diff in effect.gaps:
        basis = f"{counted(diff.matched, 'pair')} of systems, {counted(diff.seeds, 'seed')}"
        yield TableRow(
            [
                Cell(f"{diff.first} against {diff.second}", basis),
                Cell(signed(diff.value), " to ".join(map(signed, diff.interval or ()))),
                Cell(
                    tone=f"plot {tone(diff)}", whiskers=[_whisker(diff, scale)], baseline=scale(0)
                ),
                *(Cell(_p_value(p)) for p in (diff.p_value, diff.corrected)),
                Cell(diff.verdict, tone=f"verdict {tone(diff)}"),
            ]
        )


def _p_value(p_value: float | None) -> str:
    return MISSING if p_value is None else "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"


def _ends(estimate: Estimate | PairedDifference) -> tuple[float, float]:
    return estimate.interval or (estimate.value, estimate.value)


def _whisker(estimate: Estimate | PairedDifference, scale: Callable[[float], float]) -> Whisker:
    return Whisker(scale(estimate.value), *map(scale, _ends(estimate)))


def _percent_scale(values: Sequence[float]) -> Callable[[float], float]:
    low, high = min(values), max(values)
    return lambda value: round(4 + 92 * (value - low) / (high - low), 1) if high > low else 50


def similarity_note(comparison: Comparison) -> str:
    if not (found := comparison.similarity):
        return ""
    shown, total = len(found.systems), len(comparison.systems)
    return (
        f"As in Fig. 3 of the ImageCLEF 2021 paper: one system's {found.split} outputs are the "
        "candidates (rows), and another's the references (columns). Each system gives its first "
        "seed; the diagonal sets that against its second."
        + " Formattings differ, so texts are normalised." * found.normalised
        + f" It shows {shown} of the {total} systems." * (shown < total)
    )


def similarity_tables(comparison: Comparison) -> Iterator[ResultTable]:
    if not (found := comparison.similarity):
        return
    header = [Cell(), *(Cell(number=number) for number in found.systems)]
    for metric, matrix in found.matrices.items():
        known = [value for row in matrix for value in row if value is not None]
        low, span = min(known), max(known) - min(known) or 1
        rows = []
        for number, row in zip(found.systems, matrix, strict=True):
            cells = (Cell() if v is None else Cell(f"{v:.2f}", shade=(v - low) / span) for v in row)
            rows.append(TableRow([Cell(number=number), *cells]))
        name = "Same closed answer" if metric == SAME_ANSWER else TITLES[metric]
        yield ResultTable(name, "", header, rows)


def trials(comparison: Comparison) -> ResultTable:
    def row(outcome: TrialOutcome) -> TableRow:
        trial = outcome.trial
        choices = ", ".join(f"{key}={text}" for key, text in trial.choices.items())
        values = (outcome.values.get(split) for split in comparison.splits)
        return TableRow(
            [
                Cell(trial.name),
                Cell(choices, trial.cause, "words", outcome.system),
                Cell(trial.state, tone="worse" if trial.state == "failed" else ""),
                *(Cell(MISSING if n is None else str(n)) for n in (trial.seed, trial.epochs)),
                Cell(duration(trial.seconds) if trial.seconds else MISSING),
                *(Cell(MISSING if value is None else f"{value:.3f}") for value in values),
            ]
        )

    header = [
        Cell("Trial"),
        Cell("Choices", tone="words"),
        *map(Cell, ("State", "Seed", "Epochs", "Training")),
        *(Cell(html.title(comparison.metric), split) for split in comparison.splits),
    ]
    return ResultTable("Trials", "", header, list(map(row, comparison.trials)))

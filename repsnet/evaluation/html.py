"""Titles, line charts and templates that the evaluation and comparison reports share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from repsnet.metrics.statistic import direction

TITLES = {
    "accuracy": "Accuracy",
    "accuracy_open": "Accuracy, open",
    "accuracy_closed": "Accuracy, closed",
    "accuracy_seen": "Accuracy, seen answers",
    "findings_f1_micro": "Findings F1, micro",
    "findings_f1_macro": "Findings F1, macro",
    "findings_f1_five": "Findings F1, the five",
    "findings_f1_all": "Findings F1, whole vocabulary",
    "coded_findings_f1_micro": "MeSH findings F1, micro",
    "coded_findings_f1_macro": "MeSH findings F1, macro",
    "coded_findings_f1_five": "MeSH findings F1, the five",
    "change_accuracy": "Change named right",
    "abnormal_as_normal": "Abnormal studies drafted as normal",
    "findings_missed": "Findings missed",
    "findings_invented": "Findings invented per draft",
    "word_edits": "Word edits",
    **{f"bleu_{n}": f"BLEU-{n}" for n in range(1, 5)},
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    **{f"sentence_bleu_{n}": f"Sentence BLEU-{n}" for n in range(1, 5)},
    "clef_bleu": "CLEF-BLEU",
}
CONTROL_TITLES = {
    "constant": "Constant",
    "nearest_question": "Nearest question",
    "retrieval": "Retrieval alone",
    "shuffled": "Shuffled images",
    "earlier_report": "Earlier report, copied",
    "other_earlier": "Another patient's earlier study",
    "composed": "Composed",
}
Point = tuple[float, float]

_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 406, 10, 196  # of the plot, in a viewBox of 420 by 236


def title(metric: str, *, short: bool = False) -> str:
    """A metric's display name. An external metric keeps the name of its column."""
    name = TITLES.get(metric, metric)
    return name.removesuffix(", micro") if short else name


def in_sentence(name: str) -> str:
    """A title without its opening capital, unless that is part of a name."""
    first = name.split()[0].rstrip(",")
    is_ours = any(one.startswith(name) for one in TITLES.values())
    return name[0].lower() + name[1:] if is_ours and first.istitle() else name


def environment(package: str) -> Environment:
    """An autoescaping Jinja environment with the templates of `package` and of this package."""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("repsnet.evaluation")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["score"] = lambda value: "\u2013" if value is None else f"{value:.3f}"
    templates.filters["count"] = "{:,}".format
    templates.globals["direction"] = direction
    return templates


@dataclass(frozen=True)
class Tick:
    position: float
    label: str


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    x_ticks: Sequence[Tick]
    y_ticks: Sequence[Tick]
    lines: Mapping[str, Sequence[Point]]  # in SVG coordinates
    diagonal: bool


def chart(
    title: str,
    x_label: str,
    series: Mapping[str, Sequence[Point]],
    *,
    unit_square: bool = False,
    diagonal: bool = False,
) -> Chart | None:
    """A line chart, or None if it has no points. Outside the unit square, x is in epochs."""
    finite = {name: [p for p in line if math.isfinite(p[1])] for name, line in series.items()}
    points = [point for line in finite.values() for point in line]
    if not points:
        return None
    xs, ys = zip(*points, strict=True)
    x_ticks = round_numbers(0, 1) if unit_square else round_numbers(min(xs), max(xs), least=1)
    y_ticks = round_numbers(0, 1) if unit_square else round_numbers(min(0, *ys), max(ys))

    def x(value: float) -> float:
        return round(
            _LEFT + (_RIGHT - _LEFT) * (value - x_ticks[0]) / (x_ticks[-1] - x_ticks[0]), 1
        )

    def y(value: float) -> float:
        return round(
            _BOTTOM - (_BOTTOM - _TOP) * (value - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]), 1
        )

    return Chart(
        title,
        x_label,
        [Tick(x(value), f"{value:g}") for value in x_ticks],
        [Tick(y(value), f"{value:g}") for value in y_ticks],
        {name: [(x(a), y(b)) for a, b in line] for name, line in finite.items() if line},
        diagonal,
    )


def round_numbers(low: float, high: float, least: float = 0) -> list[float]:
    """Tick values: about five evenly spaced round numbers that span the range."""
    high = high if high > low else low + 1
    rough = max(least, (high - low) / 5)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]

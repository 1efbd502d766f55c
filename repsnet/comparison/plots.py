"""The geometry of the report's scatter plots. The template draws them as SVG."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from repsnet.comparison.results import Comparison, both_scores
from repsnet.comparison.summary import title
from repsnet.evaluation.html import Point, Tick, round_numbers
from repsnet.metrics.statistic import direction

_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 500, 14, 256  # of the plot, in an SVG of 520 by 300
_MOST_NAMED = 6  # values of a choice that get a tick each; more must be numbers
_AXIS_CHARACTERS = 72  # of labels, along the whole axis


@dataclass(frozen=True)
class Axis:
    label: str
    ticks: Sequence[Tick]
    scale: Callable[[float], float]


@dataclass(frozen=True)
class Plot:
    title: str
    note: str
    x: Axis
    y: Axis
    points: Mapping[int, Point]  # by system, in the SVG's coordinates
    path: Sequence[Point] = ()


def plots(comparison: Comparison) -> Iterator[Plot]:
    for agreement in comparison.agreements:
        yield _validation_against_test(comparison, agreement.metric)
    split, metric = comparison.chosen_on, comparison.metric
    scores = {s.number: one.value for s in comparison.systems if (one := s.score(split, metric))}
    y = _axis(f"{split} {title(metric)}", list(scores.values()), _BOTTOM, _TOP)
    costs = {n: seconds for n in scores if (seconds := comparison.system(n).seconds)}
    if len(costs) > 1:
        yield _cost(costs, scores, y, direction(metric))
    for effect in comparison.effects:
        choices = ((n, comparison.system(n).choices.get(effect.choice)) for n in scores)
        values = {number: text for number, text in choices if text is not None}
        is_tabled = effect.gaps and len(set(values.values())) <= _MOST_NAMED
        if values and effect.metric == metric and not is_tabled:
            yield _choice(effect.choice, values, scores, y)


def _validation_against_test(comparison: Comparison, metric: str) -> Plot:
    scores, name = both_scores(comparison.systems, metric), title(metric)
    x = _axis(f"validation {name}", [a for a, _ in scores.values()], _LEFT, _RIGHT)
    y = _axis(f"test {name}", [b for _, b in scores.values()], _BOTTOM, _TOP)
    points = {number: (x.scale(a), y.scale(b)) for number, (a, b) in scores.items()}
    note = "If validation data ranks the systems as test data does, they rise from left to right."
    return Plot(f"Validation against test: {name}", note, x, y, points)


def _cost(seconds: Mapping[int, float], scores: Mapping[int, float], y: Axis, sign: int) -> Plot:
    units = (("hours", 3600), ("minutes", 60), ("seconds", 1))
    unit, size = next((one for one in units if max(seconds.values()) > 3 * one[1]), units[-1])
    costs = {number: value / size for number, value in seconds.items()}
    x = _axis(f"{unit} of training, for one seed", [0, *costs.values()], _LEFT, _RIGHT)
    points = {number: (x.scale(cost), y.scale(scores[number])) for number, cost in costs.items()}
    frontier: list[Point] = []
    for point in sorted(points.values()):
        if not frontier or sign * point[1] < sign * frontier[-1][1]:
            frontier.append(point)
    note = "The line joins the systems that no quicker one outscores."
    return Plot("Score against cost", note, x, y, points, frontier)


def _choice(name: str, values: Mapping[int, str], scores: Mapping[int, float], y: Axis) -> Plot:
    kinds = list(dict.fromkeys(values.values()))
    numbers = _numbers(kinds) if len(kinds) > _MOST_NAMED else None
    if numbers is None:
        numbers, width = list(range(len(kinds))), max(4, _AXIS_CHARACTERS // len(kinds))
        scale = _linear(-0.5, len(kinds) - 0.5, _LEFT, _RIGHT)
        labels = (text if len(text) <= width else f"\u2026{text[1 - width :]}" for text in kinds)
        x = Axis(name, [Tick(scale(at), text) for at, text in enumerate(labels)], scale)
    elif 0 < 10 * min(numbers) < max(numbers):
        numbers = list(map(math.log10, numbers))
        powers = round_numbers(min(numbers), max(numbers), least=1)
        scale = _linear(powers[0], powers[-1], _LEFT, _RIGHT)
        x = Axis(name, [Tick(scale(power), f"{10**power:g}") for power in powers], scale)
    else:
        x = _axis(name, numbers, _LEFT, _RIGHT)
    across = dict(zip(kinds, map(x.scale, numbers), strict=True))
    points = {number: (across[text], y.scale(scores[number])) for number, text in values.items()}
    note = "Other choices may change too, so a trend here is a hint and not a finding."
    return Plot(f"Score against {name}", note, x, y, points)


def _numbers(texts: Sequence[str]) -> list[float] | None:
    try:
        numbers = list(map(float, texts))
    except ValueError:
        return None
    return numbers if all(map(math.isfinite, numbers)) else None


def _axis(label: str, values: Sequence[float], start: float, end: float) -> Axis:
    low, high = min(values), max(values)
    margin = 0.04 * (high - low) if high - low > 1e-9 else 0.01
    ticks = round_numbers(max(0, low - margin) if low >= 0 else low - margin, high + margin)
    scale = _linear(ticks[0], ticks[-1], start, end)
    return Axis(label, [Tick(scale(value), f"{value:g}") for value in ticks], scale)


def _linear(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    return lambda value: round(start + (end - start) * (value - low) / (high - low), 1)

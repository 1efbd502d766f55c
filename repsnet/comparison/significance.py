"""Significance tests: of each choice, the leader, the controls, and the ranking's stability."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import combinations
from math import comb
from statistics import fmean

from repsnet.comparison.outputs import HELD_OUT
from repsnet.comparison.results import Agreement, Effect, PairedDifference, System, both_scores
from repsnet.comparison.scoring import Arm
from repsnet.data.schema import Split
from repsnet.evaluation.verdict import BLIND
from repsnet.metrics.jackknife import (
    LEVEL,
    Repeats,
    SeedMean,
    average,
    difference,
    holm,
    vs_control,
)
from repsnet.metrics.statistic import Difference, direction

_MOST_VALUES = 6  # a choice with more has only its best value tested against the others

_Context = tuple[str | None, ...]  # the values of the other choices


def effects(arms: Sequence[Arm], metric: str) -> list[Effect]:
    """Test every pair of values of every choice, as one family of tests."""
    found, unshown = [], 0
    for choice in dict.fromkeys(name for arm in arms for name in arm.system.choices):
        having = [arm for arm in arms if choice in arm.system.choices]
        values = len({arm.system.choices[choice] for arm in having})
        if values > 1:
            diffs = list(_pairs_of_choice(having, choice, metric))
            found.append(Effect(choice=choice, metric=metric, gaps=diffs))
            if diffs and values > _MOST_VALUES:  # picking the best has looked at every pair
                unshown += comb(values - 1, 2)
    _assign_verdicts([diff for effect in found for diff in effect.gaps], metric, unshown)
    return found


def against_leader(arms: Sequence[Arm], leader: Arm, chosen_on: Split, metric: str) -> None:
    """Test each system against the leader, and set its `to_leader`."""
    means: defaultdict[Split, dict[int, SeedMean]] = defaultdict(dict)
    for arm in arms:
        for split in arm.splits(metric):
            means[split][arm.system.number] = average([arm.runs[split, metric]])
    for arm in arms:
        split = _best_split([arm, leader], metric)
        others = dict(means[split])
        ours, theirs = (others.pop(one.system.number, None) for one in (arm, leader))
        if ours and theirs:
            test = difference(ours, theirs, list(others.values()))
            names = arm.system.name, leader.system.name
            arm.system.to_leader = _paired(*names, split, ours, theirs, test)
    diffs = [arm.system.to_leader for arm in arms if arm.system.to_leader]
    # Where the data that chose the leader also tests it, every pair has been looked at.
    unshown = comb(len(diffs), 2) if any(diff.split == chosen_on for diff in diffs) else 0
    _assign_verdicts(diffs, metric, unshown)


def against_controls(arms: Sequence[Arm], metric: str) -> list[list[PairedDifference]]:
    """For each system, its tests against the controls that never see the image."""
    found = []
    for arm in arms:
        split = arm.splits(metric)[-1]
        ours, controls = average([arm.runs[split, metric]]), arm.controls[split, metric]
        blind = {name: average([runs]) for name, runs in controls.items() if name in BLIND}
        paired = partial(_paired, arm.system.name)
        found.append(
            [paired(n, split, ours, one, vs_control(ours, one)) for n, one in blind.items()]
        )
    _assign_verdicts([diff for diffs in found for diff in diffs], metric, fewest_seeds=1)
    return found


def _pairs_of_choice(arms: Sequence[Arm], choice: str, metric: str) -> Iterator[PairedDifference]:
    split = _best_split(arms, metric)
    cells = _cells([arm for arm in arms if (split, metric) in arm.runs], choice, (split, metric))

    @cache
    def mean(value: str, contexts: tuple[_Context, ...]) -> SeedMean:
        chosen = [cells[value][context] for context in contexts]
        weights = [1 / len(chosen) / len(cell) for cell in chosen for _ in cell]
        return average([runs for cell in chosen for runs in cell], weights)

    pairs = list(combinations(cells, 2))
    if len(cells) > _MOST_VALUES:
        best = max(cells, key=lambda one: direction(metric) * mean(one, tuple(cells[one])).value)
        pairs = [(best, value) for value in cells if value != best]
    for second, first in pairs:
        if contexts := tuple(context for context in cells[first] if context in cells[second]):
            rest = (value for value in cells if value not in (first, second))
            others = [mean(one, contexts) for one in rest if cells[one].keys() >= set(contexts)]
            ours, theirs = mean(first, contexts), mean(second, contexts)
            diff = _paired(first, second, split, ours, theirs, difference(ours, theirs, others))
            diff.matched = len(contexts)
            yield diff


def _cells(
    arms: Sequence[Arm], choice: str, score: tuple[Split, str]
) -> dict[str, dict[_Context, list[Repeats]]]:
    """Runs by value and context. Choices that only some values bring are averaged over."""
    brought: defaultdict[str, set[str]] = defaultdict(set)
    for arm in arms:
        brought[arm.system.choices[choice]].update(arm.system.choices)
    shared = sorted(set.intersection(*brought.values()) - {choice})
    cells: dict[str, dict[_Context, list[Repeats]]] = {value: {} for value in brought}
    for arm in arms:
        context = tuple(map(arm.system.choices.get, shared))
        cells[arm.system.choices[choice]].setdefault(context, []).append(arm.runs[score])
    return cells


def _best_split(arms: Sequence[Arm], metric: str) -> Split:
    """The split to test on: test, unless validation covers more systems or seeds."""

    def coverage(split: Split) -> tuple[int, float]:
        seeds = [len(arm.runs.get((split, metric), ())) for arm in arms]
        return sum(map(bool, seeds)), fmean(seeds)

    return max(reversed(HELD_OUT), key=coverage)


def _paired(
    first: str, second: str, split: Split, ours: SeedMean, theirs: SeedMean, test: Difference | None
) -> PairedDifference:
    value, seeds = ours.value - theirs.value, min(ours.seeds, theirs.seeds)
    diff = PairedDifference(first=first, second=second, split=split, value=value, seeds=seeds)
    if test:
        diff.interval, diff.p_value = test.interval, test.p_value
    return diff


def _assign_verdicts(
    family: Sequence[PairedDifference], metric: str, unshown: int = 0, fewest_seeds: int = 2
) -> None:
    tested = [(diff, diff.p_value) for diff in family if diff.p_value is not None]
    corrected = holm([p_value for _, p_value in tested] + [1.0] * unshown)
    for (diff, _), p_value in zip(tested, corrected, strict=False):
        diff.corrected = p_value
        if p_value >= LEVEL:
            diff.verdict = "no detectable difference"
        elif diff.seeds < fewest_seeds:
            diff.verdict = "needs more seeds"
        else:
            diff.verdict = "better" if direction(metric) * diff.value > 0 else "worse"


def agreement(systems: Sequence[System], metric: str) -> Agreement | None:
    sign = direction(metric)
    scores = {n: (sign * a, sign * b) for n, (a, b) in both_scores(systems, metric).items()}
    if len(scores) < 2:
        return None
    validation, test = zip(*scores.values(), strict=True)
    kendall = spearman = p_value = None
    if len(set(validation)) > 1 and len(set(test)) > 1:
        from scipy.stats import kendalltau, spearmanr  # a second to import

        kendall, p_value = map(float, kendalltau(validation, test))
        spearman = float(spearmanr(validation, test).statistic)
    winner = max(scores, key=lambda number: scores[number][0])
    return Agreement(
        metric=metric,
        systems=len(scores),
        kendall=kendall,
        spearman=spearman,
        p_value=p_value,
        winner=winner,
        winner_on_test=1 + sum(value > scores[winner][1] for value in test),
    )

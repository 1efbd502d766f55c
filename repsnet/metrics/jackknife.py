"""Confidence intervals and paired tests with two sources of variance: patients and seeds.

This is the analysis that reader studies in radiology use (Obuchowski and Rockette's, with Hillis's
degrees of freedom), with training seeds in the readers' place. Resampling three seeds would not
do: it treats their spread as known, and it is barely known at all. With one seed it is the
plain jackknife over patients. Every interval and test in the product comes from here.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from repsnet.metrics.confidence import leave_one_out_auroc
from repsnet.metrics.statistic import Difference, Floats, Interval, Statistic, values

LEVEL = 0.05  # of every test
_ROUNDING = 1e-12


@dataclass(frozen=True)
class RunScore:
    """One run's score, and each patient's jackknife influence on it."""

    value: float
    influence: Floats  # (clusters,); their squares sum to the jackknife variance
    sums: Floats  # (clusters, k), of the statistic's rows
    bounds: Interval  # of the score


Repeats = Mapping[int, RunScore]  # the runs of one system, by seed


class Jackknife:
    """The cluster jackknife: it leaves out one patient or study at a time."""

    def __init__(self, clusters: Sequence[str]) -> None:
        names, self._cluster_of_row = np.unique(np.array(clusters, dtype=str), return_inverse=True)
        self.clusters = len(names)

    def score(self, statistic: Statistic) -> RunScore:
        columns = [np.bincount(self._cluster_of_row, column) for column in statistic.rows.T]
        sums = np.stack(columns, axis=1, dtype=np.float64)
        left_out = statistic.of_totals(sums.sum(axis=0) - sums)  # NaN if one cluster has all rows
        return RunScore(statistic.value(), self._influence(left_out), sums, statistic.bounds)

    def scores(self, statistics: Mapping[str, Statistic]) -> dict[str, RunScore]:
        """The scores that are defined."""
        return {name: self.score(statistics[name]) for name in values(statistics)}

    def auroc(self, scores: Sequence[float], actual: Sequence[bool]) -> RunScore:
        """AUROC, which counts pairs of rows and so is no function of their sums."""
        value, left_out = leave_one_out_auroc(scores, actual, self._cluster_of_row)
        return RunScore(value, self._influence(left_out), np.ones((self.clusters, 1)), (0, 1))

    def _influence(self, left_out: Floats) -> Floats:
        influence: Floats = (left_out.mean() - left_out) * math.sqrt(1 - 1 / self.clusters)
        return influence


@dataclass(frozen=True)
class SeedMean(RunScore):
    """A mean over seeds, and perhaps over several systems."""

    seeds: int  # the fewest that any of the systems has
    seed_variance: float  # of the mean, from the spread of the seeds' scores
    overlap: float  # the part of it that `influence` has too: runs that differ on single patients


def average(systems: Sequence[Repeats], weights: Sequence[float] | None = None) -> SeedMean:
    """The weighted mean of systems. Runs with the same seed are correlated, and count as one."""
    weights = weights or [1 / len(systems)] * len(systems)
    means, sums = [], []
    by_seed: defaultdict[int, list[Floats]] = defaultdict(list)
    for runs, weight in zip(systems, weights, strict=True):
        table = np.array([np.r_[run.value, run.influence] for run in runs.values()])
        centre, count = table.mean(axis=0), len(runs)
        means.append(weight * centre)
        sums.append(weight * np.mean([run.sums for run in runs.values()], axis=0))
        for seed, row in zip(runs, table, strict=True):
            by_seed[seed].append(weight * (row - centre) / math.sqrt(count * max(1, count - 1)))
    total = np.sum(means, axis=0)
    squares = np.sum([np.sum(rows, axis=0) ** 2 for rows in by_seed.values()], axis=0)
    return SeedMean(
        value=float(total[0]),
        influence=total[1:],
        sums=np.sum(sums, axis=0),
        bounds=next(iter(systems[0].values())).bounds,
        seeds=min(map(len, systems)),
        seed_variance=float(squares[0]),
        overlap=float(squares[1:].sum()),
    )


def interval(score: RunScore) -> Interval | None:
    """The 95% interval, clipped to the score's range. None when it rests on one patient."""
    mean = score if isinstance(score, SeedMean) else average([{0: score}])
    error_and_df = _standard_error(
        mean, mean.influence, mean.overlap, mean.seed_variance, max(1, mean.seeds - 1)
    )
    return _t_interval(mean.value, *error_and_df, mean.bounds) if error_and_df else None


def intervals(scores: Mapping[str, RunScore]) -> dict[str, Interval]:
    return {name: ends for name, score in scores.items() if (ends := interval(score))}


def difference(
    first: SeedMean, second: SeedMean, others: Sequence[SeedMean] = ()
) -> Difference | None:
    """The paired difference. The seeds of `others` add to the pooled seed variance."""
    variance = first.seed_variance + second.seed_variance
    df = 1.0
    if known := [one for one in (first, second, *others) if one.seeds > 1 and one.seed_variance]:
        per_run = np.array([one.seed_variance * one.seeds for one in known])
        df = per_run.sum() ** 2 / (per_run**2 / [one.seeds - 1 for one in known]).sum()
        # Among many pairs, some pair's few seeds agree by accident: the pooled variance is a floor.
        pooled = per_run.mean() * sum(1 / one.seeds for one in (first, second) if one.seeds > 1)
        variance = max(variance, float(pooled))
    overlap = first.overlap + second.overlap
    error_and_df = _standard_error(first, first.influence - second.influence, overlap, variance, df)
    return error_and_df and _test(first, second, *error_and_df)


def vs_control(ours: RunScore, control: RunScore) -> Difference | None:
    """The paired difference from a control. The runs are fixed, so only patients vary."""
    error_and_df = _standard_error(ours, ours.influence - control.influence, 0, 0, 1)
    return error_and_df and _test(ours, control, *error_and_df)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm-Bonferroni adjusted p-values, which control the family-wise error rate."""
    corrected, highest = [1.0] * len(p_values), 0.0
    for rank, position in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, p_values[position] * (len(p_values) - rank)))
        corrected[position] = highest
    return corrected


def _standard_error(
    mean: RunScore, influence: Floats, overlap: float, seed_variance: float, seed_df: float
) -> tuple[float, float] | None:
    """The standard error, and its degrees of freedom by Satterthwaite's rule."""
    clusters, cluster_variance = int(mean.sums.any(axis=1).sum()), float(influence @ influence)
    if clusters < 2 or math.isnan(cluster_variance):
        return None
    variance = max(cluster_variance + seed_variance - overlap, cluster_variance, seed_variance)
    denominator = seed_variance**2 / seed_df + (variance - seed_variance) ** 2 / (clusters - 1)
    return math.sqrt(variance), variance**2 / denominator if denominator else clusters - 1


def _test(first: RunScore, second: RunScore, error: float, df: float) -> Difference:
    value, sums = first.value - second.value, first.sums - second.sums
    p_value = 2 * float(stdtr(df, -abs(value) / max(error, _ROUNDING)))
    # The sign test's floor: the probability that all n patients who differ fall on one side.
    differing = int((np.abs(sums) > _ROUNDING).any(axis=1).sum())
    p_value = min(1.0, max(p_value, math.ldexp(2, -differing)))
    span = first.bounds[1] - first.bounds[0]
    ends = _t_interval(value, error, df, (-span, span))
    return Difference(value=value, interval=ends, p_value=p_value)


def _t_interval(value: float, error: float, df: float, bounds: Interval) -> Interval:
    margin = error * float(stdtrit(df, 0.975))
    return max(bounds[0], value - margin), min(bounds[1], value + margin)

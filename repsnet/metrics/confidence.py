"""Metrics of confidence: calibration error, risk-coverage curve and AUROC."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel

from repsnet.metrics.statistic import Floats, Statistic, ratio

_BINS = 10


class ReliabilityBin(BaseModel):
    examples: int
    confidence: float
    accuracy: float


class CoveragePoint(BaseModel):
    """Answering only at `threshold` or above covers this share of rows, at this accuracy."""

    threshold: float
    coverage: float
    accuracy: float


def _binned(confidences: Sequence[float], correct: Sequence[bool]) -> Floats:
    """(rows, 3 * bins): a one, the confidence and the outcome, each in the row's own bin."""
    confidence = np.array(confidences, dtype=np.float64)
    member = np.eye(_BINS)[np.clip((confidence * _BINS).astype(int), 0, _BINS - 1)]
    outcome = np.array(correct, dtype=np.float64)
    return np.hstack([member, member * confidence[:, None], member * outcome[:, None]])


def _calibration_error(totals: Floats) -> Floats:
    rows, confidence, correct = np.split(totals, 3, axis=-1)
    return ratio(np.abs(confidence - correct).sum(axis=-1), rows.sum(axis=-1))


def calibration_error(confidences: Sequence[float], correct: Sequence[bool]) -> Statistic:
    """Expected calibration error, over ten bins of equal width."""
    return Statistic(_binned(confidences, correct), _calibration_error)


def reliability(confidences: Sequence[float], correct: Sequence[bool]) -> list[ReliabilityBin]:
    totals = _binned(confidences, correct).sum(axis=0).reshape(3, _BINS).T
    return [
        ReliabilityBin(examples=round(rows), confidence=confidence / rows, accuracy=right / rows)
        for rows, confidence, right in totals
        if rows
    ]


def coverage(confidences: Sequence[float], correct: Sequence[bool]) -> list[CoveragePoint]:
    """Accuracy at about every twentieth of coverage. Tied rows are kept or dropped together."""
    if not confidences:
        return []
    confidence, outcome = np.array(confidences), np.array(correct)
    thresholds = np.quantile(confidence, np.linspace(0, 0.95, 20), method="lower")
    return [
        CoveragePoint(
            threshold=threshold,
            coverage=np.mean(confidence >= threshold),
            accuracy=np.mean(outcome[confidence >= threshold]),
        )
        for threshold in np.unique(thresholds)[::-1]
    ]


def auroc(scores: Sequence[float], actual: Sequence[bool], weights: Floats) -> Floats:
    """Weighted AUROC, for each row of `weights`. Ties count half."""
    order = np.argsort(scores)
    ties = np.unique(np.array(scores)[order], return_index=True)[1]
    positive, ordered = np.array(actual, dtype=bool)[order], weights[..., order]
    positives = np.add.reduceat(ordered * positive, ties, axis=-1)
    negatives = np.add.reduceat(ordered * ~positive, ties, axis=-1)
    wins = (positives * (np.cumsum(negatives, axis=-1) - negatives / 2)).sum(axis=-1)
    return ratio(wins, positives.sum(axis=-1) * negatives.sum(axis=-1))


def leave_one_out_auroc(
    scores: Sequence[float], actual: Sequence[bool], clusters: NDArray[np.intp]
) -> tuple[float, Floats]:
    """AUROC, and AUROC with each cluster left out. Clusters are numbered from 0."""
    positive, ranks = np.array(actual, dtype=bool), np.unique(scores, return_inverse=True)[1]
    # For each row, the pairs in the right order that it is part of.
    won = np.where(positive, _below(ranks, ranks[~positive]), _below(-ranks, -ranks[positive]))
    # A pair within one cluster is counted at both of its rows, and may only be taken away once.
    start = clusters * len(ranks)
    negatives = (start + ranks)[~positive]
    within = (_below(start + ranks, negatives) - _below(start - 0.5, negatives)) * positive
    wins = won[positive].sum()
    yes, no = (side.sum() - np.bincount(clusters, side) for side in (positive, ~positive))
    whole = ratio(wins, positive.sum() * (~positive).sum())
    return float(whole), ratio(wins - np.bincount(clusters, won - within), yes * no)


def _below(values: ArrayLike, others: ArrayLike) -> Floats:
    """How many of `others` lie under each value. Ties count half."""
    ordered = np.sort(others)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2

"""A metric as a function of row sums, so that leaving out a patient costs one subtraction."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel

Floats = NDArray[np.float64]
Interval = tuple[float, float]

_LOWER_IS_BETTER = frozenset(
    {
        "word_edits",
        "abnormal_as_normal",
        "findings_missed",
        "findings_invented",
        "calibration_error",
    }
)


class Difference(BaseModel):
    """One system's score minus another's, on the same rows."""

    value: float
    interval: Interval  # 95%
    p_value: float  # two-sided


def direction(metric: str) -> int:
    """1 if a higher score is better, and -1 if a lower one is."""
    return -1 if metric in _LOWER_IS_BETTER else 1


@dataclass(frozen=True)
class Statistic:
    rows: Floats  # (rows, k); a row that does not count is all zeros
    of_totals: Callable[[Floats], Floats]  # (..., k) -> (...), NaN where undefined
    bounds: Interval = (0, 1)  # of the score

    def value(self) -> float:
        return float(self.of_totals(self.rows.sum(axis=0)))

    def select(self, positions: Sequence[int]) -> "Statistic":
        return replace(self, rows=self.rows[list(positions)])

    def spread(self, positions: Sequence[int], total: int) -> "Statistic":
        """These rows scattered among `total` rows, of which the others do not count."""
        rows = np.zeros((total, self.rows.shape[1]))
        rows[list(positions)] = self.rows
        return replace(self, rows=rows)


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    result = np.full(np.shape(numerator), np.nan)
    np.divide(numerator, denominator, out=result, where=denominator > 0)
    return result


def mean(scores: ArrayLike, counted: ArrayLike = 1.0, bounds: Interval = (0, 1)) -> Statistic:
    """The mean of one score per row, over the rows that are `counted`."""
    values = np.asarray(scores, dtype=np.float64)
    weights = np.broadcast_to(np.asarray(counted, dtype=np.float64), values.shape)
    rows = np.stack([values * weights, weights], axis=-1)
    return Statistic(rows, lambda totals: ratio(totals[..., 0], totals[..., 1]), bounds)


def values(statistics: Mapping[str, Statistic]) -> dict[str, float]:
    """The scores that are defined."""
    scores = {name: statistic.value() for name, statistic in statistics.items()}
    return {name: score for name, score in scores.items() if not np.isnan(score)}

"""When a closed answer is too unsure to rely on: thresholds chosen on validation data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from repsnet.inference.replies import Skill
from repsnet.settings.schema import DecodingConfig

# Each sort has its own threshold, or a report's many easy "no"s would vouch for its other answers.
# A flagged finding has none: it reads as "possible", with its probability.
ThresholdGroup = Literal["finding absent", "other field", "other question"]
FINDING, FIELD, QUESTION = range(3)


class Threshold(BaseModel):
    """Answers from `confidence` on are given. The rest describes them on validation data."""

    confidence: float
    examples: int
    coverage: float | None
    accuracy: float | None


@dataclass(frozen=True)
class CalibrationSet:
    """Closed answers about held-out patients, kept so that thresholds can change later."""

    source: NDArray[np.int8]  # FINDING, FIELD or QUESTION
    chance: NDArray[np.float32]  # of "yes" for a finding, else of the likeliest answer
    held: NDArray[np.bool_]  # whether that answer was right
    field: NDArray[np.int32]  # its place in `task.fields`, or -1

    def joined(self, other: "CalibrationSet | None") -> "CalibrationSet":
        parts = [vars(one).values() for one in (self, other) if one]
        return CalibrationSet(*map(np.concatenate, zip(*parts, strict=True)))

    def thresholds(
        self, decoding: DecodingConfig, skills: Mapping[int, Skill]
    ) -> dict[ThresholdGroup, Threshold]:
        chance, denied = self.chance.astype(np.float64), np.zeros(len(self.chance), bool)
        for number, skill in skills.items():
            denied |= (self.field == number) & (chance < skill.threshold) & skill.detects
        confidence, right = np.where(denied, 1 - chance, chance), self.held ^ denied
        rows: dict[ThresholdGroup, NDArray[np.bool_]] = {
            "finding absent": denied,
            "other field": self.source == FIELD,
            "other question": self.source == QUESTION,
        }
        target = decoding.target_accuracy
        return {sort: choose(confidence[own], right[own], target) for sort, own in rows.items()}


def choose(confidence: NDArray[np.float64], right: NDArray[np.bool_], target: float) -> Threshold:
    """The lowest confidence from which on the answers were right as often as `target`.

    Where validation data has no answers to judge by, the calibrated confidence must reach `target`.
    """
    order = np.argsort(-confidence)
    confidence, right = confidence[order], right[order]
    accuracy = right.cumsum() / np.arange(1, len(right) + 1)
    last_of_its_ties = np.diff(confidence, append=-1) < 0
    enough = np.flatnonzero((accuracy >= target) & last_of_its_ties)
    if not len(enough):
        least = max(target, np.nextafter(confidence.max(initial=-1), 2))
    elif enough[-1] == len(right) - 1:
        least = min(target, confidence[-1])
    else:  # halfway, so that rounding cannot put a validation answer on the other side
        least = confidence[enough[-1] : enough[-1] + 2].mean()
    given = confidence >= least
    return Threshold(
        confidence=least,
        examples=len(right),
        coverage=given.mean() if len(right) else None,
        accuracy=right[given].mean() if given.any() else None,
    )

"""Each finding's threshold, and whether held-out patients show that the model can detect it."""

import math

import numpy as np
from numpy.typing import NDArray

from repsnet.inference.abstention import FINDING, CalibrationSet
from repsnet.inference.replies import Skill
from repsnet.metrics.confidence import auroc
from repsnet.models.task import Task
from repsnet.settings.schema import DecodingConfig

# A model that finds fewer cases than this says "no" whatever the image shows.
_FEWEST_FOUND, _LEAST_SENSITIVITY = 3, 0.2
_LEAST_AUROC = 0.7  # below this, flags say little more than how common the finding is
_EVEN_ODDS = 0.5
_INCIDENTAL = 1.5  # times the threshold, outside the core: there a miss costs less than clutter


def skills(
    outcomes: CalibrationSet | None, task: Task, decoding: DecodingConfig
) -> dict[int, Skill]:
    """By field number, for the yes/no fields that have held-out outcomes."""
    if outcomes is None:
        return {}
    held_out = {
        number: (outcomes.chance[rows].astype(np.float64), outcomes.held[rows])
        for number, field in enumerate(task.fields)
        if field.is_finding
        and (rows := (outcomes.field == number) & (outcomes.source == FINDING)).any()
    }
    ranking = {number: _ranking(*rows) for number, rows in held_out.items()}
    # Derived findings are there to be stated, so they share the threshold with the best micro F1.
    # A dataset's own column is scored by accuracy.
    names = task.vocabulary.core if task.vocabulary else ()
    derived = [number for number in held_out if task.fields[number].derived]
    core = [number for number in derived if task.fields[number].finding in names]
    ranked = [held_out[number] for number in core or derived if ranking[number][1]]
    chosen: dict[int, float] = {}
    if ranked:
        best = _best_threshold(*map(np.concatenate, zip(*ranked, strict=True)))
        raised = min(_EVEN_ODDS, _INCIDENTAL * best) if core else best
        chosen = {number: best if number in core else raised for number in derived}
    return {
        number: _skill(*rows, threshold_of(decoding, chosen.get(number)), *ranking[number])
        for number, rows in held_out.items()
    }


def threshold_of(decoding: DecodingConfig, chosen: float | None = None) -> float:
    options = (decoding.finding_threshold, chosen, _EVEN_ODDS)
    return next(option for option in options if option is not None)


def _ranking(chance: NDArray[np.float64], present: NDArray[np.bool_]) -> tuple[float | None, bool]:
    """The AUROC, and whether it is of use, with a 95% interval (Hanley's) above chance."""
    positives, negatives = int(present.sum()), int((~present).sum())
    if not positives or not negatives:
        return None, False
    area = float(auroc(chance.tolist(), present.tolist(), np.ones(len(chance))))
    variance = (
        area * (1 - area)
        + (positives - 1) * (area / (2 - area) - area**2)
        + (negatives - 1) * (2 * area**2 / (1 + area) - area**2)
    ) / (positives * negatives)
    return area, area >= _LEAST_AUROC and area - 1.96 * math.sqrt(max(0, variance)) > 0.5


def _best_threshold(chance: NDArray[np.float64], present: NDArray[np.bool_]) -> float:
    """For calibrated probabilities it is half the best F1 (Lipton et al. 2014).

    That moves far less from sample to sample than the place of the peak itself.
    """
    found = present[np.argsort(-chance, kind="stable")].cumsum()
    return float((found / (np.arange(1, len(found) + 1) + present.sum())).max())


def _skill(
    chance: NDArray[np.float64],
    present: NDArray[np.bool_],
    threshold: float,
    area: float | None,
    beats_chance: bool,
) -> Skill:
    flagged = chance >= threshold
    found, positives = int((flagged & present).sum()), int(present.sum())
    return Skill(
        studies=len(chance),
        positives=positives,
        threshold=threshold,
        auroc=area,
        sensitivity=found / positives if positives else None,
        specificity=float((~flagged[~present]).mean()) if positives < len(chance) else None,
        precision=found / int(flagged.sum()) if flagged.any() else None,
        detects=beats_chance and found >= max(_FEWEST_FOUND, _LEAST_SENSITIVITY * positives),
    )

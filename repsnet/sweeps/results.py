"""The results of `sweep` and `dashboard`, and the choice of the best trial."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from pydantic import BaseModel

from repsnet.evaluation.results import Control
from repsnet.metrics.statistic import Interval
from repsnet.sweeps.space import Point
from repsnet.text.formatting import Formatting


class TrialRecord(BaseModel):
    number: int  # as in the Optuna study
    choices: Point
    seed: int
    state: Literal["planned", "running", "complete", "pruned", "failed"]
    formatting: Formatting = "none"
    value: float | None = None  # of the objective, at the epoch that was kept or else the last
    values: dict[int, float] = {}  # by epoch
    epochs: int = 0
    epochs_unpruned: int = 0  # the length of its schedule
    seconds: float = 0  # in its epochs, without start-up and evaluation
    starts: int = 0  # more than one if the sweep was stopped while it ran
    cause: str = ""  # of its failure
    retried: bool = False  # a failure that a later trial stands in for
    folder: str = ""

    @property
    def name(self) -> str:
        return f"{self.number:04d}"


class HeldOut(BaseModel):
    """The winner on the test split, as `evaluate` scores it."""

    examples: int
    metrics: dict[str, float]
    intervals: dict[str, Interval]
    controls: dict[str, Control]
    report: str


class Best(BaseModel):
    """The best seed of the choices with the best mean."""

    number: int
    choices: Point
    seed: int
    value: float
    mean: float
    seeds: int
    model: str | None = None  # these three come when the sweep ends
    settings: str | None = None
    test: HeldOut | None = None


class SweepResult(BaseModel):
    kind: str = "sweep"
    name: str
    output: str | None
    state: Literal["planned", "unfinished", "finished"]
    search: Literal["grid", "tpe"]
    metric: str
    objective: str  # in words
    tested: str  # the trials that are scored on the test split: all, best or none
    budget: int | None  # trials in all, unless time alone ends it
    trials: list[TrialRecord]  # in a dry run of a search, those that are drawn at random
    best: Best | None = None
    seconds: float = 0
    report: str | None = None
    recommendation: str = ""
    verdicts: list[str] = []
    warnings: list[str] = []


class Dashboard(BaseModel):
    url: str


def best_of(trials: Sequence[TrialRecord], seeds: int) -> Best | None:
    """The best trial on validation data. Choices with fewer seeds, often lucky, rank lower."""
    arms = [done for arm in _arms(trials) if (done := _complete(arm))]
    if not arms:
        return None
    arm = max(arms, key=lambda done: (min(len(done), seeds), fmean(map(_value, done))))
    trial = max(arm, key=_value)
    return Best(
        number=trial.number,
        choices=trial.choices,
        seed=trial.seed,
        value=_value(trial),
        mean=fmean(map(_value, arm)),
        seeds=len(arm),
    )


def _arms(trials: Sequence[TrialRecord]) -> list[list[TrialRecord]]:
    arms = defaultdict(list)
    for trial in trials:
        if not trial.retried:
            arms[tuple(trial.choices.items())].append(trial)
    return list(arms.values())


def _complete(arm: Sequence[TrialRecord]) -> list[TrialRecord]:
    return [trial for trial in arm if trial.state == "complete"]


def _value(trial: TrialRecord) -> float:
    assert trial.value is not None
    return trial.value

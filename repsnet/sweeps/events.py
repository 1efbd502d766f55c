"""The events that a trial sends to its sweep. They cross Ray, so this imports nothing heavy."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrialEvent:
    trial: int


@dataclass(frozen=True)
class TrialStarted(TrialEvent):
    """A trial starts or resumes. The reply is False if it has already ended."""


@dataclass(frozen=True)
class LogEvent(TrialEvent):
    text: str
    passing: bool


@dataclass(frozen=True)
class EpochResult(TrialEvent):
    """An epoch's objective value. The reply is False if the trial is to be pruned."""

    epoch: int
    value: float | None
    seconds: float


@dataclass(frozen=True)
class TrialCompleted(TrialEvent):
    value: float
    values: dict[int, float]
    epochs: int
    seconds: float


@dataclass(frozen=True)
class TrialPruned(TrialEvent):
    pass


@dataclass(frozen=True)
class TrialFailed(TrialEvent):
    cause: str

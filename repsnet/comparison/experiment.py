"""An experiment, the input of a comparison: trials, their choices and their outputs' URIs."""

from typing import Literal

from pydantic import BaseModel

from repsnet.text.formatting import Formatting

TrialStatus = Literal["complete", "pruned", "failed", "unfinished"]


class Trial(BaseModel):
    """One training of one system. Trials with equal choices are its repeats."""

    name: str
    choices: dict[str, str]  # as they are to be shown; without the seed, or any that do not apply
    seed: int | None = None
    state: TrialStatus = "complete"
    formatting: Formatting = "none"  # of the text that it was trained on
    seconds: float | None = None
    epochs: int | None = None
    validation: str | None = None  # folders that `evaluate` wrote, or tables of predictions
    test: str | None = None
    last_value: float | None = None  # of the objective, when it was pruned
    cause: str = ""  # of its failure


class Experiment(BaseModel):
    title: str
    trials: list[Trial]  # in the order in which their choices are to be listed
    metric: str | None = None  # what ranks them; by default ROUGE-L, or else accuracy
    best: str | None = None  # the name of the trial that won, if a sweep has chosen one
    adaptive: bool = False  # whether earlier scores steered the choices, as in a TPE search
    notes: list[str] = []  # shown among the warnings

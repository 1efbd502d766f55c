"""One trial: an ordinary run that reports each epoch, and then its evaluations."""

import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress

from pydantic import BaseModel

from repsnet.data.schema import Split
from repsnet.errors import RepsNetError
from repsnet.evaluation.answering import AnswerCases
from repsnet.evaluation.evaluate import evaluate
from repsnet.inference.metadata import Epoch, open_model
from repsnet.settings.schema import Settings
from repsnet.storage import files
from repsnet.storage.artefact import kind_of
from repsnet.sweeps import events

ERROR = "error.txt"

Scorer = Callable[[Settings, Sequence[Split]], object]


class TrialSpec(BaseModel):
    """All that a trial needs, on whichever node it runs."""

    number: int
    settings: Settings
    objective: str  # its name among an epoch's scores
    splits: list[Split]  # to be evaluated. Nothing of them goes back to the search


class _Pruned(Exception):
    pass


def score(settings: Settings, splits: Sequence[Split], answer: AnswerCases | None = None) -> None:
    assert settings.output and settings.data
    for split in splits:
        if not kind_of(folder := files.join(settings.output, split)):
            evaluate(settings.output, settings.data, split=split, output=folder, answer=answer)


def run_trial(
    spec: TrialSpec,
    emit: Callable[[events.TrialEvent], bool],
    train: Callable[..., object],
    scorer: Scorer,
) -> None:
    """Train and evaluate one trial, and emit how it ended, unless a signal ended it."""
    run = spec.settings.output
    assert run

    def on_epoch(epoch: Epoch) -> None:
        value = epoch.validation.get(spec.objective)
        if not emit(events.EpochResult(spec.number, epoch.epoch, value, epoch.seconds)):
            raise _Pruned

    if not emit(events.TrialStarted(spec.number)):
        return
    ending: events.TrialEvent
    try:
        train(spec.settings, on_epoch=on_epoch)
        ending = _completed(spec, run)
        scorer(spec.settings, spec.splits)
    except _Pruned:
        ending = events.TrialPruned(spec.number)
    except RepsNetError as error:
        ending = events.TrialFailed(spec.number, str(error))
    except Exception as error:  # noqa: BLE001 (one trial's crash must not end the others)
        with suppress(RepsNetError):
            files.write_bytes(files.join(run, ERROR), traceback.format_exc().encode())
        last = str(error).strip().rpartition("\n")[2][:300]
        ending = events.TrialFailed(
            spec.number, f"{type(error).__name__}: {last} (see the trial's {ERROR})"
        )
    emit(ending)


def _completed(spec: TrialSpec, run: str) -> events.TrialCompleted:
    _, metadata = open_model(run)
    if spec.objective not in metadata.validation:
        raise RepsNetError(
            f"{spec.objective} is undefined for this model's validation answers. "
            "Choose another sweep.objective."
        )
    scored = (epoch for epoch in metadata.history if spec.objective in epoch.validation)
    return events.TrialCompleted(
        spec.number,
        metadata.validation[spec.objective],
        {epoch.epoch: epoch.validation[spec.objective] for epoch in scored},
        len(metadata.history),
        sum(epoch.seconds for epoch in metadata.history),
    )

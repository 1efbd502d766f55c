"""A trial on Ray. Its driver takes no CPU, so it can never hold one that its workers wait for."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import ray
import torch
from ray import tune

from repsnet.data.schema import Split
from repsnet.errors import RepsNetError
from repsnet.orchestration.channel import DriverChannel
from repsnet.orchestration.train import train
from repsnet.progress import redirected
from repsnet.settings.schema import Settings
from repsnet.sweeps import events
from repsnet.sweeps.trial import TrialSpec, run_trial, score

DRIVER_RESOURCES = [{"CPU": 0, "memory": 1e6}]  # a placement group may not be empty


def trainable(channel: DriverChannel, tune_config: dict[str, Any]) -> None:
    """Tune's trainable. A trial that ended before this start only tells Tune how."""
    if "ended" in tune_config:
        tune.report(tune_config["ended"])
        return
    spec = TrialSpec.model_validate_json(tune_config["job"])
    latest: dict[str, object] = {"state": "running", "epoch": 0, "value": None}

    def emit(event: events.TrialEvent) -> bool:
        reply = channel.ask(event)
        match event:
            case events.EpochResult(epoch=epoch, value=value):
                latest.update(epoch=epoch, value=value)
            case events.TrialCompleted(epochs=epochs, value=value):
                latest.update(state="complete", epoch=epochs, value=value)
            case events.TrialPruned():
                latest.update(state="pruned")
            case events.TrialFailed():
                latest.update(state="failed")
            case _:
                return reply
        tune.report(dict(latest))
        return reply

    with _logged_to(channel, spec.number):
        run_trial(spec, emit, train, partial(_score_on_a_worker, channel, spec.number))


def _score_on_a_worker(
    channel: DriverChannel, number: int, settings: Settings, splits: Sequence[Split]
) -> None:
    # A strategy is named, or the task would have to fit the driver's placement group.
    cpus, gpus = settings.train.cpus or 1, int(settings.train.gpu)
    task = ray.remote(num_cpus=cpus, num_gpus=gpus, scheduling_strategy="DEFAULT")(_score)
    if cause := ray.get(task.remote(channel, number, settings, splits)):
        raise RepsNetError(cause)


def _score(channel: DriverChannel, number: int, settings: Settings, splits: Sequence[Split]) -> str:
    torch.set_num_threads(settings.train.cpus or 1)
    try:
        with _logged_to(channel, number):
            score(settings, splits)
    except RepsNetError as error:
        return str(error)  # raised, it would come back inside a traceback
    return ""


def _logged_to(channel: DriverChannel, trial: int) -> AbstractContextManager[None]:
    return redirected(lambda one: channel.tell(events.LogEvent(trial, one.text, one.passing)))

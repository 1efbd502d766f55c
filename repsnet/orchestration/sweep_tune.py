"""Ray Tune places and restarts a sweep's trials. The Optuna study says which there are.

Tune's own snapshots lag behind the study and are pickles, so they are never loaded. Each start
builds the experiment anew from the study, with every trial in it once.
"""

import logging
import tempfile
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from repsnet.errors import RepsNetError
from repsnet.orchestration import processes
from repsnet.orchestration.capacity import can_grow, room_for
from repsnet.orchestration.channel import relayed
from repsnet.orchestration.cluster import ray_session
from repsnet.orchestration.features import cache_features
from repsnet.orchestration.nodes import live_nodes, require_shared
from repsnet.orchestration.resources import worker_spec_for
from repsnet.orchestration.sweep_trial import DRIVER_RESOURCES, trainable
from repsnet.progress import say
from repsnet.storage import files
from repsnet.sweeps import state
from repsnet.sweeps.config import SweepConfig
from repsnet.sweeps.controller import SweepController
from repsnet.sweeps.events import TrialEvent, TrialFailed

_MOST_AT_ONCE = 8  # unless asked: each has a driver with PyTorch loaded, and TPE learns from ends
_RESTARTS = 3  # of a trial whose driver is lost, as with its node


class _OptunaSearcher(Searcher):
    """A Tune searcher that takes its trials from the sweep's controller."""

    def __init__(self, controller: SweepController, parallel: int, cpus: int) -> None:
        super().__init__()
        self._controller, self._parallel, self._cpus = controller, parallel, cpus
        self._known = deque(controller.trials())
        self._live: dict[str, int] = {}
        self._failure: Exception | None = None
        self._closed = threading.Event()

    def suggest(self, trial_id: str) -> Any:
        if self._failure:
            raise self._failure
        if len(self._live) >= self._parallel:
            return None
        trial = self._known.popleft() if self._known else self._controller.ask()
        if trial is None:
            return None if self._live else Searcher.FINISHED
        self._live[trial_id] = trial.number
        tune_config = {"number": trial.number, "seed": trial.seed, "choices": trial.choices}
        if trial.state != "running":
            ended = {"state": trial.state, "epoch": trial.epochs, "value": trial.value}
            return tune_config | {"ended": ended}
        spec = self._controller.trial_spec(trial)
        train = spec.settings.train.model_copy(
            update={"cpus": spec.settings.train.cpus or self._cpus}
        )
        spec.settings = spec.settings.model_copy(update={"train": train})
        return tune_config | {"job": spec.model_dump_json()}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        number = self._live.pop(trial_id, None)
        if error and number is not None:
            cause = f"its driver was lost {_RESTARTS + 1} times. Check the nodes' memory."
            self.on_event(TrialFailed(number, cause))

    def on_event(self, event: object) -> bool:
        """Pass an event on. Once the sweep cannot be saved, trials stop and stay unfinished."""
        assert isinstance(event, TrialEvent)
        if self._failure or self._closed.is_set():
            return False
        try:
            return self._controller.on_event(event)
        except Exception as error:  # noqa: BLE001 (raised again by `suggest`, on Tune's thread)
            self._failure = error
            return False

    def close(self) -> None:
        """Ignore further events: an error while Ray is being stopped is not the trial's."""
        self._closed.set()

    # Tune snapshots its searcher. This one's state is the controller's, and holds a password.
    def __getstate__(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


def run_on_tune(controller: SweepController, address: str | None) -> None:
    config = controller.resolved.config
    with ray_session(address), tempfile.TemporaryDirectory(prefix="repsnet-") as scratch:
        require_shared(config.boundary_settings[0].data, output=controller.sweep)
        ended = sum(trial.state != "running" and not trial.retried for trial in controller.trials())
        parallel, cpus = _allocate(
            config, config.budget - ended if config.budget else _MOST_AT_ONCE
        )
        if len(live_nodes()) > 1 or can_grow():  # a node's own cache is of no use to the others
            controller.feature_cache = files.join(controller.sweep, state.FEATURES)
        _encode_images(controller)
        say(f"starting Ray Tune (trials at once: {parallel})")
        searcher = _OptunaSearcher(controller, parallel, cpus)
        with relayed(searcher.on_event) as channel, _quiet_tune(parallel):

            def trial(tune_config: dict[str, Any]) -> None:
                trainable(channel, tune_config)

            tuner = tune.Tuner(
                tune.with_resources(trial, tune.PlacementGroupFactory(DRIVER_RESOURCES)),
                tune_config=tune.TuneConfig(
                    search_alg=searcher,
                    num_samples=-1,
                    reuse_actors=True,
                    trial_name_creator=_name,
                    trial_dirname_creator=_name,
                ),
                run_config=tune.RunConfig(
                    name=Path(scratch).name,
                    storage_path=scratch,
                    verbose=0,
                    failure_config=tune.FailureConfig(max_failures=_RESTARTS),
                ),
            )
            try:
                experiment = tuner.fit().experiment_path
            finally:
                searcher.close()
        _save_tune_results(experiment, files.join(controller.sweep, state.TUNE))
    if any(trial.state == "running" for trial in controller.trials()):
        raise RepsNetError("Ray Tune was stopped before the sweep's end. Run it again to resume.")


def _name(trial: Any) -> str:
    return f"{trial.config['number']:04d}"


def _allocate(config: SweepConfig, trials_left: int) -> tuple[int, int]:
    """How many trials run at once, and the CPUs of each worker where train.cpus is not set."""
    trains = {
        (s.train.workers, s.train.cpus, s.train.gpu): s.train for s in config.boundary_settings
    }
    specs = [replace(worker_spec_for(train), cpus=train.cpus or 1) for train in trains.values()]
    fits = max(1, min(room_for(one.bundle) // one.workers for one in specs))
    parallel = max(1, min(trials_left, config.options.parallel or min(fits, _MOST_AT_ONCE)))
    together = (
        train.model_copy(update={"workers": train.workers * min(parallel, fits)})
        for train in trains.values()
    )
    return parallel, min(worker_spec_for(train).cpus for train in together)


def _encode_images(controller: SweepController) -> None:
    """Fill the feature cache first, or trials that start together would each encode it all."""
    config = controller.resolved.config
    pairs = zip(config.boundary_points, config.boundary_settings, strict=True)
    encoders = {(s.model.vision, s.images.size, bool(s.warm_start)): point for point, s in pairs}
    if config.options.search == "grid" or len(encoders) == 1:  # a search may never try the others
        for point in encoders.values():
            with suppress(RepsNetError):  # its trials will meet the same fault, and record it
                settings = controller.settings(point, config.seeds[0], controller.sweep)
                cache_features(settings)


@contextmanager
def _quiet_tune(parallel: int) -> Iterator[None]:
    settings = {
        "TUNE_DISABLE_SIGINT_HANDLER": "1",  # the first Ctrl-C stops it, as in any other command
        "TUNE_MAX_PENDING_TRIALS_PG": str(parallel),
        "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even when told to be silent
    }
    logger = logging.getLogger("ray.tune")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with processes.environment(settings):
            yield
    finally:
        logger.setLevel(level)


def _save_tune_results(experiment: str, target: str) -> None:
    """Copy Tune's JSON results, for its `ExperimentAnalysis`. The sweep never reads them."""
    files.remove_tree(target)
    for name in files.list_files(experiment):
        if name.endswith(".json"):
            files.copy(files.join(experiment, name), files.join(target, name))

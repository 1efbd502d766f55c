"""Training on Ray Train: the plain loop of `repsnet.training`, once on each worker."""

import os
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from repsnet import preemption
from repsnet.distributed import GPU_BACKEND
from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.inference.metadata import Epoch
from repsnet.orchestration.capacity import can_grow
from repsnet.orchestration.channel import relayed
from repsnet.orchestration.cluster import ray_session
from repsnet.orchestration.features import cache_features
from repsnet.orchestration.nodes import live_nodes, require_shared
from repsnet.orchestration.processes import environment
from repsnet.orchestration.resources import WorkerSpec, after_a_loss, worker_spec_for
from repsnet.orchestration.worker import Heartbeat, own_device, work
from repsnet.progress import Update, say, show, warn
from repsnet.ray_internals import draining_nodes, has_dashboard, is_lost_worker, is_startup_timeout
from repsnet.settings.schema import Settings
from repsnet.storage.files import erase_tree, join
from repsnet.training.run import OnEpoch, TrainResult, run_training, train_local, vocabulary_file

_SHOW_RUNS = "RAY_TRAIN_ENABLE_STATE_TRACKING"
# Ray's watcher costs a process, and sees neither the driver's node nor its signals.
_NO_WATCHER = {"RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0"}
_SAVED = "training was told to stop, and saved a checkpoint. Run the same command to resume."


def train(
    settings: Settings,
    *,
    local: bool = False,
    overwrite: bool = False,
    address: str | None = None,
    on_epoch: OnEpoch | None = None,
) -> TrainResult:
    """Train, calibrate and index. Called again on the same output, it resumes.

    `on_epoch` runs in this process, once an epoch. What it raises stops the workers and is raised.
    SIGTERM saves a checkpoint, and then ends the process.
    """
    if local:
        with preemption.saved_on_sigterm():
            try:
                return train_local(settings, overwrite=overwrite, on_epoch=on_epoch)
            except preemption.Preempted:
                say(_SAVED)
                raise
    return run_training(settings, partial(_on_ray, address), overwrite, on_epoch)


def _on_ray(address: str | None, settings: Settings, on_epoch: OnEpoch) -> None:
    assert settings.output
    with ray_session(address):
        worker_spec = worker_spec_for(settings.train)
        inputs = settings.data, settings.warm_start, settings.backbones, vocabulary_file(settings)
        require_shared(*inputs, output=settings.output)
        features = join(settings.output, "features")
        lent = not settings.train.feature_cache and (len(live_nodes()) > 1 or can_grow())
        if lent:  # each node has a cache of its own, which the others cannot read
            train = settings.train.model_copy(update={"feature_cache": features})
            settings = settings.model_copy(update={"train": train})
        cache_features(settings)
        # The dashboard lists runs only with this, and it costs a process on the head node.
        shown = {_SHOW_RUNS: os.environ.get(_SHOW_RUNS, str(int(has_dashboard())))}
        listener = _Listener(on_epoch)
        with (
            environment(shown | _NO_WATCHER),
            preemption.saved_on_sigterm(lambda: listener.attempt.listening),
        ):
            _until_done(settings, worker_spec, listener)
        if lent:
            erase_tree(features)


@dataclass
class _Attempt:
    """What the driver has heard from one group of workers."""

    errors: list[BaseException] = field(default_factory=list)
    listening: bool = False  # they would answer a notice
    draining: bool = False  # one of their nodes is being stopped
    saved: bool = False  # they have answered one


class _Listener:
    """Takes what the workers send: progress, finished epochs and errors as they were raised."""

    def __init__(self, on_epoch: OnEpoch) -> None:
        import ray

        self._on_epoch, self._node = on_epoch, ray.get_runtime_context().get_node_id()
        self.epochs: set[tuple[str, int]] = set()
        self.attempt = _Attempt()

    def __call__(self, message: object) -> bool:
        """Whether training should go on."""
        errors = self.attempt.errors
        if isinstance(message, Heartbeat):
            return not self._needs_notice(message)
        if isinstance(message, Update):
            show(message)
        elif isinstance(message, preemption.Preempted):
            self.attempt.saved = True
        elif isinstance(message, BaseException):
            errors.append(message)
        elif isinstance(message, Epoch) and (message.stage, message.epoch) not in self.epochs:
            self.epochs.add((message.stage, message.epoch))
            try:
                self._on_epoch(message)
            except BaseException as error:  # noqa: BLE001  # raised again on the caller's thread
                errors.append(error)
        return not errors

    def _needs_notice(self, heartbeat: Heartbeat) -> bool:
        """`ray start` drains its node on SIGTERM, as when its pod is stopped."""
        from ray.exceptions import RayError

        self.attempt.listening = heartbeat.listening
        with suppress(RayError):  # the next heartbeat asks again
            draining = draining_nodes()
            self.attempt.draining |= bool(draining & heartbeat.nodes)
            if self._node in draining:
                preemption.give_notice()
        return self.attempt.draining or preemption.noticed()


def _until_done(settings: Settings, asked: WorkerSpec, listener: _Listener) -> None:
    """Ray's own retries would repeat bad input too, and wait for ever for a node that is gone."""
    from ray.train import ControllerError

    worker_spec, failures, retries = asked, 0, settings.train.retries
    say(f"starting Ray Train ({worker_spec})")
    while True:
        epochs = len(listener.epochs)
        failure = _attempt(settings, worker_spec, listener)
        heard, listener.attempt = listener.attempt, _Attempt()
        if final := [e for e in heard.errors if not isinstance(e, StorageUnavailableError)]:
            raise final[0]
        if failure is None and not heard.errors and not heard.saved:
            return
        if preemption.noticed():
            say(_SAVED if heard.saved else "training was told to stop, and could not save.")
            raise preemption.Preempted
        if len(listener.epochs) > epochs:
            failures = 0
        cause = failure.controller_failure if isinstance(failure, ControllerError) else None
        if heard.draining:
            which = "a checkpoint saved just now" if heard.saved else "its last checkpoint"
            say(f"a node is being stopped. Training goes on from {which}.")
        elif is_startup_timeout(cause):
            say(f"waiting for the cluster to have room for {worker_spec}")
        else:
            failures += 1
            if failures > retries:
                raise heard.errors[0] if heard.errors else _given_up(failure, retries)
            lost = "the workers did not start" if cause else "a worker was lost"
            what = "the store is unavailable" if heard.errors else lost
            warn(
                f"{what}. Training goes on from its last checkpoint (try {failures} of {retries})."
            )
        if (left := after_a_loss(asked)) != worker_spec:
            worker_spec = left
            warn(f"the cluster has changed, so training goes on with {worker_spec}.")


def _given_up(failure: Exception | None, retries: int) -> Exception:
    causes = getattr(failure, "worker_failures", {}).values()
    if failure and not any(map(is_lost_worker, causes)):
        return failure  # a fault of ours, and its traceback is the report
    return RepsNetError(
        f"workers were lost {retries + 1} times with no epoch finished, most likely for lack of "
        "memory. Lower train.batch_size, or raise train.accumulation or train.retries, and run "
        "the job again."
    )


def _attempt(settings: Settings, worker_spec: WorkerSpec, listener: _Listener) -> Exception | None:
    import ray
    from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchTrainer

    from repsnet.orchestration.process_group import WorkersConfig

    with tempfile.TemporaryDirectory(prefix="repsnet-") as scratch, relayed(listener) as line:
        one_node = len(ray.nodes()) == 1 and ray.util.get_node_ip_address() == "127.0.0.1"  # type: ignore[no-untyped-call]
        backend = WorkersConfig(
            backend=GPU_BACKEND if worker_spec.gpu else "gloo",
            rendezvous=Path(scratch, "rendezvous").as_uri() if one_node else None,
            check=partial(own_device, line) if worker_spec.gpu else None,
        )
        trainer = TorchTrainer(
            partial(work, settings, worker_spec.cpus, line),
            torch_config=backend,
            scaling_config=ScalingConfig(
                num_workers=worker_spec.workers,
                use_gpu=worker_spec.gpu,
                resources_per_worker={"CPU": worker_spec.cpus},
                # GPUs talk fastest within a node. CPUs gain from each node's memory bandwidth.
                placement_strategy="PACK" if worker_spec.gpu else "SPREAD",
            ),
            # Checkpoints are the run's own, so Ray must never resume from its scratch state.
            run_config=RunConfig(
                name=re.sub(r"[^\w-]+", "-", settings.name)[:60] or "repsnet",  # also a folder's
                storage_path=str(Path(scratch, "ray")),
                failure_config=FailureConfig(  # type: ignore[call-arg]
                    controller_failure_limit=0, max_preemption_failures=0
                ),
            ),
        )
        try:
            trainer.fit()
        except TrainingFailedError as error:
            return error
    return None

"""Experiment tracking: a run's curves for TensorBoard, and for MLflow if it is configured."""

import os
import queue
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tensorboardX import SummaryWriter

from repsnet.inference.metadata import Epoch
from repsnet.progress import warn
from repsnet.settings.load import flatten
from repsnet.settings.schema import Settings
from repsnet.storage.files import join, write_bytes

if TYPE_CHECKING:
    from mlflow import MlflowClient

_ATTEMPT_TAG = "repsnet.id"
_LAST_WAIT_SECONDS = 20.0  # for the tracking server, once training has ended
_MLFLOW_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # every epoch tries again
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # standard output is for `--json`
}


def scalars(epoch: Epoch) -> dict[str, float]:
    """An epoch's losses and validation scores, under the names that every tracker shows."""
    groups = {"loss": epoch.losses, "validation": epoch.validation}
    return {
        f"{epoch.stage}-{group}/{name}": value
        for group, values in groups.items()
        for name, value in values.items()
    }


def write_events(run: str, history: Sequence[Epoch]) -> None:
    """The file is written whole each time: S3 cannot append, and a resumed run repeats nothing."""
    with tempfile.TemporaryDirectory() as scratch:
        writer = SummaryWriter(scratch)
        for epoch in history:
            for name, value in scalars(epoch).items():
                writer.add_scalar(name, value, epoch.epoch)
        writer.close()
        [events] = Path(scratch).iterdir()
        write_bytes(join(run, "tensorboard", "events.out.tfevents.0.repsnet"), events.read_bytes())


def _mlflow_is_usable() -> bool:
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        return False
    if find_spec("mlflow") is None:  # the variable may be set for other work, so this is no error
        warn(
            "MLFLOW_TRACKING_URI is set, but MLflow is not installed, so this run is not logged "
            "there. Install repsnet's `mlflow` extra (pip install mlflow-skinny)."
        )
        return False
    return True


class MlflowLogger:
    """Logs one run from a thread of its own, so that no tracking server can hold up training.

    `attempt` is the same for every job that resumes the run, and finds its MLflow run again.
    """

    def __init__(self, settings: Settings, attempt: str) -> None:
        self._settings, self._attempt = settings, attempt
        self._jobs: queue.SimpleQueue[Sequence[Epoch] | str] = queue.SimpleQueue()
        self._unsent: list[Epoch] = []
        self._logged: set[tuple[str, int]] = set()
        self._run_id, self._warned = "", False

    def log(self, *epochs: Epoch) -> None:
        """Epochs that MLflow has already are left out."""
        self._jobs.put(epochs)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Does nothing unless MLflow is configured."""
        if not _mlflow_is_usable():
            yield
            return
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # before the import, which would start it
        for name, value in _MLFLOW_DEFAULTS.items():
            os.environ.setdefault(name, value)
        import mlflow  # noqa: F401  # here, as a data loader must not fork amid a thread's import

        thread, status = threading.Thread(target=self._work, daemon=True), "KILLED"
        thread.start()
        self.log()
        try:
            yield
            status = "FINISHED"
        except Exception:
            status = "FAILED"
            raise
        finally:
            self._jobs.put(status)
            thread.join(_LAST_WAIT_SECONDS)
            if thread.is_alive():
                self._warn("no answer")

    def _work(self) -> None:
        status = ""
        while not status:
            jobs = [self._jobs.get()]
            jobs += [self._jobs.get() for _ in range(self._jobs.qsize())]
            for job in jobs:
                if isinstance(job, str):
                    status = job
                else:
                    self._unsent += job
            try:
                self._send(status)
            except Exception as error:  # noqa: BLE001  # each kind of store has errors of its own
                # Not its message, which may quote a URI with a password.
                self._warn(getattr(error, "error_code", None) or type(error).__name__)

    def _send(self, status: str) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Metric

        client = MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
        self._run_id = self._run_id or self._open(client)
        for epoch in self._unsent:
            if (epoch.stage, epoch.epoch) not in self._logged:
                values = scalars(epoch) | {f"{epoch.stage}-seconds": epoch.seconds}
                now = round(1000 * time.time())
                metrics = [Metric(name, value, now, epoch.epoch) for name, value in values.items()]
                client.log_batch(self._run_id, metrics, synchronous=True)
                self._logged.add((epoch.stage, epoch.epoch))
        self._unsent.clear()
        if status:
            client.set_terminated(self._run_id, status)

    def _open(self, client: "MlflowClient") -> str:
        """Find or create the MLflow run, and give it the settings that it lacks."""
        from mlflow.entities import Param

        if not (experiment := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "repsnet"
            known = client.get_experiment_by_name(name)
            experiment = known.experiment_id if known else client.create_experiment(name)
        found = client.search_runs([experiment], f"tags.`{_ATTEMPT_TAG}` = '{self._attempt}'")
        tags = {_ATTEMPT_TAG: self._attempt}
        run = found[0] if found else client.create_run(experiment, None, tags, self._settings.name)
        run_id: str = run.info.run_id
        client.update_run(run_id, "RUNNING")
        settings = flatten(self._settings.model_dump(mode="json"))
        # MLflow refuses to change a parameter, and a resumed run may have other workers.
        new = [Param(key, str(settings[key])) for key in settings if key not in run.data.params]
        client.log_batch(run_id, params=new, synchronous=True)
        for stage in ("select", "refit"):
            history = client.get_metric_history(run_id, f"{stage}-seconds")
            self._logged |= {(stage, metric.step) for metric in history}
        return run_id

    def _warn(self, cause: str) -> None:
        if not self._warned:
            self._warned = True
            warn(
                f"logging to MLflow failed ({cause}). Training does not depend on it, and each "
                "epoch tries again. Check MLFLOW_TRACKING_URI, its server and your credentials."
            )

"""A sweep's folder and its state, `sweep.json`, which can be read while the sweep runs."""

import json
from collections.abc import Callable

from pydantic import BaseModel, ValidationError

from repsnet.comparison.experiment import Experiment, Trial, TrialStatus
from repsnet.errors import RepsNetError
from repsnet.metrics.normalisation import NORMALISED
from repsnet.storage import files
from repsnet.sweeps.results import SweepResult, TrialRecord
from repsnet.sweeps.space import shown

VERSION = 2  # 1 ranked word overlap with "no" and "not" deleted
STATE_FILE, DATABASE = "sweep.json", "study.db"
TRIALS, TUNE, BEST, COMPARISON, FEATURES = "trials", "tune", "best", "comparison", "features"

_STATES: dict[str, TrialStatus] = {"complete": "complete", "pruned": "pruned", "failed": "failed"}


class SweepState(BaseModel):
    version: int = VERSION
    study: str  # its name in Optuna, which tells it from other sweeps in a shared database
    identity: dict[str, str]  # all that may not change when it resumes
    pinned: dict[str, str] = {}  # settings as its first trials had them, though defaults changed
    result: SweepResult

    @property
    def ignores_negation(self) -> bool:
        """Whether its trials were scored by format 1, which deleted negation."""
        return self.version == 1 and self.result.metric in NORMALISED


def is_sweep(uri: files.Uri) -> bool:
    return files.exists(files.join(uri, STATE_FILE))


def trial_folder(sweep: str, number: int) -> str:
    return files.join(sweep, TRIALS, f"{number:04d}")


def write_state(sweep: str, saved: SweepState) -> None:
    stored = saved.model_copy(update={"result": _relative(saved.result, sweep)})
    files.write_bytes(files.join(sweep, STATE_FILE), stored.model_dump_json(indent=1).encode())


def read_state(uri: files.Uri) -> SweepState:
    sweep = files.absolute(uri)
    found = files.read_tagged(files.join(sweep, STATE_FILE))
    if found is None:
        raise RepsNetError(f"{sweep} is not a sweep: it has no {STATE_FILE}. Check the path.")
    try:
        document = json.loads(found[0])
        version = document.get("version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise RepsNetError(f"{sweep} was written by a newer repsnet. Upgrade repsnet.")
        saved = SweepState.model_validate(document)
    except (ValidationError, ValueError):
        raise RepsNetError(
            f"{sweep}/{STATE_FILE} is damaged. Restore it, or start the sweep again with "
            "--overwrite."
        ) from None
    saved.result = _moved(saved.result, lambda name: files.join(sweep, name))
    return saved


def read_sweep(uri: files.Uri) -> SweepResult:
    return read_state(uri).result


def _relative(result: SweepResult, sweep: str) -> SweepResult:
    """The result with paths relative to the sweep's folder, so that the folder can be copied."""
    return _moved(result, lambda uri: uri.removeprefix(sweep).lstrip("/"))


def _moved(original: SweepResult, move: Callable[[str], str]) -> SweepResult:
    result = original.model_copy(deep=True)
    result.output = move(result.output or "")
    result.report = result.report and move(result.report)
    for trial in result.trials:
        trial.folder = move(trial.folder)
    if best := result.best:
        best.model = best.model and move(best.model)
        best.settings = best.settings and move(best.settings)
        if best.test:
            best.test.report = move(best.test.report)
    return result


def read_experiment(uri: files.Uri) -> Experiment:
    """The sweep as `compare` takes it, finished or not."""
    saved = read_state(uri)
    experiment = as_experiment(saved.result)
    if saved.ignores_negation:
        experiment.best = None
        for trial in experiment.trials:
            trial.last_value = None
    return experiment


def as_experiment(result: SweepResult) -> Experiment:
    winner = result.best.number if result.best else None
    tested = winner if result.best and result.best.test else None
    return Experiment(
        title=result.name,
        trials=[
            _as_trial(trial, result.tested == "all" or trial.number == tested)
            for trial in result.trials
            if not trial.retried
        ],
        metric=result.metric,
        adaptive=result.search == "tpe",
        notes=result.warnings,
        best=next((trial.name for trial in result.trials if trial.number == winner), None),
    )


def _as_trial(trial: TrialRecord, tested: bool) -> Trial:
    complete = trial.state == "complete"
    return Trial(
        name=trial.name,
        choices=shown(trial.choices),
        seed=trial.seed,
        state=_STATES.get(trial.state, "unfinished"),
        formatting=trial.formatting,
        seconds=trial.seconds,
        epochs=trial.epochs,
        validation=files.join(trial.folder, "validation") if complete else None,
        test=files.join(trial.folder, "test") if complete and tested else None,
        last_value=trial.value if trial.state == "pruned" else None,
        cause=trial.cause,
    )

"""Starting or resuming a sweep in a folder, and upgrading one of an earlier format."""

import json
import secrets
from collections.abc import Mapping
from dataclasses import asdict, replace

from repsnet.errors import RepsNetError
from repsnet.evaluation.rows import KIND, PREDICTIONS, VERSION, from_parquet
from repsnet.inference.metadata import RUN_STARTED
from repsnet.metrics.normalisation import common_scores
from repsnet.metrics.text import text_scores
from repsnet.progress import say
from repsnet.settings.load import flatten, parse_overrides
from repsnet.settings.schema import FREE, Settings
from repsnet.storage import files
from repsnet.storage.artefact import kind_of, open_artefact
from repsnet.sweeps import state
from repsnet.sweeps.objective import SweepMetric
from repsnet.sweeps.preflight import ResolvedSweep
from repsnet.sweeps.results import TrialRecord
from repsnet.sweeps.search import OptunaSearch
from repsnet.training.run import CHANGED_SINCE_1, begun_with, read_start, resolve

_MAY_CHANGE = {"seeds", "trials", "minutes", "parallel", "test"}
_SUBFOLDERS = (state.TRIALS, state.TUNE, state.BEST, state.COMPARISON)


def with_original_data(resolved: ResolvedSweep, sweep: str) -> ResolvedSweep:
    """The sweep with the dataset generation that it began with, if it is unfinished."""
    if resolved.dataset and state.is_sweep(sweep):
        saved = state.read_state(sweep)
        if saved.result.trials and saved.result.state != "finished":
            return replace(resolved, dataset=begun_with(saved.identity["data"], resolved.dataset))
    return resolved


def resumable_state(
    resolved: ResolvedSweep, sweep: str, overwrite: bool
) -> state.SweepState | None:
    """The sweep to resume, if there is one. Nothing is written."""
    if not state.is_sweep(sweep):
        _check_unused(sweep)
        return None
    if overwrite:
        return None
    saved, now = state.read_state(sweep), _identity(resolved)
    if not saved.result.trials:
        return None  # it was refused before its first trial, perhaps for these very settings
    # A setting that is newer than the sweep had its default in the trials so far.
    defaults = flatten(Settings().model_dump())
    saved.identity = {k: str(defaults[k]) for k in defaults if k not in FREE} | saved.identity
    pin_former_defaults(saved, now)
    changes = [
        f"{key} has changed"
        if key.startswith("space.")
        else f"{key} was {saved.identity.get(key)}, now {now.get(key)}"
        for key in now | saved.identity
        if saved.identity.get(key) != now.get(key)
    ]
    if changes:
        raise RepsNetError(
            f"{sweep} holds a sweep with other choices, settings or data: "
            f"{'; '.join(changes[:6])}. Use another output, or pass --overwrite to start again."
        )
    return saved


def start_new(resolved: ResolvedSweep, sweep: str) -> state.SweepState:
    """Write a new sweep's state. An overwritten one's winner and report stay until replaced."""
    files.remove(files.join(sweep, state.DATABASE))
    for name in (state.TRIALS, state.TUNE):
        files.remove_tree(files.join(sweep, name))
    saved = state.SweepState(
        study=f"{resolved.config.name}-{secrets.token_hex(3)}",
        identity=_identity(resolved),
        result=resolved.result([]).model_copy(update={"state": "unfinished"}),
    )
    state.write_state(sweep, saved)
    return saved


def _check_unused(sweep: str) -> None:
    kind = kind_of(sweep) or ("run" if files.exists(files.join(sweep, RUN_STARTED)) else None)
    if kind:
        raise RepsNetError(f"output: {sweep} holds a {kind}, not a sweep. Use another folder.")
    taken = [name for name in _SUBFOLDERS if not files.is_empty(files.join(sweep, name))]
    if taken or files.exists(files.join(sweep, state.DATABASE)):
        raise RepsNetError(
            f"output: {sweep} is not a sweep, and a sweep would replace its "
            f"{(taken or [state.DATABASE])[0]}. Use another folder."
        )


def _identity(resolved: ResolvedSweep) -> dict[str, str]:
    config = resolved.config
    assert resolved.dataset
    options = config.options.model_dump(exclude=_MAY_CHANGE)
    options |= {"objective": resolved.objective.metric, "test": resolved.tested}
    flat = [flatten(resolve(settings).model_dump()) for settings in config.boundary_settings]
    return {
        "data": resolved.dataset.fingerprint,
        **{f"space.{choice.name}": json.dumps(asdict(choice)) for choice in config.space},
        **{f"sweep.{name}": str(value) for name, value in options.items()},
        **{
            key: " or ".join(sorted({str(one[key]) for one in flat}))
            for key in flat[0]
            if key not in FREE
        },
    }


def pin_former_defaults(saved: state.SweepState, identity: Mapping[str, str]) -> None:
    """Pin the settings whose defaults have changed to the values of the earlier trials."""
    if saved.version == state.VERSION:
        return
    starts = filter(None, (read_start(trial.folder) for trial in saved.result.trials))
    former = [flatten(start.settings.model_dump()) for start in starts]
    for key in CHANGED_SINCE_1:
        saved.identity[key] = identity[key]
        if len(values := {json.dumps(one[key]).strip('"') for one in former}) == 1:
            saved.pinned[key] = values.pop()


def with_pinned(resolved: ResolvedSweep, saved: state.SweepState) -> ResolvedSweep:
    if not saved.pinned:
        return resolved
    pinned = parse_overrides([f"{key}={text}" for key, text in saved.pinned.items()])
    return replace(resolved, config=replace(resolved.config, fixed=resolved.config.fixed | pinned))


def upgrade(
    saved: state.SweepState, resolved: ResolvedSweep, search: OptunaSearch, sweep: str
) -> None:
    """Bring the state and the study to the current format, in memory only."""
    if saved.version == state.VERSION:
        return
    say(
        "warning: an earlier repsnet began this sweep. New trials keep its settings, but findings "
        "are planned and read differently now. For a fair comparison, pass --overwrite."
    )
    if saved.ignores_negation:
        say('scoring the finished trials again, since their scores left out "no" and "not"')
        complete = (trial for trial in search.trials() if trial.state == "complete")
        search.revalue({one.number: _value(one, resolved.objective, sweep) for one in complete})
    saved.version = state.VERSION


def _value(trial: TrialRecord, objective: SweepMetric, sweep: str) -> float:
    uri = files.join(state.trial_folder(sweep, trial.number), "validation")
    stored = from_parquet(open_artefact(uri, KIND, VERSION).read(PREDICTIONS))
    rows = [row for row in stored if row.is_text]
    texts, references = [row.text for row in rows], [row.reference for row in rows]
    if objective.is_normalised:
        return common_scores(texts, references, trial.formatting)[objective.metric]
    return text_scores(texts, references, None)[objective.metric]

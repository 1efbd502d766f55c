"""The sweep controller: it hands out trials, records their events, and saves each change."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import monotonic

from repsnet.data.schema import Split
from repsnet.errors import RepsNetError
from repsnet.progress import Update, say, show
from repsnet.settings.schema import Settings
from repsnet.storage import files
from repsnet.storage.holds import keep_for, let_go
from repsnet.storage.lease import Lease, lease
from repsnet.sweeps import events, resume, state
from repsnet.sweeps.database import PostgresStorage, PostgresSync, is_valid_study, open_sqlite
from repsnet.sweeps.preflight import ResolvedSweep, find_config_faults
from repsnet.sweeps.results import SweepResult, TrialRecord, best_of
from repsnet.sweeps.search import OptunaSearch
from repsnet.sweeps.space import Point, label
from repsnet.sweeps.trial import TrialSpec
from repsnet.training.run import resolve


class SweepController:
    """The only writer of a sweep's study and state. It is thread-safe."""

    def __init__(
        self,
        resolved: ResolvedSweep,
        saved: state.SweepState,
        held: Lease,
        scratch: Path,
        sync: PostgresSync | None,
    ) -> None:
        assert resolved.config.output and resolved.dataset
        self.resolved, self.sweep = resolved, resolved.config.output
        self.feature_cache: str | None = None  # the trials', unless their settings name one
        self._state, self._lease, self._sync = saved, held, sync
        self._database = scratch / state.DATABASE
        self._fetch_database()
        storage = open_sqlite(self._database)
        self._search = OptunaSearch(
            resolved.config, storage, saved.study, resolved.objective.metric
        )
        self._search.study.set_user_attr("objective", resolved.objective.description)
        self._began = monotonic() - saved.result.seconds
        self._lock = threading.RLock()
        self._dataset_warnings = {f"warning: {text}" for text in resolved.dataset.warnings}
        self._warned: set[str] = set()  # every run repeats those
        if saved.result.state != "finished" or self.has_work():
            self.upgrade()  # a finished sweep keeps the winner that it has

    @property
    def saved(self) -> SweepResult:
        return self._state.result

    def trials(self) -> list[TrialRecord]:
        with self._lock:
            found = self._search.trials()
        for trial in found:
            trial.folder = state.trial_folder(self.sweep, trial.number)
        return found

    def has_work(self) -> bool:
        return self._has_more() or any(trial.state == "running" for trial in self.trials())

    def upgrade(self) -> None:
        resume.upgrade(self._state, self.resolved, self._search, self.sweep)

    def retry_failed(self) -> None:
        self.upgrade()
        self._search.retry_failed()

    def ask(self) -> TrialRecord | None:
        """A new trial, saved before it starts, or None once the budget is spent."""
        with self._lock:
            if not self._has_more():
                return None
            number = self._search.ask().number
            self.save()
            return self.trials()[number]

    def settings(self, point: Point, seed: int, run: str) -> Settings:
        settings = self.resolved.config.settings(point)
        cache = settings.train.feature_cache or self.feature_cache
        train = settings.train.model_copy(update={"feature_cache": cache})
        assert self.resolved.dataset
        own = {"seed": seed, "output": run, "data": self.resolved.dataset.artefact.generation}
        return resolve(settings.model_copy(update=own | {"train": train}))

    def trial_spec(self, trial: TrialRecord) -> TrialSpec:
        splits: list[Split] = ["validation"]
        if self.resolved.tested == "all":
            splits.append("test")
        return TrialSpec(
            number=trial.number,
            settings=self.settings(trial.choices, trial.seed, trial.folder),
            objective=self.resolved.objective.key,
            splits=splits,
        )

    def on_event(self, event: events.TrialEvent) -> bool:
        """Record a trial's event, and return whether the trial should keep running."""
        if isinstance(event, events.LogEvent):
            if event.text not in self._warned:
                show(Update(f"trial {event.trial}: {event.text}", event.passing))
            if event.text in self._dataset_warnings:
                self._warned.add(event.text)
            return True
        with self._lock:
            trial = self.trials()[event.trial]
            if trial.state != "running":
                return False
            keep_running = self._apply(trial, event)
            self.save()
        if isinstance(event, events.TrialPruned):
            files.erase_tree(files.join(trial.folder, "checkpoints"))
        return keep_running

    def result(self) -> SweepResult:
        trials = self.trials()
        result = self.resolved.result(trials)
        result.state, result.seconds = "unfinished", monotonic() - self._began
        result.best = best_of(trials, self.resolved.config.options.seeds)
        return result

    def save(self, result: SweepResult | None = None) -> None:
        """Write the study, then the state: a sweep resumes from the study."""
        with self._lock:
            self._lease.renew()
            files.write_bytes(files.join(self.sweep, state.DATABASE), self._database.read_bytes())
            self._state.result = result or self.result()
            state.write_state(self.sweep, self._state)
            if self._sync:
                self._sync.update(self._search.study, last=result is not None)

    def _has_more(self) -> bool:
        minutes = self.resolved.config.options.minutes
        in_time = not minutes or monotonic() - self._began < 60 * minutes
        with self._lock:
            return in_time and self._search.has_more()

    def _apply(self, trial: TrialRecord, event: events.TrialEvent) -> bool:
        search, number, metric = self._search, trial.number, self.resolved.objective.metric
        match event:
            case events.TrialStarted():
                search.set_attrs(number, starts=trial.starts + 1)
                verb = "resumes" if trial.starts else "starts"
                say(f"trial {number} {verb}: {label(trial.choices)} seed={trial.seed}")
            case events.EpochResult(epoch=epoch, value=value, seconds=seconds):
                return not search.report(number, epoch, value, seconds)
            case events.TrialCompleted(value=value, values=values, epochs=epochs, seconds=seconds):
                search.set_attrs(number, epochs=epochs, seconds=round(seconds, 3))
                search.complete(number, value, values)
                say(f"trial {number} is complete: {metric} {value:.3f}{self._count()}")
            case events.TrialPruned():
                search.prune(number)
                say(f"trial {number} is pruned after epoch {trial.epochs}{self._count()}")
            case events.TrialFailed(cause=cause):
                search.fail(number, cause)
                say(f"trial {number} failed{self._count()}: {cause}")
        return True

    def _count(self) -> str:
        ended = sum(t.state != "running" and not t.retried for t in self.trials())
        budget = self.resolved.config.budget
        return f" ({ended} of {budget} have ended)" if budget else ""

    def _fetch_database(self) -> None:
        found = files.read_tagged(files.join(self.sweep, state.DATABASE))
        if found:
            self._database.write_bytes(found[0])
        if (found or self.saved.trials) and not is_valid_study(self._database):
            raise RepsNetError(
                f"{self.sweep}/{state.DATABASE} is missing or damaged. Restore it, or start the "
                "sweep again with --overwrite."
            )


@contextmanager
def open_controller(
    resolved: ResolvedSweep, postgres: PostgresStorage | None, overwrite: bool
) -> Iterator[SweepController]:
    """Lease a sweep's folder, and resume or start it. A refused sweep changes nothing there."""
    sweep = resolved.config.output
    assert sweep
    with ExitStack() as stack:
        held = stack.enter_context(lease(sweep))
        resolved = resolved if overwrite else resume.with_original_data(resolved, sweep)
        saved = resume.resumable_state(resolved, sweep, overwrite)
        sync = PostgresSync(postgres) if postgres else None
        if sync:
            stack.callback(sync.close)
        if saved is None:
            _check_choices(resolved)
            saved = resume.start_new(resolved, sweep)
        assert resolved.dataset
        holder = files.join(sweep, state.STATE_FILE)
        keep_for(holder, resolved.dataset.artefact.generation)
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="repsnet-"))
        yield SweepController(resume.with_pinned(resolved, saved), saved, held, Path(scratch), sync)
        if saved.result.state == "finished":
            let_go(holder, resolved.dataset.uri)


def _check_choices(resolved: ResolvedSweep) -> None:
    """Fail if no trial can run. Otherwise all are tried, so that their failure is recorded."""
    faults = find_config_faults(resolved.config)
    if sum(len(fault.points) for fault in faults) == len(resolved.config.boundary_points):
        raise RepsNetError("\n".join(["no trial of this sweep can run.", *map(str, faults[:6])]))
    for fault in faults:
        say(f"warning: {fault}")

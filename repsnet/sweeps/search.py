"""The Optuna study of a sweep: it proposes trials, prunes them and remembers them."""

from collections.abc import Iterator, Mapping, Sequence

import optuna
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from repsnet.errors import RepsNetError
from repsnet.sweeps.config import SweepConfig
from repsnet.sweeps.database import name_metric
from repsnet.sweeps.results import TrialRecord
from repsnet.sweeps.space import Choice, Point, Value

_STATES = {
    TrialState.RUNNING: "running",
    TrialState.COMPLETE: "complete",
    TrialState.PRUNED: "pruned",
    TrialState.FAIL: "failed",
}


class OptunaSearch:
    """Optuna's ask-and-tell loop. Its state is all in the storage, so it survives a kill."""

    def __init__(self, config: SweepConfig, storage: BaseStorage, name: str, metric: str) -> None:
        self._config, self._options, self._storage = config, config.options, storage
        self._first_seed, self._metric = config.seeds[0], metric
        self._open(name)

    def _open(self, name: str) -> None:
        self.study = optuna.create_study(
            storage=self._storage,
            study_name=name,
            direction="maximize",
            load_if_exists=True,
            # Optuna's successive halving is ASHA, with its rungs kept in the study.
            pruner=optuna.pruners.SuccessiveHalvingPruner(
                self._options.prune_after, self._options.prune_factor
            ),
        )
        name_metric(self.study, [self._metric])
        self._id = self._storage.get_study_id_from_name(name)

    def trials(self) -> list[TrialRecord]:
        retried = self.study.user_attrs.get("retried", [])
        found = self.study.get_trials(deepcopy=False)
        return [self._record(trial, trial.number in retried) for trial in found]

    def has_more(self) -> bool:
        active = sum(not trial.retried for trial in self.trials())
        return self._config.budget is None or active < self._config.budget

    def retry_failed(self) -> None:
        """Mark failed trials for a retry. Optuna never reopens one, so each gets a successor."""
        failed = [trial.number for trial in self.trials() if trial.state == "failed"]
        self.study.set_user_attr("retried", failed)

    def ask(self) -> TrialRecord:
        trials = self.trials()
        active = [trial for trial in trials if not trial.retried]
        point, seed = next(self._pending(trials, active), (None, None))
        if point is not None:
            self.study.enqueue_trial(point)
        # A sampler's random state is not stored, so each trial draws from a seed of its own.
        self.study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=self._options.random_trials * self._options.seeds,
            seed=(self._first_seed * 100_003 + len(trials)) % 2**32,
        )
        trial = self.study.ask()
        chosen: Point = {}
        for choice in self._config.space:
            if choice.applies(chosen):
                chosen[choice.name] = _suggest(trial, choice)
        if seed is None:  # choices that a search draws again are a repeat, so they get a new seed
            seed = self._first_seed + sum(other.choices == chosen for other in active)
        trial.set_user_attr("seed", seed)
        try:
            settings = self._config.settings(chosen)
        except RepsNetError as error:  # the ends of the ranges load, and this point does not
            self.fail(trial.number, str(error))
        else:
            epochs = settings.train.epochs + settings.train.scst.epochs
            self.set_attrs(
                trial.number, formatting=settings.text.formatting, epochs_unpruned=epochs
            )
        return self.trials()[trial.number]

    def set_attrs(self, number: int, **attributes: int | float | str) -> None:
        key = self._key(number)
        for name, value in attributes.items():
            self._storage.set_trial_user_attr(key, name, value)

    def report(self, number: int, epoch: int, value: float | None, seconds: float) -> bool:
        """Record an epoch, and say whether the trial should be pruned."""
        trial = optuna.Trial(self.study, self._key(number))
        known = trial.user_attrs
        if epoch <= known.get("epochs", 0):
            return False  # a resumed run repeats what came after its checkpoint
        self.set_attrs(number, epochs=epoch, seconds=round(known.get("seconds", 0) + seconds, 3))
        if value is None:
            return False
        trial.report(value, epoch)
        # Asked even at the last epoch, where stopping would save nothing, to fill the rungs.
        return self._options.prune and trial.should_prune() and epoch < known["epochs_unpruned"]

    def complete(self, number: int, value: float, values: dict[int, float]) -> None:
        """Finish a trial. `values` fills in epochs whose events were lost when the sweep died."""
        key = self._key(number)
        for epoch in values.keys() - self._storage.get_trial(key).intermediate_values.keys():
            self._storage.set_trial_intermediate_value(key, epoch, values[epoch])
        self.study.tell(number, value)

    def prune(self, number: int) -> None:
        self.study.tell(number, state=TrialState.PRUNED)

    def fail(self, number: int, cause: str) -> None:
        self.set_attrs(number, cause=cause)
        self.study.tell(number, state=TrialState.FAIL)

    def revalue(self, values: Mapping[int, float]) -> None:
        """Give completed trials new values. Optuna never changes one, so the study is remade."""
        name, attributes = self.study.study_name, self.study.user_attrs
        trials = self.study.get_trials()
        for trial in trials:
            if trial.number in values:
                trial.value = values[trial.number]
            # The pruner's rungs hold the former score.
            trial.system_attrs = {k: v for k, v in trial.system_attrs.items() if "rung" not in k}
        self._storage.delete_study(self._id)
        self._open(name)
        self.study.add_trials(trials)
        for key, value in attributes.items():
            self.study.set_user_attr(key, value)

    def _pending(
        self, trials: Sequence[TrialRecord], active: Sequence[TrialRecord]
    ) -> Iterator[tuple[Point, int]]:
        """The trials that need no sampler: retries, a grid's cells, and repeats over seeds."""
        wanted = [(trial.choices, trial.seed) for trial in trials if trial.retried]
        if self._options.search == "grid":
            wanted += self._config.cells
        else:
            wanted += [(trial.choices, seed) for trial in active for seed in self._config.seeds]
        taken = {(*trial.choices.items(), trial.seed) for trial in active}
        return ((point, seed) for point, seed in wanted if (*point.items(), seed) not in taken)

    def _key(self, number: int) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._id, number)

    def _record(self, trial: FrozenTrial, retried: bool) -> TrialRecord:
        names = (choice.name for choice in self._config.space if choice.name in trial.params)
        return TrialRecord.model_validate(
            trial.user_attrs
            | {
                "number": trial.number,
                "choices": {name: trial.params[name] for name in names},
                "state": _STATES[trial.state],
                "value": trial.value,
                "values": dict(sorted(trial.intermediate_values.items())),
                "retried": retried,
            }
        )


def _suggest(trial: optuna.Trial, choice: Choice) -> Value:
    if not choice.is_range:
        return trial.suggest_categorical(choice.name, choice.values)
    low, high = choice.values
    if isinstance(low, int) and isinstance(high, int):
        return trial.suggest_int(choice.name, low, high, log=choice.log)
    assert isinstance(low, float) and isinstance(high, float)
    return trial.suggest_float(choice.name, low, high, log=choice.log)

"""Validating a sweep before anything trains, and listing its trials for a dry run."""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import islice

from optuna.storages import InMemoryStorage

from repsnet.data.dataset import Dataset
from repsnet.errors import RepsNetError
from repsnet.models.encoders.snapshots import is_hub_id
from repsnet.models.families import family_of
from repsnet.settings.schema import Settings
from repsnet.sweeps.config import SweepConfig
from repsnet.sweeps.objective import (
    SweepMetric,
    check_comparable,
    check_vocabulary,
    choose_objective,
)
from repsnet.sweeps.results import SweepResult, TrialRecord
from repsnet.sweeps.search import OptunaSearch
from repsnet.sweeps.space import Point, label, required_settings
from repsnet.training.run import check_settings, resolve


@dataclass(frozen=True)
class ResolvedSweep:
    """A sweep config, validated against its dataset."""

    config: SweepConfig
    objective: SweepMetric
    dataset: Dataset | None  # a dry run can do without
    tested: str
    warnings: list[str]

    def result(self, trials: list[TrialRecord]) -> SweepResult:
        return SweepResult(
            name=self.config.name,
            output=self.config.output,
            state="planned",
            search=self.config.options.search,
            metric=self.objective.metric,
            objective=self.objective.description,
            tested=self.tested,
            budget=self.config.budget,
            trials=trials,
            warnings=list(self.warnings),
        )


@dataclass(frozen=True)
class ConfigFault:
    cause: str
    points: list[Point]
    is_local: bool  # a backbone that this machine cannot fetch, and another may

    def __str__(self) -> str:
        more = f" (and {len(self.points) - 1} more)" * (len(self.points) > 1)
        return f"a trial with {label(self.points[0])}{more} cannot run: {self.cause}"


def prepare(
    config: SweepConfig, held: str | None = None, *, dry_run: bool = False
) -> ResolvedSweep:
    """Validate a config. `held` is the generation of its dataset that the caller holds."""
    check_comparable(config)
    warnings = [
        f"{choice.name}={option} needs a value for {key}. Add {key}=…, or leave that option out "
        f"with space.{choice.name}=[{','.join(o for o in choice.options if o != option)}]."
        for key, (choice, option) in required_settings(config.space).items()
    ]
    first = config.boundary_settings[0]
    if not dry_run:
        if warnings:
            raise RepsNetError(warnings[0])
        if not first.output:
            raise RepsNetError("output: no folder was given for the sweep. Add output=SWEEP.")
        resolve(first)  # asks for the data
    dataset, tested = Dataset(held or first.data) if first.data else None, config.options.tested
    if dataset is None:
        warnings.append("No data=DATASET was given, so nothing was checked against data.")
        writes = first.model.decoder.backbone or first.model.family != "repsnet"
        kinds = {"closed", "open"} if writes else {"closed"}
    else:
        held_out = dataset.cases(dataset.require("validation"))
        kinds = {row.kind for case in held_out for row in case.examples}
        if tested != "none" and not dataset.splits.get("test"):
            warnings.append("The dataset has no test split, so nothing checks the ranking.")
            tested = "none"
    objective = choose_objective(config, kinds)
    check_vocabulary(config, objective, dataset)
    return ResolvedSweep(config, objective, dataset, tested, warnings + objective.warnings)


def find_config_faults(config: SweepConfig) -> list[ConfigFault]:
    """Check the choices against the data and the backbones' configs. No weights are fetched."""
    fetched: dict[Hashable, str] = {}
    checked: dict[Hashable, str] = {}
    faults: dict[str, ConfigFault] = {}
    for point, settings in zip(config.boundary_points, config.boundary_settings, strict=True):
        unfetched = _fetch_fault(settings, fetched)
        key = _check_key(settings)
        if not unfetched and settings.data and key not in checked:
            checked[key] = _check_fault(settings)
        if cause := unfetched or checked.get(key):
            faults.setdefault(cause, ConfigFault(cause, [], bool(unfetched))).points.append(point)
    return list(faults.values())


def dry_run(config: SweepConfig) -> SweepResult:
    resolved, faults = prepare(config, dry_run=True), find_config_faults(config)
    if certain := [str(fault) for fault in faults if not fault.is_local]:
        raise RepsNetError("\n".join(certain))
    if config.options.search == "grid":
        known = config.cells
    else:  # later trials depend on the scores of these
        search = OptunaSearch(config, InMemoryStorage(), config.name, resolved.objective.metric)
        drawn = (search.ask() for _ in range(config.options.random_trials * config.options.seeds))
        known = [(trial.choices, trial.seed) for trial in islice(drawn, config.budget)]
    result = resolved.result(
        [
            TrialRecord(number=number, choices=point, seed=seed, state="planned")
            for number, (point, seed) in enumerate(known[: config.budget])
        ]
    )
    result.warnings += map(str, faults)
    return result


def _fetch_fault(settings: Settings, known: dict[Hashable, str]) -> str:
    for source in family_of(settings).backbones(settings):
        if not is_hub_id(source.name):
            continue
        key = (source.role, source.name, source.revision, settings.backbones)
        if key not in known:
            try:
                source.check_config(settings.backbones)
                known[key] = ""
            except RepsNetError as error:
                known[key] = str(error)
        if known[key]:
            return known[key]
    return ""


def _check_fault(settings: Settings) -> str:
    try:
        check_settings(resolve(settings.model_copy(update={"output": settings.output or "."})))
    except RepsNetError as error:
        return str(error)
    return ""


def _check_key(settings: Settings) -> Hashable:
    """The settings that `check_settings` depends on, as a cache key: it reads all the text."""
    model, train = settings.model, settings.train
    backbones = ((one.role, one.name) for one in family_of(settings).backbones(settings))
    task = (settings.text.min_answer_count, model.findings.derive, settings.images.size)
    return (*backbones, *task, train.select, bool(train.scst.epochs), settings.warm_start)

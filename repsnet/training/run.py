"""A run's folder: what may start or resume in it, and what it holds once finished."""

import hashlib
import json
import os
import platform
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

import torch
import yaml
from pydantic import BaseModel

from repsnet import __version__
from repsnet.data.dataset import Dataset
from repsnet.devices import assigned_device, why_no_gpu
from repsnet.distributed import DistContext
from repsnet.errors import RepsNetError
from repsnet.findings.vocabulary import dump_vocabulary, load_vocabulary, shipped_names
from repsnet.inference.metadata import RUN_STARTED, Epoch, open_model
from repsnet.inference.publishing import check_replaceable
from repsnet.inference.upgrades import upgraded_settings
from repsnet.models.families import family_of
from repsnet.progress import say, warn
from repsnet.settings.load import flatten, from_flat
from repsnet.settings.schema import FREE, Settings
from repsnet.storage.artefact import (
    find_artefact,
    kind_of,
    open_artefact,
    replaced_generations,
    write_artefact,
)
from repsnet.storage.files import (
    absolute,
    erase_tree,
    exists,
    is_remote,
    join,
    read_bytes,
    write_bytes,
)
from repsnet.storage.holds import holding, keep_for, let_go
from repsnet.storage.lease import lease
from repsnet.training.labels import CaseStore, build_task
from repsnet.training.recipe import train_model
from repsnet.training.tracking import MlflowLogger

KIND, VERSION = "run", 1

_LIBRARIES = ("torch", "transformers", "ray", "pyarrow", "numpy", "pillow")

OnEpoch = Callable[[Epoch], None]

_START_VERSION = 2
# Since version 1 these are new, or have other values in the presets. Such a run keeps its own.
CHANGED_SINCE_1 = {
    *("text.clean_reports", "model.vision.layers", "model.writer", "decoding.check"),
    *("model.findings.vocabulary", "model.findings.derive", "model.findings.group"),
    *("decoding.min_tokens", "decoding.finding_threshold"),
    *("images.pooling", "images.windows", "model.earlier"),
    *("images.size", "model.vision.grid", "model.vision.joined", "model.vote.by_answers"),
}


class TrainResult(BaseModel):
    run: str
    model: str
    fingerprint: str
    epochs: int
    best_epoch: int
    validation: dict[str, float]
    seconds: float  # of the job that finished the run
    warnings: list[str]


class Started(BaseModel):
    """What a run began with, so that it resumes only on the same settings and data."""

    version: int = _START_VERSION
    id: str  # tells this attempt from a finished one that it overwrites
    dataset: str
    vocabulary: str | None = None  # a hash of the file that the settings name
    settings: Settings


def train_local(
    settings: Settings, *, overwrite: bool = False, on_epoch: OnEpoch | None = None
) -> TrainResult:
    """Train in this process, without Ray."""

    def work(checked: Settings, report: OnEpoch) -> None:
        device = assigned_device() if checked.train.gpu else torch.device("cpu")
        if checked.train.gpu and device.type != "cuda":
            raise RepsNetError(f"train.gpu=true, but {why_no_gpu()}, or set train.gpu=false.")
        train_model(checked, DistContext(device), report)

    return run_training(settings, work, overwrite, on_epoch)


def run_training(
    settings: Settings,
    work: Callable[[Settings, OnEpoch], None],
    overwrite: bool,
    on_epoch: OnEpoch | None,
) -> TrainResult:
    """Check all that can be checked cheaply, have `work` train the model, and finish the run."""
    settings = resolve(settings)
    assert settings.data and settings.output
    run, record = settings.output, join(settings.output, RUN_STARTED)
    with holding(settings.data) as held:
        dataset = Dataset(held)
        if kind_of(run) not in (None, KIND):
            raise RepsNetError(f"output: {run} holds a {kind_of(run)}. Use another folder.")
        with lease(run):
            # Whoever names a generation keeps it, as a sweep does for its trials.
            keep = partial(keep_for, record) if held != settings.data else lambda _: None
            _run(run, settings, dataset, work, keep, overwrite, on_epoch)
            erase_tree(join(run, "checkpoints"))
            let_go(record, dataset.uri)
    return read_result(run)


def _run(
    run: str,
    settings: Settings,
    dataset: Dataset,
    work: Callable[[Settings, OnEpoch], None],
    keep: Callable[[str], None],
    overwrite: bool,
    on_epoch: OnEpoch | None,
) -> None:
    begun, settings = time.monotonic(), settings.model_copy(update={"data": dataset.uri})
    if started := None if overwrite else read_start(run):
        finished = _is_finished(run, started)
        dataset = dataset if finished else begun_with(started.dataset, dataset)
        settings = resumed_settings(run, started, settings, dataset)
        if finished:
            say(f"{run} is already trained; pass --overwrite to train it again")
            return
    pinned = settings.model_copy(update={"data": dataset.artefact.generation})
    check_settings(pinned)
    check_replaceable(join(run, "model"), settings, dataset)
    for warning in dataset.warnings:
        warn(warning)
    keep(dataset.artefact.generation)
    if started is None:
        erase_tree(join(run, "checkpoints"))
        started = write_start(run, settings, dataset)
    mlflow = MlflowLogger(settings, started.id)

    def report(epoch: Epoch) -> None:
        mlflow.log(epoch)
        if on_epoch:
            on_epoch(epoch)

    with mlflow.running():
        work(pinned, report)
        history = _finish(run, started.id, settings, time.monotonic() - begun)
        mlflow.log(*history)  # an earlier job may have missed some


def _is_finished(run: str, started: Started) -> bool:
    return bool(kind_of(run)) and open_artefact(run, KIND, VERSION).sources["id"] == started.id


def resolve(settings: Settings) -> Settings:
    """A run's settings, with its dataset and its output, as workers need them."""
    if not settings.data:
        raise RepsNetError(
            "data: no dataset was given. Add data=DATASET, made by `repsnet ingest`."
        )
    if not settings.output:
        raise RepsNetError("output: no folder was given for the run. Add output=RUN.")
    return with_absolute_paths(settings)


def with_absolute_paths(settings: Settings) -> Settings:
    """Workers run in other folders."""
    tree = settings.model_dump()
    paths = ("data", "output", "warm_start", "backbones")
    tree |= {key: absolute(tree[key]) for key in paths if tree[key]}
    if cache := settings.train.feature_cache:
        tree["train"]["feature_cache"] = absolute(cache)
    if vocabulary := vocabulary_file(settings):
        tree["model"]["findings"]["vocabulary"] = absolute(vocabulary)
    for source in family_of(settings).backbones(settings):
        if is_remote(source.name) or os.path.isdir(absolute(source.name)):  # noqa: PTH112
            tree["model"][source.role]["backbone"] = absolute(source.name)
    return Settings.model_validate(tree)


def check_settings(settings: Settings) -> None:
    """Every check of resolved settings against their data that needs no weights."""
    assert settings.data
    dataset = Dataset(settings.data)
    cases = CaseStore(
        dataset, [dataset.require("train")], settings, DistContext(torch.device("cpu"))
    )
    held_out = dataset.cases(dataset.require("validation"))
    kinds = {row.kind for case in held_out for row in case.examples}
    task = build_task(settings, cases)
    family_of(settings).check(settings, task, cases)
    for name in settings.train.select:
        needed, other = ("closed", "rouge_l") if name == "accuracy" else ("open", "accuracy")
        if needed not in kinds:
            raise RepsNetError(
                f"train.select={name} needs {needed} answers, and the validation split of "
                f"{dataset.uri} has none. Set train.select={other}, or use another preset."
            )
    scst, select = settings.train.scst, settings.train.select
    by_findings = all(name.startswith("findings") for name in select)
    if task.vocabulary is None and (by_findings or (scst.epochs and scst.reward == "findings_f1")):
        key, other = ("train.select", "rouge_l") if by_findings else ("train.scst.reward", "cider")
        raise RepsNetError(
            f"{key} needs findings, and no vocabulary is named or fits these reports. Set "
            f"{key}={other}, or model.findings.vocabulary=FILE from `repsnet findings suggest`."
        )
    if settings.warm_start:
        family = open_model(settings.warm_start)[1].settings.model.family
        if family != settings.model.family:
            raise RepsNetError(
                f"warm_start: {settings.warm_start} is a {family} model, and this run's family is "
                f"{settings.model.family}. Name a model of the same family, or leave it out."
            )


def _finish(run: str, attempt: str, settings: Settings, seconds: float) -> list[Epoch]:
    model, card = open_model(run)
    result = TrainResult(
        run="",
        model="",
        fingerprint=model.fingerprint,
        epochs=sum(epoch.stage == "select" for epoch in card.history),
        best_epoch=card.best_epoch,
        validation=card.validation,
        seconds=seconds,
        warnings=[*card.warnings, *card.failed_controls],
    )
    versions = {"repsnet": __version__, "python": platform.python_version()}
    documents = {
        "settings.yaml": settings.model_dump(mode="json"),
        "versions.yaml": versions | {name: version(name) for name in _LIBRARIES},
        "history.yaml": [epoch.model_dump() for epoch in card.history],
    }
    sources = {"id": attempt, "dataset": card.dataset, "model": model.fingerprint}
    with write_artefact(run, KIND, VERSION, overwrite=True, sources=sources) as folder:
        (folder / "result.json").write_text(result.model_dump_json(indent=1), "utf-8")
        for name, document in documents.items():
            (folder / name).write_text(yaml.safe_dump(document, sort_keys=False), "utf-8")
    return card.history


def read_result(run: str) -> TrainResult:
    """As the run is now: it may have been copied, and a removal changes its model."""
    result = TrainResult.model_validate_json(open_artefact(run, KIND, VERSION).read("result.json"))
    now = {"run": run, "model": join(run, "model")}
    if kind_of(now["model"]):
        now["fingerprint"] = find_artefact(now["model"]).fingerprint
    return result.model_copy(update=now)


def write_start(run: str, settings: Settings, dataset: Dataset) -> Started:
    started = Started(
        id=str(time.time_ns()),
        dataset=dataset.fingerprint,
        vocabulary=_vocabulary_hash(settings),
        settings=settings,
    )
    write_bytes(join(run, RUN_STARTED), started.model_dump_json(indent=1).encode())
    return started


def read_start(run: str) -> Started | None:
    uri = join(run, RUN_STARTED)
    if not exists(uri):
        return None
    try:
        document = json.loads(read_bytes(uri))
        if document["version"] == 1:
            document["settings"] = upgraded_settings(document["settings"])
        started = Started.model_validate(document)
    except (ValueError, LookupError, TypeError):
        started = None
    if started is None or started.version > _START_VERSION:
        raise RepsNetError(
            f"{uri} is damaged or from a newer repsnet. Upgrade repsnet, or pass --overwrite."
        )
    return started


def begun_with(fingerprint: str, dataset: Dataset) -> Dataset:
    """The generation that an unfinished job kept, if its dataset has changed since."""
    if dataset.fingerprint != fingerprint:
        for kept in replaced_generations(dataset.uri):
            if kept.fingerprint == fingerprint:
                say(f"{dataset.uri} has changed; this job goes on with the data that it began with")
                return Dataset(kept.generation)
    return dataset


def resumed_settings(run: str, started: Started, settings: Settings, dataset: Dataset) -> Settings:
    """The settings to go on with. Others than the run began with are refused by name."""
    old, new = flatten(started.settings.model_dump()), flatten(settings.model_dump())
    if started.version == 1:
        new |= {key: old[key] for key in CHANGED_SINCE_1}
        settings = from_flat(new)
    changes = [
        f"{key} was {old[key]}, now {new[key]}"
        for key in new
        if key not in FREE and old[key] != new[key]
    ]
    if started.vocabulary != _vocabulary_hash(settings):
        changes.insert(0, "the vocabulary has changed")
    if started.dataset != dataset.fingerprint:
        changes.insert(0, f"data was {started.dataset}, now {dataset.fingerprint}")
    if changes:
        raise RepsNetError(
            f"{run} holds a run with other settings or data: {'; '.join(changes[:6])}. "
            "Use another output, or pass --overwrite to start again."
        )
    return settings


def vocabulary_file(settings: Settings) -> str | None:
    named = settings.model.findings.vocabulary
    return None if named in ("auto", *shipped_names()) else named


def _vocabulary_hash(settings: Settings) -> str | None:
    if (file := vocabulary_file(settings)) is None:
        return None
    return hashlib.sha256(dump_vocabulary(load_vocabulary(file)).encode()).hexdigest()[:16]

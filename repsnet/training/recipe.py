"""The recipe of a run: build, select on validation data, refit if asked, save with the index."""

import gc
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import torch

from repsnet.data.dataset import Dataset
from repsnet.data.modalities import known_modalities
from repsnet.data.schema import Split
from repsnet.distributed import DistContext
from repsnet.errors import RepsNetError
from repsnet.inference.abstention import CalibrationSet
from repsnet.inference.forgetting import traces_of
from repsnet.inference.indexing import text_keys
from repsnet.inference.metadata import Epoch, ModelMetadata, WarmStart, load_model, open_model
from repsnet.inference.ood import ReferenceStats
from repsnet.inference.publishing import ModelFiles, replace_model
from repsnet.models.activation_checkpointing import checkpoint_blocks
from repsnet.models.batch import TrainData
from repsnet.models.families import family_of
from repsnet.models.fit_changes import fit_changes
from repsnet.models.fit_planner import fit_planner
from repsnet.models.fit_slice_scorer import fit_slice_scorer
from repsnet.models.interface import Model
from repsnet.progress import say, warn
from repsnet.retrieval.collection import Collection
from repsnet.retrieval.entries import entries_of
from repsnet.settings.schema import Settings
from repsnet.storage.files import join
from repsnet.training.checkpoint import TrainState
from repsnet.training.data import TrainDataset, TrainLoader
from repsnet.training.distributed import DataParallel, parallelise, to_device
from repsnet.training.labels import CaseStore, build_task, task_warnings
from repsnet.training.tracking import write_events
from repsnet.training.trainer import Phase, Trainer
from repsnet.training.validation import (
    RetrievalMemory,
    Validation,
    after_refit,
    fit_reference_stats,
    planner_outcomes,
)

_STATISTICS_TOKENS = 50_000  # image tokens that the standardiser is fitted on


@dataclass(frozen=True)
class TrainComponents:
    """A model that is ready for its first step, with its data."""

    model: Model
    parallel: DataParallel
    data: TrainData
    loader: TrainLoader
    memory: RetrievalMemory
    warnings: list[str]
    warm_start: WarmStart | None
    planned: CalibrationSet | None  # the planner's, cross-validated

    def validation(self) -> Validation:
        return Validation(self.model, self.data.dataset, self.data.dist, self.planned)


def build_components(
    settings: Settings, dataset: Dataset, splits: Sequence[Split], dist: DistContext
) -> TrainComponents:
    """Every worker calls this. It fills the feature cache, and makes the closed-form fits."""
    cases = CaseStore(dataset, splits, settings, dist)
    model = family_of(settings).create(settings, build_task(settings, cases), cases)
    to_device(model.eval(), dist)
    warmed = _warm_start(model, settings.warm_start) if settings.warm_start else None
    if settings.train.gradient_checkpointing:
        checkpoint_blocks(model)

    features, samples = model.image_features, TrainDataset(cases, model.task)
    data = TrainData(dataset, samples, dist)
    if model.slice_scorer is not None:
        fit_slice_scorer(model, data)
    studies = (case.study for case in dataset.cases("train", "validation"))
    missing = dist.gather(features.missing(studies) if dist.is_main else [])
    features.encoder.fill_cache(dataset, dist.shard(missing))
    dist.barrier()
    if not (warmed and "standardiser.whole_mean" in warmed.loaded):
        _fit_standardiser(model, data)
    planned = None
    if model.planner is not None:
        planned = planner_outcomes(fit_planner(model, data, splits), model.task)
    if model.change_planner is not None:
        fit_changes(model, data, splits)
    warnings = [*cases.warnings, *task_warnings(settings, model.task), *model.prepare(data)]
    warnings += _change_warnings(model)
    loader = TrainLoader(model, samples, dataset, dist)
    parallel, memory = parallelise(model, dist), RetrievalMemory(model, dataset, dist)
    return TrainComponents(model, parallel, data, loader, memory, warnings, warmed, planned)


def _change_warnings(model: Model) -> list[str]:
    """Where the check holds drafts to a plan, and that can have no change."""
    task, changes = model.task, model.change_planner
    if not task.uses_earlier or not any(field.finding for field in task.fields):
        return []
    if changes is not None and changes.trusted.any():
        return []
    cause = "No finding's change could be told well enough on held-out patients"
    if changes is None:
        cause = "Too few reports state a change in the vocabulary's words"
    if model.planner is None:
        cause = "Changes are planned only for derived findings, on a frozen vision backbone"
    return [f"{cause}, so no draft will compare with the earlier study."]


def _warm_start(model: Model, uri: str) -> WarmStart:
    artefact, card = open_model(uri)
    mirror = model.settings.backbones or card.settings.backbones
    card.settings = card.settings.model_copy(update={"backbones": mirror})
    copied = model.warm_start(load_model(artefact, card))
    return WarmStart(model=artefact.fingerprint, name=card.settings.name, **vars(copied))


@torch.no_grad()
def _fit_standardiser(model: Model, data: TrainData) -> None:
    wanted = min(256, _STATISTICS_TOKENS // model.vision.regions + 1)
    model.standardiser.fit(data.sampled_tokens(model.image_features, wanted))


@dataclass
class _Recipe:
    """Runs phases one after the other, and keeps their history."""

    run: str
    report: Callable[[Epoch], None]
    history: list[Epoch] = field(default_factory=list)

    def fit(
        self, parts: TrainComponents, stage: Literal["select", "refit"], epochs: int, scst: int
    ) -> tuple[TrainState, TrainState | None]:
        """Supervised training, then `scst` self-critical epochs from its best weights."""
        model, train = parts.model, parts.model.settings.train
        name, validate = ("training", parts.validation()) if stage == "select" else ("refit", None)
        data = parts.loader, parts.memory
        first = self._run(parts, Phase(name, stage, model, *data, train.epochs, epochs, validate))
        if not scst:
            return first, None
        phase = Phase(
            f"self-critical {name}",
            stage,
            model.self_critical(parts.data),
            *data,
            train.scst.epochs,
            scst,
            validate,
            train.scst.learning_rate,
            first.best_score,
        )
        return first, self._run(parts, phase)

    def _run(self, parts: TrainComponents, phase: Phase) -> TrainState:
        earlier, dist = list(self.history), parts.data.dist
        offset = sum(epoch.stage == phase.stage for epoch in earlier)

        def record(epochs: list[Epoch]) -> None:
            later = [epoch.model_copy(update={"epoch": epoch.epoch + offset}) for epoch in epochs]
            self.history = earlier + later

        def on_epoch(epochs: list[Epoch]) -> None:
            record(epochs)
            if dist.is_main:
                write_events(self.run, self.history)
            self.report(self.history[-1])

        checkpoint = join(self.run, "checkpoints", phase.name.replace(" ", "-"))
        with closing(phase.loader):
            state = Trainer(parts.parallel, phase).run(checkpoint, on_epoch)
        record(state.history)
        return state


def train_model(
    settings: Settings, dist: DistContext, report: Callable[[Epoch], None] = lambda epoch: None
) -> None:
    """Every worker calls this, on settings that `run_training` has checked."""
    try:
        _train_model(settings, dist, report)
    except torch.OutOfMemoryError as error:
        raise RepsNetError(
            "the GPU ran out of memory. Set train.gradient_checkpointing=true, raise "
            "train.workers or train.accumulation, or lower train.batch_size. If the model itself "
            "does not fit, set train.sharding=fsdp with several workers."
        ) from error
    except RuntimeError as error:
        # PyTorch raises this from a signal handler, at any point of a step.
        if not str(error).startswith("DataLoader worker (pid"):
            raise
        raise RepsNetError(
            "a data loader's process was killed, most likely for lack of memory or of room in "
            "/dev/shm. Lower train.loader_workers (0 needs neither), and run the job again."
        ) from error


def _train_model(settings: Settings, dist: DistContext, report: Callable[[Epoch], None]) -> None:
    assert settings.data and settings.output
    dataset, train = Dataset(settings.data), settings.train
    recipe = _Recipe(settings.output, report)
    parts = build_components(settings, dataset, ["train"], dist)
    if dist.is_main:
        _announce(parts)
    first, second = recipe.fit(parts, "select", train.epochs, train.scst.epochs)
    scst_epochs = second.best_epoch if second else 0
    if second and not scst_epochs and dist.is_main:
        warn("self-critical training did not improve the validation score, so it is not kept.")

    with parts.parallel.inference():
        stats = fit_reference_stats(parts.model, dataset, dist, parts.planned)
        failed = parts.validation().failed_controls()
    for warning in failed if dist.is_main else ():
        warn(warning)
    if train.refit:
        selected = parts.model.task
        scales = parts.model.logit_scales if selected.answers else None
        del parts
        gc.collect()  # so that two models never share the device
        parts = build_components(settings, dataset, ["train", "validation"], dist)
        if scales is not None:
            parts.model.logit_scales.copy_(scales)  # no held-out data is left
        recipe.fit(parts, "refit", first.best_epoch, scst_epochs)
        with parts.parallel.inference():
            stats = after_refit(stats, selected, parts.model, dataset, dist)
    best_epoch = len(first.history) + scst_epochs if scst_epochs else first.best_epoch
    publish(join(settings.output, "model"), parts, stats, failed, recipe.history, best_epoch)


def publish(
    uri: str,
    parts: TrainComponents,
    stats: ReferenceStats,
    failed_controls: list[str],
    history: list[Epoch],
    best_epoch: int,
    untrained_scores: dict[str, float] | None = None,
) -> None:
    """Every worker helps to embed the index, and the main one writes it with the model."""
    model, dataset = parts.model, parts.data.dataset
    with parts.parallel.inference():
        keys = parts.memory.keys()
    parts.parallel.consolidate()
    if not parts.data.dist.is_main:
        return
    splits: list[Split] = ["train", "validation"] if model.settings.train.refit else ["train"]
    card = ModelMetadata(
        settings=_with_seen_windows(without_paths(model), parts.data),
        task=model.task,
        dataset=dataset.fingerprint,
        synthetic=dataset.synthetic,
        warnings=[*dataset.warnings, *parts.warnings],
        failed_controls=failed_controls,
        modalities=known_modalities(dataset.cases(*splits)),
        history=history,
        best_epoch=best_epoch,
        untrained_scores=untrained_scores or {},
        warm_start=parts.warm_start,
        heatmaps=model.draws_heatmaps,
    )
    trained = entries_of(dataset.cases("train"))
    entries = (entry for case in dataset.cases() for entry in entries_of([case]))
    index = Collection.create(trained, keys, dataset.fingerprint, len(trained))
    replace_model(
        uri,
        ModelFiles(card, stats, model.save),
        index.with_traces(traces_of(entries, model.task, stats, model.support_studies)),
        partial(text_keys, model),
    )


def _with_seen_windows(settings: Settings, data: TrainData) -> Settings:
    """A model that learned from no Hounsfield values reads a CT as its file shows it."""
    if any(image.hounsfield for sample in data.samples for image in sample.study.all_images):
        return settings
    return settings.model_copy(
        update={"images": settings.images.model_copy(update={"windows": ()})}
    )


def without_paths(trained: Model) -> Settings:
    """A model travels, and of its machine's paths it keeps only a mirror that it needs to load."""
    settings, task = trained.settings, trained.task
    train = settings.train.model_copy(update={"feature_cache": None})
    mirror = None if trained.is_self_contained else settings.backbones
    paths = {"data": None, "output": None, "backbones": mirror}
    model = settings.model
    if task.vocabulary and model.findings.vocabulary != "auto":  # the task holds the file's content
        findings = model.findings.model_copy(update={"vocabulary": task.vocabulary.name})
        model = model.model_copy(update={"findings": findings})
    return settings.model_copy(
        update={**paths, "images": trained.image_features.sampling, "model": model, "train": train}
    )


def _announce(parts: TrainComponents) -> None:
    for warning in parts.warnings:
        warn(warning)
    if warmed := parts.warm_start:
        say(
            f"warm start from {warmed.name} ({warmed.model}): {len(warmed.loaded)} weights loaded, "
            f"{len(warmed.partly)} in part, {len(warmed.fresh)} fresh; `repsnet inspect` lists them"
        )

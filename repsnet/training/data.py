"""From stored cases to a worker's batches: the dataset, the batch sampler and the data loader."""

import gc
import math
import os
import random
from array import array
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch.utils.data import DataLoader, Sampler
from torch.utils.data import Dataset as TorchDataset

from repsnet.data.dataset import Dataset
from repsnet.distributed import DistContext
from repsnet.errors import RepsNetError
from repsnet.models.batch import Batch, Sample, batched, is_derived
from repsnet.models.image_encoding import CacheMissError
from repsnet.models.image_features import ImageBatch
from repsnet.models.interface import Model
from repsnet.models.task import Task
from repsnet.progress import redirected
from repsnet.settings.schema import TrainConfig
from repsnet.storage import retry
from repsnet.training.labels import CaseStore

_PLANNED_A_VISIT = 2
_WORTH_A_PROCESS = 256  # studies; for fewer, starting a loader's process takes longer


@dataclass(frozen=True, slots=True)
class SampleIndex:
    """One visit to a study: which of its examples, and the seed of its augmentation and dropout."""

    study: int
    examples: Sequence[int]
    seed: int


class TrainDataset(TorchDataset[Sample]):
    """By number, a study with all of its examples; by `SampleIndex`, with some."""

    def __init__(self, cases: CaseStore, task: Task) -> None:
        self.cases, self._task = cases, task

    def __len__(self) -> int:
        return len(self.cases)

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int | SampleIndex) -> Sample:
        if isinstance(index, SampleIndex):
            return self._visit(index)
        case, task = self.cases[index], self._task
        findings = {
            field: label
            for row in case.examples
            if row.kind == "closed"
            and (field := task.field_number(row.question)) >= 0
            and (label := task.label(row.answer)) is not None
        }
        study = case.study if task.uses_earlier else replace(case.study, earlier=None)
        return Sample(study, case.examples, findings)

    def _visit(self, index: SampleIndex) -> Sample:
        whole = self[index.study]
        examples = [whole.examples[number] for number in index.examples]
        if self._task.planner is not None:
            # The planner answers these. A few, in the visit's random order, keep the model able to
            # answer other closed questions.
            spare = [id(one) for one in examples if is_derived(one)][_PLANNED_A_VISIT:]
            examples = [one for one in examples if id(one) not in spare]
        return replace(whole, examples=tuple(examples), seed=index.seed).after_earlier_dropout()


class BatchSampler(Sampler[list[SampleIndex]]):
    """This worker's part of each global batch, as `train.accumulation` lists a step.

    The global batches depend on the seed alone, and not on the number of workers. A list may be
    empty. `sizes` is each study's number of examples.
    """

    def __init__(self, sizes: Sequence[int], settings: TrainConfig, dist: DistContext) -> None:
        self._sizes, self._settings, self._dist = sizes, settings, dist
        visits = sum(math.ceil(size / (settings.questions_per_study or size)) for size in sizes)
        self.steps = math.ceil(visits / settings.batch_size)
        self.set_epoch("")

    def set_epoch(self, seed: str, first_step: int = 0) -> None:
        rng, self._first_step = random.Random(seed), first_step
        self._studies, self._seeds = array("I"), array("I")
        self._examples, self._ends = array("I"), array("Q", [0])
        for study, size in enumerate(self._sizes):
            examples = rng.sample(range(size), size)
            most = self._settings.questions_per_study or size
            for start in range(0, size, most):
                self._examples.extend(examples[start : start + most])
                self._ends.append(len(self._examples))
                self._studies.append(study)
                self._seeds.append(rng.getrandbits(32))
        self._order = array("I", range(len(self._studies)))
        rng.shuffle(self._order)

    def global_batch(self, step: int) -> list[SampleIndex]:
        size, ends = self._settings.batch_size, self._ends
        return [
            SampleIndex(self._studies[at], self._examples[ends[at] : ends[at + 1]], self._seeds[at])
            for at in self._order[step * size : (step + 1) * size]
        ]

    def split(self, batch: Sequence[SampleIndex]) -> list[list[SampleIndex]]:
        """This worker's part of each pass over a global batch."""
        passes = self._settings.accumulation
        size = math.ceil(len(batch) / passes)
        return [self._dist.shard(batch[n * size : (n + 1) * size]) for n in range(passes)]

    def __iter__(self) -> Iterator[list[SampleIndex]]:
        for step in range(self._first_step, self.steps):
            yield from self.split(self.global_batch(step))


class Collator:
    """Reads the samples' images or cached features, and has the model's own collator tokenise."""

    def __init__(self, model: Model, dataset: Dataset) -> None:
        self._features, self._dataset = model.image_features, dataset
        self._targets = model.collator()

    def __call__(self, samples: Sequence[Sample]) -> Batch[Any]:
        return Batch(samples, self._images(samples) if samples else None, self._targets(samples))

    def in_worker(self, samples: Sequence[Sample]) -> "_Prefetched":
        """What fails in a loader's process is left to the training process.

        Only that one can encode an image, warn of an outage while it waits, and raise an error
        that `DataLoader` does not wrap in a traceback.
        """
        try:
            return _Prefetched(samples, self(samples))
        except (CacheMissError, RepsNetError):
            return _Prefetched(samples, None)

    def _images(self, samples: Sequence[Sample]) -> ImageBatch:
        studies, seeds = [one.study for one in samples], [one.seed for one in samples]
        return self._features.load(self._dataset, studies, seeds)


@dataclass
class _Prefetched:
    """What a loader's process sends: a batch, or only its samples if it could not be read."""

    samples: Sequence[Sample]
    batch: Batch[Any] | None

    def pin_memory(self) -> Self:
        """`DataLoader` calls this on a thread, so that the copy to the GPU is quick."""
        if self.batch and (read := self.batch.images):
            pinned = torch.from_numpy(read.images).pin_memory().numpy()
            self.batch = replace(self.batch, images=replace(read, images=pinned))
        return self


_in_worker = ExitStack()


def _init_worker(number: int) -> None:
    gc.freeze()  # or collections would touch, and so copy, every object of the parent
    os.environ.update({retry.WAIT: "0", retry.FIRST_WAIT: "0"})
    _in_worker.enter_context(redirected(lambda update: None))  # Ray's client cannot be forked


class TrainLoader:
    """A `DataLoader` whose batches come grouped by step."""

    def __init__(
        self, model: Model, samples: TrainDataset, dataset: Dataset, dist: DistContext
    ) -> None:
        settings = model.settings.train
        self.samples, self.collate = samples, Collator(model, dataset)
        self.sampler = BatchSampler(samples.cases.sizes, settings, dist)
        self._passes, workers = settings.accumulation, settings.loader_workers
        if workers is None:
            workers = (4 if settings.gpu else 1) * (len(samples) >= _WORTH_A_PROCESS)
        model.image_features.missing([])  # hashes the encoder's weights before any fork
        self._loader = DataLoader(
            samples,
            batch_sampler=self.sampler,
            collate_fn=self.collate.in_worker if workers else self.collate,
            num_workers=workers,
            worker_init_fn=_init_worker,
            pin_memory=workers > 0 and dist.device.type == "cuda",
            persistent_workers=workers > 0,
            # Forked: the cases' file has no name, and a new process would import for seconds.
            multiprocessing_context="fork" if workers else None,
            generator=torch.Generator(),  # or it would draw on the step's random numbers
        )

    def __iter__(self) -> Iterator[list[Batch[Any]]]:
        batches = (
            (one.batch or self.collate(one.samples)) if isinstance(one, _Prefetched) else one
            for one in self._loader
        )
        return batched(batches, self._passes)

    def close(self) -> None:
        """End the loader's processes. `DataLoader` does so only when it is garbage-collected."""
        if (iterator := self._loader._iterator) is not None:
            iterator._shutdown_workers()  # type: ignore[attr-defined]
            self._loader._iterator = None

    def read(self, batch: Sequence[SampleIndex]) -> list[Batch[Any]]:
        """One step's batches, in this process."""
        parts = self.sampler.split(batch)
        return [self.collate([self.samples[index] for index in part]) for part in parts]

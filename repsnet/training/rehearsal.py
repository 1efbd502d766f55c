"""A run's model without its weights, and its heaviest batch without its images."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from repsnet.data.dataset import Dataset
from repsnet.distributed import DistContext
from repsnet.models.batch import Batch, Sample
from repsnet.models.families import family_of
from repsnet.models.image_features import ImageBatch
from repsnet.models.image_tokens import StudyLayout
from repsnet.models.interface import Encoded, Model
from repsnet.models.key_slices import most_seen
from repsnet.retrieval.entries import entries_of
from repsnet.retrieval.index import AnswerIndex
from repsnet.settings.schema import Settings, TrainConfig
from repsnet.training.data import BatchSampler, TrainDataset
from repsnet.training.distributed import DataParallel
from repsnet.training.labels import CaseStore, build_task

_CPU = torch.device("cpu")
_SEARCHED = 4096  # studies of an epoch, for its heaviest batch
_INDEXED = 64  # studies whose answers can be retrieved


class Rehearsal:
    """Runs the real training step on the real texts. It reads no image and caches no feature."""

    def __init__(self, settings: Settings, dataset: Dataset) -> None:
        self._cases = CaseStore(dataset, [dataset.require("train")], settings, DistContext(_CPU))
        task = build_task(settings, self._cases)
        self.model: Model = family_of(settings).without_weights(settings, task, self._cases).eval()
        self.samples = TrainDataset(self._cases, self.model.task)

    def heaviest(self, train: TrainConfig) -> list[Sample]:
        """The micro-batch with most images, then most text, that the busiest worker gets."""
        last = DistContext(_CPU, train.workers - 1, train.workers)
        sampler = BatchSampler(self._cases.sizes, train, last)
        steps = range(min(sampler.steps, 1 + _SEARCHED // train.batch_size))
        parts = (part for step in steps for part in sampler.split(sampler.global_batch(step)))
        return max(([self.samples[index] for index in part] for part in parts), key=_weight)

    def batch(self, samples: Sequence[Sample]) -> Batch[Any]:
        """As the data loader gives it, with blank images or cached features of zeros."""
        return Batch(samples, self._images(samples), self.model.collator()(samples))

    def _images(self, samples: Sequence[Sample]) -> ImageBatch:
        model, studies = self.model, [sample.study for sample in samples]
        before = [one.earlier.study if one.earlier else None for one in studies]
        before = before if model.task.uses_earlier and any(before) else []
        own, earlier = (
            [StudyLayout.of_stills(most_seen(one)) for one in part] for part in (studies, before)
        )
        count = sum(len(one.roles) for one in own + earlier)
        if model.image_features.cached:
            shape = count, 1 + model.vision.regions, model.vision.channels
            return ImageBatch(np.zeros(shape, np.float16), own, earlier)
        side = model.settings.images.size
        return ImageBatch(np.zeros((count, 3, side, side), np.uint8), own, earlier)

    def backward(self, batches: Sequence[Batch[Any]], dtype: torch.dtype) -> Tensor:
        """Add these micro-batches' gradients to the parameters', and return the losses."""
        dist = DistContext(self.model.device)
        scaler = torch.GradScaler(dist.device.type, enabled=False)
        return DataParallel(self.model, dist).backward(
            self.model, batches, self.index, dtype, scaler
        )

    @torch.no_grad()
    def encode(self, samples: Sequence[Sample]) -> Encoded:
        """As validation does, with each study's last question: its report, if it has one."""
        asked = [replace(sample, examples=sample.examples[-1:]) for sample in samples]
        encoded: Encoded = self.model.encode_batch(self.batch(asked))
        return encoded

    @cached_property
    def index(self) -> AnswerIndex | None:
        """Some training answers under random keys, if the model retrieves."""
        if not self.model.retrieves:
            return None
        with torch.no_grad():
            width = self.model.queries(self.encode([self.samples[0]])).shape[1]
        entries = entries_of(self._cases.sample(_INDEXED))
        keys = np.random.default_rng(0).standard_normal((len(entries), width), np.float32)
        return AnswerIndex.build(entries, keys)


def images_of(sample: Sample) -> int:
    """The most that a model sees of its study and of the earlier one."""
    earlier = sample.study.earlier
    return most_seen(sample.study) + most_seen(earlier.study if earlier else None)


def _weight(samples: Sequence[Sample]) -> tuple[int, int]:
    rows = (row for sample in samples for row in sample.examples)
    images = sum(map(images_of, samples))
    return images, sum(len(row.question) + len(row.answer) for row in rows)

"""A training worker's peak GPU memory, from a dry run of its heaviest step."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

import torch
from PIL import Image
from pydantic import BaseModel, computed_field
from torch import Tensor, nn

from repsnet.data.dataset import Dataset
from repsnet.errors import RepsNetError
from repsnet.models.activation_checkpointing import checkpoint_blocks
from repsnet.models.batch import batched
from repsnet.models.gpu_path import gpu_path_forced
from repsnet.settings.load import flatten, from_flat
from repsnet.settings.schema import Settings, TrainConfig
from repsnet.training.dry_run import CudaKernels, DryRun, PeakBytes
from repsnet.training.optim import precision
from repsnet.training.rehearsal import Rehearsal, images_of
from repsnet.training.stand_in import write_stand_in

GIB = 2**30

# Assumed, not measured: CUDA's context, its libraries' workspaces and the small caches, and the
# share that the allocator loses to fragmentation.
_FIXED_OVERHEAD, _FRAGMENTATION = GIB, 0.1
_NF4_BYTES = 4.5 / 8  # a weight, with its share of its block's scale
_MOST_SHARDS = 64
_SURE = 0.98  # of a card, for a remedy: a second dry run finds texts cached, so it is a little low

_Changes = dict[str, object]  # by setting


class MemoryEstimate(BaseModel):
    """Bytes on one worker's GPU. Training's activations and validation's are never held at once."""

    weights: int
    gradients: int
    optimiser: int  # AdamW's moments, and the averaged weights
    activations: int
    validation: int  # with the smallest batch of texts, which grows into whatever is free

    @property
    def tensors(self) -> int:
        held = self.weights + self.gradients + self.optimiser
        return held + max(self.activations, self.validation)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def peak(self) -> int:
        return round(self.tensors * (1 + _FRAGMENTATION)) + _FIXED_OVERHEAD

    def __str__(self) -> str:
        parts = {name: getattr(self, name) for name in type(self).model_fields}
        listed = ", ".join(f"{name} {size / GIB:.1f}" for name, size in parts.items())
        return f"{self.peak / GIB:.1f} GiB ({listed})"


class MemoryEstimator:
    """Estimates for some settings, and for lighter ones. It loads configurations, and no weights.

    Without `train.gpu` it follows the CPU's kernels, so that it can be checked where there is none.
    """

    def __init__(self, settings: Settings, dataset: Dataset) -> None:
        self._settings, self._rehearsal = settings, Rehearsal(settings, dataset)
        self._model, self._dry_run = self._rehearsal.model, DryRun()
        self._checkpointed = False
        train = settings.train
        on_gpu = train.gpu and train.precision == "auto"  # fp16 would take as much
        self._dtype = torch.bfloat16 if on_gpu else precision(train, self._model.device)
        with self._running(), torch.no_grad():
            for weight in self._model.parameters():
                weight.zero_()  # the small ones are really computed with
                weight.grad = torch.zeros_like(weight) if weight.requires_grad else None
            self._validation = self._validation_bytes()
        self._activations: dict[tuple[int, bool], int] = {}  # by studies, and if checkpointed
        self.estimate = self._estimate_for(settings)

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """On the settings' dataset, or else on a stand-in with the longest texts that they read."""
        if settings.data:
            return cls(settings, Dataset(settings.data))
        with tempfile.TemporaryDirectory() as folder:
            return cls(*write_stand_in(settings, Path(folder)))

    def require_fit(self, capacity: int, card: str) -> None:
        """Raise unless the estimate fits. The remedy is the first change whose estimate does."""
        if self.estimate.peak <= capacity:
            return
        remedy = "Use a smaller backbone or a lower images.size"
        flat = flatten(self._settings.model_dump())
        for changes in self._lighter():
            if (peak := self._estimate_for(from_flat(flat | changes)).peak) <= _SURE * capacity:
                new = {key: value for key, value in changes.items() if value != flat[key]}
                listed = " ".join(f"{key}={str(value).lower()}" for key, value in new.items())
                remedy = f"Set {listed}, which needs about {peak / GIB:.1f} GiB"
                break
        raise RepsNetError(
            f"a worker needs about {self.estimate}, and {card} has {capacity / GIB:.1f} GiB. "
            f"{remedy}, or use a larger card."
        )

    def _lighter(self) -> Iterator[_Changes]:
        """Those that leave the result as it is come first, and those that take more GPUs last."""
        model, train = self._settings.model, self._settings.train
        saving: _Changes = {}
        if not train.gradient_checkpointing:
            yield (saving := saving | {"train.gradient_checkpointing": True})
        passes, most = train.accumulation, math.ceil(train.batch_size / train.workers)
        while passes < most:
            passes = min(2 * passes, most)
            yield (saving := saving | {"train.accumulation": passes})
        if model.family == "vlm" and model.vlm.weights == "fp32":
            yield (saving := saving | {"model.vlm.weights": "bf16"})
        if model.family == "vlm" and train.sharding == "none":
            yield saving | {"model.vlm.weights": "nf4"}
        workers = max(2, train.workers)
        while workers <= _MOST_SHARDS and model.vlm.weights != "nf4":
            passes = math.ceil(train.batch_size / workers)
            sharded = {"train.sharding": "fsdp", "train.workers": workers}
            yield saving | {"train.accumulation": passes} | sharded
            workers *= 2

    def _estimate_for(self, settings: Settings) -> MemoryEstimate:
        train, model = settings.train, self._model
        held = self._weight_bytes(settings)
        trained = {one: size for one, size in held.items() if one.requires_grad}
        shards = train.workers if train.sharding == "fsdp" else 1
        # DDP's gradients come to lie in its buckets, but are first made beside them.
        copies = 2 if train.workers > shards else 1
        return MemoryEstimate(
            weights=self._resident(held, shards) + sum(one.nbytes for one in model.buffers()),
            gradients=copies * self._resident(trained, shards),
            optimiser=(3 if train.average_epochs else 2) * sum(trained.values()) // shards,
            activations=self._activation_bytes(train),
            validation=self._validation,
        )

    def _weight_bytes(self, settings: Settings) -> dict[Tensor, int]:
        """A frozen base's follow `model.vlm.weights`, whatever this model was built with."""
        model, kept = self._model, settings.model.vlm.weights
        sizes: dict[Tensor, int] = {one: one.nbytes for one in model.parameters()}
        if kept != "fp32":
            sizes |= {one: 2 * one.numel() for one in sizes if not one.requires_grad}
        if kept == "nf4":
            layers = (one for unit in model.shard_units() for one in unit.modules())
            linear = (one.weight for one in layers if isinstance(one, nn.Linear))
            sizes |= {w: round(_NF4_BYTES * w.numel()) for w in linear if not w.requires_grad}
        return sizes

    def _resident(self, sizes: dict[Tensor, int], shards: int) -> int:
        """FSDP2 holds a shard of all, the whole root unit, and a running and a prefetched unit."""

        def total(parameters: Iterable[Tensor]) -> int:
            return sum(sizes.get(one, 0) for one in parameters)

        if shards == 1:
            return total(sizes)
        units = sorted(total(unit.parameters()) for unit in self._model.shard_units())
        return total(sizes) // shards + total(sizes) - sum(units[:-2])

    def _activation_bytes(self, train: TrainConfig) -> int:
        """With the gradients there already, as they are in every micro-batch but the first."""
        rehearsal, samples = self._rehearsal, self._rehearsal.heaviest(train)
        key = len(samples), train.gradient_checkpointing
        if key not in self._activations:
            if train.gradient_checkpointing and not self._checkpointed:  # it is never undone
                checkpoint_blocks(self._model)
                self._checkpointed = True
            batch = rehearsal.batch(samples)
            assert batch.images is not None
            self._model.train()
            with self._running(), PeakBytes() as tensors:
                rehearsal.backward([batch], self._dtype)
            self._activations[key] = tensors.peak + batch.images.images.nbytes
        return self._activations[key]

    def _validation_bytes(self) -> int:
        """The larger of encoding a study's images, and of writing one text of a batch."""
        model, rehearsal, decoding = self._model, self._rehearsal, self._settings.decoding
        samples = next(batched(rehearsal.samples))
        images = max(map(images_of, rehearsal.heaviest(self._settings.train)))
        with PeakBytes() as tensors:
            model.image_features.of_images([Image.new("L", (1, 1))] * images)
            encoded = rehearsal.encode(samples)
            writing = tensors.held
            del encoded
        if model.generates:
            writing += model.text_bytes(decoding, images, self._dtype) or 0
        if decoding.half_weights and self._settings.model.family == "repsnet":
            # It writes with a copy of its decoder, in half precision.
            writing += sum(2 * w.numel() for one in model.last_layers() for w in one.parameters())
        return max(tensors.peak, writing)

    @contextmanager
    def _running(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(torch.random.fork_rng(devices=[]))
            if self._settings.train.gpu:
                stack.enter_context(gpu_path_forced())
                stack.enter_context(CudaKernels())
            stack.enter_context(self._dry_run)
            yield

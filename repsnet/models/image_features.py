"""From images to a model's image tokens: one path for training, evaluation and serving."""

import os
import random
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any, Protocol

import numpy as np
import torch
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.utils.data import get_worker_info

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Study
from repsnet.devices import computing_in
from repsnet.imaging.augment import augment
from repsnet.imaging.resize import channels_first, resize
from repsnet.models.batching import in_batches
from repsnet.models.feature_cache import FeatureCache
from repsnet.models.image_tokens import ImageTokens
from repsnet.models.precision import backbone_dtype, encoding_in
from repsnet.models.transfer import upload
from repsnet.progress import Progress
from repsnet.settings.schema import Settings

_CHUNK, _GPU_CHUNK = 8, 32  # images in a pass
_READERS = 16  # threads that wait for S3 or decode images
_KEPT_BYTES = 128 * 2**20  # of resized images: a small dataset is then decoded only once


class ImageEncoder(Protocol):
    """A module from 8-bit pixels (images, 3, size, size) to (images, 1 + regions, channels).

    The first token sums up the image. A frozen one rounds to half precision, as the cache does.
    """

    channels: int
    training: bool

    @property
    def regions(self) -> int: ...

    @property
    def device(self) -> torch.device: ...

    def __call__(self, pixels: Tensor, /) -> Tensor: ...

    def to(self, device: torch.device, /) -> object: ...

    def fingerprint(self) -> str:
        """Changes whenever the features would."""
        ...


@dataclass(frozen=True)
class ImageBatch:
    """A batch of studies as read from storage: cached tokens, or else pixels."""

    images: NDArray[np.float16] | NDArray[np.uint8]  # no tensor: those travel through /dev/shm
    counts: list[int]
    earlier: list[int] = field(default_factory=list)  # their images follow all the others

    def __getstate__(self) -> tuple[dict[str, Any], NDArray[np.intp]]:
        """Keeps the memory layout between processes: a convolution's rounding depends on it."""
        axes = np.argsort(self.images.strides, stable=True)[::-1]
        return vars(self) | {"images": self.images.transpose(axes)}, np.argsort(axes)

    def __setstate__(self, state: tuple[dict[str, Any], NDArray[np.intp]]) -> None:
        vars(self).update(state[0], images=state[0]["images"].transpose(state[1]))


class CacheMissError(Exception):
    """A data loader's process met an image that only the training process can encode."""


class ImageFeatures:
    """Encodes images. A frozen backbone's features for a dataset are cached."""

    def __init__(self, vision: ImageEncoder, settings: Settings, *, earlier: bool = False) -> None:
        self._vision, self._settings, self._earlier = vision, settings, earlier
        self.sampling = settings.images
        self.cached = self._settings.caches_features and not self._settings.model.blind
        self.kept: LRUCache[str, Image.Image] = LRUCache(
            max(1, _KEPT_BYTES // (4 * self._settings.images.size**2))
        )
        self._lock = threading.Lock()

    @property
    def _readers(self) -> ThreadPoolExecutor:
        return _readers_of(os.getpid())

    @cached_property
    def _dtype(self) -> torch.dtype:
        """Fixed at first use, like the cache's key. Move the encoder to its device before."""
        return backbone_dtype(self._settings, self._vision.device)

    @cached_property
    def _cache(self) -> FeatureCache:
        """Each precision has its own features, so a result never depends on who filled it."""
        key = self._vision.fingerprint()[:24]
        if self._dtype != torch.float32:
            key += f"-{str(self._dtype).removeprefix('torch.')}"
        return FeatureCache(key, self._settings.train.feature_cache)

    def of_images(self, images: Sequence[Image.Image]) -> ImageTokens:
        """One study, never cached: a caller's images leave no trace."""
        pixels = _stacked(resize(one, self._settings.images.size) for one in images)
        return ImageTokens.of(self._encode(torch.from_numpy(pixels)), [len(images)])

    def of_studies(self, dataset: Dataset, studies: Sequence[Study]) -> ImageTokens:
        return self.of_batch(self.load(dataset, studies))

    def load(
        self, dataset: Dataset, studies: Sequence[Study], seeds: Sequence[int] | None = None
    ) -> ImageBatch:
        """The part that a data loader does. `seeds`, one a study, turn on augmentation."""
        images: NDArray[np.float16] | NDArray[np.uint8]
        before = [one.earlier.study if self._earlier and one.earlier else None for one in studies]
        counts = [len(study.images) for study in studies]
        earlier = [len(one.images) if one else 0 for one in before] if any(before) else []
        if seeds:
            seeds = [*seeds, *(seed for seed, one in zip(seeds, before) if one)]
        studies = [*studies, *filter(None, before)]
        if self.cached:
            images = self._read_cached(dataset, [i.sha256 for one in studies for i in one.images])
        else:
            each = partial(self._images, dataset)
            decoded = self._readers.map(each, studies, seeds or [None] * len(studies))
            images = _stacked(image for study in decoded for image in study)
        return ImageBatch(images, counts, earlier)

    def of_batch(self, batch: ImageBatch) -> ImageTokens:
        read, device = torch.from_numpy(batch.images), self._vision.device
        tokens = upload(read, device).float() if self.cached else self._encode(read)
        own = sum(batch.counts)
        earlier = ImageTokens.of(tokens[own:], batch.earlier) if batch.earlier else None
        return ImageTokens.of(tokens[:own], batch.counts).with_earlier(earlier)

    def missing(self, studies: Iterable[Study]) -> list[str]:
        """The hashes of the images that the cache should hold and does not."""
        if not self.cached:
            return []
        return self._cache.missing(image.sha256 for study in studies for image in study.images)

    def prepare(self, dataset: Dataset, studies: Iterable[Study]) -> None:
        self.fill_cache(dataset, self.missing(studies))

    def fill_cache(self, dataset: Dataset, hashes: Sequence[str]) -> None:
        progress = Progress("encoding images", len(hashes))
        size = _GPU_CHUNK if self._vision.device.type == "cuda" else _READERS
        for start in range(0, len(hashes), size):
            if not self._cache.has_room():
                break
            progress.advance(len(self._compute(dataset, hashes[start : start + size])))

    def _read_cached(self, dataset: Dataset, hashes: Sequence[str]) -> NDArray[np.float16]:
        distinct = list(dict.fromkeys(hashes))
        read = zip(distinct, self._readers.map(self._cache.read, distinct), strict=True)
        found = {sha256: tokens for sha256, tokens in read if tokens is not None}
        if missing := [sha256 for sha256 in distinct if sha256 not in found]:
            if get_worker_info():
                raise CacheMissError
            found |= zip(missing, self._compute(dataset, missing), strict=True)
        return np.stack([found[sha256].numpy() for sha256 in hashes])

    def _compute(self, dataset: Dataset, hashes: Sequence[str]) -> Tensor:
        pixels = _stacked(self._readers.map(partial(self._image, dataset), hashes))
        tokens = self._encode(torch.from_numpy(pixels)).half().cpu()
        list(self._readers.map(self._cache.write, hashes, tokens))
        return tokens

    def _images(self, dataset: Dataset, study: Study, seed: int | None) -> list[Image.Image]:
        read = cached(self.kept, key=str, lock=self._lock)(partial(self._image, dataset))
        images = [read(image.sha256) for image in study.images]
        if seed is None:
            return images
        rng = random.Random(seed)
        return [augment(image, self._settings.images.augment, rng) for image in images]

    def _image(self, dataset: Dataset, sha256: str) -> Image.Image:
        if self._settings.model.blind:
            return Image.new("RGB", (32, 32))  # never looked at, so not worth decoding
        return resize(dataset.image(sha256), self._settings.images.size)

    def _encode(self, pixels: Tensor) -> Tensor:
        vision = self._vision
        if self._settings.model.blind:
            shape = (len(pixels), 1 + vision.regions, vision.channels)
            return torch.zeros(shape, device=vision.device)
        if vision.training:  # batch norm needs the whole batch; elsewhere chunks bound the memory
            return vision(pixels)

        def encode(rows: list[int]) -> list[Tensor]:
            return [self._infer(pixels[rows[0] : rows[-1] + 1])]

        size = _GPU_CHUNK if vision.device.type == "cuda" else _CHUNK
        return torch.cat(list(in_batches(encode, range(len(pixels)), size, "encoding an image")))

    def _infer(self, pixels: Tensor) -> Tensor:
        device, frozen = self._vision.device, self._settings.model.vision.frozen
        with encoding_in(self._dtype, device, frozen=frozen, training=False):
            tokens = self._vision(pixels)
        if self._dtype == torch.float16 and not tokens.abs().max() < torch.finfo(self._dtype).max:
            with computing_in(torch.float32, device):  # some backbones overflow in fp16
                return self._vision(pixels)
        return tokens if self._dtype == torch.float32 else tokens.float()


@cache
def _readers_of(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads."""
    return ThreadPoolExecutor(_READERS, "repsnet-read")


def _stacked(images: Iterable[Image.Image]) -> NDArray[np.uint8]:
    return np.stack([channels_first(image) for image in images])

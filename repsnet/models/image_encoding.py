"""An image encoder's passes, in bounded memory and at one precision, and its cached features."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import cache, cached_property, partial
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import get_worker_info

from repsnet.data.dataset import Dataset
from repsnet.data.schema import StudyImage
from repsnet.devices import computing_in
from repsnet.imaging.model_input import square
from repsnet.imaging.resize import channels_first
from repsnet.imaging.windows import WINDOWS
from repsnet.models.batching import in_batches
from repsnet.models.feature_cache import FeatureCache
from repsnet.models.precision import encoding_images, image_dtype
from repsnet.progress import Progress
from repsnet.settings.schema import Settings

_CHUNK, _GPU_CHUNK = 8, 32  # images in a pass
_READERS = 16  # threads that wait for S3 or decode images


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


class CacheMissError(Exception):
    """A data loader's process met an image that only the training process can encode."""


class CachedEncoder:
    """Encodes single images, whatever their study. Only a dataset's are ever cached."""

    def __init__(self, vision: ImageEncoder, settings: Settings) -> None:
        self._vision, self._settings = vision, settings

    @cached_property
    def _dtype(self) -> torch.dtype:
        """Fixed at first use, like the cache's key. Move the encoder to its device before."""
        return image_dtype(self._settings, self._vision.device)

    @cached_property
    def cache(self) -> FeatureCache:
        """Each precision has its own features, so a result never depends on who filled it."""
        key = self._vision.fingerprint()[:24]
        if self._dtype != torch.float32:
            key += f"-{str(self._dtype).removeprefix('torch.')}"
        return FeatureCache(key, self._settings.train.feature_cache)

    def name(self, image: StudyImage) -> str:
        """In the cache. Windows change only a CT's picture."""
        windows = self._settings.images.windows if image.hounsfield else ()
        return image.sha256 + "".join("_{}w{}".format(*WINDOWS[one]) for one in windows)

    def square(self, dataset: Dataset, image: StudyImage) -> Image.Image:
        if self._settings.model.blind:
            return Image.new("RGB", (32, 32))  # never looked at, so not worth decoding
        return square(dataset.frame(image.sha256), self._settings.images)

    def missing(self, images: Iterable[StudyImage]) -> list[StudyImage]:
        named = {self.name(image): image for image in images}
        return [named[name] for name in self.cache.missing(named)]

    def fill_cache(self, dataset: Dataset, images: Sequence[StudyImage]) -> None:
        progress = Progress("encoding images", len(images))
        for chunk in self._chunks(images):
            if not self.cache.has_room():
                break
            progress.advance(len(self._compute(dataset, chunk)))

    def read_cached(self, dataset: Dataset, images: Sequence[StudyImage]) -> NDArray[np.float16]:
        named = {self.name(image): image for image in images}
        read = zip(named, readers().map(self.cache.read, named), strict=True)
        found = {name: tokens for name, tokens in read if tokens is not None}
        if missing := [name for name in named if name not in found]:
            if get_worker_info():
                raise CacheMissError
            computed = self._compute(dataset, [named[name] for name in missing])
            found |= zip(missing, computed, strict=True)
        return np.stack([found[self.name(image)].numpy() for image in images])

    def streamed(self, dataset: Dataset, images: Sequence[StudyImage]) -> Iterator[Tensor]:
        """Their tokens, a few images at a time and past the cache."""
        return (self._of_stored(dataset, chunk) for chunk in self._chunks(images))

    def of_squares(self, squares: Iterable[Image.Image | NDArray[np.uint8]]) -> Tensor:
        return self.of_pixels(torch.from_numpy(stacked(squares)))

    def of_pixels(self, pixels: Tensor) -> Tensor:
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
        device = self._vision.device
        with encoding_images(self._dtype, device):
            tokens = self._vision(pixels)
        if self._dtype == torch.float16 and not tokens.abs().max() < torch.finfo(self._dtype).max:
            with computing_in(torch.float32, device):  # some backbones overflow in fp16
                return self._vision(pixels)
        return tokens if self._dtype == torch.float32 else tokens.float()

    def _chunks(self, images: Sequence[StudyImage]) -> Iterator[Sequence[StudyImage]]:
        size = _GPU_CHUNK if self._vision.device.type == "cuda" else _READERS
        return (images[start : start + size] for start in range(0, len(images), size))

    def _of_stored(self, dataset: Dataset, images: Sequence[StudyImage]) -> Tensor:
        return self.of_squares(readers().map(partial(self.square, dataset), images))

    def _compute(self, dataset: Dataset, images: Sequence[StudyImage]) -> Tensor:
        tokens = self._of_stored(dataset, images).half().cpu()
        list(readers().map(self.cache.write, map(self.name, images), tokens))
        return tokens


def readers() -> ThreadPoolExecutor:
    return _readers_of(os.getpid())


@cache
def _readers_of(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads."""
    return ThreadPoolExecutor(_READERS, "repsnet-read")


def frozen_copy(vision: ImageEncoder) -> ImageEncoder:
    """It follows neither `train()` nor the optimiser."""
    assert isinstance(vision, nn.Module)
    copy = deepcopy(vision).requires_grad_(False)
    vars(copy)["frozen"] = True
    return copy.eval()


def frozen(settings: Settings) -> Settings:
    """With the image encoder as it is before training."""
    vision = settings.model.vision.model_copy(update={"frozen": True, "tuned_blocks": None})
    return settings.model_copy(
        update={"model": settings.model.model_copy(update={"vision": vision})}
    )


def stacked(images: Iterable[Image.Image | NDArray[np.uint8]]) -> NDArray[np.uint8]:
    return np.stack([channels_first(image) for image in images])

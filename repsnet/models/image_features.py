"""From images to a model's image tokens: one path for training, evaluation and serving."""

import hashlib
import os
import random
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, cached_property, partial
from heapq import nsmallest
from itertools import cycle, islice
from typing import Any, Protocol

import numpy as np
import torch
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import get_worker_info

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Study, StudyImage
from repsnet.devices import computing_in
from repsnet.imaging.augment import augment
from repsnet.imaging.model_input import ModelInput, chosen_places, square
from repsnet.imaging.resize import channels_first, resize
from repsnet.imaging.sampling import uniform_sample
from repsnet.imaging.study import Place
from repsnet.imaging.windows import WINDOWS
from repsnet.models.batching import in_batches
from repsnet.models.feature_cache import FeatureCache
from repsnet.models.image_tokens import ImageTokens, StudyLayout
from repsnet.models.key_slices import Selection, SlicePool, roles_of
from repsnet.models.precision import encoding_images, image_dtype
from repsnet.models.slice_scorer import SliceScorer, fit_whitening
from repsnet.models.transfer import upload
from repsnet.progress import Progress
from repsnet.settings.schema import ImagesConfig, Settings

_CHUNK, _GPU_CHUNK = 8, 32  # images in a pass
_READERS = 16  # threads that wait for S3 or decode images
_WHITENED_STUDIES, _WHITENED_SLICES = 64, 8  # the second, of each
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
    layouts: Sequence[StudyLayout]
    earlier: Sequence[StudyLayout] = ()  # their images follow all the others

    def __getstate__(self) -> tuple[dict[str, Any], NDArray[np.intp]]:
        """Keeps the memory layout between processes: a convolution's rounding depends on it."""
        axes = np.argsort(self.images.strides, stable=True)[::-1]
        return vars(self) | {"images": self.images.transpose(axes)}, np.argsort(axes)

    def __setstate__(self, state: tuple[dict[str, Any], NDArray[np.intp]]) -> None:
        vars(self).update(state[0], images=state[0]["images"].transpose(state[1]))


class CacheMissError(Exception):
    """A data loader's process met an image that only the training process can encode."""


class ImageFeatures:
    """Encodes images. A frozen backbone's features for a dataset are cached.

    With a `scorer` it reads whole series, and encodes their key slices. A `scout` finds those
    where `vision` learns: it is that encoder as it was before training.
    """

    def __init__(
        self,
        vision: ImageEncoder,
        settings: Settings,
        *,
        earlier: bool = False,
        scorer: SliceScorer | None = None,
        scout: ImageEncoder | None = None,
    ) -> None:
        self._vision, self._settings, self._earlier = vision, settings, earlier
        self._scorer = scorer
        self._scout = ImageFeatures(scout, frozen(settings)) if scout else None
        self.sampling = settings.images.model_copy(update={} if scorer else {"pooling": "even"})
        self.cached = self._settings.caches_features and not self._settings.model.blind
        self.kept: LRUCache[str, Image.Image] = LRUCache(
            max(1, _KEPT_BYTES // (4 * self._settings.images.size**2))
        )
        self._held_out: Mapping[str, SliceScorer] = {}
        self._lock = threading.Lock()

    @property
    def _readers(self) -> ThreadPoolExecutor:
        return _readers_of(os.getpid())

    @cached_property
    def _dtype(self) -> torch.dtype:
        """Fixed at first use, like the cache's key. Move the encoder to its device before."""
        return image_dtype(self._settings, self._vision.device)

    @cached_property
    def _cache(self) -> FeatureCache:
        """Each precision has its own features, so a result never depends on who filled it."""
        key = self._vision.fingerprint()[:24]
        if self._dtype != torch.float32:
            key += f"-{str(self._dtype).removeprefix('torch.')}"
        return FeatureCache(key, self._settings.train.feature_cache)

    @cached_property
    def _host_scorer(self) -> SliceScorer | None:
        """A loader's process cannot use a GPU."""
        return self._scorer and deepcopy(self._scorer).cpu()

    @cached_property
    def _scan_key(self) -> str:
        assert self._host_scorer is not None
        return self._host_scorer.fingerprint()

    @property
    def _scanner(self) -> "ImageFeatures":
        return self._scout or self

    def score_with(
        self, scorer: SliceScorer, held_out: Mapping[str, SliceScorer] | None = None
    ) -> None:
        """For training, with scorers on the CPU. `held_out` has one for each training patient.

        Hers has not seen her labels, as none will have a new patient's. What is fitted to her key
        slices then learns how far to trust them.
        """
        self._host_scorer, self._scan_key = scorer, scorer.fingerprint()
        self._held_out = held_out or {}

    # A caller's images, which are never cached and leave no trace

    def of_images(self, images: Sequence[Image.Image]) -> ImageTokens:
        """One study of still images."""
        pixels = _stacked(resize(one, self._settings.images.size) for one in images)
        return ImageTokens.of(self._encode(torch.from_numpy(pixels)), [len(images)])

    def pool(self, read: ModelInput, state: bytes | None = None) -> SlicePool:
        """For one study, to be given its squares. It decodes none of them itself."""
        selection = Selection(roles_of(read.places, read.study.series), self._host_scorer)
        return SlicePool(selection, self._scanner._of_squares, state)

    def of_pools(self, pools: Sequence[SlicePool]) -> list[ImageTokens]:
        """One study each, encoded in shared passes."""
        results = [pool.result() for pool in pools]
        tokens = self._encode(torch.from_numpy(_stacked(one for own, _ in results for one in own)))
        parts = tokens.split([len(own) for own, _ in results])
        return [
            ImageTokens.of(part, [len(part)], [layout])
            for part, (_, layout) in zip(parts, results, strict=True)
        ]

    def of_input(self, read: ModelInput) -> ImageTokens:
        pool, squares = self.pool(read), (one.image for one in read)
        while chunk := [*islice(squares, _CHUNK)]:
            pool.add(chunk)
        return self.of_pools([pool])[0]

    # A dataset's studies

    def of_studies(self, dataset: Dataset, studies: Sequence[Study]) -> ImageTokens:
        return self.of_batch(self.load(dataset, studies))

    def load(
        self, dataset: Dataset, studies: Sequence[Study], seeds: Sequence[int] | None = None
    ) -> ImageBatch:
        """The part that a data loader does. `seeds`, one a study, turn on augmentation.

        A study and its earlier one share the seed, so that augmentation makes no change appear.
        """
        before = [self._before(study) for study in studies]
        both = [*studies, *(before if any(before) else ())]
        seen = [self._seen(dataset, one) if one else ([], StudyLayout(())) for one in both]
        images: NDArray[np.float16] | NDArray[np.uint8]
        if self.cached:
            images = self._read_cached(dataset, [image for own, _ in seen for image in own])
        else:
            each, own = partial(self._images, dataset), (own for own, _ in seen)
            decoded = self._readers.map(each, own, cycle(seeds or [None]))
            images = _stacked(image for study in decoded for image in study)
        layouts = [layout for _, layout in seen]
        return ImageBatch(images, layouts[: len(studies)], layouts[len(studies) :])

    def of_batch(self, batch: ImageBatch) -> ImageTokens:
        read, device = torch.from_numpy(batch.images), self._vision.device
        tokens = upload(read, device).float() if self.cached else self._encode(read)
        own, before = ([len(one.roles) for one in part] for part in (batch.layouts, batch.earlier))
        earlier = ImageTokens.of(tokens[sum(own) :], before, batch.earlier) if before else None
        return ImageTokens.of(tokens[: sum(own)], own, batch.layouts).with_earlier(earlier)

    def prepare(self, dataset: Dataset, studies: Iterable[Study]) -> None:
        studies = list(studies)
        if self._scorer:
            self.scan(dataset, self.unscanned(studies))
        self.fill_cache(dataset, self.missing(studies))

    def missing(self, studies: Iterable[Study]) -> list[StudyImage]:
        """The images that the cache should hold and does not. Key slices are known once scanned."""
        _ = self._host_scorer  # made before a loader forks
        if not self.cached:
            return []
        named: dict[str, StudyImage] = {}
        for study in self._with_earlier(studies):
            with suppress(CacheMissError):
                named |= {self._name(image): image for image in self._seen(None, study)[0]}
        return [named[name] for name in self._cache.missing(named)]

    def fill_cache(self, dataset: Dataset, images: Sequence[StudyImage]) -> None:
        progress = Progress("encoding images", len(images))
        for chunk in self._chunks(images):
            if not self._cache.has_room():
                break
            progress.advance(len(self._compute(dataset, chunk)))

    def unscanned(self, studies: Iterable[Study]) -> list[Study]:
        """Those with a series whose spots the cache lacks."""
        with_series = (one for one in self._with_earlier(studies) if one.series)
        named = {self._series_name(self._slices(one)): one for one in with_series}
        return [named[name] for name in self._scanner._cache.missing(named)]

    def scan(self, dataset: Dataset, studies: Sequence[Study]) -> None:
        progress = Progress("scanning series", len(studies))
        for study in studies:
            if not self._scanner._cache.has_room():
                break
            self.spots(dataset, study)
            progress.advance()

    def spots(self, dataset: Dataset | None, study: Study) -> Tensor:
        """The oddest of each slice that is read: one file in the cache, in place of tokens."""
        slices, scanner, scorer = self._slices(study), self._scanner, self._host_scorer
        if (found := scanner._cache.read(name := self._series_name(slices))) is not None:
            return found
        if dataset is None or get_worker_info():
            raise CacheMissError
        assert scorer is not None
        found = torch.cat([scorer.oddest(one) for one in scanner._streamed(dataset, slices)])
        scanner._cache.write(name, found)
        return found

    def whitening(self, dataset: Dataset) -> Tensor:
        """The slice scorer's, from a sample of the slices. It is cached, since scans rest on it.

        The sample follows the pixels' hashes alone, so every run on a dataset shares its scans.
        """
        has_own = any(case.study.series for case in dataset.cases("train"))  # a refit may not
        cases = dataset.cases("train" if has_own else "validation")
        studies = (case.study for case in cases if case.study.series)
        own = (uniform_sample(self._slices(one), _WHITENED_SLICES) for one in studies)
        first = nsmallest(_WHITENED_STUDIES, own, key=self._names_digest)
        slices, cache = [image for one in first for image in one], self._scanner._cache
        if (found := cache.read(name := f"{self._names_digest(slices)}_whitening")) is None:
            cache.write(name, found := fit_whitening(self._scanner._streamed(dataset, slices)))
        return found

    def _before(self, study: Study) -> Study | None:
        return study.earlier.study if self._earlier and study.earlier else None

    def _with_earlier(self, studies: Iterable[Study]) -> Iterator[Study]:
        return (one for study in studies for one in (study, self._before(study)) if one)

    def _seen(self, dataset: Dataset | None, study: Study) -> tuple[list[StudyImage], StudyLayout]:
        places = _places(study, self.sampling)
        scorer = self._held_out.get(study.owner, self._host_scorer)
        selection = Selection(roles_of(places, study.series), scorer)
        scores = scorer(self.spots(dataset, study)) if scorer and selection.scored else None
        rows, layout = selection.chosen(scores)
        return [_image_at(study, places[row]) for row in rows], layout

    def _slices(self, study: Study) -> list[StudyImage]:
        """Those that are read; without a series, the still images."""
        places = _places(study, self._settings.images)
        slices = [place for place in places if place.series is not None]
        return [_image_at(study, place) for place in slices or places]

    def _name(self, image: StudyImage) -> str:
        """In the cache. Windows change only a CT's picture."""
        windows = self.sampling.windows if image.hounsfield else ()
        return image.sha256 + "".join("_{}w{}".format(*WINDOWS[one]) for one in windows)

    def _names_digest(self, images: Iterable[StudyImage]) -> str:
        return hashlib.sha256(" ".join(map(self._name, images)).encode()).hexdigest()

    def _series_name(self, slices: Iterable[StudyImage]) -> str:
        return f"{self._names_digest(slices)}_{self._scan_key}"

    def _chunks(self, images: Sequence[StudyImage]) -> Iterator[Sequence[StudyImage]]:
        size = _GPU_CHUNK if self._vision.device.type == "cuda" else _READERS
        return (images[start : start + size] for start in range(0, len(images), size))

    def _read_cached(self, dataset: Dataset, images: Sequence[StudyImage]) -> NDArray[np.float16]:
        named = {self._name(image): image for image in images}
        read = zip(named, self._readers.map(self._cache.read, named), strict=True)
        found = {name: tokens for name, tokens in read if tokens is not None}
        if missing := [name for name in named if name not in found]:
            if get_worker_info():
                raise CacheMissError
            computed = self._compute(dataset, [named[name] for name in missing])
            found |= zip(missing, computed, strict=True)
        return np.stack([found[self._name(image)].numpy() for image in images])

    def _compute(self, dataset: Dataset, images: Sequence[StudyImage]) -> Tensor:
        pixels = _stacked(self._decoded(dataset, images))
        tokens = self._encode(torch.from_numpy(pixels)).half().cpu()
        list(self._readers.map(self._cache.write, map(self._name, images), tokens))
        return tokens

    def _decoded(self, dataset: Dataset, images: Iterable[StudyImage]) -> Iterator[Image.Image]:
        return self._readers.map(partial(self._image, dataset), images)

    def _images(
        self, dataset: Dataset, stored: Sequence[StudyImage], seed: int | None
    ) -> list[Image.Image]:
        read = cached(self.kept, key=self._name, lock=self._lock)(partial(self._image, dataset))
        images = [read(image) for image in stored]
        if seed is None:
            return images
        rng = random.Random(seed)
        return [augment(image, self._settings.images.augment, rng) for image in images]

    def _image(self, dataset: Dataset, image: StudyImage) -> Image.Image:
        if self._settings.model.blind:
            return Image.new("RGB", (32, 32))  # never looked at, so not worth decoding
        return square(dataset.frame(image.sha256), self.sampling)

    # Encoding

    def _streamed(self, dataset: Dataset, images: Sequence[StudyImage]) -> Iterator[Tensor]:
        return (self._of_squares(self._decoded(dataset, one)) for one in self._chunks(images))

    def _of_squares(self, squares: Iterable[Image.Image | NDArray[np.uint8]]) -> Tensor:
        return self._encode(torch.from_numpy(_stacked(squares)))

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
        device = self._vision.device
        with encoding_images(self._dtype, device):
            tokens = self._vision(pixels)
        if self._dtype == torch.float16 and not tokens.abs().max() < torch.finfo(self._dtype).max:
            with computing_in(torch.float32, device):  # some backbones overflow in fp16
                return self._vision(pixels)
        return tokens if self._dtype == torch.float32 else tokens.float()


@cache
def _readers_of(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads."""
    return ThreadPoolExecutor(_READERS, "repsnet-read")


def scans_series(settings: Settings) -> bool:
    return settings.images.pooling == "key-slices" and not settings.model.blind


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


def _places(study: Study, sampling: ImagesConfig) -> list[Place]:
    lengths = [len(series.slices) for series in study.series]
    return chosen_places(len(study.images), lengths, sampling, study.even)


def _image_at(study: Study, place: Place) -> StudyImage:
    return (study.images if place.series is None else study.series[place.series].slices)[place.at]


def _stacked(images: Iterable[Image.Image | NDArray[np.uint8]]) -> NDArray[np.uint8]:
    return np.stack([channels_first(image) for image in images])

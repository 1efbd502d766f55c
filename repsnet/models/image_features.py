"""From studies to a model's image tokens: one path for training, evaluation and serving."""

import random
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from PIL import Image

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Study, StudyImage
from repsnet.imaging.augment import augment
from repsnet.imaging.model_input import ModelInput
from repsnet.imaging.resize import resize
from repsnet.models.image_encoding import (
    CachedEncoder,
    CacheMissError,
    ImageEncoder,
    frozen,
    readers,
    stacked,
)
from repsnet.models.image_tokens import ImageTokens, StudyLayout
from repsnet.models.key_slices import Selection, SlicePool, image_at, places_read, roles_of
from repsnet.models.series_scanner import SeriesScanner
from repsnet.models.slice_scorer import SliceScorer
from repsnet.models.transfer import upload
from repsnet.settings.schema import Settings

_KEPT_BYTES = 128 * 2**20  # of resized images: a small dataset is then decoded only once


@dataclass(frozen=True)
class ImageBatch:
    """A batch of studies as read from storage: cached tokens, or else pixels."""

    images: NDArray[np.float16] | NDArray[np.uint8]  # no tensor: those travel through /dev/shm
    layouts: Sequence[StudyLayout]
    earlier: Sequence[StudyLayout] = ()  # their images follow all the others

    def __getstate__(self) -> tuple[dict[str, Any], NDArray[np.intp]]:
        """Keeps the memory layout, so that `train.loader_workers` changes no weight's rounding."""
        axes = np.argsort(self.images.strides, stable=True)[::-1]
        return vars(self) | {"images": self.images.transpose(axes)}, np.argsort(axes)

    def __setstate__(self, state: tuple[dict[str, Any], NDArray[np.intp]]) -> None:
        vars(self).update(state[0], images=state[0]["images"].transpose(state[1]))


class ImageFeatures:
    """Chooses and encodes a study's images. A frozen backbone's features for a dataset are cached.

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
        self._vision, self._earlier = vision, earlier
        self.encoder = CachedEncoder(vision, settings)
        self.sampling = settings.images.model_copy(update={} if scorer else {"pooling": "even"})
        self.scanner: SeriesScanner | None = None
        if scorer:
            scouting = CachedEncoder(scout, frozen(settings)) if scout else self.encoder
            self.scanner = SeriesScanner(scouting, self.sampling, scorer)
        self.cached = settings.caches_features and not settings.model.blind
        self.kept: LRUCache[str, Image.Image] = LRUCache(
            max(1, _KEPT_BYTES // (4 * settings.images.size**2))
        )
        self._lock = threading.Lock()

    # A caller's images, which are never cached and leave no trace

    def of_images(self, images: Sequence[Image.Image]) -> ImageTokens:
        """One study of still images."""
        squares = (resize(one, self.sampling.size) for one in images)
        return ImageTokens.of(self.encoder.of_squares(squares), [len(images)])

    def pool(self, read: ModelInput, state: bytes | None = None) -> SlicePool:
        """For one study, to be given its squares. It decodes none of them itself."""
        roles, scanner = roles_of(read.places, read.study.series), self.scanner
        scorer, encoder = (scanner.scorer, scanner.encoder) if scanner else (None, self.encoder)
        return SlicePool(Selection(roles, scorer), encoder.of_squares, state)

    def of_pools(self, pools: Sequence[SlicePool]) -> list[ImageTokens]:
        """One study each, encoded in shared passes."""
        results = [pool.result() for pool in pools]
        tokens = self.encoder.of_squares(one for own, _ in results for one in own)
        parts = tokens.split([len(own) for own, _ in results])
        return [
            ImageTokens.of(part, [len(part)], [layout])
            for part, (_, layout) in zip(parts, results, strict=True)
        ]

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
            images = self.encoder.read_cached(dataset, [one for own, _ in seen for one in own])
        else:
            each, own = partial(self._images, dataset), (own for own, _ in seen)
            decoded = readers().map(each, own, cycle(seeds or [None]))
            images = stacked(image for study in decoded for image in study)
        layouts = [layout for _, layout in seen]
        return ImageBatch(images, layouts[: len(studies)], layouts[len(studies) :])

    def of_batch(self, batch: ImageBatch) -> ImageTokens:
        read, device = torch.from_numpy(batch.images), self._vision.device
        tokens = upload(read, device).float() if self.cached else self.encoder.of_pixels(read)
        own, before = ([len(one.roles) for one in part] for part in (batch.layouts, batch.earlier))
        earlier = ImageTokens.of(tokens[sum(own) :], before, batch.earlier) if before else None
        return ImageTokens.of(tokens[: sum(own)], own, batch.layouts).with_earlier(earlier)

    def prepare(self, dataset: Dataset, studies: Iterable[Study]) -> None:
        studies = list(studies)
        if self.scanner:
            self.scanner.scan(dataset, self.scanner.unscanned(self._with_earlier(studies)))
        self.encoder.fill_cache(dataset, self.missing(studies))

    def missing(self, studies: Iterable[Study]) -> list[StudyImage]:
        """The images that the cache should hold and does not. Key slices are known once scanned."""
        if not self.cached:
            return []
        seen: list[StudyImage] = []
        for study in self._with_earlier(studies):
            with suppress(CacheMissError):
                seen += self._seen(None, study)[0]
        return self.encoder.missing(seen)

    def _before(self, study: Study) -> Study | None:
        return study.earlier.study if self._earlier and study.earlier else None

    def _with_earlier(self, studies: Iterable[Study]) -> Iterator[Study]:
        return (one for study in studies for one in (study, self._before(study)) if one)

    def _seen(self, dataset: Dataset | None, study: Study) -> tuple[list[StudyImage], StudyLayout]:
        places, scanner, scores = places_read(study, self.sampling), self.scanner, None
        scorer = scanner.scorer_for(study) if scanner else None
        selection = Selection(roles_of(places, study.series), scorer)
        if scanner and scorer and selection.scored:
            scores = scorer(scanner.spots(dataset, study))
        rows, layout = selection.chosen(scores)
        return [image_at(study, places[row]) for row in rows], layout

    def _images(
        self, dataset: Dataset, stored: Sequence[StudyImage], seed: int | None
    ) -> list[Image.Image]:
        remembered = cached(self.kept, key=self.encoder.name, lock=self._lock)
        images = list(map(remembered(partial(self.encoder.square, dataset)), stored))
        if seed is None:
            return images
        rng = random.Random(seed)
        return [augment(image, self.sampling.augment, rng) for image in images]

"""Scanning a dataset's series: each slice is encoded once, and its oddest spots are cached."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from heapq import nsmallest

import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Study, StudyImage
from repsnet.imaging.sampling import uniform_sample
from repsnet.models.image_encoding import CachedEncoder, CacheMissError
from repsnet.models.key_slices import image_at, places_read
from repsnet.models.slice_scorer import SliceScorer, fit_whitening
from repsnet.progress import Progress
from repsnet.settings.schema import ImagesConfig, Settings

_WHITENED_STUDIES, _WHITENED_SLICES = 64, 8  # the second, of each


def scans_series(settings: Settings) -> bool:
    return settings.images.pooling == "key-slices" and not settings.model.blind


class SeriesScanner:
    """A slice scorer with the frozen encoder whose features it reads."""

    def __init__(self, encoder: CachedEncoder, sampling: ImagesConfig, scorer: SliceScorer) -> None:
        self.encoder, self._sampling, self._own = encoder, sampling, scorer
        self._held_out: Mapping[str, SliceScorer] = {}

    @cached_property
    def scorer(self) -> SliceScorer:
        """On the CPU, since a loader's process cannot use a GPU."""
        return deepcopy(self._own).cpu()

    @cached_property
    def _key(self) -> str:
        return self.scorer.fingerprint()

    def score_with(
        self, scorer: SliceScorer, held_out: Mapping[str, SliceScorer] | None = None
    ) -> None:
        """For training, with scorers on the CPU. `held_out` has one for each training patient.

        Hers has not seen her labels, as none will have a new patient's. What is fitted to her key
        slices then learns how far to trust them.
        """
        self.scorer, self._key, self._held_out = scorer, scorer.fingerprint(), held_out or {}

    def scorer_for(self, study: Study) -> SliceScorer:
        return self._held_out.get(study.owner, self.scorer)

    def unscanned(self, studies: Iterable[Study]) -> list[Study]:
        """Those with a series whose spots the cache lacks."""
        named = {self._name(self._slices(one)): one for one in studies if one.series}
        return [named[name] for name in self.encoder.cache.missing(named)]

    def scan(self, dataset: Dataset, studies: Sequence[Study]) -> None:
        progress = Progress("scanning series", len(studies))
        for study in studies:
            if not self.encoder.cache.has_room():
                break
            self.spots(dataset, study)
            progress.advance()

    def spots(self, dataset: Dataset | None, study: Study) -> Tensor:
        """The oddest of each slice that is read. Without the dataset, they must be cached."""
        slices, encoder = self._slices(study), self.encoder
        if (found := encoder.cache.read(name := self._name(slices))) is not None:
            return found
        if dataset is None or get_worker_info():
            raise CacheMissError
        found = torch.cat([self.scorer.oddest(one) for one in encoder.streamed(dataset, slices)])
        encoder.cache.write(name, found)
        return found

    def whitening(self, dataset: Dataset) -> Tensor:
        """The slice scorer's, from a sample of the slices. It is cached, since scans rest on it.

        The sample follows the pixels' hashes alone, so every run on a dataset shares its scans.
        """
        has_own = any(case.study.series for case in dataset.cases("train"))  # a refit may not
        cases = dataset.cases("train" if has_own else "validation")
        studies = (case.study for case in cases if case.study.series)
        own = (uniform_sample(self._slices(one), _WHITENED_SLICES) for one in studies)
        first = nsmallest(_WHITENED_STUDIES, own, key=self._digest)
        slices, cache = [image for one in first for image in one], self.encoder.cache
        if (found := cache.read(name := f"{self._digest(slices)}_whitening")) is None:
            cache.write(name, found := fit_whitening(self.encoder.streamed(dataset, slices)))
        return found

    def _slices(self, study: Study) -> list[StudyImage]:
        """Those that are read; without a series, the still images."""
        places = places_read(study, self._sampling)
        slices = [place for place in places if place.series is not None]
        return [image_at(study, place) for place in slices or places]

    def _digest(self, images: Iterable[StudyImage]) -> str:
        return hashlib.sha256(" ".join(map(self.encoder.name, images)).encode()).hexdigest()

    def _name(self, slices: Iterable[StudyImage]) -> str:
        return f"{self._digest(slices)}_{self._key}"

"""Fills a frozen encoder's feature cache on Ray Data, using every node that has room."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Split, Study, StudyImage
from repsnet.devices import assigned_device
from repsnet.models.batch import batched
from repsnet.models.families import family_of
from repsnet.models.image_encoding import frozen
from repsnet.models.image_features import ImageFeatures
from repsnet.models.series_scanner import SeriesScanner, scans_series
from repsnet.models.slice_scorer import SliceScorer
from repsnet.orchestration.map_batches import map_blocks
from repsnet.progress import Progress, redirected
from repsnet.settings.schema import Settings

_IMAGES_A_PART = 64
_WORTH_RAY_DATA = 1024  # images to encode; for fewer, starting its actors takes longer


@dataclass(frozen=True)
class _Part:
    """Some images to encode, or a study whose series are to be scanned."""

    images: Sequence[StudyImage] = ()
    scanned: Sequence[Study] = ()

    @property
    def size(self) -> int:
        slices = (len(series.slices) for study in self.scanned for series in study.series)
        return len(self.images) + sum(slices)


class _Encoder:
    def __init__(self, settings: Settings, dataset: Dataset) -> None:
        device, vision = assigned_device(), family_of(settings).image_encoder(frozen(settings))
        vision.to(device)
        self._settings, self._dataset = settings, dataset
        self._features = ImageFeatures(vision, frozen(settings))
        self._scanner: SeriesScanner | None = None
        may_scan = dataset.has_series and scans_series(settings)
        if may_scan and any(case.study.series for case in dataset.cases("train")):
            scorer = SliceScorer([], vision.channels)
            self._scanner = SeriesScanner(self._features.encoder, settings.images, scorer)
            # The lister leaves the whitening in the cache, for the actors.
            scorer.whitening.copy_(self._scanner.whitening(dataset))
            self._scanner.score_with(scorer)

    def missing(self, splits: list[Split]) -> list[_Part]:
        """An earlier study is one of the same split. Key slices are left to training's workers."""
        studies = (case.study for case in self._dataset.cases(*splits))
        parts = []
        if self._scanner:
            parts += [_Part(scanned=[one]) for one in self._scanner.unscanned(studies)]
            studies = (
                replace(case.study, series=(), even=None) for case in self._dataset.cases(*splits)
            )
        if self._settings.caches_features:
            parts += map(_Part, batched(self._features.missing(studies), _IMAGES_A_PART))
        return parts

    def __call__(self, part: _Part) -> int:
        with redirected(lambda update: None):  # the driver shows the progress of the whole
            self._features.encoder.fill_cache(self._dataset, part.images)
            if self._scanner:
                self._scanner.scan(self._dataset, part.scanned)
        return part.size


def _lister(settings: Settings, dataset: Dataset) -> Callable[[list[Split]], list[_Part]]:
    return _Encoder(settings, dataset).missing


def cache_features(settings: Settings, fewest: int = _WORTH_RAY_DATA) -> None:
    """For resolved settings, inside a Ray session. Does nothing for under `fewest` images."""
    assert settings.data
    dataset = Dataset(settings.data)
    caches = settings.caches_features or (dataset.has_series and scans_series(settings))
    if not caches or settings.model.blind or dataset.summary.images < fewest:
        return
    if settings.warm_start:
        return  # it may replace the encoder's weights, so the training workers fill the cache
    splits: list[Split] = ["train", "validation"]
    if gpus := int(settings.train.gpu):  # the cache's key names the card's precision
        [parts] = map_blocks(partial(_lister, settings, dataset), [splits], gpus=gpus)
    else:
        parts = _lister(settings, dataset)(splits)
    if (total := sum(part.size for part in parts)) < fewest:
        return
    progress = Progress("encoding images", total)
    for count in map_blocks(partial(_Encoder, settings, dataset), parts, gpus=gpus):
        progress.advance(count)

"""Fills a frozen encoder's feature cache on Ray Data, using every node that has room."""

from collections.abc import Callable
from functools import partial

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Split
from repsnet.devices import assigned_device
from repsnet.models.batch import batched
from repsnet.models.families import family_of
from repsnet.models.image_features import ImageFeatures
from repsnet.orchestration.map_batches import map_blocks
from repsnet.progress import Progress, redirected
from repsnet.settings.schema import Settings

_IMAGES_A_PART = 64
_WORTH_RAY_DATA = 256  # images to encode; for fewer, starting its actors takes longer


class _Encoder:
    def __init__(self, settings: Settings, dataset: Dataset) -> None:
        device, vision = assigned_device(), family_of(settings).image_encoder(settings)
        vision.to(device)
        self._features, self._dataset = ImageFeatures(vision, settings), dataset

    def missing(self, splits: list[Split]) -> list[str]:
        return self._features.missing(case.study for case in self._dataset.cases(*splits))

    def __call__(self, hashes: list[str]) -> int:
        with redirected(lambda update: None):  # the driver shows the progress of the whole
            self._features.fill_cache(self._dataset, hashes)
        return len(hashes)


def _lister(settings: Settings, dataset: Dataset) -> Callable[[list[Split]], list[str]]:
    return _Encoder(settings, dataset).missing


def cache_features(settings: Settings, fewest: int = _WORTH_RAY_DATA) -> None:
    """For resolved settings, inside a Ray session. Does nothing for under `fewest` images."""
    assert settings.data
    dataset = Dataset(settings.data)
    if not settings.caches_features or settings.model.blind or dataset.summary.images < fewest:
        return
    if settings.warm_start:
        return  # it may replace the encoder's weights, so the training workers fill the cache
    splits: list[Split] = ["train", "validation"]
    if gpus := int(settings.train.gpu):  # the cache's key names the card's precision
        [missing] = map_blocks(partial(_lister, settings, dataset), [splits], gpus=gpus)
    else:
        missing = _lister(settings, dataset)(splits)
    if len(missing) < fewest:
        return
    progress = Progress("encoding images", len(missing))
    parts = list(batched(missing, _IMAGES_A_PART))
    for count in map_blocks(partial(_Encoder, settings, dataset), parts, gpus=gpus):
        progress.advance(count)

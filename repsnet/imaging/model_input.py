"""From a study to a model's squares: the one place where slices are sampled and windowed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from PIL import Image

from repsnet.imaging.limits import MOST_IMAGES
from repsnet.imaging.resize import resize
from repsnet.imaging.sampling import spread
from repsnet.imaging.study import Frame, Place, SlicePosition, StudyImages
from repsnet.imaging.windows import windowed
from repsnet.settings.schema import ImagesConfig, Window


@dataclass(frozen=True)
class Square:
    place: Place
    position: SlicePosition | None  # None for a still
    image: Image.Image  # RGB, of the model's size


@dataclass(frozen=True)
class ModelInput:
    """What a model reads of a study. Iterating decodes it, an image at a time."""

    study: StudyImages
    settings: ImagesConfig
    places: Sequence[Place]  # in the order of the squares

    @property
    def read(self) -> list[list[int]]:
        """For each series, the indices in its source of the slices that are read."""
        return [
            [series.positions[at].index for at in _within(self.places, number)]
            for number, series in enumerate(self.study.series)
        ]

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[Square]:
        if self.settings.pooling == "even":  # a few, whose order need not be that of their series
            return iter(sorted(self._stream(), key=lambda one: self.places.index(one.place)))
        return self._stream()

    def _stream(self) -> Iterator[Square]:
        for at in _within(self.places, None):
            yield Square(Place(None, at), None, square(self.study.stills[at], self.settings))
        for number, series in enumerate(self.study.series):
            if wanted := _within(self.places, number):
                for at, frame in zip(wanted, series.read(wanted), strict=True):
                    image = square(frame, self.settings)
                    yield Square(Place(number, at), series.positions[at], image)


def model_input(study: StudyImages, settings: ImagesConfig) -> ModelInput:
    lengths = [len(series.positions) for series in study.series]
    places = chosen_places(len(study.stills), lengths, settings, study.even)
    return ModelInput(study, settings, places)


def chosen_places(
    stills: int, lengths: Sequence[int], settings: ImagesConfig, even: Sequence[Place] | None = None
) -> list[Place]:
    """Which images are read, from their numbers alone: the stills, then series by series."""
    if settings.pooling == "even" and even is not None:
        return list(even)
    singles = [Place(None, at) for at in range(stills)]
    series = [[Place(number, at) for at in range(n)] for number, n in enumerate(lengths)]
    if settings.pooling == "even":
        return spread([*([place] for place in singles), *series], max(MOST_IMAGES, stills))
    return singles + spread(series, settings.max_slices)


def square(frame: Frame, settings: ImagesConfig) -> Image.Image:
    """Windowed at full size and then resized, since a window of averages would be another."""
    return resize(picture(frame, settings.windows), settings.size)


def picture(frame: Frame, windows: Sequence[Window]) -> Image.Image:
    """A CT with one window to a colour channel, the last filling the rest; else as it is shown."""
    if frame.hounsfield is None or not windows:
        return frame.image
    channels = [windowed(frame.hounsfield, window) for window in windows]
    image = Image.merge("RGB", [*channels, channels[-1]][:3]) if channels[1:] else channels[0]
    image.info = dict(frame.image.info)  # the modality
    return image


def _within(places: Sequence[Place], series: int | None) -> list[int]:
    return sorted(place.at for place in places if place.series == series)

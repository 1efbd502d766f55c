"""What a model reads of a study, cut into parts that can be sent to it one at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from PIL import Image

from repsnet.imaging.modality import modality_of
from repsnet.imaging.model_input import model_input
from repsnet.imaging.study import Frame, Series, StudyImages
from repsnet.settings.schema import ImagesConfig

PART = 32  # images; a study of still images is one part


@dataclass(frozen=True)
class StudyPart:
    """The next images of a study, as the model takes them. It pickles, and needs no PyTorch.

    With the `pool` that the model made of the parts before it, the last one stands for the study.
    """

    outline: StudyImages  # the whole study, without its pixels
    squares: Sequence[Image.Image]
    modalities: frozenset[str]  # of these images and of those before them
    is_last: bool
    pool: bytes | None = None


def parts_of(study: StudyImages, settings: ImagesConfig) -> Iterator[StudyPart]:
    """Decodes each part when it is asked for. `settings` are the model's."""
    chosen, outline, modalities = model_input(study, settings), _outline(study), frozenset[str]()
    squares = (square.image for square in chosen)
    for start in range(0, len(chosen), PART):
        is_last = start + PART >= len(chosen)
        own = list(islice(squares, None if is_last else PART))  # at its end a reader checks a file
        modalities |= {code for square in own if (code := modality_of(square))}
        yield StudyPart(outline, own, modalities, is_last)


def _outline(study: StudyImages) -> StudyImages:
    series = [Series(one.axis, list(one.positions), one.length, _unread) for one in study.series]
    return replace(study, stills=[Frame(Image.new("L", (1, 1)))] * len(study.stills), series=series)


def _unread(indices: Sequence[int]) -> Iterator[Frame]:
    raise AssertionError("an outline has no pixels")

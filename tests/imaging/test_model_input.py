from typing import get_args

import numpy as np
import pytest
from PIL import Image

from repsnet.imaging.modality import mark_modality, modality_of
from repsnet.imaging.model_input import model_input, square
from repsnet.imaging.resize import resize
from repsnet.imaging.study import Frame, Place, Series, SlicePosition, StudyImages
from repsnet.imaging.windows import WINDOWS
from repsnet.settings.schema import ImagesConfig, Window


def still(shade):
    return Frame(Image.new("L", (40, 40), shade))


def ct(values):
    frame = Frame(Image.new("L", values.shape[::-1], 7), values.astype(np.int16))
    mark_modality(frame.image, "CT")
    return frame


def series(length, decoded=None):
    """Every second frame of a clip, with its place as its shade."""

    def read(indices):
        for at in indices:
            (decoded if decoded is not None else []).append(at)
            yield still(at)

    return Series("time", [SlicePosition(2 * at) for at in range(length)], 2 * length, read)


def shades(chosen):
    return [one.image.getpixel((0, 0))[0] for one in chosen]


def test_every_window_that_a_setting_can_name_is_defined():
    assert set(WINDOWS) == set(get_args(Window))


@pytest.mark.parametrize(
    ("windows", "colour"),
    [
        (("lung", "soft-tissue", "bone"), (236, 128, 77)),
        (("bone", "brain"), (77, 129, 129)),
        (("brain",), (129, 129, 129)),
        ((), (7, 7, 7)),
    ],
)
def test_each_window_is_a_colour_channel(windows, colour):
    image = square(ct(np.full((8, 8), 40)), ImagesConfig(windows=windows))
    assert (image.getpixel((0, 0)), modality_of(image)) == (colour, "CT")


def test_a_window_is_applied_before_resizing():
    stripes = np.tile([-1000, 80], (256, 128))  # whose mean is black in this window
    image = square(ct(stripes), ImagesConfig(size=32, windows=("brain",)))
    assert image.getpixel((16, 16))[0] == pytest.approx(128, abs=2)


def test_windows_leave_other_images_alone():
    image = Image.effect_noise((50, 70), 60)
    assert square(Frame(image), ImagesConfig()) == resize(image, 224)


def test_every_slice_is_read_and_only_when_it_is_taken():
    decoded = []
    chosen = model_input(StudyImages([still(250)], [series(200, decoded)]), ImagesConfig(size=32))
    assert (len(chosen), chosen.read) == (201, [list(range(0, 400, 2))])
    stream = iter(chosen)
    assert (shades([next(stream), next(stream)]), decoded) == ([250, 0], [0])
    assert shades(stream) == list(range(1, 200))


def test_too_many_slices_are_thinned_without_losing_a_short_series():
    study = StudyImages([still(250)], [series(4), series(120)])
    chosen = model_input(study, ImagesConfig(size=32, max_slices=16))
    assert shades(chosen) == [250, 0, 1, 2, 3, *range(5, 120, 10)]
    assert chosen.read == [[0, 2, 4, 6], list(range(10, 240, 20))]


def test_even_pooling_follows_the_readers_choice_or_else_shares_16_places():
    settings, parts = ImagesConfig(size=32, pooling="even"), ([still(250)], [series(60)])
    assert shades(model_input(StudyImages(*parts), settings)) == [250, *range(2, 60, 4)]
    study = StudyImages(*parts, even=[Place(0, 9), Place(None, 0), Place(0, 3)])
    assert shades(model_input(study, settings)) == [9, 250, 3]

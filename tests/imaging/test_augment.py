import random

import numpy as np
import pytest
from PIL import Image

from repsnet.imaging.augment import augment
from repsnet.settings.schema import AugmentConfig


def bright_on_the_left():
    pixels = np.full((64, 64, 3), 30, np.uint8)
    pixels[16:48, 4:28] = 220
    return Image.fromarray(pixels)


@pytest.mark.parametrize("change", [{"color_jitter": 0.4}, {"erasing": 1}, {"rotation": 20}])
def test_each_change_alters_a_copy_and_repeats_with_its_seed(change):
    image = bright_on_the_left()
    first, again = (augment(image, AugmentConfig(**change), random.Random(1)) for _ in range(2))
    assert first.tobytes() == again.tobytes() != image.tobytes()
    assert image.tobytes() == bright_on_the_left().tobytes()


def test_left_stays_left():
    settings = AugmentConfig(color_jitter=0.4, erasing=0.5, rotation=15)
    for seed in range(100):
        pixels = np.asarray(augment(bright_on_the_left(), settings, random.Random(seed)))
        assert pixels[:, :32].mean() > pixels[:, 32:].mean()

"""Training-time changes to an image. There is no flip: it would swap left and right."""

import math
import random

from PIL import Image, ImageEnhance

from repsnet.settings.schema import AugmentConfig

_ERASED_AREA = (0.02, 0.1)  # small, since an erased finding makes the label wrong


def augment(image: Image.Image, settings: AugmentConfig, rng: random.Random) -> Image.Image:
    if settings.color_jitter:
        for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = enhancer(image).enhance(1 + rng.uniform(-1, 1) * settings.color_jitter)
    if settings.rotation:
        image = image.rotate(rng.uniform(-1, 1) * settings.rotation, Image.Resampling.BILINEAR)
    if rng.random() < settings.erasing:
        area, aspect = rng.uniform(*_ERASED_AREA), math.exp(rng.uniform(-1, 1))
        width = round(image.width * math.sqrt(area * aspect))
        height = round(image.height * math.sqrt(area / aspect))
        left, top = rng.randint(0, image.width - width), rng.randint(0, image.height - height)
        image = image.copy()
        image.paste("gray", (left, top, left + width, top + height))
    return image

"""Resizing of a decoded image to a model's input."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def resize(image: Image.Image, size: int) -> Image.Image:
    """Squeeze to a square: a crop would cut off findings at the edge."""
    return image.resize((size, size), Image.Resampling.BILINEAR).convert("RGB")


def channels_first(image: Image.Image | NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.array(image).transpose(2, 0, 1)

"""The named windows through which a CT's Hounsfield values are seen."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from repsnet.settings.schema import Window

WINDOWS: dict[Window, tuple[int, int]] = {  # centre and width, in Hounsfield units
    "brain": (40, 80),
    "subdural": (75, 215),
    "stroke": (40, 40),
    "lung": (-600, 1500),
    "soft-tissue": (40, 400),
    "liver": (60, 160),
    "bone": (400, 1800),
}


def windowed(hounsfield: NDArray[np.int16], window: Window) -> Image.Image:
    return Image.fromarray(_table(window).take(hounsfield.view(np.uint16)))


@cache
def _table(window: Window) -> NDArray[np.uint8]:
    """DICOM's linear function (PS3.3, C.11.2.1.2.1) of every 16-bit value, by its bit pattern."""
    centre, width = WINDOWS[window]
    values = np.arange(2**16, dtype=np.uint16).view(np.int16)
    brightness = np.clip((values - (centre - 0.5)) / (width - 1) + 0.5, 0, 1)
    return np.asarray(np.rint(255 * brightness), dtype=np.uint8)

"""Conversion of any bit depth to 8 bits, and tests of whether the result has usable contrast."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops

from repsnet.errors import RepsNetError

_WIDENING = (4, 16, 64, 256, 257)  # what 8-bit values are multiplied by to fill 10 to 16 bits
_DIMMEST_WIDENED = 16  # or a mask of 0 and 256 would pass for an image of 0 and 1
_CRUSHED = 16  # the span that is left to 12-bit values beside one of 65,535
Gray8 = NDArray[np.uint8]

_SAMPLE = 2**14
_GOLDEN = (5**0.5 - 1) / 2  # its multiples fall into step with no image's width
_OUTLIERS = 0.005  # at each end
_FEW_VALUES = 16  # a mask or a test pattern, in which every value counts
_LEAST_SPAN, _LEAST_LEVELS = 32, 5  # a stroke window has 8 levels, and spans all 255


def to_eight_bits(pixels: np.ndarray, bits: int | None, name: str) -> NDArray[np.uint8]:
    """8-bit values, for pixels without a window. `bits` is the file's depth, if unsigned.

    An image that fills its depth keeps its tones, and so equals its 8-bit copy. Most do not:
    scanners put 10 to 14 bits in a 16-bit file. Then the range in use becomes 0 to 255, unless
    a few hot pixels or a fill value make up nearly all of that range.
    """
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite(high - low):
        raise not_finite(name)
    if bits is not None and low >= 0 and high < 2**bits:
        if bits > 8 and (step := _widened_by(pixels, int(low), int(high))):
            return np.asarray(pixels // step, dtype=np.uint8)
        if bits <= 8 or high - low >= 2 ** (bits - 1):
            low, high = 0, 2**bits - 1
    gray = _scaled(pixels, low, high)
    if bits is not None and bits <= 8:
        return gray
    typical = typical_pixels(pixels)
    if np.ptp(gray.flat[typical]) > _CRUSHED:
        return gray
    sample = pixels.flat[typical]
    stretched = _scaled(pixels, float(sample.min()), float(sample.max()))
    return stretched if shows_more(stretched, gray, typical) else gray


def _scaled(pixels: np.ndarray, low: float, high: float) -> NDArray[np.uint8]:
    values = pixels.astype(np.float64)
    values -= low
    values *= 255 / ((high - low) or 1)
    return np.rint(values, out=values).clip(0, 255, out=values).astype(np.uint8)


def _widened_by(pixels: np.ndarray, low: int, high: int) -> int | None:
    step = int(np.gcd.reduce(pixels - low, axis=None))
    return step if step in _WIDENING and _DIMMEST_WIDENED <= high // step <= 255 else None


def not_finite(name: str) -> RepsNetError:
    return RepsNetError(f"{name}: some pixels are not finite numbers. Export it as PNG.")


def drop_redundant_colour(image: Image.Image) -> Image.Image:
    red, green, blue = image.split()
    coloured = any(ImageChops.difference(red, other).getbbox() for other in (green, blue))
    return image if coloured else red


def typical_pixels(values: np.ndarray) -> NDArray[np.intp]:
    """Flat indices of a sample of the image proper.

    The commonest, lowest and highest values are background, fill or lettering. With outliers,
    they would make an image look contrasty in which no anatomy can be seen.
    """
    indices = np.arange(min(values.size, _SAMPLE))
    if values.size > _SAMPLE:
        indices = (indices * _GOLDEN % 1 * values.size).astype(np.intp)
    sample = values.flat[indices]
    distinct, counts = np.unique(sample, return_counts=True)
    if len(distinct) <= _FEW_VALUES:
        return indices
    proper = ~np.isin(sample, distinct[[0, int(counts.argmax()), -1]])
    indices = indices[proper][np.argsort(sample[proper])]
    cut = int(_OUTLIERS * len(indices))
    return indices[cut : len(indices) - cut]


def is_usable(gray: Gray8) -> bool:
    """Whether the values are neither nearly constant, nor thresholded to a few levels."""
    return int(np.ptp(gray)) >= _LEAST_SPAN and _levels(gray) >= _LEAST_LEVELS


def shows_more(new: Gray8, old: Gray8, typical: NDArray[np.intp]) -> bool:
    """Whether `new` has far more gray levels. An image that is faint in itself stays so."""
    if np.ptp(old) == 0:
        return bool(np.ptp(new) > 0)
    return _levels(new.flat[typical]) >= 2 * _levels(old.flat[typical])


def first_usable(first: Gray8, others: Iterable[Gray8], typical: NDArray[np.intp]) -> Gray8:
    """The first usable rendering of an image, or else the best. `others` may be lazy."""
    best, rest = first, iter(others)
    while not is_usable(best.flat[typical]) and (other := next(rest, None)) is not None:
        if shows_more(other, best, typical):
            best = other
    return best


def _levels(gray: Gray8) -> int:
    return int(np.count_nonzero(np.bincount(gray)))

"""DICOM frames as a viewer shows them: modality LUT, then VOI LUT or window, then inversion.

A table or a window that is malformed, or that hides the image, gives way to the next.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset

from repsnet.imaging.bit_depth import (
    Gray8,
    drop_redundant_colour,
    first_usable,
    is_usable,
    not_finite,
    to_eight_bits,
    typical_pixels,
)
from repsnet.imaging.dicom.grayscale import GrayscalePipeline, Window, padded, read_pipeline
from repsnet.imaging.dicom.lut import LookupTable, palette
from repsnet.imaging.dicom.parsing import (
    DAMAGE,
    UnreadableError,
    frame_tags,
    items,
)
from repsnet.imaging.dicom.pixels import StoredFrame
from repsnet.imaging.dicom.series import Location, slice_position
from repsnet.imaging.suppress_logs import suppress_logs

_MONOCHROME = ("MONOCHROME1", "MONOCHROME2")
# Programs that decompress, or change the number of channels, often leave the old name in place.
_RGB = ("RGB", "YBR_ICT", "YBR_RCT", "MONOCHROME2")
_YBR = ("YBR_FULL", "YBR_FULL_422", "YBR_PARTIAL_422", "YBR_PARTIAL_420")
_AIR, _TISSUES = -500, np.arange(-1000, 1000)  # in Hounsfield units
_NOISE_GRAIN = 4  # in pixels: further apart than this, noise is independent and anatomy is not


def frame_locations(dataset: Dataset, frames: int) -> list[Location | None]:
    """Where an enhanced file's frames lie."""
    if not items(dataset, "PerFrameFunctionalGroupsSequence"):
        return [None] * frames
    return [
        slice_position(
            frame_tags(dataset, index, "PlanePositionSequence"),
            frame_tags(dataset, index, "PlaneOrientationSequence"),
        )
        for index in range(frames)
    ]


def render(frame: StoredFrame, dataset: Dataset, index: int, name: str) -> Image.Image:
    values, photometric = frame.values, frame.photometric
    with suppress_logs():
        little_endian = dataset.file_meta.TransferSyntaxUID.is_little_endian
    if values.ndim == 2 and photometric in (*_MONOCHROME, *_RGB, *_YBR):
        with suppress_logs():
            pipeline = read_pipeline(frame, dataset, index, little_endian)
        with np.errstate(all="ignore"):  # an absurd slope or window overflows
            return Image.fromarray(_grayscale(frame, pipeline, name))
    if values.ndim == 2 and photometric == "PALETTE COLOR":
        tables = _palette(frame, dataset, little_endian, name)
        image = Image.fromarray(np.dstack([table.apply(values) for table in tables]))
    elif values.ndim == 3 and photometric in _RGB:
        image = Image.fromarray(to_eight_bits(values, frame.bits, name))
    elif values.ndim == 3 and photometric in _YBR and frame.bits:
        image = _from_ybr(values >> max(frame.bits - 8, 0), "PARTIAL" in photometric)
    else:
        raise UnreadableError(
            name, "its colour model is not supported", "Export it as MONOCHROME2, RGB or PNG."
        )
    return drop_redundant_colour(image)


def _palette(
    frame: StoredFrame, dataset: Dataset, little_endian: bool, name: str
) -> list[LookupTable]:
    try:
        with suppress_logs():
            return palette(dataset, little_endian, frame.signed)
    except DAMAGE:  # without it the values are only indices, so there is nothing to fall back on
        raise UnreadableError(
            name, "its colour palette is missing or cannot be read", "Export it as RGB or PNG."
        ) from None


def _from_ybr(values: np.ndarray, partial: bool) -> Image.Image:
    if partial:  # video levels, from 16 to 235 or 240
        full = (values - (16, 128, 128)) * (255 / 219, 255 / 224, 255 / 224) + (0, 128, 128)
        values = np.rint(full).clip(0, 255)
    size = values.shape[1], values.shape[0]
    return Image.frombytes("YCbCr", size, values.astype(np.uint8).tobytes()).convert("RGB")


def _grayscale(frame: StoredFrame, pipeline: GrayscalePipeline, name: str) -> Gray8:
    """A monochrome frame as 8 bits. Padding is black, and does not count towards the range."""
    values, output = frame.values, np.zeros(frame.values.shape, np.uint8)
    inside = np.isfinite(values)  # a map has NaN where nothing was computed
    if not inside.any():
        raise not_finite(name)
    inside &= ~padded(values, pipeline)
    if inside.any():
        gray = _to_gray8(values[inside], frame, pipeline, name)
        output[inside] = 255 - gray if pipeline.inverted else gray
    return output


def _to_gray8(
    values: np.ndarray, frame: StoredFrame, pipeline: GrayscalePipeline, name: str
) -> Gray8:
    renderings, typical = _renderings(values, frame, pipeline, name), typical_pixels(values)
    first = next(renderings)
    if is_usable(first[typical]) or _is_empty_slice(values, first, pipeline, typical):
        return first
    return first_usable(first, renderings, typical)


def _renderings(
    values: np.ndarray, frame: StoredFrame, pipeline: GrayscalePipeline, name: str
) -> Iterator[Gray8]:
    """The candidate renderings, from the file's first VOI to the range of values in use."""
    for voi in pipeline.vois:
        yield _apply_voi(voi, pipeline.rescaled(values))
    if pipeline.modality:
        yield to_eight_bits(pipeline.modality.apply(values), pipeline.modality.bits, name)
    if frame.signed and frame.bits:
        values = values + 2 ** (frame.bits - 1)
    gray = to_eight_bits(values, frame.bits, name)  # a rescale changes nothing but direction
    yield gray if pipeline.slope > 0 else 255 - gray


def _apply_voi(voi: LookupTable | Window, values: np.ndarray) -> Gray8:
    top = 2**voi.bits - 1 if isinstance(voi, LookupTable) else 1
    return np.asarray(np.rint(voi.apply(values) * (255 / top)), dtype=np.uint8)


def _is_empty_slice(
    values: np.ndarray, gray: Gray8, pipeline: GrayscalePipeline, typical: NDArray[np.intp]
) -> bool:
    """Whether the slice is beyond the body, where another window would only show noise."""
    if not pipeline.vois or not pipeline.one_of_many:
        return False
    if pipeline.hounsfield:
        is_air = (pipeline.rescaled(values) < _AIR).mean() > 0.9
        return bool(is_air) and is_usable(_apply_voi(pipeline.vois[0], _TISSUES))
    if np.ptp(gray) == 0 or gray[typical].mean() > 32:
        return False
    here = values[typical]
    near = values.take(typical + _NOISE_GRAIN, mode="wrap").clip(here.min(), here.max())
    return len(here) > 1 and bool(abs(np.corrcoef(here, near)[0, 1]) < 0.3)

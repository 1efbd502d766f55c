"""The grayscale pipeline that a frame's tags describe. A malformed tag counts as absent."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from repsnet.imaging.dicom.lut import LookupTable, grayscale_lut
from repsnet.imaging.dicom.parsing import frame_tags, items, number, numbers, optional
from repsnet.imaging.dicom.pixels import StoredFrame

_MAX_WINDOWS = 3  # each one that is tried costs a pass over the frame
_SLICED = ("CT", "MR", "PT", "NM")


@dataclass(frozen=True)
class Window:
    centre: float
    width: float
    function: str

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Brightness from 0 to 1, by the three functions of DICOM PS3.3, C.11.2.1."""
        centre, width = self.centre, self.width
        if self.function == "SIGMOID":
            return np.asarray(0.5 + 0.5 * np.tanh(2 * (values - centre) / width))
        if self.function != "LINEAR_EXACT" and width >= 1:  # writers ignore that minimum
            centre, width = centre - 0.5, width - 1
        if width == 0:
            return (values > centre).astype(np.float32)
        return np.asarray(np.clip((values - centre) / width + 0.5, 0, 1))


@dataclass(frozen=True)
class GrayscalePipeline:
    modality: LookupTable | None
    slope: float
    intercept: float
    vois: tuple[LookupTable | Window, ...]  # in order of preference
    padding: tuple[float, float] | None
    inverted: bool
    one_of_many: bool  # a slice of a volume or a frame of a loop, which may well be empty
    hounsfield: bool

    def rescaled(self, values: np.ndarray) -> np.ndarray:
        if self.modality:
            return self.modality.apply(values)
        return np.asarray(values * self.slope + self.intercept)


def read_pipeline(
    frame: StoredFrame, dataset: Dataset, index: int, little_endian: bool
) -> GrayscalePipeline:
    scale = frame_tags(dataset, index, "PixelValueTransformationSequence")
    view = frame_tags(dataset, index, "FrameVOILUTSequence")
    modality = grayscale_lut(scale, "ModalityLUTSequence", little_endian, frame.signed)
    slope = number(scale, "RescaleSlope", 1) or 1
    intercept = number(scale, "RescaleIntercept", 0)
    negative = modality is None and (frame.signed or min(slope, intercept) < 0)
    table = grayscale_lut(view, "VOILUTSequence", little_endian, negative)
    vois: tuple[LookupTable | Window, ...] = (
        (table, *_windows(view)) if table else tuple(_windows(view))
    )
    scanner = optional(dataset, "Modality")
    return GrayscalePipeline(
        modality,
        slope,
        intercept,
        vois=() if modality is None and _has_malformed_rescale(scale) else vois,
        padding=_padding(frame, dataset),
        # MONOCHROME1 files carry INVERSE as well, to say the same thing.
        inverted=frame.photometric == "MONOCHROME1"
        or optional(dataset, "PresentationLUTShape") == "INVERSE",
        one_of_many=scanner in _SLICED or number(dataset, "NumberOfFrames", 1) > 1,
        hounsfield=scanner == "CT",
    )


def padded(values: np.ndarray, pipeline: GrayscalePipeline) -> NDArray[np.bool_]:
    """The pixels that are padding; none if that would hide the image."""
    if pipeline.padding:
        inside = (values >= pipeline.padding[0]) & (values <= pipeline.padding[1])
        if not (inside.mean() > 0.99 and np.ptp(values[inside]) > 0):
            return np.asarray(inside)
    return np.zeros(values.shape, bool)


def _windows(view: Dataset) -> list[Window]:
    function = str(optional(view, "VOILUTFunction")).upper()
    pairs = zip(numbers(view, "WindowCenter"), numbers(view, "WindowWidth"), strict=False)
    return [Window(centre, width, function) for centre, width in pairs if width > 0][:_MAX_WINDOWS]


def _has_malformed_rescale(scale: Dataset) -> bool:
    """Whether the rescale is malformed, which voids a window, since that is in its units."""
    rescale = ("RescaleSlope", "RescaleIntercept")
    if any(optional(scale, keyword) and not numbers(scale, keyword) for keyword in rescale):
        return True
    has_table = any(optional(it, "LUTData") for it in items(scale, "ModalityLUTSequence")[:1])
    return has_table and not any(numbers(scale, keyword) for keyword in rescale)


def _padding(frame: StoredFrame, dataset: Dataset) -> tuple[float, float] | None:
    ends = numbers(dataset, "PixelPaddingValue")
    if not ends or frame.bits is None:
        return None
    ends += numbers(dataset, "PixelPaddingRangeLimit")
    ends = [end - 2**16 if frame.signed and end >= 2**15 else end for end in ends]
    return min(ends), max(ends)

"""What decoding a request's files would take, from their headers alone."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from PIL import Image, ImageSequence

from repsnet.errors import RepsNetError
from repsnet.exports.study_identity import File
from repsnet.imaging.dicom.magic import is_dicom
from repsnet.imaging.limits import MOST_IMAGES, check_frames, check_pixels, max_frames
from repsnet.imaging.raster import FORMATS, stored_bits
from repsnet.imaging.suppress_logs import suppress_logs
from repsnet.serving import limits

# The most bytes that a pixel was measured to take while its frame is decoded.
_PLAIN, _DEEP_GREY, _DEEP_COLOUR, _VIDEO_LEVELS = 24, 36, 44, 104
_GREY_MODES = ("1", "L", "LA", "I", "F")
_TAGS = ("Rows", "Columns", "NumberOfFrames", "PhotometricInterpretation")


@dataclass(frozen=True)
class DecodeCost:
    """Of one file. All is 0 if it is no image: decoding then says why."""

    frames: Sequence[int] = ()  # the pixels of each that is decoded
    depth: int = 0  # bytes a pixel, once decoded
    work: int = 0  # bytes a pixel, while it is decoded

    @property
    def peak(self) -> int:
        largest = max(self.frames, default=0)
        return largest * self.work + (sum(self.frames) - largest) * self.depth

    def kept(self, side: int | None = None) -> int:
        """The bytes of its pictures, once they are reduced to a square of this side."""
        return self.depth * sum(min(one, side**2) if side else one for one in self.frames)


def sizes_of(files: Sequence[File]) -> list[DecodeCost]:
    """Refuses what is over a limit."""
    sizes, pixels = [], 0
    for data, name in files:
        sizes.append(_dicom(data, name) if is_dicom(data) else _raster(data, name))
        check_memory(sizes[-1].peak, name)
        if (pixels := pixels + sum(sizes[-1].frames)) > limits.MAX_PIXELS_A_REQUEST:
            raise RepsNetError(
                f"{name}: with it the study has over {limits.MAX_PIXELS_A_REQUEST:,} pixels. Send "
                "fewer or smaller images."
            )
    return sizes


def study_peak(sizes: Sequence[DecodeCost], side: int | None) -> int:
    """While one file is decoded, the pictures of those before it are held."""
    peak, held = 0, 0
    for size in sizes:
        peak, held = max(peak, held + size.peak), held + size.kept(side)
    return peak


def check_memory(needed: int, name: str) -> None:
    if needed > limits.DECODING_BYTES:
        raise RepsNetError(
            f"{name}: decoding would take {needed / 1e6:,.0f} MB, and the server allows "
            f"{limits.DECODING_BYTES / 1e6:,.0f}. Send smaller images, or use `repsnet predict`."
        )


def _dicom(data: bytes, name: str) -> DecodeCost:
    from repsnet.imaging.dicom.series import read_instance  # pydicom is slow to import

    instance = read_instance(io.BytesIO(data), name, name, _TAGS)
    if instance.page:
        return DecodeCost()
    rows, columns, frames = (_count(instance.tags.get(tag, "")) for tag in _TAGS[:3])
    check_pixels(columns, rows, name)
    decoded = [rows * columns] * max_frames(min(frames, MOST_IMAGES), columns, rows)
    colours = instance.tags.get("PhotometricInterpretation", "").upper()
    if colours.startswith("MONOCHROME"):
        return DecodeCost(decoded, 1, _DEEP_GREY)
    return DecodeCost(decoded, 4, _VIDEO_LEVELS if "PARTIAL" in colours else _DEEP_COLOUR)


def _count(text: str) -> int:
    with suppress(ValueError, OverflowError):
        return max(1, int(float(text)))
    return 1


def _raster(data: bytes, name: str) -> DecodeCost:
    pages, depth, work = [], 1, _PLAIN
    try:
        with suppress_logs():
            image = Image.open(io.BytesIO(data), formats=FORMATS)
            for page in ImageSequence.Iterator(image) if image.format == "TIFF" else [image]:
                check_pixels(*page.size, name)
                pages.append(page.width * page.height)
                check_frames(len(pages), name)
                grey = page.mode.partition(";")[0] in _GREY_MODES
                depth = depth if grey else 4
                if stored_bits(page, data) > 8:
                    work = max(work, _DEEP_GREY if grey else _DEEP_COLOUR)
    except RepsNetError:
        raise
    except Exception:  # noqa: BLE001  # the decoder reads the same headers first, and explains
        return DecodeCost()
    pages.sort(reverse=True)
    return DecodeCost(pages[: max_frames(MOST_IMAGES, pages[0], 1)], depth, work)

"""What decoding a study's files would take, from their headers alone."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image, ImageSequence

from repsnet.errors import RepsNetError
from repsnet.imaging.formats import START_BYTES, kind_of
from repsnet.imaging.image_file import ImageFile
from repsnet.imaging.layout import FrameRef, Layout
from repsnet.imaging.opening import StudyFiles
from repsnet.imaging.raster import FORMATS, stored_bits
from repsnet.imaging.sources import Source, size_of
from repsnet.imaging.suppress_logs import suppress_logs
from repsnet.serving import limits

COLOURS_TAG = "PhotometricInterpretation"

# The most bytes that a pixel was measured to take while its frame is decoded.
_PLAIN, _DEEP_GREY, _DEEP_COLOUR, _VIDEO_LEVELS = 24, 36, 44, 104
_CLIP = 80  # a bound: 16 reference frames of 3 bytes a pixel, and the frame that is drawn
_GREY_MODES = ("1", "L", "LA", "I", "F")
_FILE_COPIES = 2  # read and parsed. A video alone is never read whole


@dataclass(frozen=True)
class DecodeCost:
    """Of a study, in bytes. Its files are decoded one at a time."""

    peak: int  # of the costliest file
    kept: int  # of all its frames at their full size
    still_pixels: int


def reading_cost(source: Source) -> int | None:
    """The memory that a file's headers may take; None for a video, whose frames may be counted."""
    with source.open() as stream:
        kind, size = kind_of(stream.read(START_BYTES)), size_of(stream)
    return None if kind == "video" else _FILE_COPIES * size


def cost_of(found: StudyFiles, layout: Layout) -> DecodeCost:
    """Refuses what is over a limit."""
    slices = [ref for one in layout.series for ref in one.frames]
    stills = _check_pixels(found, layout.stills, limits.MAX_PIXELS_A_REQUEST)
    unlike_video = [ref for ref in slices if not found.files[ref.file].is_video]
    _check_pixels(found, unlike_video, limits.MAX_SERIES_PIXELS)
    peak, kept = 0, 0
    for source, file in zip(found.sources, found.files, strict=True):
        assert isinstance(source, Source)
        if file.frames:
            (depth, work), pixels = _pixel_costs(source, file), file.width * file.height
            read = 0 if file.is_video else reading_cost(source) or 0
            check_memory(pixels * work + max(0, read - limits.READING_BYTES), file.name)
            peak, kept = max(peak, pixels * work + read), kept + file.frames * pixels * depth
    return DecodeCost(peak, kept, stills)


def check_memory(needed: int, name: str) -> None:
    if needed > limits.DECODING_BYTES:
        raise RepsNetError(
            f"{name}: decoding would take {needed / 1e6:,.0f} MB, and the server allows "
            f"{limits.DECODING_BYTES / 1e6:,.0f}. Send smaller images, or use `repsnet predict`."
        )


def _check_pixels(found: StudyFiles, frames: Sequence[FrameRef], most: int) -> int:
    pixels = 0
    for file in (found.files[ref.file] for ref in frames):
        if (pixels := pixels + file.width * file.height) > most:
            raise RepsNetError(
                f"{file.name}: with it the study has over {most:,} pixels. Send fewer or smaller "
                "images."
            )
    return pixels


def _pixel_costs(source: Source, file: ImageFile) -> tuple[int, int]:
    """A pixel's bytes once it is decoded, and while it is."""
    if file.is_video:
        return 4, _CLIP
    if file.header:
        colours = file.header.tags.get(COLOURS_TAG, "").upper()
        if colours.startswith("MONOCHROME"):
            return 1 + file.header.hounsfield, _DEEP_GREY
        return 4, _VIDEO_LEVELS if "PARTIAL" in colours else _DEEP_COLOUR
    depth, work = 1, _PLAIN
    with source.open() as stream, suppress_logs():
        start = stream.read(START_BYTES)
        image = Image.open(stream, formats=FORMATS)
        for page in ImageSequence.Iterator(image) if image.format == "TIFF" else [image]:
            grey = page.mode.partition(";")[0] in _GREY_MODES
            depth = depth if grey else 4
            if stored_bits(page, start) > 8:
                work = max(work, _DEEP_GREY if grey else _DEEP_COLOUR)
    return depth, work

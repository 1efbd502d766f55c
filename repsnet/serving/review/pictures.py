"""A study as a page shows it: still images whole, series in outline, and slices as a stream."""

import io
import zlib
from base64 import b64encode
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from repsnet.clinical.schemas import SeriesOutline
from repsnet.imaging.layout import FrameRef
from repsnet.imaging.study import Axis, Frame, SlicePosition
from repsnet.imaging.windows import WINDOWS
from repsnet.serving.decoding import OpenedStudy, UploadDecoder
from repsnet.serving.streaming import line

SIDE, SLICE_SIDE = 1024, 512  # pixels

_LINES = 8  # that are sent together
_STILL_BYTES, _LINE_BYTES = 2 * 3 * SIDE**2, 2 * 4 * SLICE_SIDE**2  # at most, with a copy


class ShownStudy(BaseModel):
    pictures: list[str] = Field(description="The still images, as PNG in base64.")
    series: list[SeriesOutline] = Field(description="In the order of a reply's `series`.")


class ShownEarlier(ShownStudy):
    dicom: dict[str, str] = Field(description="The patient and study, by DICOM keyword.")


class ShownWindows(BaseModel):
    windows: dict[str, tuple[int, int]] = Field(
        default={str(name): window for name, window in WINDOWS.items()},
        description="The centre and width of each named window of a CT.",
    )


def in_base64(files: Iterable[bytes]) -> list[str]:
    return [b64encode(file).decode() for file in files]


def outlines(study: OpenedStudy) -> list[SeriesOutline]:
    return [SeriesOutline.model_validate(it, from_attributes=True) for it in study.images.series]


def frames_in(study: OpenedStudy) -> int:
    return sum(file.length or file.frames for file in study.found.files)


async def still_pictures(
    study: OpenedStudy, decoder: UploadDecoder, *, evenly: bool = False
) -> list[bytes]:
    """Its still images, as PNG; or the images and slices that even sampling reads."""
    stills, series = study.layout.stills, study.layout.series
    even = [(stills if n is None else series[n].frames)[at] for n, at in study.layout.even]
    chosen = even if evenly else stills

    def drawn() -> list[bytes]:
        return [_encoded(frame.image, SIDE, "PNG") for frame in study.found.frames(chosen)]

    return await decoder.decode(study, len(chosen) * _STILL_BYTES, drawn) if chosen else []


def slice_lines(
    study: OpenedStudy,
    decoder: UploadDecoder,
    series: Iterable[tuple[int, Axis, Sequence[SlicePosition], Sequence[FrameRef]]],
) -> AsyncGenerator[str]:
    """A line of JSON for each of these frames. Each series comes with its number."""

    def lines() -> Iterator[str]:
        for number, axis, positions, frames in series:
            for position, frame in zip(positions, study.found.frames(frames), strict=True):
                yield line({"series": number, "index": position.index} | _slice(frame, axis))

    every = lines()
    joined = iter(lambda: "".join(islice(every, _LINES)), "")
    return decoder.stream(study, 2 * _LINES * _LINE_BYTES, joined)


def _slice(frame: Frame, axis: Axis) -> dict[str, object]:
    """A CT goes as its values, so that the page can change the window without asking again."""
    if frame.hounsfield is None:
        picture = _encoded(frame.image, SLICE_SIDE, "JPEG" if axis == "time" else "PNG")
        return {"picture": b64encode(picture).decode()}
    image = Image.fromarray(frame.hounsfield.astype(np.float32))
    image.thumbnail((SLICE_SIDE, SLICE_SIDE), Image.Resampling.BILINEAR)
    values = zlib.compress(np.rint(np.asarray(image)).astype("<i2").tobytes(), 1)
    size = {"width": image.width, "height": image.height}
    return {**size, "hounsfield": b64encode(values).decode(), "window": frame.window}


def _encoded(picture: Image.Image, side: int, form: str) -> bytes:
    picture.thumbnail((side, side), Image.Resampling.LANCZOS)
    picture.save(file := io.BytesIO(), form, compress_level=1, quality=90)
    return file.getvalue()

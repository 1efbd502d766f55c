"""The one decoder behind ingest, predict, preview and the server."""

import io
import math
import os
from collections.abc import Iterable

from PIL import Image

from repsnet.errors import RepsNetError
from repsnet.imaging import limits
from repsnet.imaging.dicom.magic import is_dicom
from repsnet.imaging.limits import MOST_IMAGES
from repsnet.imaging.raster import displayable, raster_frames
from repsnet.imaging.sampling import spread, uniform_sample
from repsnet.storage.files import Uri, exists, join, list_files, open_input, read_bytes


def read_file(uri: str) -> bytes:
    """An image file's bytes, unless there are too many."""
    with open_input(uri) as stream:
        limits.check_file_size(stream.seek(0, io.SEEK_END), uri)
    return read_bytes(uri)


def read_image(uri: str) -> Image.Image:
    return decode_image(read_file(uri), uri)


def read_frames(uri: str, limit: int = MOST_IMAGES) -> list[Image.Image]:
    return decode_frames(read_file(uri), uri, limit)


def decode_image(data: bytes, name: str) -> Image.Image:
    """The image; of a multi-frame file, the middle frame."""
    return decode_frames(data, name, 1)[0]


def decode_frames(data: bytes, name: str, limit: int = MOST_IMAGES) -> list[Image.Image]:
    """Upright images as 8-bit "L" (if grayscale) or "RGB", with no tag but the modality."""
    if not data:
        raise limits.empty(name)
    limits.check_file_size(len(data), name)
    if is_dicom(data):
        from repsnet.imaging.dicom.display import dicom_frames  # pydicom is slow to import

        return dicom_frames(data, name, limit)
    return raster_frames(data, name, limit)


def chosen_uploads(files: Iterable[tuple[bytes, str]]) -> list[tuple[bytes, str]]:
    """Those of a study's files (content and name) that a model gets, in its order."""
    files = list(files)
    if files[1:] and any(is_dicom(data) for data, _ in files):
        from repsnet.imaging.dicom.study import among_uploads

        files = among_uploads(files)
    return uniform_sample(files, MOST_IMAGES)


def decode_study(
    files: Iterable[tuple[bytes, str]], most_pixels: float = math.inf
) -> list[Image.Image]:
    """The images that a model gets of these files (content and name), as ingest chooses them.

    Files of two patients or two studies are refused, and pages such as dose screens left out.
    """
    frames, pixels = [], 0
    for data, name in chosen_uploads(files):
        frames.append(decode_frames(data, name))
        pixels += sum(frame.width * frame.height for frame in frames[-1])
        if pixels > most_pixels:
            raise RepsNetError(
                f"{name}: with it the study has over {most_pixels:,} pixels. Send fewer or "
                "smaller images."
            )
    return spread(frames, MOST_IMAGES)


def read_study(images: Iterable[Uri | Image.Image]) -> list[Image.Image]:
    """`decode_study` for paths, open images and folders that hold one DICOM study."""
    given: list[str | Image.Image] = []
    for image in images:
        given += [image] if isinstance(image, Image.Image) else _files_of(os.fspath(image))
    if given[1:] and any(isinstance(image, str) for image in given):
        from repsnet.imaging.dicom.study import among_files

        given = among_files(given)
    frames = [
        read_frames(item) if isinstance(item, str) else [displayable(item, "image")]
        for item in uniform_sample(given, MOST_IMAGES)
    ]
    return spread(frames, MOST_IMAGES)


def _files_of(uri: str) -> list[str]:
    names = [] if exists(uri) else list_files(uri)
    if not names:
        return [uri]
    from repsnet.imaging.dicom.study import in_folder

    return in_folder(uri, [join(uri, name) for name in names])

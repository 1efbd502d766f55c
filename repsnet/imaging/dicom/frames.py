"""A DICOM file's frames: which there are, and each with its measures. Video goes to PyAV."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid

from repsnet.imaging import limits
from repsnet.imaging.dicom.display import frame_locations, render
from repsnet.imaging.dicom.grayscale import GrayscalePipeline, Window, padded, read_pipeline
from repsnet.imaging.dicom.measures import is_hounsfield, pixel_spacing
from repsnet.imaging.dicom.parsing import UnreadableError, number, numbers, parse, translate_errors
from repsnet.imaging.dicom.pixels import Pixels, StoredFrame
from repsnet.imaging.dicom.series import Instance, anatomical_order
from repsnet.imaging.dicom.study import read_header
from repsnet.imaging.image_file import ImageFile, video_file
from repsnet.imaging.modality import mark_modality
from repsnet.imaging.sampling import kept_frames
from repsnet.imaging.sources import part_of, size_of
from repsnet.imaging.study import Axis, Frame, SlicePosition
from repsnet.imaging.suppress_logs import suppress_logs
from repsnet.imaging.video import clip_frames, inspect_clip

_DAMAGED = "its pixel data is damaged or cut short"
_MOVING = ("US", "IVUS", "XA", "RF", "ES")  # whose frames follow each other in time
_AIR = -1024  # the least that scanners store; anything lower marks what is outside the scan
_PIXEL_DATA, _ITEM = b"\xe0\x7f\x10\x00", b"\xfe\xff\x00\xe0"


def inspect_dicom(stream: BinaryIO, name: str, tags: Sequence[str]) -> ImageFile:
    header = read_header(stream, name, name, tags)
    assert header
    if header.page:
        return ImageFile(name, header=header)
    if header.syntax in uid.MPEGTransferSyntaxes:
        return video_file(inspect_clip(_video(stream, name), name, _bare(header)), name, header)
    frames, rows, columns = header.shape
    limits.check_file_size(size := size_of(stream), name)
    limits.check_pixels(columns, rows, name)
    limits.check_frames(frames, name)
    file = ImageFile(name, columns, rows, (0,), header)
    # A file may have more frames than it counts, and an enhanced one has its tags in groups.
    deflated = header.syntax == uid.DeflatedExplicitVRLittleEndian
    may_have_more = deflated or size >= 2 * header.plain_bytes
    if frames == 1 and not may_have_more and (header.position or header.is_projection):
        return replace(file, locations=[header.position] if header.position else ())
    with translate_errors(name), suppress_logs():
        return _with_frames(file, header, parse(stream, name))


def _with_frames(file: ImageFile, header: Instance, dataset: Dataset) -> ImageFile:
    count = Pixels(dataset, file.name).frames
    header = replace(
        header, hounsfield=is_hounsfield(dataset, 0), spacing=pixel_spacing(dataset, 0)
    )
    file = replace(file, header=header)
    found = [header.position] if count == 1 and header.position else frame_locations(dataset, count)
    order = anatomical_order(found)
    if all(found):
        return replace(file, keys=order, locations=[it for i in order if (it := found[i])])
    if count == 1:
        return file
    seconds = _seconds(dataset, count)
    moving = bool(seconds) or header.modality in _MOVING
    kept = kept_frames(count) if moving else order
    positions = [SlicePosition(i, round(seconds[i], 4) if seconds else None) for i in kept]
    axis: Axis = "time" if moving else "space"
    return replace(file, keys=kept, axis=axis, positions=positions, length=count)


def _seconds(dataset: Dataset, frames: int) -> list[float]:
    """Each frame's time from the first; none if the file gives no rate."""
    steps = numbers(dataset, "FrameTimeVector")
    if len(steps) == frames and min(steps) >= 0:
        return [total / 1000 for total in accumulate([0, *steps[1:]])]
    rate = number(dataset, "CineRate", 0) or number(dataset, "RecommendedDisplayFrameRate", 0)
    step = number(dataset, "FrameTime", 0) / 1000 or (rate and 1 / rate)
    return [index * step for index in range(frames)] if step > 0 else []


def read_dicom(
    stream: BinaryIO, name: str, header: Instance, keys: Sequence[int]
) -> Iterator[Frame]:
    frames: Iterator[Frame]
    if header.syntax in uid.MPEGTransferSyntaxes:
        images = clip_frames(_video(stream, name), name, keys, _bare(header))
        frames = (Frame(image, spacing=header.spacing) for image in images)
    else:
        frames = _decoded(stream, name, keys)
    for frame in frames:
        mark_modality(frame.image, header.modality)
        yield frame


def _decoded(stream: BinaryIO, name: str, keys: Sequence[int]) -> Iterator[Frame]:
    limits.check_file_size(size_of(stream), name)
    with translate_errors(name), suppress_logs():
        dataset = parse(stream, name)
        stored = Pixels(dataset, name)
    for index in keys:
        with translate_errors(name, _DAMAGED):
            frame = _measured(stored.frame(index), dataset, index, name)
        yield frame


def _measured(stored: StoredFrame, dataset: Dataset, index: int, name: str) -> Frame:
    image = render(stored, dataset, index, name)
    with suppress_logs():
        spacing = pixel_spacing(dataset, index)
        if stored.values.ndim != 2 or not is_hounsfield(dataset, index):
            return Frame(image, spacing=spacing)
        little_endian = dataset.file_meta.TransferSyntaxUID.is_little_endian
        pipeline = read_pipeline(stored, dataset, index, little_endian)
    windows = [(it.centre, it.width) for it in pipeline.vois if isinstance(it, Window)]
    return Frame(image, _hounsfield(stored.values, pipeline), spacing, next(iter(windows), None))


def _hounsfield(values: np.ndarray, pipeline: GrayscalePipeline) -> NDArray[np.int16]:
    """Padding becomes air, so that no model can tell a scanner by it."""
    with np.errstate(all="ignore"):  # an absurd slope overflows
        units = np.rint(np.fmax(pipeline.rescaled(values), _AIR).clip(max=2**15 - 1))
    units[padded(values, pipeline)] = _AIR
    return np.asarray(units, dtype=np.int16)


def _video(stream: BinaryIO, name: str) -> BinaryIO:
    """The fragments of the pixel data, which together are an ordinary video file."""
    size = size_of(stream)
    with translate_errors(name):
        parse(stream, name, ["Rows"])  # which stops at the pixel data
    found = stream.read(12).startswith(_PIXEL_DATA)
    fragments, offset = list[tuple[int, int]](), stream.tell()
    while found and len(fragments) <= limits.MAX_VIDEO_FRAMES and offset + 8 <= size:
        stream.seek(offset)
        tag, length = struct.unpack("<4sI", stream.read(8))
        if tag != _ITEM:
            return part_of(stream, fragments[1:])  # the first is a table of offsets
        fragments.append((offset + 8, length))
        offset += 8 + length
    raise UnreadableError(name, "its video is damaged or cut short")


def _bare(header: Instance) -> str:
    """The demuxer for a stream without a container, which some writers leave out."""
    if header.syntax in (uid.HEVCMP51, uid.HEVCM10P51):
        return "hevc"
    return "mpegvideo" if uid.UID(header.syntax).name.startswith("MPEG2") else "h264"

"""One image file of any kind: what its headers say that it holds, and its frames as a stream."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from repsnet.errors import RepsNetError
from repsnet.imaging import limits
from repsnet.imaging.formats import START_BYTES, kind_of
from repsnet.imaging.raster import raster_pages, read_pages
from repsnet.imaging.sources import Source, size_of
from repsnet.imaging.study import Axis, Frame, SlicePosition
from repsnet.imaging.video import Clip, clip_frames, inspect_clip

if TYPE_CHECKING:
    from repsnet.imaging.dicom.series import Instance, Location


class ZipError(RepsNetError):
    """A zip where one image file was expected."""


@dataclass(frozen=True, slots=True)
class ImageFile:
    """A file's frames that are kept, in their order. A page has none."""

    name: str
    width: int = 0  # of its largest frame
    height: int = 0
    keys: Sequence[int] = ()  # what its decoder knows each frame by
    header: "Instance | None" = None  # of a DICOM file
    is_video: bool = False
    locations: Sequence["Location"] = ()  # of each frame, if all have one
    # If its frames are a series whatever the other files are:
    axis: Axis | None = None
    positions: Sequence[SlicePosition] = ()
    length: int = 0  # before it was thinned

    @property
    def frames(self) -> int:
        return len(self.keys)

    @property
    def page(self) -> str | None:
        return self.header.page if self.header else None


def inspect_file(source: Source, tags: Sequence[str] = ()) -> ImageFile:
    """Raises NoImageError for DICOM of other kinds. `tags` are kept in a DICOM file's header."""
    name = source.name
    with source.open() as stream:
        start = stream.read(START_BYTES)
        stream.seek(0)
        kind = kind_of(start)
        if kind == "dicom":
            from repsnet.imaging.dicom.frames import inspect_dicom  # pydicom is slow to import

            return inspect_dicom(stream, name, tags)
        if kind == "video":
            return video_file(inspect_clip(stream, name), name)
        if kind == "zip":
            raise ZipError(f"{name}: a zip is not read here. Unpack it and give its files.")
        if not start:
            raise limits.empty(name)
        limits.check_file_size(size_of(stream), name)
        pages = raster_pages(stream, name)
    largest = max(pages.values(), key=lambda size: size[0] * size[1])
    return ImageFile(name, *largest, keys=tuple(pages))


def video_file(clip: Clip, name: str, header: "Instance | None" = None) -> ImageFile:
    return ImageFile(
        name,
        clip.width,
        clip.height,
        clip.keys,
        header,
        is_video=True,
        axis="time",
        positions=clip.positions,
        length=clip.length,
    )


def file_frames(
    source: Source, file: ImageFile, indices: Sequence[int] | None = None
) -> Iterator[Frame]:
    """The frames at these indices, or all, one at a time. A video's indices must rise."""
    keys = file.keys if indices is None else [file.keys[index] for index in indices]
    if not keys:
        return
    if not (file.header or file.is_video):
        yield from map(Frame, read_pages(source.read(), source.name, keys))
        return
    with source.open() as stream:
        if file.header:
            from repsnet.imaging.dicom.frames import read_dicom

            yield from read_dicom(stream, source.name, file.header, keys)
        else:
            yield from map(Frame, clip_frames(stream, source.name, keys))

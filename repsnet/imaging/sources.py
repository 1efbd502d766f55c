"""Where an image file's bytes come from: a path, an upload, a folder or a zip."""

import io
import os
import re
import struct
import threading
import zipfile
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import PurePosixPath
from typing import IO, TYPE_CHECKING, BinaryIO, cast

from repsnet.errors import RepsNetError
from repsnet.imaging import limits
from repsnet.imaging.formats import START_BYTES, SUFFIXES, kind_of
from repsnet.storage.files import Uri, exists, join, list_files, open_input

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_JUNK = ("dicomdir", "thumbs.db", "desktop.ini")
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError)
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # others inflate without a bound
_LOCAL_HEADER = struct.Struct("<26x2H")  # ends with the lengths of the name and the extra field
_ENCRYPTED = 1


@dataclass(frozen=True)
class Source:
    """A file that is opened whenever it is read. It pickles, unless it is an open stream's."""

    name: str  # for messages
    open: Callable[[], AbstractContextManager[BinaryIO]]  # seekable, and at its start

    def read(self) -> bytes:
        with self.open() as stream:
            limits.check_file_size(size_of(stream), self.name)
            return stream.read()


GivenFile = Uri | tuple[bytes | IO[bytes], str] | Source


class Ranges(io.RawIOBase):
    """Stretches of a stream, each an offset and a length, as one file with its own position."""

    name = ""  # pydicom asks a buffered reader for it

    def __init__(
        self,
        stream: IO[bytes],
        ranges: Sequence[tuple[int, int]],
        lock: "threading.Lock | None" = None,
    ) -> None:
        self._stream, self._ranges, self._lock = stream, ranges, lock or threading.Lock()
        self._ends, self._position = [0, *accumulate(length for _, length in ranges)], 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._ends[-1])[whence], 0)
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view, after = memoryview(buffer), bisect_right(self._ends, self._position)
        if after == len(self._ends):
            return 0
        with self._lock:
            self._stream.seek(self._ranges[after - 1][0] + self._position - self._ends[after - 1])
            data = self._stream.read(min(len(view), self._ends[after] - self._position, 2**20))
        view[: len(data)] = data
        self._position += len(data)
        return len(data)


def part_of(
    stream: IO[bytes], ranges: Sequence[tuple[int, int]], lock: "threading.Lock | None" = None
) -> BinaryIO:
    """Closing it leaves the stream open."""
    return io.BufferedReader(Ranges(stream, ranges, lock))


def size_of(stream: IO[bytes]) -> int:
    """The stream's size. It is left at its start."""
    stream.seek(0, io.SEEK_END)
    size = stream.tell()
    stream.seek(0)
    return size


def source_of(given: GivenFile, name: str | None = None) -> Source:
    if isinstance(given, Source):
        return Source(name or given.name, given.open)
    if not isinstance(given, tuple):
        return Source(name or os.fspath(given), partial(open_input, os.fspath(given)))
    content, name = given[0], name or given[1]
    if isinstance(content, bytes):
        return Source(name, partial(io.BytesIO, content))
    return Source(name, partial(part_of, content, [(0, size_of(content))], threading.Lock()))


def expand(given: Iterable[GivenFile]) -> list[Source]:
    """The files, with each folder and zip replaced by its image files."""
    sources = []
    for item in given:
        source = source_of(item)
        inside = in_folder(item) or (in_zip(source) if _kind(source) == "zip" else None)
        sources += image_files(inside, source.name) if inside else [source]
    return sources


def in_folder(given: GivenFile) -> list[Source]:
    """The files below a folder, at any depth; none if it is no folder."""
    if isinstance(given, tuple | Source) or exists(given):
        return []
    names = [name for name in list_files(given) if not is_junk(name)]
    limits.check_files(len(names), os.fspath(given))
    return [source_of(join(given, name)) for name in sorted(names, key=natural_key)]


def in_zip(archive: Source) -> list[Source]:
    """A zip's files. Nothing is extracted, so their names are only labels."""
    with archive.open() as stream:
        size = size_of(stream)
        try:
            with zipfile.ZipFile(_Directory(Ranges(stream, [(0, size)]))) as opened:
                listed = opened.infolist()
        except _LongDirectoryError:
            raise limits.too_many_files(archive.name) from None
        except (*_ZIP_DAMAGE, ValueError, NotImplementedError):
            raise _damaged_zip(archive.name) from None
    names = {info: info.filename.replace("\\", "/") for info in listed}
    members = [info for info in listed if not (names[info][-1:] == "/" or is_junk(names[info]))]
    limits.check_files(len(members), archive.name)
    limits.check_inflation(size, sum(info.file_size for info in members), archive.name)
    if not all(0 <= info.header_offset < size for info in members):
        raise _damaged_zip(archive.name)
    if not members:
        raise _no_image(archive.name)
    if any(it.flag_bits & _ENCRYPTED or it.compress_type not in _ZIP_METHODS for it in members):
        raise RepsNetError(
            f"{archive.name}: the zip has a password, or another compression than deflate. Unpack "
            "it and give its files."
        )
    return [
        Source(f"{archive.name}/{_printable(names[info])}", partial(_member, archive, info))
        for info in sorted(members, key=lambda info: natural_key(names[info]))
    ]


def image_files(sources: Sequence[Source], container: str) -> list[Source]:
    """Of a folder or zip: its DICOM files if it has any, and else its pictures and videos.

    A DICOM export also holds a viewer, with its icons and with JPEG copies of the slices. A file
    that is only named like an image is kept, so that a damaged slice is reported and not lost.
    """
    kinds = [_kind(source) for source in sources]
    wanted = ("dicom",) if "dicom" in kinds else ("picture", "video")
    found = [
        source
        for source, kind in zip(sources, kinds, strict=True)
        if (kind or _named_kind(source.name, kind is None)) in wanted
    ]
    if not found:
        raise _no_image(container)
    return found


def is_junk(name: str) -> bool:
    """Whether it is a hidden file, or one that a system or an export adds."""
    parts = PurePosixPath(name.lower()).parts or ("",)
    hidden = (part == "__macosx" or (part[:1] == "." and part != "..") for part in parts)
    return parts[-1] in _JUNK or any(hidden)


def natural_key(name: str) -> list[tuple[int, str]]:
    """Sorts "2.png" before "10.png"."""
    parts = re.split(r"(\d+)", name.casefold())
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if at % 2 else (0, part)
        for at, part in enumerate(parts)
    ]


def _kind(source: Source) -> str | None:
    """None for an empty file, and "" for one of an unknown kind."""
    with source.open() as stream:
        start = stream.read(START_BYTES)
    return (kind_of(start) or "") if start else None


def _named_kind(name: str, empty: bool) -> str | None:
    suffix = PurePosixPath(name).suffix.lower()
    # A DICOM file often has no extension, or is named by its UID.
    bare = not suffix[1:].strip("0123456789") and any(map(str.isdigit, PurePosixPath(name).name))
    return "dicom" if empty and bare else SUFFIXES.get(suffix)


class _LongDirectoryError(Exception):
    pass


class _Directory(io.BufferedReader):
    """zipfile reads a zip's directory in one piece, and makes an object of each entry."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > limits.MAX_ZIP_DIRECTORY_BYTES:
            raise _LongDirectoryError
        return super().read(size)


@contextmanager
def _member(archive: Source, info: zipfile.ZipInfo) -> Iterator[BinaryIO]:
    """`ZipFile.open` would read the whole directory again for each of thousands of slices."""
    try:
        with archive.open() as stream:
            stream.seek(info.header_offset)
            stream.seek(sum(_LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))), io.SEEK_CUR)
            inflated = cast(IO[bytes], zipfile.ZipExtFile(stream, "r", info))
            yield part_of(inflated, [(0, info.file_size)])  # which knows its size without reading
    except _ZIP_DAMAGE:
        raise _damaged_zip(archive.name) from None


def _printable(name: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in name)


def _damaged_zip(name: str) -> RepsNetError:
    return RepsNetError(f"{name}: the zip is damaged or cut short. Copy or make it again.")


def _no_image(name: str) -> RepsNetError:
    return RepsNetError(
        f"{name}: it holds no DICOM image, picture or video. Give one study's files, and unpack "
        "any zip among them."
    )

"""Decoding of a source's image files into shards, in jobs that may run on other machines."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Protocol, TypeVar

from repsnet.data.images import (
    EncodedImage,
    ImageLocator,
    ImageReader,
    ImageShard,
    folder_of,
    pixel_hash,
    read_encoded,
    shard_name,
    stored_form,
    write_index,
    write_shard,
)
from repsnet.data.rows import BadRowError, SourceImage
from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.imaging.decode import decode_frames, read_file
from repsnet.imaging.dicom.magic import is_dicom
from repsnet.imaging.modality import modality_of
from repsnet.imaging.study import Frame
from repsnet.progress import Progress
from repsnet.storage import files
from repsnet.storage.artefact import Artefact, Staging

if TYPE_CHECKING:
    from repsnet.imaging.dicom.series import Instance

# Shards do not depend on the number of workers, so neither does the dataset.
_SHARD_FILES = 128
# Files that are embedded in a table travel with their job, and wait in memory until it runs.
_SHARD_BYTES = 8 * 2**20
_WAITING_BYTES = 128 * 2**20


@dataclass(frozen=True, slots=True)
class DecodedFile:
    """The result of decoding a file: its frames' hashes, or a page, or else a fault."""

    hashes: tuple[str, ...] = ()
    modality: str | None = None
    header: "Instance | None" = None  # of a DICOM file
    fault: str | None = None

    @property
    def page(self) -> str | None:
        return self.header.page if self.header else None


@dataclass(frozen=True)
class PackedShard:
    shard: ImageShard | None
    frames: Sequence[DecodedFile] = ()


R = TypeVar("R")
Job = Callable[[], R]  # safe to run twice


class Runner(Protocol):
    def __call__(self, jobs: Sequence[Job[R]]) -> Iterable[R]:
        """The jobs' results, in order."""


def in_process(jobs: Sequence[Job[R]]) -> Iterator[R]:
    return (job() for job in jobs)


def _pack(folder: str, number: int, images: Sequence[SourceImage], limit: int) -> PackedShard:
    decoded: list[DecodedFile] = []

    def encoded() -> Iterator[EncodedImage]:
        seen = set()
        for image in images:
            try:
                data = read_file(image.content) if isinstance(image.content, str) else image.content
                header = _header(data)
                if header and header.page:
                    decoded.append(DecodedFile(header=header))
                    continue
                frames = decode_frames(data, f'image "{image.name}"', limit)
            except StorageUnavailableError:
                raise  # not this file's fault, so --skip-bad must not drop it
            except RepsNetError as error:
                decoded.append(DecodedFile(fault=str(error)))
                continue
            hashes = tuple(map(pixel_hash, frames))
            decoded.append(DecodedFile(hashes, modality_of(frames[0]), header))
            for pixels, sha256 in zip(frames, hashes, strict=True):
                if sha256 not in seen:
                    seen.add(sha256)
                    yield stored_form(Frame(pixels), sha256, b"" if frames[1:] else data)

    return PackedShard(write_shard(folder, number, encoded()), decoded)


def _header(data: bytes) -> "Instance | None":
    if not is_dicom(data):
        return None
    from repsnet.data.headers import header_if_readable  # pydicom is slow to import

    return header_if_readable(data)


def _repack(source: str, folder: str, number: int, locators: Sequence[ImageLocator]) -> PackedShard:
    return PackedShard(
        write_shard(folder, number, (read_encoded(source, locator) for locator in locators))
    )


class ImageIngestor:
    """Schedules the decoding of each file once. This process holds hashes, and never pixels."""

    def __init__(self, staging: Staging, run: Runner, limit: int, old: Artefact | None) -> None:
        self._staging, self._run, self._limit, self._old = staging, run, limit, old
        self._old_locators = ImageReader(old).locators() if old else []
        self._numbers = count(1 + max((locator.part for locator in self._old_locators), default=-1))
        self._files: dict[
            str | bytes, DecodedFile
        ] = {}  # by URI, or by an embedded file's checksum
        self._waiting: list[dict[str | bytes, SourceImage]] = []
        self._shard_bytes = self._waiting_bytes = 0
        self._shards: list[ImageShard] = []

    def request(self, image: SourceImage) -> SourceImage:
        """Queue an image. Returns a light stand-in, to give to `frames` after the next `read`."""
        key, size = image.content, 0
        if isinstance(key, bytes):
            key, size = hashlib.sha256(key).digest(), len(key)
        if key not in self._files:
            self._files[key] = DecodedFile()
            full = not self._waiting or len(self._waiting[-1]) >= _SHARD_FILES
            if full or self._shard_bytes >= _SHARD_BYTES:
                self._waiting.append({})
                self._shard_bytes = 0
            self._waiting[-1][key] = image
            self._shard_bytes += size
            self._waiting_bytes += size
            if self._waiting_bytes >= _WAITING_BYTES:
                self.read()
        return image if key is image.content else replace(image, content=key)

    def read(self) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        jobs = [
            partial(_pack, self._staging.uri, next(self._numbers), [*images.values()], self._limit)
            for images in waiting
        ]
        progress = Progress("reading images", sum(map(len, waiting)))
        for images, packed in zip(waiting, self._run(jobs), strict=True):
            self._files.update(zip(images, packed.frames, strict=True))
            self._shards += [packed.shard] if packed.shard else []
            progress.advance(len(images))

    def frames(self, image: SourceImage) -> DecodedFile:
        file = self._files[image.content]
        if file.fault:
            raise BadRowError("unreadable image", file.fault)
        return file

    def finish(self, wanted: Set[str]) -> None:
        """Keep one copy of each wanted image. A shard that holds any other is written again."""
        missing = set(wanted) - {locator.sha256 for locator in self._old_locators}
        kept, rewritten, jobs = [], [], []
        stale = {locator.part for locator in self._old_locators if locator.sha256 not in wanted}
        for number in sorted(stale):
            assert self._old
            locators = [p for p in self._old_locators if p.part == number and p.sha256 in wanted]
            jobs.append(self._repacking(folder_of(self._old), locators))
        for shard in self._shards:
            locators = [locator for locator in shard.locators if locator.sha256 in missing]
            missing.difference_update(locator.sha256 for locator in locators)
            if len(locators) == len(shard.locators):
                kept.append(shard)
                continue
            rewritten.append(shard)
            if locators:
                jobs.append(self._repacking(self._staging.uri, locators))
        kept += [packed.shard for packed in self._run(jobs) if packed.shard]
        for shard in rewritten:
            files.remove(files.join(self._staging.uri, shard_name(shard.number)))
        for shard in kept:
            self._staging.adopt(shard_name(shard.number), shard.file.sha256, shard.file.size)
        if self._old:
            for name in sorted({*self._old.names("images/")} - {*map(shard_name, stale)}):
                self._staging.carry(self._old, name)
        new = (locator for shard in kept for locator in shard.locators)
        old = (locator for locator in self._old_locators if locator.part not in stale)
        write_index(self._staging.folder, [*old, *new])

    def _repacking(self, source: str, locators: Sequence[ImageLocator]) -> Job[PackedShard]:
        return partial(_repack, source, self._staging.uri, next(self._numbers), locators)

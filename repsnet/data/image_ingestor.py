"""Decoding of a source's image files into shards, in jobs that may run on other machines."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import PurePosixPath
from typing import Protocol, TypeVar

import numpy as np

from repsnet.data.copies import Copies, find_copies, thumbnail
from repsnet.data.images import (
    EncodedImage,
    ImageLocator,
    ImageReader,
    ImageShard,
    folder_of,
    frame_hash,
    pixel_hash,
    read_encoded,
    read_thumbnails,
    shard_name,
    stored_form,
    write_index,
    write_shard,
    write_thumbnails,
)
from repsnet.data.rows import BadRowError, SourceImage
from repsnet.data.schema import Study, StudyImage
from repsnet.data.sharing import compared_images
from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.imaging.decode import decode_image
from repsnet.imaging.formats import SUFFIXES, NoImageError
from repsnet.imaging.image_file import ImageFile, file_frames, inspect_file
from repsnet.imaging.modality import modality_of
from repsnet.imaging.sources import Source, size_of, source_of
from repsnet.imaging.study import Frame
from repsnet.progress import Progress
from repsnet.storage import files
from repsnet.storage.artefact import Artefact, Staging

# Shards do not depend on the number of workers, so neither does the dataset.
_SHARD_FILES = 128
_VIDEO_FILES = 64  # what a video counts as, since it may have thousands of frames
# Files that are embedded in a table travel with their job, and wait in memory until it runs.
_SHARD_BYTES = 8 * 2**20
_WAITING_BYTES = 128 * 2**20
_STREAMED_BYTES = 64 * 2**20
_THUMBNAILS_A_JOB = 512
_BLANK_LEVELS = 8  # of 255, that a blank image spans at most
_NO_SCAN = "DICOM, but no scan"


@dataclass(frozen=True, slots=True)
class DecodedFile:
    """The result of decoding a file: its frames, or what it is if no image, or else a fault."""

    file: ImageFile = ImageFile("")  # noqa: RUF009  # frozen
    frames: tuple[StudyImage, ...] = ()
    page: str | None = None
    fault: str | None = None


@dataclass(frozen=True)
class PackedShard:
    shard: ImageShard | None
    frames: Sequence[DecodedFile] = ()
    thumbnails: Mapping[str, bytes] = field(default_factory=dict)  # by picture


R = TypeVar("R")
Job = Callable[[], R]  # safe to run twice


class Runner(Protocol):
    def __call__(self, jobs: Sequence[Job[R]]) -> Iterable[R]:
        """The jobs' results, in order."""


def in_process(jobs: Sequence[Job[R]]) -> Iterator[R]:
    return (job() for job in jobs)


def _pack(folder: str, number: int, images: Sequence[SourceImage]) -> PackedShard:
    decoded: list[DecodedFile] = []
    seen: set[str] = set()
    thumbnails: dict[str, bytes] = {}

    def encoded(image: SourceImage) -> Iterator[EncodedImage]:
        source, original = _opened(image)
        file, frames = inspect_file(source), []
        for frame in file_frames(source, file):
            frames.append(described := _described(frame))
            if described.sha256 not in seen:
                seen.add(described.sha256)
                if file.frames == 1 and not file.locations:  # few slices will need one
                    thumbnails[described.picture] = thumbnail(frame.image)
                yield stored_form(frame, described.sha256, original)
        decoded.append(DecodedFile(file, tuple(frames), file.page))

    def all_encoded() -> Iterator[EncodedImage]:
        for image in images:
            try:
                yield from encoded(image)
            except StorageUnavailableError:
                raise  # not this file's fault, so --skip-bad must not drop it
            except RepsNetError as error:
                is_beside = image.member and isinstance(error, NoImageError)  # as in any export
                decoded.append(
                    DecodedFile(page=_NO_SCAN)
                    if is_beside
                    else DecodedFile(fault=_cause(error, image))
                )

    return PackedShard(write_shard(folder, number, all_encoded()), decoded, thumbnails)


def _cause(error: RepsNetError, image: SourceImage) -> str:
    """A zip's own error names its path, which may hold a patient's name that `image` hides."""
    archive, _, cause = str(error).rpartition(": ")
    is_of_zip = image.member and image.member.name.startswith(f"{archive}/")
    return f'image "{image.name}": {cause}' if is_of_zip and archive else str(error)


def _opened(image: SourceImage) -> tuple[Source, bytes]:
    """The file, and its bytes if they are few: then one request serves headers and pixels."""
    name, content = f'image "{image.name}"', image.content
    given = image.member or (content if isinstance(content, str) else (content, name))
    with (source := source_of(given, name)).open() as stream:
        if size_of(stream) > _STREAMED_BYTES:
            return source, b""
        data = stream.read()
    return source_of((data, name)), data


def _described(frame: Frame) -> StudyImage:
    picture, is_ct = pixel_hash(frame.image), frame.hounsfield is not None
    modality, levels = modality_of(frame.image), np.asarray(frame.image)
    return StudyImage(
        frame_hash(frame, picture),
        modalities=(modality,) if modality else (),
        spacing=frame.spacing,
        hounsfield=is_ct,
        shown=picture if is_ct else None,
        blank=bool(np.ptp(levels) <= _BLANK_LEVELS),
    )


def _thumbnails(stored: Sequence[tuple[str, ImageLocator]]) -> list[bytes]:
    return [thumbnail(decode_image(read_encoded(*place).data, place[0])) for place in stored]


def _repack(source: str, folder: str, number: int, locators: Sequence[ImageLocator]) -> PackedShard:
    return PackedShard(
        write_shard(folder, number, (read_encoded(source, locator) for locator in locators))
    )


class ImageIngestor:
    """Schedules the decoding of each file once. This process holds hashes, and never pixels."""

    def __init__(self, staging: Staging, run: Runner, old: Artefact | None) -> None:
        self._staging, self._run, self._old = staging, run, old
        self._thumbnails = read_thumbnails(old) if old else {}
        self._old_locators = ImageReader(old).locators() if old else []
        self._numbers = count(1 + max((locator.part for locator in self._old_locators), default=-1))
        # By URI, or by an embedded file's checksum.
        self._files: dict[str | bytes, DecodedFile] = {}
        self._waiting: list[dict[str | bytes, SourceImage]] = []
        self._shard_files = self._shard_bytes = self._waiting_bytes = 0
        self._shards: list[ImageShard] = []

    def request(self, image: SourceImage) -> SourceImage:
        """Queue an image. Returns a light stand-in, to give to `frames` after the next `read`."""
        key, size = image.content, 0
        if isinstance(key, bytes):
            key, size = hashlib.sha256(key).digest(), len(key)
        if key not in self._files:
            self._files[key] = DecodedFile()
            full = not self._waiting or self._shard_files >= _SHARD_FILES
            if full or self._shard_bytes >= _SHARD_BYTES:
                self._waiting.append({})
                self._shard_files = self._shard_bytes = 0
            self._waiting[-1][key] = image
            is_video = SUFFIXES.get(PurePosixPath(image.name).suffix.lower()) == "video"
            self._shard_files += _VIDEO_FILES if is_video else 1
            self._shard_bytes += size
            self._waiting_bytes += size
            if self._waiting_bytes >= _WAITING_BYTES:
                self.read()
        return image if key is image.content else replace(image, content=key)

    def read(self) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        jobs = [
            partial(_pack, self._staging.uri, next(self._numbers), [*images.values()])
            for images in waiting
        ]
        progress = Progress("reading images", sum(map(len, waiting)))
        for images, packed in zip(waiting, self._run(jobs), strict=True):
            self._files.update(zip(images, packed.frames, strict=True))
            self._shards += [packed.shard] if packed.shard else []
            self._thumbnails.update(packed.thumbnails)
            progress.advance(len(images))

    def frames(self, image: SourceImage) -> DecodedFile:
        file = self._files[image.content]
        if file.fault:
            raise BadRowError("unreadable image", file.fault)
        return file

    def copies(self, studies: Sequence[Study]) -> Copies:
        """The resized or re-saved copies among the images of these studies, old or just read."""
        images = {image.picture: image.sha256 for image in compared_images(studies)}
        stored = {it.sha256: (self._staging.uri, it) for one in self._shards for it in one.locators}
        if self._old:
            folder = folder_of(self._old)
            stored |= {locator.sha256: (folder, locator) for locator in self._old_locators}
        missing = [picture for picture in images if picture not in self._thumbnails]
        places = [stored[images[picture]] for picture in missing]
        jobs = [
            partial(_thumbnails, places[start : start + _THUMBNAILS_A_JOB])
            for start in range(0, len(places), _THUMBNAILS_A_JOB)
        ]
        progress, pictures = Progress("comparing images", len(missing)), iter(missing)
        for made in self._run(jobs):
            self._thumbnails.update((next(pictures), data) for data in made)
            progress.advance(len(made))
        return find_copies({picture: self._thumbnails[picture] for picture in images})

    def finish(self, studies: Sequence[Study]) -> None:
        """Keep each of their images once. A shard that holds any other is written again."""
        wanted = {image.sha256 for study in studies for image in study.all_images}
        missing = wanted - {locator.sha256 for locator in self._old_locators}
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
        compared = {image.picture for image in compared_images(studies)} & self._thumbnails.keys()
        write_thumbnails(self._staging.folder, {name: self._thumbnails[name] for name in compared})

    def _repacking(self, source: str, locators: Sequence[ImageLocator]) -> Job[PackedShard]:
        return partial(_repack, source, self._staging.uri, next(self._numbers), locators)

"""A dataset's image store: Parquet shards without tags, indexed by the hash of the pixels."""

import hashlib
import io
import re
import tempfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from repsnet.errors import DamagedError, RepsNetError
from repsnet.imaging.decode import decode_image
from repsnet.imaging.study import Frame
from repsnet.storage import disk, files
from repsnet.storage.artefact import Artefact
from repsnet.storage.manifest import FileDigest, file_digest

_INDEX, _THUMBNAILS = "image_index.parquet", "thumbnails.parquet"
_SHARD_SCHEMA = pa.schema([("sha256", pa.string()), ("data", pa.binary())])

# Inside a JPEG's scan, FF is followed by 00 or a restart number; anything else opens a segment.
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_END_OF_IMAGE, _ADOBE, _COMMENT = 0xD9, 0xEE, 0xFE
# A CT slice is a PNG of its own window, which any tool shows. This private chunk holds its
# Hounsfield values plus the offset, as 16-bit lossless JPEG-LS.
_HOUNSFIELD_CHUNK, _HOUNSFIELD_OFFSET = b"hoUN", 2**15


class EncodedImage(NamedTuple):
    sha256: str
    width: int
    height: int
    data: bytes  # a JPEG or a PNG


class ImageLocator(NamedTuple):
    """A row of the index. With the last three, an image is read without Parquet's footer."""

    sha256: str
    width: int
    height: int
    part: int
    row: int
    offset: int
    length: int
    crc32: int


@dataclass(frozen=True)
class ImageShard:
    number: int
    file: FileDigest
    locators: list[ImageLocator]


def shard_name(number: int) -> str:
    return f"images/part-{number:05d}.parquet"


def folder_of(dataset: Artefact) -> str:
    """The folder that its shards' names are relative to."""
    return dataset.file_uri(_INDEX).removesuffix(f"/{_INDEX}")


def pixel_hash(image: Image.Image) -> str:
    header = f"{image.mode} {image.width} {image.height}\n".encode()
    return hashlib.sha256(header + image.tobytes()).hexdigest()


def frame_hash(frame: Frame, picture: str) -> str:
    """The hash of a frame whose picture has this one. Two CT slices may differ only outside it."""
    if frame.hounsfield is None:
        return picture
    return hashlib.sha256(picture.encode() + frame.hounsfield.astype("<i2").tobytes()).hexdigest()


def stored_form(frame: Frame, sha256: str, original: bytes) -> EncodedImage:
    """An image as PNG, or as its smaller JPEG if that has the same pixels without tags."""
    pixels, chunks = frame.image, PngImagePlugin.PngInfo()
    if original.startswith(b"\xff\xd8"):
        bare = _without_tags(original)
        try:
            if pixel_hash(decode_image(bare, "")) == sha256:
                return EncodedImage(sha256, *pixels.size, bare)
        except RepsNetError:
            pass  # an oddly built file: PNG holds its pixels just as well
    if frame.hounsfield is not None:
        values = (frame.hounsfield.astype(np.int32) + _HOUNSFIELD_OFFSET).astype(np.uint16)
        # The encoder's own buffer is too small for noise.
        coded = imagecodecs.jpegls_encode(values, out=2 * values.nbytes + 2**10)
        chunks.add(_HOUNSFIELD_CHUNK, bytes(coded))
    buffer = io.BytesIO()
    pixels.save(buffer, "PNG", compress_level=3, pnginfo=chunks)
    return EncodedImage(sha256, *pixels.size, buffer.getvalue())


def _hounsfield(data: bytes) -> NDArray[np.int16] | None:
    for name, coded, *_ in getattr(Image.open(io.BytesIO(data)), "private_chunks", ()):
        if name == _HOUNSFIELD_CHUNK:
            values = np.asarray(imagecodecs.jpegls_decode(coded), np.int32)
            return (values - _HOUNSFIELD_OFFSET).astype(np.int16)
    return None


def _without_tags(jpeg: bytes) -> bytes:
    """A JPEG without application segments (EXIF, XMP, thumbnails), comments and trailer."""
    kept, position = [jpeg[:2]], 2
    while found := _JPEG_MARKER.search(jpeg, position):
        start, marker = found.start(), found.group()[1]
        kept.append(jpeg[position:start])
        if marker == _END_OF_IMAGE:
            break
        length = int.from_bytes(jpeg[start + 2 : start + 4])
        position = start + 2 + length
        colour_transform = marker == _ADOBE and length == 14
        if colour_transform or not (0xE0 <= marker <= 0xEF or marker == _COMMENT):
            kept.append(jpeg[start:position])
    return b"".join([*kept, b"\xff\xd9"])


def write_shard(folder: str, number: int, images: Iterable[EncodedImage]) -> ImageShard | None:
    """Write a shard atomically, with one image in memory at a time. None if it is empty."""
    with (
        disk.translate_disk_full("the temporary folder (TMPDIR)"),
        tempfile.TemporaryDirectory(prefix="repsnet-") as scratch,
    ):
        path, locators = Path(scratch, "part"), list[ImageLocator]()
        # Written so, an image's bytes lie unchanged at the end of its row group.
        with pq.ParquetWriter(
            path,
            _SHARD_SCHEMA,
            compression="none",
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        ) as writer:
            for row, (sha256, width, height, data) in enumerate(images):
                writer.write_table(pa.table([[sha256], [data]], schema=_SHARD_SCHEMA))
                check = zlib.crc32(data)
                locators.append(
                    ImageLocator(sha256, width, height, number, row, 0, len(data), check)
                )
        if not locators:
            return None
        footer = pq.read_metadata(path)
        for row, locator in enumerate(locators):
            chunk = footer.row_group(row).column(1)
            end = chunk.data_page_offset + chunk.total_compressed_size
            locators[row] = locator._replace(offset=end - locator.length)
        files.copy(path, files.join(folder, shard_name(number)))
        return ImageShard(number, file_digest(path), locators)


def read_encoded(folder: str, locator: ImageLocator) -> EncodedImage:
    """An image's bytes, by one range request."""
    data = files.read_range(
        files.join(folder, shard_name(locator.part)), locator.offset, locator.length
    )
    if zlib.crc32(data) != locator.crc32:
        raise DamagedError(
            f"{folder}: {shard_name(locator.part)} is damaged. Copy or ingest the dataset again."
        )
    return EncodedImage(locator.sha256, locator.width, locator.height, data)


def write_index(folder: Path, locators: Iterable[ImageLocator]) -> None:
    columns = [list(column) for column in zip(*sorted(locators), strict=True)]
    pq.write_table(pa.table(columns, names=ImageLocator._fields), folder / _INDEX)


def write_thumbnails(folder: Path, thumbnails: Mapping[str, bytes]) -> None:
    """So that `--append` finds copies of old images without decoding those again."""
    names = sorted(thumbnails)
    table = pa.table([names, [thumbnails[name] for name in names]], schema=_SHARD_SCHEMA)
    pq.write_table(table, folder / _THUMBNAILS, use_dictionary=False, write_statistics=False)


def read_thumbnails(dataset: Artefact) -> dict[str, bytes]:
    if not dataset.names(_THUMBNAILS):
        return {}
    table = pq.ParquetFile(pa.BufferReader(dataset.read(_THUMBNAILS))).read(use_threads=False)
    return dict(zip(*(column.to_pylist() for column in table.columns), strict=True))


class ImageReader:
    """Random access from any thread. It keeps 120 bytes an image in memory, and no file open."""

    def __init__(self, artefact: Artefact) -> None:
        self._uri = artefact.uri
        self._folder = folder_of(artefact)
        index = pq.ParquetFile(pa.BufferReader(artefact.read(_INDEX)))
        self._hashes = np.empty(index.metadata.num_rows, "S64")
        self._numbers = np.zeros((len(self._hashes), len(ImageLocator._fields) - 1), np.int64)
        start = 0
        for batch in index.iter_batches(4096, use_threads=False):
            rows = slice(start, start := start + len(batch))
            self._hashes[rows] = batch.column(0).to_pylist()
            for i, column in enumerate(batch.columns[1:]):
                self._numbers[rows, i] = column.to_numpy()

    def locators(self) -> list[ImageLocator]:
        return list(map(self._locator, range(len(self._hashes))))

    def image(self, sha256: str) -> Image.Image:
        return self._picture(self._data(sha256), sha256)

    def frame(self, sha256: str) -> Frame:
        data = self._data(sha256)
        return Frame(self._picture(data, sha256), _hounsfield(data))

    def _picture(self, data: bytes, sha256: str) -> Image.Image:
        return decode_image(data, f"{self._uri}, image {sha256[:12]}")

    def _data(self, sha256: str) -> bytes:
        i = int(np.searchsorted(self._hashes, sha256.encode()))
        if i == len(self._hashes) or (locator := self._locator(i)).sha256 != sha256:
            raise RepsNetError(f"{self._uri}: the dataset has no image with the hash {sha256}.")
        return read_encoded(self._folder, locator).data

    def _locator(self, i: int) -> ImageLocator:
        return ImageLocator(self._hashes[i].decode(), *self._numbers[i].tolist())

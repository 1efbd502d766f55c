"""A compressed frame. Its header is checked first, since a decoder trusts whatever it claims."""

import struct
from dataclasses import dataclass

import imagecodecs
import numpy as np

_END = b"\xff\xd9"
_FILLER = b"\x55" * 64
_LOSSY, _LOSSLESS, _JPEG_LS = (0xC0, 0xC1, 0xC2), 0xC3, 0xF7
_JFIF, _ADOBE = 0xE0, 0xEE
_JPEG_2000, _JP2_BOXES = b"\xff\x4f\xff\x51", b"\x00\x00\x00\x0cjP  "


class RetiredProcessError(ValueError):
    """Hierarchical or arithmetic JPEG."""


@dataclass(frozen=True)
class Codestream:
    data: bytes
    header_offset: int
    process: int | None  # the JPEG frame marker; None for JPEG 2000
    rows: int
    columns: int
    samples: int
    precision: int
    colour: str | None = None  # "RGB" or "YBR_FULL", where the stream itself says so

    @property
    def lossless_jpeg(self) -> bool:
        return self.process in (_LOSSLESS, _JPEG_LS)

    def decode(self) -> np.ndarray:
        """(rows, columns) or (rows, columns, samples). Only JPEG 2000 converts its colours."""
        if self.data.rfind(_END) > self.header_offset:  # some writers pad a fragment after it
            return self._decoded(self.data)
        # Some leave the end marker out. But libjpeg paints what a frame lacks without a word, so
        # the frame is whole only if what follows it makes no difference.
        data = self.data.rstrip(b"\0")
        pixels = self._decoded(data + _END)
        is_lenient = self.process not in (None, _JPEG_LS)
        if is_lenient and not np.array_equal(pixels, self._decoded(data + _FILLER + _END)):
            raise ValueError("the frame is cut short")
        return pixels

    def _decoded(self, data: bytes) -> np.ndarray:
        if self.process is None:
            return imagecodecs.jpeg2k_decode(data, planar=False)
        if self.process == _JPEG_LS:
            pixels = imagecodecs.jpegls_decode(data)
            planar = self.samples > 1 and pixels.shape != (self.rows, self.columns, self.samples)
            return np.moveaxis(pixels, 0, -1) if planar else pixels
        untouched = "RGB" if self.samples == 3 else None
        return imagecodecs.jpeg8_decode(data, colorspace=untouched, outcolorspace=untouched)


def read_codestream(data: bytes) -> Codestream:
    """Raises ValueError for a frame whose header is cut short or is no kind of JPEG."""
    try:
        return _jpeg(data) if data.startswith(b"\xff\xd8") else _jpeg_2000(data)
    except (struct.error, IndexError) as error:
        raise ValueError("the header is cut short") from error


def _jpeg(data: bytes) -> Codestream:
    offset, colour = 2, None
    while data[offset] == 0xFF:
        marker = data[offset + 1]
        if marker == 0xFF:  # a fill byte
            offset += 1
            continue
        length = int.from_bytes(data[offset + 2 : offset + 4])
        body = data[offset + 4 : offset + 2 + length]
        if marker in (*_LOSSY, _LOSSLESS, _JPEG_LS):
            precision, rows, columns, samples = struct.unpack_from(">BHHB", body)
            if body[6::3].upper() == b"RGB":
                colour = "RGB"
            # Lossless writers add a JFIF segment whatever their colours are.
            known = colour if marker in _LOSSY else None
            return Codestream(data, offset, marker, rows, columns, samples, precision, known)
        if 0xC5 <= marker <= 0xCF and marker != 0xCC:
            raise RetiredProcessError
        jfif = marker == _JFIF and body.startswith(b"JFIF")
        if jfif or (marker == _ADOBE and body.startswith(b"Adobe") and body[11:12] == b"\x01"):
            colour = "YBR_FULL"
        offset += 2 + length
    raise ValueError("no frame header")


def _jpeg_2000(data: bytes) -> Codestream:
    offset = 0
    if data.startswith(_JP2_BOXES):  # forbidden in DICOM, but written all the same
        while data[offset + 4 : offset + 8] != b"jp2c":
            (length,) = struct.unpack_from(">I", data, offset)
            offset += max(length, 8)
        offset += 8
    if not data.startswith(_JPEG_2000, offset):
        raise ValueError("no codestream")
    right, bottom, left, top = struct.unpack_from(">4I", data, offset + 8)
    samples, depth = struct.unpack_from(">HB", data, offset + 40)
    return Codestream(data, offset, None, bottom - top, right - left, samples, (depth & 0x7F) + 1)

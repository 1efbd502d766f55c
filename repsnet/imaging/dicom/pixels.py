"""A frame's stored values, from any transfer syntax."""

import io
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import get_frame, parse_basic_offsets, parse_fragments
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import get_expected_length

from repsnet.imaging import limits
from repsnet.imaging.dicom.codestream import RetiredProcessError, read_codestream
from repsnet.imaging.dicom.parsing import UnreadableError, number, numbers, text
from repsnet.imaging.suppress_logs import suppress_logs

_JPEG = (
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *(uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K),
)
_FLOATS = ("FloatPixelData", "DoubleFloatPixelData")
_ITEM = b"\xfe\xff\x00\xe0"  # opens encapsulated pixel data
_SPARE_BYTES = 1024  # so much after plain pixels is padding, whatever it holds
_OTHER_COMPRESSION = "Export it uncompressed, or as JPEG, JPEG-LS, JPEG 2000 or RLE."
_AS_STORED: dict[str, Any] = {"correct_unused_bits": False, "allow_excess_frames": False}


@dataclass(frozen=True)
class StoredFrame:
    values: np.ndarray  # (rows, columns) or (rows, columns, 3); negative where the file is signed
    photometric: str  # of these values, which a codec may have converted
    bits: int | None  # None for floating point
    signed: bool = False


class Pixels:
    """Checks a file's claims against the limits, then decodes single frames."""

    def __init__(self, dataset: Dataset, name: str) -> None:
        self._dataset, self._name = dataset, name
        self._syntax = dataset.file_meta.TransferSyntaxUID
        self.rows, self.columns = self._required("Rows"), self._required("Columns")
        self.frames = max(int(number(dataset, "NumberOfFrames", 1)), 1)
        limits.check_pixels(self.columns, self.rows, name)
        limits.check_frames(self.frames, name)
        if self._syntax not in (*_JPEG, *uid.UncompressedTransferSyntaxes, uid.RLELossless):
            known = self._syntax.name if self._syntax.keyword else "a maker's own"
            cause = f"its compression ({known}) is not supported"
            raise UnreadableError(name, cause, _OTHER_COMPRESSION)
        floats = next((keyword for keyword in _FLOATS if keyword in dataset), None)
        self._data: bytes = dataset.get(floats or "PixelData") or b""
        if not self._data:
            raise UnreadableError(name, "it has no pixel data, so it is cut short or only a header")
        self._samples = self._required("SamplesPerPixel", (1, 3))
        self._photometric = text(dataset, "PhotometricInterpretation").upper()
        if not self._photometric:
            raise self._bad_tag("PhotometricInterpretation")
        self._bits = None if floats else self._required("BitsStored", range(1, 65))
        self._signed = not floats and self._required("PixelRepresentation", (0, 1)) == 1
        # An archive may give a plain transfer syntax to frames that it left compressed.
        plain = not self._syntax.is_encapsulated
        self._is_jpeg = self._syntax in _JPEG or (plain and self._data.startswith(_ITEM))
        if not self._is_jpeg:
            self._required(
                "BitsAllocated", [n for n in (1, 8, 16, 32, 64) if n >= (self._bits or 32)]
            )
            if self._samples == 3:
                self._required("PlanarConfiguration", (0, 1))
            # pydicom's decoder reads these itself, and less leniently.
            dataset.NumberOfFrames = self.frames
            dataset.PhotometricInterpretation = self._photometric
            if plain:
                self._check_length()

    def _required(self, keyword: str, allowed: Container[int] = range(1, 2**32)) -> int:
        values = numbers(self._dataset, keyword)
        if len(values) != 1 or int(values[0]) not in allowed:
            raise self._bad_tag(keyword)
        return int(values[0])

    def _bad_tag(self, keyword: str) -> UnreadableError:
        cause = f"its {keyword} tag is missing or has an impossible value"
        return UnreadableError(self._name, cause, "Correct the tag, or export the image again.")

    def _check_length(self) -> None:
        """Refuse pixel data whose length contradicts the size tags, and count uncounted frames."""
        actual, expected = len(self._data), get_expected_length(self._dataset)
        sizes = f"its pixel data has {actual:,} bytes where its size tags need {expected:,}"
        if actual < expected:
            raise UnreadableError(self._name, f"{sizes}, so it is cut short or they are wrong")
        if actual - expected <= _SPARE_BYTES:
            return
        data, rows = np.frombuffer(self._data, np.uint8), self.frames * self.rows
        row, blank = expected // rows, np.ptp(data[expected:]) == 0
        if blank:  # padding, or the black foot of an image that is wider than its tags say
            candidates = [actual // rows] if actual % rows == 0 and actual % expected else []
        else:
            candidates = [n for n in range(row // 2 + 1, 4 * row + 1) if actual % n == 0]
        subsampled = self._photometric == "YBR_FULL_422" and 2 * actual >= 3 * expected
        if subsampled or _has_other_rows(data[:expected], row, candidates):
            raise UnreadableError(self._name, f"{sizes}, and they would scramble the picture")
        if not blank and actual * self.frames % expected == 0:
            self.frames = self._dataset.NumberOfFrames = actual * self.frames // expected
            limits.check_frames(self.frames, self._name)

    def frame(self, index: int) -> StoredFrame:
        return self._compressed(index) if self._is_jpeg else self._plain(index)

    def _plain(self, index: int) -> StoredFrame:
        with suppress_logs():
            values, _ = get_decoder(self._syntax).as_array(
                self._dataset,
                index=index,
                raw=True,
                decoding_plugin="pydicom",
                **_AS_STORED,
            )
            high_bit = int(number(self._dataset, "HighBit", 0))
        if self._bits is None:
            return StoredFrame(values, self._photometric, None)
        if self._bits > 32:
            return StoredFrame(values.astype(np.float64), self._photometric, None)
        if self._bits <= high_bit < 8 * values.itemsize:
            values = values >> (high_bit + 1 - self._bits)
        return StoredFrame(
            self._low_bits(values, self._bits), self._photometric, self._bits, self._signed
        )

    @cached_property
    def _fragments(self) -> list[int]:
        stream = io.BytesIO(self._data)
        parse_basic_offsets(stream)
        return parse_fragments(stream)[1]

    def _encoded(self, index: int) -> bytes:
        """pydicom walks all fragments for each frame, unless the file has a table of offsets."""
        if self.frames == 1 or self._data[4:8] != bytes(4) or len(self._fragments) != self.frames:
            return get_frame(self._data, index, number_of_frames=self.frames)
        start = self._fragments[index] + 8
        return self._data[start : start + int.from_bytes(self._data[start - 4 : start], "little")]

    def _compressed(self, index: int) -> StoredFrame:
        try:
            with suppress_logs():
                stream = read_codestream(self._encoded(index))
        except RetiredProcessError:
            cause = "its compression (hierarchical or arithmetic JPEG) is not supported"
            raise UnreadableError(self._name, cause, _OTHER_COMPRESSION) from None
        held = f"{stream.columns} x {stream.rows} x {stream.samples}"
        if held != (said := f"{self.columns} x {self.rows} x {self._samples}"):
            cause = f"a compressed frame holds {held} values where its size tags say {said}"
            raise UnreadableError(self._name, cause)
        values = stream.decode()
        if values.shape[:2] != (self.rows, self.columns):
            raise ValueError("the frame decoded to another size")
        photometric = self._photometric
        if self._samples == 3:
            photometric = stream.colour or photometric
        bits = min(self._bits or stream.precision, stream.precision)
        # Lossy values may overshoot the stored bits, and must not wrap around.
        values = self._low_bits(values, bits if stream.lossless_jpeg else stream.precision)
        return StoredFrame(values, photometric, bits, self._signed)

    def _low_bits(self, values: np.ndarray, bits: int) -> np.ndarray:
        """Drop what lies above the stored bits, such as an old overlay, and extend the sign."""
        wide: np.ndarray = values.astype(np.int32 if bits < 31 else np.int64)
        wide &= (1 << bits) - 1
        if self._signed:
            wide ^= 1 << (bits - 1)
            wide -= 1 << (bits - 1)
        return wide


def _has_other_rows(data: NDArray[np.uint8], row: int, candidates: list[int]) -> bool:
    """Whether rows of a candidate length, in bytes, follow each other far more smoothly."""
    middle = len(data) // 2
    part = data[max(middle - 2**17, 0) : middle + 2**17].astype(np.int16)

    def roughness(length: int) -> np.ndarray:
        """Of even and odd bytes apart, since the low bytes of deep pixels are mostly noise."""
        steps = np.abs(part[length:] - part[:-length])
        return np.array([steps[::2].mean(), steps[1::2].mean()])

    candidates = [length for length in candidates if max(length, row) < len(part) // 2]
    return row > 0 and any((roughness(length) < roughness(row) / 2).any() for length in candidates)
